"""The peers on a GPU, through PyTorch: autotuned, channels last, and replayed as CUDA graphs."""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from cases import FLOATS, INTEGERS, RESULT, TYPES, Case
from chains import Operators, common_operators, evaluate
from job import Job, Timed
from operands import Array, Files, draw
from shapes import ROOT
from torch.nn import functional

DEVICE = "cuda"
Tensors = dict[str, Any]
Function = Callable[[Tensors], Any]

torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False


def image(x: Any, layout: str = "NHWC") -> Any:
    """The view that PyTorch's operators take. In memory, its channels stay last."""
    return x.permute(0, 3, 1, 2) if layout == "NHWC" else x


def in_layout(y: Any, layout: str) -> Any:
    return y.permute(0, 2, 3, 1) if layout == "NHWC" else y


def conv2d(
    x: Any, w: Any, bias: Any = None, *, stride: list[int], pad: list[int], groups: int, layout: str
) -> Any:
    y = functional.conv2d(image(x, layout), image(w, layout), bias, stride, pad[0], 1, groups)
    return in_layout(y, layout)


def gemm(a: Any, b: Any, c: Any = None, alpha: float = 1, beta: float = 1) -> Any:
    # In place, as cuBLAS is: otherwise PyTorch copies c first.
    return a @ b if c is None else c.addmm_(a, b, alpha=alpha, beta=beta)


def locally_connected(x: Any, w: Any, pad: list[int]) -> Any:
    windows = functional.unfold(x, w.shape[3:], padding=pad[0])
    return torch.bmm(w.flatten(2), windows.permute(2, 1, 0)).permute(2, 1, 0).contiguous()


OPERATORS: Operators = common_operators(torch) | {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "cast": lambda x, to: x.to(getattr(torch, TYPES[to][0]), copy=True),
    "softmax": lambda x, axis=-1: torch.softmax(x, axis),
    "layer_norm": lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
    "transpose": lambda x: x.T.contiguous(),
    "gemm": gemm,
    "conv2d": conv2d,
    "locally_connected": locally_connected,
    "pool2d": lambda x, size, stride, pad: functional.max_pool2d(image(x), size, stride, pad[0]),
    "resize": lambda x, size, mode: functional.interpolate(image(x), size, mode=mode.lower()),
}


def fused_conv(case: Case, tensors: Tensors) -> Any:
    window = case.nodes[0].attributes
    x, w = image(tensors["x"]), image(tensors["weights"])
    rest = tensors["bias"], window["stride"], window["pad"][:2], (1, 1), window["groups"]
    if "residual" in tensors:
        return torch.cudnn_convolution_add_relu(x, w, image(tensors["residual"]), 1, *rest)
    return torch.cudnn_convolution_relu(x, w, *rest)


@functools.cache
def network(name: str, dtype: str) -> Function:
    """With the weights that the export has."""
    sys.path.append(str(ROOT / "tests" / "models"))
    from export import load

    module, _ = load(name, pretrained=False, half=dtype == "F16")
    module.to(DEVICE, memory_format=torch.channels_last)
    return lambda tensors: module(*tensors.values())


def eager(peer: str, case: Case) -> Function | None:
    """None where the peer has no way to compute the case."""
    if case.model:
        return network(case.model, case.dtype)
    is_product = case.op in ("gemm", "matmul")
    if peer == "cuBLAS" and case.dtype == "QASYMM8_SIGNED" and case.constants and is_product:
        # It stops at S32 sums, and its best kernels read b by columns. Random bytes are either.
        return lambda t: torch._int_mm(t["a"], t["b"].view(t["b"].shape[::-1]).T)
    if case.dtype not in (*FLOATS, *INTEGERS):
        return None
    if peer == "cuDNN fused":
        return functools.partial(fused_conv, case) if case.nodes[-1].op == "relu" else None
    if peer == "cuBLAS/cuDNN" and not is_product:
        # It is spared a bias, which PyTorch would add in a kernel of its own.
        case = replace(case, nodes=[replace(case.nodes[0], operands=("weights",))])
    if peer in ("cuBLAS", "PyTorch") and is_product != (peer == "cuBLAS"):
        return None
    return lambda tensors: evaluate(case, OPERATORS, tensors)


compiled: dict[str, Function] = {}


def function_for(job: Job) -> Function | None:
    function = eager(job.peer, job.case)
    if job.peer != "torch.compile" or function is None:
        return function
    # Every case has the same code, and so counts as a recompilation of it.
    torch._dynamo.config.recompile_limit = 1000
    return compiled.setdefault(
        job.case.name, torch.compile(function, fullgraph=True, dynamic=False)
    )


def upload(case: Case, arrays: dict[str, Array]) -> Tensors:
    tensors = {name: torch.from_numpy(array).to(DEVICE) for name, array in arrays.items()}
    if "pixel_values" in case.inputs:
        return {
            name: x.contiguous(memory_format=torch.channels_last) for name, x in tensors.items()
        }
    return tensors


def random_tensors(case: Case) -> Tensors:
    if case.model:
        return upload(case, draw(case))
    dtype = getattr(torch, TYPES[case.dtype][0])
    span = (-1, 1) if dtype.is_floating_point else (-128, 128) if dtype.is_signed else (0, 256)
    return {
        name: torch.empty(shape, device=DEVICE).uniform_(*span).to(dtype)
        for name, shape in case.operands.items()
    }


def warm(job: Job) -> None:
    """Builds and compiles whatever takes long to."""
    if (job.case.model or job.peer == "torch.compile") and (function := function_for(job)):
        with torch.no_grad():
            function(random_tensors(job.case))
        torch.cuda.empty_cache()


def replayed_seconds(job: Job, function: Function, tensors: Tensors) -> float:
    sets = [
        tensors | {name: tensors[name].clone() for name in job.case.inputs}
        for _ in range(job.copies)
    ]
    runs = job.copies if job.case.model else max(job.copies, 8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # Results are kept, so that they rotate through memory as the inputs do.
        results = [function(sets[i % job.copies]) for i in range(runs)]
    once = replace(job, copies=1)
    return once.median_seconds(lambda _: graph.replay(), torch.cuda.synchronize) / len(results)


def measure(job: Job) -> Timed | None:
    case, function = job.case, function_for(job)
    if function is None:
        return None
    with torch.no_grad():
        tensors = upload(case, job.operands()) if case.draws else random_tensors(case)
        result = function(tensors)  # This is where cuDNN tunes itself.
        kept = result.cpu().numpy() if case.draws else None
        return Timed(replayed_seconds(job, function, tensors), kept)


def errors(job: Job) -> dict[str, list[float]]:
    """For each draw, our error and the library's: the norm of the difference over the norm."""
    found = {}
    for distribution in job.case.draws:
        files = Files(job.scratch, job.case, distribution)
        tensors = upload(job.case, files.operands())
        with torch.backends.cudnn.flags(enabled=False):  # Tuning for float64 would take longer.
            exact = evaluate(job.case, OPERATORS, {n: x.double() for n, x in tensors.items()})
        ours = torch.from_numpy(files.read(RESULT)).to(DEVICE)
        results = ours, evaluate(job.case, OPERATORS, tensors)
        found[distribution] = [float((y - exact).norm() / exact.norm()) for y in results]
    return found
