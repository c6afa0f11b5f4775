"""The node tests of the installed onnx package, through Triton's own client.

A fixed sample runs by default: one test for each operator. --all-node-tests runs every one.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import ROOT
from onnx import TensorProto, numpy_helper
from serving import serve, tensors

NODE_TESTS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
TYPE_NAMES = ("FLOAT", "FLOAT16", "BOOL", "INT8", "UINT8", "INT16", "INT32", "INT64")
TYPES = {getattr(TensorProto, name) for name in TYPE_NAMES}


def documented_operators():
    """The list in the manual, so that the two cannot disagree."""
    page = (ROOT / "docs" / "onnx.md").read_text()
    return set(page.split("## Operators\n\n")[1].split("\n\n")[0].replace(",", "").split())


def node_tests():
    """The operators of each test that is in scope, by its name."""
    supported = documented_operators()
    found = {}
    for folder in sorted(NODE_TESTS.iterdir()):
        graph = onnx.load(folder / "model.onnx").graph
        operators = {node.op_type for node in graph.node}
        types = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
        types |= {a.i for node in graph.node for a in node.attribute if a.name == "to"}
        random = "training_dropout" in folder.name and "zero_ratio" not in folder.name
        if operators <= supported and types <= TYPES and not random:
            found[folder.name] = operators
    return found


def pytest_generate_tests(metafunc):
    if "name" not in metafunc.fixturenames:
        return
    tests = node_tests()
    sample = {min(operators): name for name, operators in tests.items() if len(operators) == 1}
    everything = metafunc.config.getoption("all_node_tests")
    metafunc.parametrize("name", list(tests) if everything else sorted(sample.values()))


@pytest.fixture(scope="module")
def serving(bin_dir, tmp_path_factory):
    with serve(bin_dir, tmp_path_factory.mktemp("nodes"), {}) as running:
        yield running


def read_arrays(folder, pattern):
    files = sorted(folder.glob(pattern), key=lambda file: (len(file.name), file.name))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def test_the_manual_lists_116_operators_and_each_has_a_node_test():
    assert len(documented_operators()) == 116
    # Those of Einsum are all in float64, so test_onnx_import.py has its own.
    assert set().union(*node_tests().values(), {"Einsum"}) == documented_operators()


def test_a_node_test_passes(serving, name):
    folder, client = NODE_TESTS / name, serving.client
    graph = onnx.load(folder / "model.onnx").graph
    shutil.copy(folder / "model.onnx", serving.folder / f"{name}.onnx")
    client.load_model(name)
    for data in folder.glob("test_data_set_*"):
        inputs = zip((port.name for port in graph.input), read_arrays(data, "input_*"), strict=True)
        result = client.infer(name, tensors(**dict(inputs)))
        for port, expected in zip(graph.output, read_arrays(data, "output_*"), strict=True):
            actual = result.as_numpy(port.name)
            if expected.dtype.kind == "f":  # The tolerances of ONNX's own runner.
                np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-7, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)
    client.unload_model(name)
