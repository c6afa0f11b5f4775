"""The same graphs on the best libraries at hand: PyTorch on a GPU, and NumPy on a CPU."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

from cases import Case, Shape

ROUNDS = 9
Operators = dict[str, Callable[..., Any]]


def median_seconds(run: Callable[[int], None], round_seconds: float) -> float:
    """Times `run(count)`, which must wait for its work, as fuseline-bench times a chain."""

    def chain(count: int) -> float:
        start = time.perf_counter()
        run(count)
        return (time.perf_counter() - start) / count

    chain(1)
    count = int(round_seconds / chain(3)) + 1
    return statistics.median(chain(count) for _ in range(ROUNDS))


def evaluate(case: Case, operators: Operators, tensors: dict[str, Any]) -> Any:
    value = tensors[next(iter(case.inputs))]
    for node in case.nodes:
        operands = [tensors[name] for name in node.operands]
        value = operators[node.op](value, *operands, **node.attributes)
    return value


def make_tensors(case: Case, copies: int, make: Callable[[Shape], Any]) -> list[dict[str, Any]]:
    constants = {name: make(shape) for name, shape in case.constants.items()}
    return [
        constants | {name: make(shape) for name, shape in case.inputs.items()}
        for _ in range(copies)
    ]


def array_operators(xp: Any) -> Operators:
    """What NumPy and PyTorch spell alike."""

    def reduce(x: Any, axes: list[int], op: str) -> Any:
        axis = axes[0] if len(axes) == 1 else tuple(axes)
        if op == "SUM_SQUARE":
            return xp.linalg.vecdot(x, x)
        if op == "SUM":
            return xp.sum(x, axis, dtype=x.dtype)
        return getattr(xp, {"MIN": "amin", "MAX": "amax"}.get(op, op.lower()))(x, axis)

    return {
        "add": xp.add,
        "sub": xp.subtract,
        "mul": xp.multiply,
        "tanh": xp.tanh,
        "clamp": lambda x, min, max: xp.clip(x, min, max),
        "gemm": xp.matmul,
        "matmul": lambda a, b, transpose_b: a @ b.mT,
        "reduce": reduce,
        "reshape": lambda x, shape: x.reshape(shape),
    }


def time_numpy(case: Case, copies: int) -> dict[str, float]:
    """NumPy's products are OpenBLAS on every core; the rest of it runs on one."""
    import numpy as np

    dtypes = {"F32": "float32", "S32": "int32", "S16": "int16", "S8": "int8", "U8": "uint8"}
    operators = array_operators(np) | {
        "relu": lambda x: np.maximum(x, 0),
        "cast": lambda x, to: x.astype(np.float16),
        "transpose": lambda x: np.ascontiguousarray(x.T),
    }
    if case.dtype not in dtypes or any(node.op not in operators for node in case.nodes):
        return {}
    random = np.random.default_rng(0)
    span = (-1, 1) if case.dtype == "F32" else (0, 100)
    sets = make_tensors(case, copies, lambda s: random.uniform(*span, s).astype(dtypes[case.dtype]))
    turn = 0

    def run(count: int) -> None:
        nonlocal turn
        for _ in range(count):
            evaluate(case, operators, sets[(turn := turn + 1) % copies])

    name = "OpenBLAS" if case.nodes[0].op in ("gemm", "matmul") else "NumPy"
    return {name: median_seconds(run, 0.05)}


@functools.cache
def torch_variants() -> dict[str, Operators]:
    import torch
    from torch.nn import functional

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False

    def image(x: Any, layout: str = "NHWC") -> Any:
        return x.permute(0, 3, 1, 2) if layout == "NHWC" else x

    def conv2d(x: Any, w: Any, bias: Any, pad: list[int], groups: int, layout: str) -> Any:
        return functional.conv2d(image(x, layout), image(w, layout), bias, 1, pad[0], 1, groups)

    def conv2d_relu(x: Any, w: Any, bias: Any, pad: list[int], groups: int, layout: str) -> Any:
        x, w = image(x, layout), image(w, layout)
        return torch.cudnn_convolution_relu(x, w, bias, (1, 1), pad[:2], (1, 1), groups)

    def locally_connected(x: Any, w: Any, pad: list[int]) -> Any:
        windows = functional.unfold(x, w.shape[3:], padding=pad[0])
        return torch.bmm(w.flatten(2), windows.permute(2, 1, 0)).permute(2, 1, 0).contiguous()

    plain = array_operators(torch) | {
        "relu": torch.relu,
        "sigmoid": torch.sigmoid,
        "cast": lambda x, to: x.half(),
        "softmax": lambda x, axis=-1: torch.softmax(x, axis),
        "transpose": lambda x: x.T.contiguous(),
        "conv2d": conv2d,
        "locally_connected": locally_connected,
        "pool2d": lambda x, size, stride, pad: functional.max_pool2d(
            image(x), size, stride, pad[0]
        ),
        "resize": lambda x, size, mode: functional.interpolate(image(x), size, mode=mode.lower()),
    }
    return {"PyTorch": plain, "cuDNN fused": {"conv2d": conv2d_relu, "relu": lambda x: x}}


def time_torch(case: Case, copies: int) -> dict[str, float]:
    """Autotuned, channels last, without TF32, and replayed as a CUDA graph."""
    import torch

    names = {"F32": "float32", "F16": "float16", "S32": "int32", "S16": "int16"}
    names |= {"S8": "int8", "U8": "uint8"}
    if case.dtype not in names:
        return {}
    dtype = getattr(torch, names[case.dtype])
    span = (-1, 1) if dtype.is_floating_point else (0, 100)
    sets = make_tensors(
        case, copies, lambda shape: torch.empty(shape, device="cuda").uniform_(*span).to(dtype)
    )

    def time_variant(operators: Operators) -> float:
        evaluate(case, operators, sets[0])
        runs = max(copies, 8)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            # Results are kept, so that they rotate through memory as the inputs do.
            results = [evaluate(case, operators, sets[i % copies]) for i in range(runs)]

        def run(count: int) -> None:
            for _ in range(count):
                graph.replay()
            torch.cuda.synchronize()

        return median_seconds(run, 0.01) / len(results)

    is_gemm = case.nodes[0].op in ("gemm", "matmul")
    return {
        "cuBLAS" if is_gemm else name: time_variant(operators)
        for name, operators in torch_variants().items()
        if all(node.op in operators for node in case.nodes)
        and (name == "PyTorch" or case.nodes[0].op == "conv2d")
    }
