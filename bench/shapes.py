"""Where sizes come from: published networks, the conformance tables, and a seed."""

import json
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cases import Case, Shape, conv, gemm, model, scaled

ROOT = Path(__file__).parents[1]

Mnk = tuple[int, int, int]
# Input (N, H, W, C), filters, filter size and stride.
Layer = tuple[Shape, int, int, int]


def resnet50_layers(batch: int) -> Iterator[tuple[Layer, str]]:
    """Each distinct convolution with what follows it, the stride being in the 3x3 ones."""
    yield ((batch, 224, 224, 3), 64, 7, 2), "+bias+relu"
    side, channels = 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        entry, out = (batch, side, side, channels), side // stride
        yield (entry, 4 * width, 1, stride), "+bias"  # The shortcut.
        yield (entry, width, 1, 1), "+bias+relu"
        if stride > 1:
            yield ((batch, side, side, width), width, 3, stride), "+bias+relu"
        yield ((batch, out, out, width), width, 3, 1), "+bias+relu"
        yield ((batch, out, out, width), 4 * width, 1, 1), "+bias+residual+relu"
        yield ((batch, out, out, 4 * width), width, 1, 1), "+bias+relu"
        side, channels = out, 4 * width


def transformer_gemms(tokens: int, width: int) -> list[Mnk]:
    """A block's products with weights."""
    sizes = ((3, 1), (1, 1), (4, 1), (1, 4))
    return [(tokens, n * width, k * width) for n, k in sizes]


def encoder_flops(blocks: int, width: int, tokens: int) -> int:
    return blocks * (24 * tokens * width**2 + 4 * tokens**2 * width)


def encoder(name: str, blocks: int, width: int, dtype: str, batch: int) -> Case:
    """A text model, on 128 tokens."""
    return model(name, dtype, batch, encoder_flops(blocks, width, 128), tokens=128)


def large_rows(dtype: str) -> Iterator[Case]:
    """The rows that the conformance tables call large."""
    for table in ("conv2d", "gemm"):
        for row in json.loads((ROOT / "tests" / "cases" / f"{table}.json").read_text())["rows"]:
            if row["size"] != "large":
                continue
            if table == "gemm":
                (m, k), (_, n) = row["a"], row["b"]
                yield scaled(gemm(dtype, m, n, k), row["alpha"], row["beta"])
                continue
            filters, size = row["weights"][:2]
            (stride,), (pad,) = set(row["stride_hw"]), set(row["pad_tblr"])
            yield conv(dtype, tuple(row["input"]), filters, size, stride, "+bias", pad)


class Fresh:
    """Shapes that no rule was tuned on. Each class draws its own, whichever others run."""

    def __init__(self, seed: int, purpose: str):
        self.random = random.Random(f"{seed} {purpose}")

    def size(self, low: float, high: float, multiple: int = 1) -> int:
        return max(1, round(self.random.uniform(low, high) / multiple)) * multiple

    def odd(self, low: float, high: float) -> int:
        return self.size(low, high) | 1

    def gemms(self, side: int) -> list[Mnk]:
        """Odd, skinny and deep. `side` is that of a large square one."""
        return [
            (self.odd(side / 4, side), self.odd(side / 4, side), self.odd(side / 4, side)),
            (self.size(4 * side, 8 * side), self.size(48, 160, 8), self.size(768, 2048, 8)),
            (self.size(192, 512), self.size(192, 512, 8), self.size(4 * side, 8 * side, 8)),
        ]

    def large_gemm(self) -> Mnk:
        return self.size(3000, 6000), self.size(3000, 6000, 8), self.size(3000, 6000, 8)

    def tiny_gemm(self) -> Mnk:
        return self.size(2, 100), self.size(2, 100), self.size(2, 100)

    def layers(self, batch: int) -> list[Layer]:
        """Odd, with few filters, and deep."""

        def image(low: int, high: int, channels: int) -> Shape:
            return self.size(batch * 0.75, batch * 1.25), *[self.odd(low, high)] * 2, channels

        return [
            (image(19, 45, self.size(72, 200, 8)), self.size(72, 200, 8), 3, 1),
            (image(61, 99, self.size(40, 72, 8)), self.size(16, 40, 8), 3, 1),
            (image(5, 11, self.size(600, 1200, 8)), self.size(200, 400, 8), 3, 1),
        ]

    def matrices(self, elements: int) -> list[Shape]:
        """Odd, skinny and deep."""
        odd, few_columns, few_rows = self.odd(1000, 9000), self.size(9, 100), self.size(9, 100)
        return [
            (elements // odd | 1, odd),
            (elements // few_columns, few_columns),
            (few_rows, elements // few_rows),
        ]


def fresh(*cases: Case) -> list[Case]:
    return [replace(case, fresh=True) for case in cases]
