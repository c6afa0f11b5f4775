"""Cases as ONNX files, for Fuseline's importer and for ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from cases import RESULT, TYPES, Case
from operands import Arrays
from shapes import ROOT


def model_file(case: Case, folder: Path) -> Path:
    stem = case.model.split("/")[1]
    return folder / f"{stem}{'-f16' if case.dtype == 'F16' else ''}-dynamo.onnx"


def export_model(case: Case, folder: Path) -> None:
    """With random weights, unless the file is there already."""
    if model_file(case, folder).exists():
        return
    script = ROOT / "tests" / "models" / "export.py"
    flags = ["--random-weights", *(["--half"] if case.dtype == "F16" else [])]
    command = [sys.executable, str(script), case.model, str(folder), *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"the export failed: {done.stderr.strip().splitlines()[-1:]}")


def channels_first(arrays: Arrays) -> Arrays:
    return {name: np.ascontiguousarray(x.transpose(0, 3, 1, 2)) for name, x in arrays.items()}


def one_node_model(case: Case, arrays: Arrays) -> bytes:
    """A layer norm, a plain GEMM, or a plain convolution of channels-first `arrays`."""
    from onnx import helper, numpy_helper

    op, attributes = {"layer_norm": "LayerNormalization", "gemm": "MatMul"}.get(case.op), {}
    if op is None:
        window = case.nodes[0].attributes
        op, attributes = "Conv", {"strides": window["stride"], "pads": window["pad"]}
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(TYPES[case.dtype][0]))
    inputs = [helper.make_tensor_value_info(n, dtype, arrays[n].shape) for n in case.inputs]
    rank = len(next(iter(case.inputs.values())))
    graph = helper.make_graph(
        [helper.make_node(op, list(case.operands), [RESULT], **attributes)],
        case.op,
        inputs,
        [helper.make_tensor_value_info(RESULT, dtype, [None] * rank)],
        [numpy_helper.from_array(arrays[name], name) for name in case.constants],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())
