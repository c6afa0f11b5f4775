"""Graph files: both formats, constants in .npy files, and how inputs bind."""

import json

import numpy as np
import pytest
from harness import DIGITS, assert_same, sample

X, W = sample(2, 3), np.array([1, 2, 3], np.float32)

TEXT = """# Größe: x - w
inputs { name: "x" dtype: F32 shape: [-1, 3] }
constants { name: "w" file: "w.npy" }
nodes { name: "y" inputs: ["x", "w"] sub {} }
outputs: "y"
"""


def minus_constant(**constant):
    return {
        "inputs": [{"name": "x", "dtype": "F32", "shape": [-1, 3]}],
        "constants": [{"name": "w", **constant}],
        "nodes": [{"name": "y", "inputs": ["x", "w"], "sub": {}}],
        "outputs": ["y"],
    }


JSON = json.dumps(minus_constant(file="w.npy"), indent=2)

DIFFERENCE_AND_PRODUCT = {
    "inputs": [{"name": name, "dtype": "F32", "shape": [-1]} for name in "ab"],
    "nodes": [{"name": op, "inputs": ["a", "b"], op: {}} for op in ("sub", "mul")],
    "outputs": ["sub", "mul"],
}


@pytest.fixture(autouse=True)
def weights(tmp_path):
    np.save(tmp_path / "w.npy", W)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(("name", "text"), [("g.json", JSON), ("g.txt", JSON), ("g.txtpb", TEXT)])
def test_either_format_as_editors_save_it(tool, name, text, encoding, newline):
    (tool.folder / name).write_text(text, encoding, newline=newline)
    assert_same(tool.run(name, X), X - W)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_another_encoding_is_refused_with_the_remedy(tool, encoding):
    (tool.folder / "g.txtpb").write_text(TEXT, encoding)
    assert "saved as UTF-8" in tool.refuses("validate", "g.txtpb", X)


@pytest.mark.parametrize(("name", "text"), [("g.json", JSON), ("g.txtpb", TEXT)])
def test_a_misspelt_field_is_named(tool, name, text):
    (tool.folder / name).write_text(text.replace("sub", "subtract"))
    error = tool.refuses("validate", name, X)
    assert f"{name}: " in error
    assert "subtract" in error


def test_a_null_among_values_is_not_read_as_zero(tool):
    graph = minus_constant(dtype="F32", shape=[3], values=[1, None, 3])
    assert "null" in tool.refuses("validate", graph, X)


def test_constants_are_found_from_the_graph_files_folder(tool):
    (tool.folder / "model" / "data").mkdir(parents=True)
    np.save(tool.folder / "model" / "data" / "w.npy", 2 * W)
    graph = minus_constant(file="data/w.npy", dtype="F32", shape=[3])
    (tool.folder / "model" / "g.json").write_text(json.dumps(graph))
    assert_same(tool.run("model/g.json", X), X - 2 * W)


@pytest.mark.parametrize("file", ["../w.npy", "{outside}/w.npy", "link.npy", "../model2/w.npy"])
def test_constants_stay_inside_the_graph_files_folder(tool, file):
    for folder in ("model", "model2"):
        (tool.folder / folder).mkdir()
    np.save(tool.folder / "model2" / "w.npy", W)
    (tool.folder / "model" / "link.npy").symlink_to("../w.npy")
    graph = minus_constant(file=file.format(outside=tool.folder))
    (tool.folder / "model" / "g.json").write_text(json.dumps(graph))
    assert "inside the graph file's folder" in tool.refuses("validate", "model/g.json", X)


@pytest.mark.parametrize(
    ("constant", "message"),
    [
        ({"file": "missing.npy"}, "missing.npy: No such file"),
        ({"file": "w.npy", "shape": [1, 3]}, "is declared as F32[1,3], but ./w.npy holds F32[3]"),
        ({"file": "w.npy", "dtype": "S32"}, "is declared as S32[3], but ./w.npy holds F32[3]"),
        ({"file": "w.npy", "values": [1, 2, 3]}, "both a file and elements"),
    ],
)
def test_a_constant_that_contradicts_its_file_is_named(tool, constant, message):
    error = tool.refuses("validate", minus_constant(**constant), X)
    assert 'graph.json: constant "w": ' in error
    assert message in error


def test_integer_files_take_the_quantization_that_the_graph_gives(tool):
    np.save(tool.folder / "w.npy", (W / 0.25 + 10).astype(np.uint8))
    graph = minus_constant(file="w.npy", dtype="QASYMM8", scale=0.25, zero_point=10)
    graph["inputs"][0] |= {"dtype": "QASYMM8", "scale": 0.5, "zeroPoint": 100}
    actual = tool.run(graph, (X / 0.5 + 100).astype(np.uint8))
    assert_same(actual, ((X - W) / 0.5 + 100).astype(np.uint8))


def test_integer_files_take_the_fixed_point_type_that_the_graph_gives(tool):
    np.save(tool.folder / "w.npy", np.array([256, -64], np.int16))
    graph = {
        "constants": [{"name": "w", "file": "w.npy", "dtype": "QS16", "fraction_bits": 8}],
        "nodes": [{"name": "y", "inputs": ["w"], "cast": {"to": "f32"}}],
        "outputs": ["y"],
    }
    assert_same(tool.run(graph), np.array([1, -0.25], np.float32))


@pytest.mark.parametrize("inputs", [["lr=1.npy", "w.npy"], ["b=w.npy", "a=lr=1.npy"]])
def test_inputs_bind_in_order_or_by_name_and_outputs_in_order(tool, inputs):
    np.save(tool.folder / "lr=1.npy", X[0])
    tool.prints("run", DIFFERENCE_AND_PRODUCT, "-o", "sub.npy", *inputs, "-o", "mul.npy")
    assert_same(np.load(tool.folder / "sub.npy"), X[0] - W)
    assert_same(np.load(tool.folder / "mul.npy"), X[0] * W)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["old.npy"], "one -o for each output (sub, mul), but got 1"),
        (["old.npy", "./old.npy"], "given to -o twice"),
        (["old.npy", "nowhere/mul.npy"], "nowhere/mul.npy: No such file"),
        (["old.npy", "."], "Is a directory"),
    ],
)
def test_no_output_is_written_unless_all_can_be(tool, outputs, message):
    (tool.folder / "old.npy").write_text("old")
    flags = [word for output in outputs for word in ("-o", output)]
    assert message in tool.refuses("run", DIFFERENCE_AND_PRODUCT, "w.npy", "w.npy", *flags)
    assert (tool.folder / "old.npy").read_text() == "old"
    assert {file.name for file in tool.folder.iterdir()} == {"old.npy", "w.npy", "graph.json"}


def test_a_bare_word_is_an_operator_even_where_a_file_has_its_name(tool):
    (tool.folder / "relu").write_text(TEXT)
    assert_same(tool.run("relu", X), X.clip(min=0))
    assert_same(tool.run("./relu", X), X - W)


def test_set_is_refused_for_a_graph(tool):
    error = tool.refuses("validate", minus_constant(file="w.npy"), X, "--set", "in_place=lhs")
    assert "--set is for operators" in error


def test_the_stored_demo_graph_still_classifies_its_images(tool):
    logits = tool.run(DIGITS / "graph.json", DIGITS / "images.npy")
    assert np.mean(logits.argmax(axis=1) == np.load(DIGITS / "labels.npy")) >= 0.97
