"""Small ONNX models, loaded into a running server."""

import itertools

import numpy as np
from serving import onnx_model, tensors, write

NAMES = (f"m{i}" for i in itertools.count())


def ints(*values):
    return np.array(values, np.int64)


def load(serving, model):
    name = next(NAMES)
    write(serving.folder, {f"{name}.onnx": model})
    serving.client.load_model(name)
    return name


def model_of(body, x, rank, opset=17, **weights):
    """`body` makes y, of x's type and of this rank, from x, whose sizes are all free."""
    dtype = {"float32": "float"}.get(x.dtype.name, x.dtype.name)
    ports = (f"{dtype}[{','.join('?' * n)}]" if n else dtype for n in (x.ndim, rank))
    return onnx_model("g ({} x) => ({} y) {{ {} }}".format(*ports, body), opset, **weights)


def run(serving, body, x, rank, opset=17, **weights):
    name = load(serving, model_of(body, x, rank, opset, **weights))
    return name, serving.client.infer(name, tensors(x=x)).as_numpy("y")
