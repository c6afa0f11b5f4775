"""The graphs that the benchmark times: every operator and type, small and large."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any

Json = dict[str, Any]
Shape = tuple[int, ...]

# Each type's size, and the parameters that it needs.
TYPES: dict[str, tuple[int, Json]] = {
    "F32": (4, {}),
    "F16": (2, {}),
    "S32": (4, {}),
    "S16": (2, {}),
    "S8": (1, {}),
    "U8": (1, {}),
    "QS8": (1, {"fraction_bits": 5}),
    "QS16": (2, {"fraction_bits": 11}),
    "QASYMM8": (1, {"scale": 0.01, "zero_point": 128}),
    "QASYMM8_SIGNED": (1, {"scale": 0.01}),
}
FLOATS = ("F32", "F16")
QUANTIZED = ("QASYMM8", "QASYMM8_SIGNED")
INTEGERS = ("S32", "S16", "S8", "U8")


@dataclass
class Node:
    """Takes the previous node's result, or the first input, and then `operands`."""

    op: str
    operands: tuple[str, ...] = ()
    attributes: Json = field(default_factory=dict)


@dataclass
class Case:
    """A chain of nodes. `flops` is set where arithmetic bounds it, and else `moved` counts."""

    label: str
    dtype: str
    inputs: dict[str, Shape]
    nodes: list[Node]
    constants: dict[str, Shape] = field(default_factory=dict)
    flops: int = 0
    written: float = 0  # Elements of the result, in the input's size.

    @property
    def name(self) -> str:
        return f"{self.label} {self.dtype}"

    @property
    def moved(self) -> float:
        """The fewest bytes that any kernel must read and write."""
        read = sum(prod(shape) for shape in (self.inputs | self.constants).values())
        return (read + self.written) * TYPES[self.dtype][0]

    def request(self) -> Json:
        def declare(name: str, shape: Shape) -> Json:
            dtype = "S32" if name == "bias" and self.dtype in QUANTIZED else self.dtype
            return {"name": name, "dtype": dtype, "shape": shape, **TYPES[dtype][1]}

        names = [next(iter(self.inputs)), *(f"step{i}" for i in range(len(self.nodes)))]
        nodes = [
            {"name": names[i + 1], "inputs": [names[i], *node.operands], node.op: node.attributes}
            for i, node in enumerate(self.nodes)
        ]
        graph = {
            "inputs": [declare(*each) for each in self.inputs.items()],
            "constants": [declare(*each) for each in self.constants.items()],
            "nodes": nodes,
            "outputs": names[-1:],
        }
        return {"graph": graph}


