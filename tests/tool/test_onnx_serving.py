"""What the server does with ONNX files: their layouts, precision, checks and warm-up."""

import numpy as np
import pytest
from harness import assert_same, sample
from serving import onnx_model, refused, serve, tensors

TABLE = sample(5, 4)
DENSE = onnx_model(
    "g (float[n, 32] x) => (float[n, 32] y) { y = MatMul(x, w) }", w=np.eye(32, dtype=np.float32)
)
MODELS = {
    "flat.onnx": DENSE,
    "versioned/3/model.onnx": DENSE,
    "lookup.onnx": onnx_model(
        "g (int64[n, m] ids) => (float[n, m, 4] y) { y = Gather(table, ids) }", table=TABLE
    ),
    "reshape.onnx": onnx_model(
        "g (float[6] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }"
    ),
}


@pytest.fixture(scope="module")
def serving(bin_dir, tmp_path_factory):
    flags = "--precision", "f16", "--precision", "flat=own"
    with serve(bin_dir, tmp_path_factory.mktemp("onnx"), MODELS, *flags) as running:
        yield running


@pytest.mark.parametrize(("model", "operands"), [("flat", np.float32), ("versioned", np.float16)])
def test_precision_is_the_servers_unless_a_model_has_its_own(serving, model, operands):
    x = np.full((2, 32), 1 + 2**-14, np.float32)
    y = serving.client.infer(model, tensors(x=x)).as_numpy("y")
    assert_same(y, x.astype(operands).astype(np.float32))


def test_a_warm_model_compiles_nothing_and_refuses_an_index_out_of_range(serving):
    plans = serving.server.metric("plans_total")
    ids = np.arange(32).reshape(2, 16) % 5
    result = serving.client.infer("lookup", tensors(ids=ids))
    assert [output.name for output in result.get_response().outputs] == ["y"]
    assert_same(result.as_numpy("y"), TABLE[ids])
    assert serving.server.metric("plans_total") == plans
    with refused("INVALID_ARGUMENT", "range"):
        serving.client.infer("lookup", tensors(ids=ids + 1))


def test_a_model_that_fails_on_zeros_still_serves(serving):
    x = sample(6)
    result = serving.client.infer("reshape", tensors(x=x, to=np.array([2, 3])))
    assert_same(result.as_numpy("y"), x.reshape(2, 3))
