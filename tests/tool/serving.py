"""A server with a model folder, and Triton's own client for it."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from harness import Server, assert_same, sample
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


def plus(number, width=3):
    """A graph file's contents: y = x + number."""
    return {
        "inputs": [{"name": "x", "dtype": "F32", "shape": [-1, width]}],
        "constants": [{"name": "c", "dtype": "F32", "shape": [width], "values": [number] * width}],
        "nodes": [{"name": "y", "inputs": ["x", "c"], "add": {}}],
        "outputs": ["y"],
    }


def adds_one(tool, *flags):
    """The tool gets the right answer from the model `plus`."""
    x = sample(1, 3)
    tool.prints(*flags, "infer", "plus", x, "-o", "y.npy")
    assert_same(np.load(tool.folder / "y.npy"), x + 1)


def onnx_model(text, opset=17, **weights):
    """A model in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model.SerializeToString()


def write(folder, files):
    """Each file's contents are bytes, text, or a dict to save as JSON."""
    for name, contents in files.items():
        text = json.dumps(contents) if isinstance(contents, dict) else contents
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)


def tensors(**arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


@contextlib.contextmanager
def refused(code, message):
    with pytest.raises(InferenceServerException) as caught:
        yield
    assert caught.value.status() == f"StatusCode.{code}", caught.value
    assert message in caught.value.message()


@dataclass
class Serving:
    server: Server
    client: triton.InferenceServerClient
    folder: Path

    def log(self):
        return (self.folder.parent / "log").read_text()

    def added_by(self, model, **options):
        """The number that a `plus` model adds."""
        result = self.client.infer(model, tensors(x=np.zeros((1, 3), np.float32)), **options)
        return result.as_numpy("y")[0, 0]

    def grpc_health(self):
        """Whether gRPC's standard service says SERVING."""
        with grpc.insecure_channel(self.server.address) as channel:
            return channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"

    def index(self):
        return {model.name: model for model in self.client.get_model_repository_index().models}


@contextlib.contextmanager
def serve(bin_dir, parent, files, *flags):
    folder = parent / "models"
    folder.mkdir()
    write(folder, files)
    with (
        (parent / "log").open("w") as log,
        Server(bin_dir, "--models", folder, *flags, log=log) as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        yield Serving(server, client, folder)