def spell(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def output_scale(dtype: str, k: int) -> Json:
    """Keeps a quantized product in range."""
    return {"output_scale": 0.015 * k**0.5} if dtype in QUANTIZED else {}


def gemm(dtype: str, m: int, n: int, k: int) -> Case:
    inputs: dict[str, Shape] = {"a": (m, k), "b": (k, n)}
    nodes = [Node("gemm", ("b",), output_scale(dtype, k))]
    flops = 2 * m * n * k if m > 1 else 0
    return Case(f"gemm {spell(m, n, k)}", dtype, inputs, nodes, flops=flops, written=m * n)


def matmul(dtype: str, batch: int, m: int, n: int, k: int) -> Case:
    inputs: dict[str, Shape] = {"a": (batch, m, k), "b": (batch, n, k)}
    nodes = [Node("matmul", ("b",), {"transpose_b": True})]
    label = f"matmul {batch} of {spell(m, n, k)}"
    return Case(label, dtype, inputs, nodes, flops=2 * batch * m * n * k)


def conv(
    dtype: str, x: Shape, filters: int, size: int, groups: int = 1, nchw: bool = False
) -> Case:
    """With bias and ReLU, and padded to keep the image's size."""
    n, h, w, c = x
    k = size * size * c // groups
    weights = (filters, c // groups, size, size) if nchw else (filters, size, size, c // groups)
    attributes = {"pad": [size // 2] * 4, "groups": groups, "layout": "NCHW" if nchw else "NHWC"}
    kind = "depthwise" if groups == c else "conv NCHW" if nchw else "conv"
    return Case(
        f"{kind} {spell(size, size)} {spell(*x)}->{filters} +bias+relu",
        dtype,
        {"x": (n, c, h, w) if nchw else x},
        [Node("conv2d", ("weights", "bias"), attributes | output_scale(dtype, k)), Node("relu")],
        {"weights": weights, "bias": (filters,)},
        flops=0 if groups == c else 2 * n * h * w * filters * k,
        written=n * h * w * filters,
    )


def locally_connected(dtype: str, n: int, channels: int, side: int) -> Case:
    return Case(
        f"locally_connected 3x3 {spell(n, channels, side, side)}",
        dtype,
        {"x": (n, channels, side, side)},
        [Node("locally_connected", ("weights",), {"pad": [1] * 4})],
        {"weights": (side * side, channels, channels, 3, 3)},
        written=n * channels * side * side,
    )


def unary(dtype: str, shape: Shape, op: str, written: float = 1, **attributes: Any) -> Case:
    """`written` is the result's size in bytes as a share of the input's."""
    words = [op, *(f"{key}={value}".lower().replace(" ", "") for key, value in attributes.items())]
    label = f"{' '.join(words)} {spell(*shape)}"
    nodes = [Node(op, (), attributes)]
    return Case(label, dtype, {"x": shape}, nodes, written=written * prod(shape))


def binary(dtype: str, shape: Shape, op: str, other: Shape) -> Case:
    label = f"{op} {spell(*shape)}, {spell(*other)}"
    return Case(label, dtype, {"x": shape, "y": other}, [Node(op, ("y",))], written=prod(shape))


def reduce(dtype: str, shape: Shape, op: str, axes: list[int]) -> Case:
    written = 1 / prod(shape[axis] for axis in axes)
    case = unary(dtype, shape, "reduce", written, axes=axes)
    case.label = case.label.replace("reduce", f"reduce {op.lower()}")
    case.nodes[0].attributes["op"] = op
    return case


def products(scale: int) -> Iterator[Case]:
    """`scale` is 4 for a GPU and 1 for a CPU."""
    side, batch = 1024 * scale, 2 * scale * scale
    for dtype in (*FLOATS, *QUANTIZED, "QS8", "QS16"):
        yield gemm(dtype, 64, 64, 64)
        yield gemm(dtype, side, side, side)
    for dtype in FLOATS:
        yield gemm(dtype, side, 3072, 768)
        yield gemm(dtype, 1021, 783, 681)
        yield gemm(dtype, 1, 8192, 4096)
        yield matmul(dtype, 12 * batch, 128, 128, 64)
        yield conv(dtype, (batch, 14, 14, 256), 256, 3)
        yield conv(dtype, (batch, 56, 56, 64), 256, 1)
        yield conv(dtype, (batch, 56, 56, 64), 64, 3, nchw=True)
        yield conv(dtype, (1, 200 * scale, 200 * scale, 3), 3, 9)
        yield locally_connected(dtype, 1, 8, 8)
        yield locally_connected(dtype, 1, 64, 28)
        yield locally_connected(dtype, 32, 64, 28)
    for dtype in (*FLOATS, *QUANTIZED):
        yield conv(dtype, (1, 8, 8, 16), 16, 3)
        yield conv(dtype, (batch, 56, 56, 64), 64, 3)
        yield conv(dtype, (batch, 56, 56, 144), 144, 3, groups=144)


def streams(shape: Shape) -> Iterator[Case]:
    """The operators that memory bounds, on a matrix."""
    rows, columns = shape
    side = min(64, rows // 4)
    image = (max(1, rows * columns // (side * side * 64)), side, side, 64)
    for dtype in (*FLOATS, *INTEGERS, "QASYMM8"):
        yield binary(dtype, shape, "add", shape)
        yield reduce(dtype, shape, "SUM", [1])
    for dtype in FLOATS:
        yield binary(dtype, (rows, columns - 1), "mul", (columns - 1,))
        yield reduce(dtype, shape, "SUM", [0])
        yield reduce(dtype, shape, "MAX", [0, 1])
        yield unary(dtype, shape, "softmax")
        yield unary(dtype, shape, "transpose")
        yield unary(dtype, image, "pool2d", 1 / 4, size=[3, 3], stride=[2, 2], pad=[1] * 4)
    yield binary("F32", shape, "sub", (rows, 1))
    for op in ("PROD", "MEAN", "MIN", "SUM_SQUARE", "ARGMIN", "ARGMAX"):
        yield reduce("F32", shape, op, [1])
    yield reduce("QASYMM8_SIGNED", shape, "MEAN", [0])
    for op in ("relu", "sigmoid", "tanh"):
        yield unary("F32", shape, op)
    yield unary("F32", shape, "clamp", min=0, max=0.5)
    yield unary("F32", shape, "cast", 1 / 2, to="F16")
    yield unary("F32", shape, "softmax", axis=0)
    flatten = [Node("reshape", (), {"shape": [-1]}), Node("relu")]
    yield Case(f"reshape+relu {spell(*shape)}", "F32", {"x": shape}, flatten, written=prod(shape))
    quarter = (image[0], side // 2, side // 2, 64)
    for mode in ("NEAREST", "BILINEAR"):
        yield unary("F32", quarter, "resize", 4, size=[side, side], mode=mode)


def everything(gpu: bool) -> list[Case]:
    large = (8192, 4096) if gpu else (2048, 4096)
    cases = [*products(4 if gpu else 1), *streams((32, 64)), *streams(large)]
    return list({case.name: case for case in cases}.values())
