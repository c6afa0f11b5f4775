"""Holds ONNX files to ONNX Runtime's answers, each on a server of its own. Needs onnxruntime."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

sys.path.insert(0, str(Path(__file__).parents[1] / "tool"))
from harness import ROOT, Server, Tool

# Batch and sequence length. Warm-up tries none of these lengths.
SIZES = [(1, 12), (3, 40), (2, 77), (1, 7), (1, 203), (4, 130)]


def make_input(port, batch, length, random):
    shape = [size if isinstance(size, int) else length for size in port.shape]
    shape[0] = port.shape[0] if isinstance(port.shape[0], int) else batch
    if port.type == "tensor(float)":
        return random.standard_normal(shape, np.float32)
    if "mask" in port.name:
        return (np.arange(length) < random.integers(length // 2, length, (batch, 1))).astype(
            np.int64
        )
    return random.integers(2 if "type" in port.name else 1000, size=shape)


def programs(server):
    """Those that the server has compiled, or would have without its disk cache."""
    return int(
        server.metric("kernel_compiles_total") + server.metric('cache_hits_total{cache="disk"')
    )


def check(file, bin_dir, flags, scratch):
    """The worst error over the largest output, the kernels, and the programs after warm-up."""
    (scratch / "models").mkdir()
    for part in file.parent.glob(f"{file.name}*"):  # With its external data.
        shutil.copy(part, scratch / "models")
    peer = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    random = np.random.default_rng(0)
    errors = []
    with Server(bin_dir, "--models", scratch / "models", *flags) as server:
        tool = Tool(bin_dir, server.address, scratch)
        warm = programs(server)
        for sizes in SIZES:
            inputs = {port.name: make_input(port, *sizes, random) for port in peer.get_inputs()}
            (expected,) = peer.run(None, inputs)
            tool.prints("infer", file.stem, *inputs.values(), "-o", "out.npy")
            errors.append(
                np.abs(np.load(scratch / "out.npy") - expected).max() / np.abs(expected).max()
            )
        plan = tool.prints("explain", file.stem, *inputs.values())
        return np.max(errors), int(plan.split("kernels:")[1].split()[0]), programs(server) - warm


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--bin-dir", type=Path, default=ROOT / "build" / "bin")
    parser.add_argument("--precision", choices=["own", "f16", "tf32"], default="own")
    args = parser.parse_args()
    flags, bound = ["--precision", args.precision], 1e-4 if args.precision == "own" else 1e-2
    passed = True
    for file in args.files:
        with tempfile.TemporaryDirectory() as scratch:
            error, kernels, late = check(file, args.bin_dir.resolve(), flags, Path(scratch))
        print(f"{file.stem}: error {error:.1e}, {kernels} kernels, {late} programs after warm-up")
        passed = passed and error <= bound
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
