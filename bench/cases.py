"""What the benchmark can time: chains of operators, and whole models."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

Json = dict[str, Any]
Shape = tuple[int, ...]

# Each type's name in NumPy and PyTorch, its size, and the parameters that it needs.
TYPES: dict[str, tuple[str, int, Json]] = {
    "F32": ("float32", 4, {}),
    "F16": ("float16", 2, {}),
    "S64": ("int64", 8, {}),
    "S32": ("int32", 4, {}),
    "S16": ("int16", 2, {}),
    "S8": ("int8", 1, {}),
    "U8": ("uint8", 1, {}),
    "QS8": ("int8", 1, {"fraction_bits": 5}),
    "QS16": ("int16", 2, {"fraction_bits": 11}),
    # Not 128, which flipping a bit would turn into a signed type without a zero point.
    "QASYMM8": ("uint8", 1, {"scale": 0.01, "zero_point": 121}),
    "QASYMM8_SIGNED": ("int8", 1, {"scale": 0.01}),
}
FLOATS = ("F32", "F16")
QUANTIZED = ("QASYMM8", "QASYMM8_SIGNED")
INTEGERS = ("S32", "S16", "S8", "U8")
FIXED_POINT = ("QS8", "QS16")
RESULT = "result"


@dataclass
class Node:
    """Takes the previous node's result, or the first input, and then `operands`."""

    op: str
    operands: tuple[str, ...] = ()
    attributes: Json = field(default_factory=dict)


@dataclass
class Case:
    """A chain of nodes, or else a model that tests/models/export.py can build."""

    label: str
    dtype: str
    inputs: dict[str, Shape]
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, Shape] = field(default_factory=dict)
    model: str = ""
    flops: int = 0
    written: float = 0  # Elements of the result, in the input's size.
    unread: float = 0  # Elements of the operands that the result does not depend on.
    slices: dict[str, int] = field(default_factory=dict)  # As in trial.h.
    # For each of these distributions, all contenders get the same operands and must agree.
    draws: tuple[str, ...] = ()
    fresh: bool = False  # Its shape was drawn from the seed.
    twin: "Case | None" = None  # The same shapes in F16, where that is the yardstick.

    @property
    def name(self) -> str:
        return f"{self.label} {self.dtype}"

    @property
    def op(self) -> str:
        return self.nodes[0].op if self.nodes else "model"

    @property
    def operands(self) -> dict[str, Shape]:
        return self.inputs | self.constants

    @property
    def moved(self) -> float:
        """The fewest bytes that any kernel must read and write."""
        read = sum(map(prod, self.operands.values())) - self.unread
        return (read + self.written) * TYPES[self.dtype][1]

    def dtype_of(self, operand: str) -> str:
        if operand in ("input_ids", "attention_mask"):
            return "S64"
        return "S32" if operand == "bias" and self.dtype in QUANTIZED else self.dtype

    def declare(self, tensors: dict[str, Shape]) -> list[Json]:
        types = {name: self.dtype_of(name) for name in tensors}
        return [
            {"name": name, "dtype": dtype, "shape": tensors[name], **TYPES[dtype][2]}
            for name, dtype in types.items()
        ]

    def request(self) -> Json:
        """A chain as a line for fuseline-bench."""
        steps = [f"step{i}" for i in range(len(self.nodes) - 1)]
        names = [next(iter(self.inputs)), *steps, RESULT]
        nodes = [
            {"name": names[i + 1], "inputs": [names[i], *node.operands], node.op: node.attributes}
            for i, node in enumerate(self.nodes)
        ]
        graph = {
            "inputs": self.declare(self.inputs),
            "constants": self.declare(self.constants),
            "nodes": nodes,
            "outputs": [RESULT],
        }
        # A bias of any code would saturate every result, and leave nothing to check.
        limits = {"bias": 10_000} if self.dtype in QUANTIZED else {}
        return {"graph": graph, "slices": self.slices, "limits": limits}


