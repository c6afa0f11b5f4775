"""Operands that all contenders share, and the files that carry them between processes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cases import FLOATS, QUANTIZED, RESULT, TYPES, Case
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def draw(case: Case, distribution: str = "normal") -> Arrays:
    """Floats are "normal", or "uniform" in [0, 1), where rounding errors cancel least."""
    random = np.random.default_rng(0)
    floats = random.standard_normal if distribution == "normal" else random.random
    arrays: Arrays = {}
    for name, shape in case.operands.items():
        dtype: np.dtype[Any] = np.dtype(TYPES[case.dtype_of(name)][0])
        if name == "input_ids":
            arrays[name] = random.integers(1000, size=shape)
        elif name == "attention_mask":
            lengths = random.integers(shape[1] * 3 // 4, shape[1], (shape[0], 1))
            arrays[name] = (np.arange(shape[1]) < lengths).astype(dtype)
        elif case.dtype in FLOATS:
            arrays[name] = floats(shape, np.float32).astype(dtype, copy=False)
        else:
            codes = np.iinfo(dtype)
            arrays[name] = random.integers(codes.min, codes.max, shape, dtype, endpoint=True)
    return arrays


@dataclass
class Files:
    """One draw of a case's operands, and Fuseline's result from them."""

    scratch: Path
    case: Case
    distribution: str

    def path(self, tensor: str) -> Path:
        folder = re.sub(r"\W+", "_", f"{self.case.name} {self.distribution}")
        return self.scratch / folder / f"{tensor}.npy"

    def write_operands(self) -> None:
        self.path(RESULT).parent.mkdir(exist_ok=True)
        for name, array in draw(self.case, self.distribution).items():
            np.save(self.path(name), array)

    def read(self, tensor: str) -> Array:
        return np.asarray(np.load(self.path(tensor), mmap_mode="c"))

    def operands(self) -> Arrays:
        return {name: self.read(name) for name in self.case.operands}

    def disagreement(self, theirs: Array) -> str:
        """How a peer's result differs from ours by more than rounding, if it does."""
        ours = self.read(RESULT)
        if ours.shape != theirs.shape:
            return f"its result has shape {theirs.shape}, and ours {ours.shape}"
        sample = np.random.default_rng(0).integers(ours.size, size=min(ours.size, 1 << 18))
        places = np.unravel_index(sample, ours.shape)
        expected = theirs[places].astype(np.float64)
        differences = ours[places] - expected
        if self.case.dtype in FLOATS:
            difference = np.linalg.norm(differences) / np.linalg.norm(expected)
            bound = 1e-4 if self.case.dtype == "F32" else 1e-2
        else:
            difference = np.abs(differences).max()
            bound = 1 if self.case.dtype in QUANTIZED else 0
        return "" if difference <= bound else f"its result differs from ours by {difference:.2g}"
