"""The tool's commands, with a model as their target."""

import re

import numpy as np
import pytest
from harness import Tool, assert_same, sample
from serving import plus, serve

X = sample(2, 3)
MODELS = {
    "plus.json": plus(1),
    "plus-v1.5.json": plus(1.5),
    "relu.json": plus(2),
    "broken.json": "{",
    "echo.json": {
        "inputs": [{"name": name, "dtype": name, "shape": [-1]} for name in ("S64", "BOOL")],
        "outputs": ["S64", "BOOL"],
    },
}


@pytest.fixture(scope="module")
def serving(bin_dir, tmp_path_factory):
    with serve(bin_dir, tmp_path_factory.mktemp("commands"), MODELS) as running:
        yield running


@pytest.fixture
def tool(bin_dir, serving, tmp_path):
    return Tool(bin_dir, serving.server.address, tmp_path)


def test_models_lists_ports_and_failures(tool):
    listing = tool.prints("models")
    assert "plus: READY, version 1\n  input  x: F32[-1,3]\n  output y: F32[-1,3]\n" in listing
    assert re.search(r"^broken: UNAVAILABLE\n  .*broken.json: ", listing, re.M)


def test_infer_writes_each_output(tool):
    ids, mask = np.array([2**62 + 1, -1]), np.array([True, False, True])
    inputs = f"BOOL={tool.spell(mask)}", f"S64={tool.spell(ids)}"
    assert "(S64, BOOL), but got 1" in tool.refuses("infer", "echo", *inputs, "-o", "ids.npy")
    tool.prints("infer", "echo", *inputs, "-o", "ids.npy", "-o", "mask.npy")
    assert_same(np.load(tool.folder / "ids.npy"), ids)
    assert_same(np.load(tool.folder / "mask.npy"), mask)


def test_an_operator_comes_before_a_model_of_its_name(tool):
    assert_same(tool.run("relu", X), X.clip(min=0))
    assert_same(tool.run("model:relu", X), X + 2)
    tool.prints("infer", "relu", X, "-o", "y.npy")
    assert_same(np.load(tool.folder / "y.npy"), X + 2)


def test_validate_explain_and_bench_take_a_model(tool):
    assert tool.prints("validate", "plus-v1.5", "f32:7x3") == "y: F32[7,3]\n"
    assert tool.prints("validate", "echo", "s64:2", "bool:3") == "S64: S64[2]\nBOOL: BOOL[3]\n"
    assert "merged along axis 0" in tool.prints("explain", "plus")
    report = tool.prints("bench", "echo", "--duration", 0.2, "--warm-up", 0)
    assert re.search(r"^errors:\s+none$", report, re.M)


def test_a_model_that_cannot_serve_is_named(tool):
    assert 'no model named "absent"' in tool.refuses("infer", "absent", "-o", "y.npy")
    assert 'model "broken" is not ready: ' in tool.refuses("explain", "broken")