def spell(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def along(axis: int, *operands: str) -> dict[str, int]:
    return dict.fromkeys((*operands, RESULT), axis)


def output_scale(dtype: str, k: int) -> Json:
    """Keeps a quantized product in range."""
    return {"output_scale": 0.015 * k**0.5} if dtype in QUANTIZED else {}


def gemm(dtype: str, m: int, n: int, k: int, weights: bool = False) -> Case:
    """With `weights`, b is a constant, as in a model."""
    a: dict[str, Shape] = {"a": (m, k)}
    b: dict[str, Shape] = {"b": (k, n)}
    return Case(
        f"gemm {spell(m, n, k)}{' weights' if weights else ''}",
        dtype,
        a if weights else a | b,
        [Node("gemm", ("b",), output_scale(dtype, k))],
        b if weights else {},
        flops=2 * m * n * k,
        written=m * n,
        slices=along(0, "a", "c") if m > 1 else along(1, "b", "c"),
    )


def scaled(case: Case, alpha: float, beta: float) -> Case:
    """`alpha` times a GEMM, plus `beta` times a matrix."""
    c = (case.operands["a"][0], case.operands["b"][1])
    return replace(
        case,
        label=f"{case.label} alpha={alpha:g} beta={beta:g}",
        inputs=case.inputs | {"c": c},
        nodes=[Node("gemm", ("b", "c"), {"alpha": alpha, "beta": beta})],
        unread=0 if beta else prod(c),
    )


def matmul(dtype: str, batch: int, m: int, n: int, k: int) -> Case:
    return Case(
        f"matmul {batch} of {spell(m, n, k)}",
        dtype,
        {"a": (batch, m, k), "b": (batch, n, k)},
        [Node("matmul", ("b",), {"transpose_b": True})],
        flops=2 * batch * m * n * k,
        written=batch * m * n,
        slices=along(0, "a", "b"),
    )


def conv(
    dtype: str,
    x: Shape,
    filters: int,
    size: int,
    stride: int = 1,
    then: str = "+bias+relu",
    pad: int | None = None,
    groups: int = 1,
    nchw: bool = False,
) -> Case:
    """`x` is N, H, W, C. `then` may also have "+residual". By default, half a filter is padding."""
    n, h, w, c = x
    pad = size // 2 if pad is None else pad
    height, width = ((side + 2 * pad - size) // stride + 1 for side in (h, w))
    y, k = (n, height, width, filters), size * size * c // groups

    def arrange(shape: Shape) -> Shape:
        return (shape[0], shape[3], *shape[1:3]) if nchw else shape

    inputs = {"x": arrange(x)}
    constants = {"weights": arrange((filters, size, size, c // groups))}
    if "bias" in then:
        constants["bias"] = (filters,)
    window = {"stride": [stride] * 2, "pad": [pad] * 4, "groups": groups}
    attributes = window | {"layout": "NCHW" if nchw else "NHWC"} | output_scale(dtype, k)
    nodes = [Node("conv2d", tuple(constants), attributes)]
    if "residual" in then:
        inputs["residual"] = arrange(y)
        nodes.append(Node("add", ("residual",)))
    if "relu" in then:
        nodes.append(Node("relu"))
    kind = "depthwise" if groups > 1 else "conv NCHW" if nchw else "conv"
    step = f"/{stride}" if stride > 1 else ""
    return Case(
        f"{kind} {spell(size, size)}{step} {spell(*x)}->{filters} {then}".strip(),
        dtype,
        inputs,
        nodes,
        constants,
        flops=2 * prod(y) * k,
        written=prod(y),
        unread=max(0, prod(x) - n * height * width * size * size * c),
        slices=along(0, *inputs),
    )


def depthwise(dtype: str, x: Shape, size: int, stride: int = 1) -> Case:
    return conv(dtype, x, x[3], size, stride, groups=x[3])


def locally_connected(dtype: str, n: int, channels: int, side: int) -> Case:
    x = (n, channels, side, side)
    return Case(
        f"locally_connected 3x3 {spell(*x)}",
        dtype,
        {"x": x},
        [Node("locally_connected", ("weights",), {"pad": [1] * 4})],
        {"weights": (side * side, channels, channels, 3, 3)},
        flops=2 * prod(x) * channels * 9,
        written=prod(x),
    )


def unary(dtype: str, shape: Shape, op: str, written: float = 1, **attributes: Any) -> Case:
    """`written` is the result's size in bytes as a share of the input's."""
    words = [op, *(f"{key}={value}".lower().replace(" ", "") for key, value in attributes.items())]
    free = 1 if attributes.get("axis") == 0 else 0
    return Case(
        f"{' '.join(words)} {spell(*shape)}",
        dtype,
        {"x": shape},
        [Node(op, (), attributes)],
        written=written * prod(shape),
        slices={"x": free, RESULT: 1 if op == "transpose" else free},
    )


def copy(shape: Shape) -> Case:
    return replace(unary("F32", shape, "cast", to="F32"), label=f"copy {spell(*shape)}")


def elementwise(dtype: str, shape: Shape, *steps: str | tuple[str, Shape]) -> Case:
    """Each step is an operator, with the shape of its second operand if it has one."""
    inputs, nodes, words = {"x": shape}, [], []
    for step in steps:
        if isinstance(step, str):
            nodes.append(Node(step))
            words.append(step)
            continue
        (op, other), name = step, f"x{len(inputs)}"
        inputs[name] = other
        nodes.append(Node(op, (name,)))
        words.append(op if other == shape else f"{op}[{spell(*other)}]")
    whole = [
        name for name, each in inputs.items() if (len(each), each[0]) == (len(shape), shape[0])
    ]
    label = f"{'+'.join(words)} {spell(*shape)}"
    return Case(label, dtype, inputs, nodes, written=prod(shape), slices=along(0, *whole))


def reduce(dtype: str, shape: Shape, op: str, axes: list[int]) -> Case:
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    return Case(
        f"reduce {op.lower()} axes={','.join(map(str, axes))} {spell(*shape)}",
        dtype,
        {"x": shape},
        [Node("reduce", (), {"op": op, "axes": axes})],
        written=prod(shape[axis] for axis in kept),
        slices={"x": kept[0], RESULT: 0} if kept else {},
    )


def layer_norm(dtype: str, shape: Shape) -> Case:
    """Only ONNX has this operator, so a peer checks it and the reference does not."""
    return Case(
        f"layer_norm {spell(*shape)}",
        dtype,
        {"x": shape},
        [Node("layer_norm", ("scale", "bias"))],
        {"scale": shape[-1:], "bias": shape[-1:]},
        written=prod(shape),
        draws=("normal",),
    )


def model(name: str, dtype: str, batch: int, flops: float = 0, tokens: int = 0) -> Case:
    """Of images, unless it has `tokens`. `flops` is for one sample."""
    inputs: dict[str, Shape] = {"pixel_values": (batch, 3, 224, 224)}
    if tokens:
        inputs = dict.fromkeys(("input_ids", "attention_mask"), (batch, tokens))
    label = f"{name.split('/')[1]} batch {batch}"
    return Case(label, dtype, inputs, model=name, flops=int(batch * flops), draws=("normal",))
