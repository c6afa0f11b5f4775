"""The peers on a CPU: OpenBLAS, NumPy, ONNX Runtime and plain C++ loops."""

import ctypes
import json
import statistics
from pathlib import Path

import numpy as np
from cases import INTEGERS, RESULT, TYPES
from chains import common_operators, evaluate
from job import CORES, Job, Timed
from onnx_files import channels_first, model_file, one_node_model
from operands import Arrays


def rotation(job: Job, arrays: Arrays) -> list[Arrays]:
    constants = {name: arrays[name].copy() for name in job.case.constants}
    return [
        {name: arrays[name].copy() for name in job.case.inputs} | constants
        for _ in range(job.copies)
    ]


def measure_numpy(job: Job) -> Timed | None:
    """NumPy's products are OpenBLAS on every core; the rest of it runs on one."""
    case = job.case
    operators = common_operators(np) | {
        "gemm": np.matmul,
        "relu": lambda x: np.maximum(x, 0),
        "cast": lambda x, to: x.astype(TYPES[to][0]),
        "transpose": lambda x: np.ascontiguousarray(x.T),
    }
    if case.dtype not in ("F32", *INTEGERS) or any(n.op not in operators for n in case.nodes):
        return None
    if (job.peer == "OpenBLAS") != (case.op in ("gemm", "matmul")):
        return None
    sets = rotation(job, job.operands())
    results = [evaluate(case, operators, each) for each in sets]
    if case.op == "gemm":  # Into its old result, so that allocating does not count.
        seconds = job.median_seconds(lambda i: np.matmul(sets[i]["a"], sets[i]["b"], results[i]))
    else:
        seconds = job.median_seconds(lambda i: evaluate(case, operators, sets[i]))
    return Timed(seconds, results[0])


def measure_onnxruntime(job: Job) -> Timed:
    import onnxruntime

    case, is_conv = job.case, job.case.op == "conv2d"
    arrays = channels_first(job.operands()) if is_conv else job.operands()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    options.enable_profiling = is_conv
    options.profile_file_prefix = str(job.scratch / "profile")
    model = model_file(case, job.models) if case.model else one_node_model(case, arrays)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feeds = [{name: each[name] for name in case.inputs} for each in rotation(job, arrays)]
    (result,) = session.run(None, feeds[0])
    seconds = job.median_seconds(lambda i: session.run(None, feeds[i]))
    if not is_conv:
        return Timed(seconds, result)
    # It converts a lone layer's images to its own layout and back, which a network does only once.
    events = json.loads(Path(session.end_profiling()).read_text())
    times = [each["dur"] for each in events if each["args"].get("op_name") == "Conv"]
    return Timed(statistics.median(times) * 1e-6, np.moveaxis(result, 1, 3))


def measure_loop(job: Job) -> Timed | None:
    case, attributes = job.case, job.case.nodes[0].attributes
    library = ctypes.CDLL(str(job.bin_dir / "libfuseline-loops.so"))
    name = f"{attributes.get('op', case.op)}_{case.dtype}"
    if not hasattr(library, name):
        return None
    loop = ctypes.CFUNCTYPE(None)(ctypes.c_void_p.in_dll(library, name).value or 0)
    sizes = [int(case.written)]
    if case.op == "gemm":
        (m, k), (_, n) = case.operands.values()
        sizes = [m, n, k, TYPES[case.dtype][2]["fraction_bits"]]
    elif case.op == "reduce":
        sizes = [*case.inputs["x"], *attributes["axes"]]
    ours = job.files.read(RESULT)
    sets = [[*each.values(), np.zeros_like(ours)] for each in rotation(job, job.operands())]
    calls = [
        [*(ctypes.c_void_p(array.ctypes.data) for array in each), *map(ctypes.c_int64, sizes)]
        for each in sets
    ]
    return Timed(job.median_seconds(lambda i: loop(*calls[i])), sets[0][-1])


def measure(job: Job) -> Timed | None:
    if job.peer == "ONNX Runtime":
        return measure_onnxruntime(job)
    return measure_loop(job) if job.peer == "C++ loop" else measure_numpy(job)
