"""Graphs, written as arithmetic on symbols. An array among the operands becomes a constant."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, Union

import numpy as np

from fuseline import _tensors
from fuseline._operators import Attributes, Operators, encode_operator
from fuseline._tensors import Array, ElementType, TensorLike, TypeLike
from fuseline._wire import field_head, field_number, message

Operand: TypeAlias = Union["Symbol", TensorLike]
_SERIALS = itertools.count()


class Symbol:
    """A value in a graph."""

    __array_ufunc__ = None  # So that NumPy leaves `array + symbol` to this class.

    def __init__(self, kind: ElementType | None, operands: Sequence["Symbol"] = ()) -> None:
        self._kind = kind  # That of a Python number beside it.
        self._operands = operands
        self._serial = next(_SERIALS)

    def __add__(self, other: Operand) -> "Symbol":
        return add(self, other)

    def __radd__(self, other: Operand) -> "Symbol":
        return add(other, self)

    def __sub__(self, other: Operand) -> "Symbol":
        return sub(self, other)

    def __rsub__(self, other: Operand) -> "Symbol":
        return sub(other, self)

    def __mul__(self, other: Operand) -> "Symbol":
        return mul(self, other)

    def __rmul__(self, other: Operand) -> "Symbol":
        return mul(other, self)

    def __matmul__(self, other: Operand) -> "Symbol":
        return matmul(self, other)

    def __rmatmul__(self, other: Operand) -> "Symbol":
        return matmul(other, self)

    def __neg__(self) -> "Symbol":
        return mul(self, -1)

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError("a symbol has no elements: register its graph, and call that with arrays")


class Input(Symbol):
    """What each call supplies. A size of None or -1 is any size."""

    def __init__(self, name: str, dtype: TypeLike, shape: Sequence[int | None]) -> None:
        kind = _tensors.element_type(dtype)
        super().__init__(kind)
        self.name = name
        sizes = [-1 if size is None else size for size in shape]
        self._declaration = message("Tensor")(name=name, shape=sizes, **_tensors.type_fields(kind))


class _Constant(Symbol):
    def __init__(self, array: Array) -> None:
        super().__init__(_tensors.type_of(array))
        self.array = array.copy()  # Its owner may change it before the graph is registered.


class _Node(Symbol):
    def __init__(self, name: str, attributes: Attributes, operands: Sequence[Symbol]) -> None:
        self.name, self.operator = name, encode_operator(name, attributes)
        kind, keys = operands[0]._kind, dict(attributes)
        if name == "cast":
            kind = _tensors.described_type(message("Tensor")(dtype=keys["to"]))[0]
        if name == "reduce" and keys["op"].lower().startswith("arg"):
            kind = np.dtype(np.int32)
        super().__init__(kind, operands)


class _Symbolic(Operators[Operand, Symbol]):
    def _apply(self, name: str, attributes: Attributes, operands: Sequence[Operand]) -> Symbol:
        like = next((each._kind for each in operands if isinstance(each, Symbol)), None)
        symbols = [
            each if isinstance(each, Symbol) else _Constant(_tensors.as_array(each, like))
            for each in operands
        ]
        return _Node(name, attributes, symbols)


_OPS = _Symbolic()
add, sub, mul, clamp, cast = _OPS.add, _OPS.sub, _OPS.mul, _OPS.clamp, _OPS.cast
relu, sigmoid, tanh, softmax = _OPS.relu, _OPS.sigmoid, _OPS.tanh, _OPS.softmax
gemm, matmul, conv2d, locally_connected = (
    _OPS.gemm,
    _OPS.matmul,
    _OPS.conv2d,
    _OPS.locally_connected,
)
reduce, pool2d, resize = _OPS.reduce, _OPS.pool2d, _OPS.resize
reshape, transpose = _OPS.reshape, _OPS.transpose


def _reachable(outputs: Sequence[Symbol]) -> list[Symbol]:
    """In the order that they were made."""
    found, pending = set(outputs), list(outputs)
    while pending:
        fresh = set(pending.pop()._operands) - found
        found |= fresh
        pending += fresh
    return sorted(found, key=lambda symbol: symbol._serial)


def encode_graph(outputs: Mapping[str, Symbol]) -> tuple[bytes, dict[str, ElementType | None]]:
    """A Graph, and its inputs. Names that are not the caller's say what a value is, as "relu:3"."""
    given = {symbol: name for name, symbol in outputs.items()}
    names: dict[Symbol, str] = {}
    inputs: dict[str, ElementType | None] = {}
    graph = message("Graph")()
    constants: list[Any] = []
    for symbol in _reachable(list(given)):
        if isinstance(symbol, Input):
            names[symbol] = symbol.name
            inputs[symbol.name] = symbol._kind
            graph.inputs.append(symbol._declaration)
        elif isinstance(symbol, _Constant):
            names[symbol] = f"constant:{len(names)}"
            number = field_number("Graph", "constants")
            constants += _tensors.encode(number, names[symbol], symbol.array)
        elif isinstance(symbol, _Node):
            names[symbol] = given.get(symbol) or f"{symbol.name}:{len(names)}"
            operands = [names[operand] for operand in symbol._operands]
            graph.nodes.add(name=names[symbol], inputs=operands).MergeFromString(symbol.operator)
    graph.outputs.extend(names[symbol] for symbol in outputs.values())
    return b"".join([graph.SerializeToString(), *constants]), inputs


def as_field(message_name: str, graph: bytes) -> list[bytes]:
    return [field_head(field_number(message_name, "graph"), len(graph)), graph]
