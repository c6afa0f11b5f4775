"""Each operator's signature, once for both clients and for graphs."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np

from fuseline._tensors import TypeLike, element_type, type_fields
from fuseline._wire import message

In = TypeVar("In")
Out = TypeVar("Out")
Sizes: TypeAlias = int | Sequence[int]  # One number stands for each of them.
Layout: TypeAlias = Literal["nhwc", "nchw"]
Reduction: TypeAlias = Literal[
    "sum", "prod", "mean", "min", "max", "sum_square", "argmin", "argmax"
]
Attributes: TypeAlias = tuple[tuple[str, Any], ...]


@functools.lru_cache(1024)
def encode_operator(name: str, attributes: Attributes) -> bytes:
    """A Node with no name and no inputs."""
    fields = {key: value.upper() if isinstance(value, str) else value for key, value in attributes}
    encoded: bytes = message("Node")(**{name: fields}).SerializeToString()
    return encoded


def _sizes(sizes: Sizes | None, count: int = 1) -> tuple[int, ...] | None:
    if sizes is None:
        return None
    return (int(sizes),) * count if isinstance(sizes, int | np.integer) else tuple(sizes)


class Operators(ABC, Generic[In, Out]):
    """Pairs are height and width, and `pad` is top, bottom, left and right.

    Quantized products may follow their addend with a scale and a zero point for each channel.
    """

    @abstractmethod
    def _apply(self, name: str, attributes: Attributes, operands: Sequence[In]) -> Out: ...

    def _op(self, name: str, /, *operands: In | None, **attributes: Any) -> Out:
        given = [operand for operand in operands if operand is not None]
        if any(operand is None for operand in operands[: len(given)]):
            raise TypeError(f"{name}: an operand is missing before another")
        return self._apply(name, tuple(attributes.items()), given)

    def add(self, lhs: In, rhs: In) -> Out:
        return self._op("add", lhs, rhs)

    def sub(self, lhs: In, rhs: In) -> Out:
        return self._op("sub", lhs, rhs)

    def mul(self, lhs: In, rhs: In) -> Out:
        return self._op("mul", lhs, rhs)

    def relu(self, x: In) -> Out:
        return self._op("relu", x)

    def sigmoid(self, x: In) -> Out:
        return self._op("sigmoid", x)

    def tanh(self, x: In) -> Out:
        return self._op("tanh", x)

    def clamp(self, x: In, min: float | None = None, max: float | None = None) -> Out:
        return self._op("clamp", x, min=min, max=max)

    def cast(self, x: In, to: TypeLike) -> Out:
        """By value: to a Quantized or FixedPoint type this quantizes, and from one the reverse."""
        fields = type_fields(element_type(to))
        return self._op("cast", x, to=fields.pop("dtype"), **fields)

    def gemm(
        self,
        a: In,
        b: In,
        c: In | None = None,
        *per_channel: In,
        alpha: float = 1,
        beta: float = 1,
        transpose_a: bool = False,
        transpose_b: bool = False,
        output_scale: float | None = None,
        output_zero_point: int | None = None,
    ) -> Out:
        """alpha * a @ b + beta * c."""
        return self._op(
            "gemm",
            a,
            b,
            c,
            *per_channel,
            alpha=alpha,
            beta=beta,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
            output_scale=output_scale,
            output_zero_point=output_zero_point,
        )

    def matmul(
        self,
        a: In,
        b: In,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        output_scale: float | None = None,
        output_zero_point: int | None = None,
    ) -> Out:
        return self._op(
            "matmul",
            a,
            b,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
            output_scale=output_scale,
            output_zero_point=output_zero_point,
        )

    def conv2d(
        self,
        x: In,
        weights: In,
        bias: In | None = None,
        *per_channel: In,
        stride: Sizes = 1,
        pad: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: Layout = "nhwc",
        output_scale: float | None = None,
        output_zero_point: int | None = None,
    ) -> Out:
        """The weights are [O, KH, KW, C / groups], or for nchw [O, C / groups, KH, KW]."""
        return self._op(
            "conv2d",
            x,
            weights,
            bias,
            *per_channel,
            stride=_sizes(stride, 2),
            pad=_sizes(pad, 4),
            dilation=_sizes(dilation, 2),
            groups=groups,
            layout=layout,
            output_scale=output_scale,
            output_zero_point=output_zero_point,
        )

    def locally_connected(
        self, x: In, weights: In, bias: In | None = None, *, stride: Sizes = 1, pad: Sizes = 0
    ) -> Out:
        """x is [N, C, H, W], the weights [P, O, C, KH, KW] and the bias [P, O]."""
        return self._op(
            "locally_connected", x, weights, bias, stride=_sizes(stride, 2), pad=_sizes(pad, 4)
        )

    def reduce(
        self, x: In, op: Reduction = "sum", axes: Sizes | None = None, *, keep_dims: bool = False
    ) -> Out:
        """Along all axes, if none are given."""
        return self._op("reduce", x, op=op, axes=_sizes(axes), keep_dims=keep_dims)

    def pool2d(
        self,
        x: In,
        op: Literal["max", "average"] = "max",
        size: Sizes | None = None,
        *,
        stride: Sizes = 1,
        pad: Sizes = 0,
        count_padding: bool = False,
        layout: Layout = "nhwc",
    ) -> Out:
        """Over the whole image by default."""
        return self._op(
            "pool2d",
            x,
            op=op,
            size=_sizes(size, 2),
            stride=_sizes(stride, 2),
            pad=_sizes(pad, 4),
            count_padding=count_padding,
            layout=layout,
        )

    def resize(
        self,
        x: In,
        size: Sizes,
        mode: Literal["nearest", "bilinear"] = "nearest",
        *,
        coordinates: Literal["half_pixel", "align_corners", "asymmetric"] = "half_pixel",
        layout: Layout = "nhwc",
    ) -> Out:
        return self._op(
            "resize", x, size=_sizes(size, 2), mode=mode, coordinates=coordinates, layout=layout
        )

    def softmax(self, x: In, axis: int = -1, *, beta: float = 1, log: bool = False) -> Out:
        return self._op("softmax", x, axis=axis, beta=beta, log=log)

    def reshape(self, x: In, shape: Sizes) -> Out:
        """One size may be -1, which takes what is left; 0 copies x's size there."""
        return self._op("reshape", x, shape=_sizes(shape))

    def transpose(self, x: In, perm: Sequence[int] | None = None) -> Out:
        return self._op("transpose", x, perm=_sizes(perm))
