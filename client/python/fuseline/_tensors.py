"""Arrays, as they go into a request and come out of a response."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from fuseline._buffers import LARGE_BYTES, take_over
from fuseline._wire import field_head, field_number, find_fields, message

Array: TypeAlias = npt.NDArray[Any]
TensorLike: TypeAlias = npt.ArrayLike  # PyTorch's CPU tensors too.


@dataclass(frozen=True)
class Quantized:
    """A type whose code q means scale * (q - zero_point). The codes are uint8, or else int8."""

    scale: float
    zero_point: int = 0
    signed: bool = False


@dataclass(frozen=True)
class FixedPoint:
    """A type whose code q means q / 2**fraction_bits. The codes have 8 or 16 bits."""

    fraction_bits: int
    bits: int = 8


ElementType: TypeAlias = np.dtype[Any] | Quantized | FixedPoint
TypeLike: TypeAlias = npt.DTypeLike | Quantized | FixedPoint


class Coded(np.ndarray[Any, np.dtype[Any]]):
    """Codes that know their type. Views and copies keep it, and arithmetic does not."""

    element_type: Quantized | FixedPoint

    def __new__(cls, codes: TensorLike, element_type: Quantized | FixedPoint) -> "Coded":
        array = np.asarray(codes).view(cls)
        array.element_type = element_type
        return array

    def __array_finalize__(self, source: object) -> None:
        if isinstance(source, Coded):
            self.element_type = source.element_type

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(result)[()]

    def __reduce__(self) -> tuple[Any, ...]:
        return Coded, (np.asarray(self), self.element_type)

    def values(self) -> npt.NDArray[np.float32]:
        """What the codes mean."""
        codes, kind = np.asarray(self, np.float32), self.element_type
        if isinstance(kind, FixedPoint):
            return codes / np.float32(2**kind.fraction_bits)
        return (codes - np.float32(kind.zero_point)) * np.float32(kind.scale)


_PLAIN = {"F32": "<f4", "F16": "<f2", "S64": "<i8", "S32": "<i4", "S16": "<i2", "S8": "i1"}
_PLAIN |= {"U8": "u1", "BOOL": "?"}
_CODED = {"QASYMM8": "u1", "QASYMM8_SIGNED": "i1", "QS8": "i1", "QS16": "<i2"}
_STORAGE = {name: np.dtype(code) for name, code in (_PLAIN | _CODED).items()}
_PLAIN_NAMES = {_STORAGE[name]: name for name in _PLAIN}
_DATA = field_number("Tensor", "data")


def element_type(like: TypeLike) -> ElementType:
    return like if isinstance(like, Quantized | FixedPoint) else np.dtype(like).newbyteorder("<")


def type_of(array: Array) -> ElementType:
    return array.element_type if isinstance(array, Coded) else array.dtype


def type_fields(kind: ElementType) -> dict[str, Any]:
    """As a Tensor has them."""
    if isinstance(kind, Quantized):
        fields = asdict(kind)
        return {"dtype": "QASYMM8_SIGNED" if fields.pop("signed") else "QASYMM8", **fields}
    if isinstance(kind, FixedPoint):
        return {"dtype": f"QS{kind.bits}", "fraction_bits": kind.fraction_bits}
    if kind not in _PLAIN_NAMES:
        known = ", ".join(dtype.name for dtype in _PLAIN_NAMES)
        raise TypeError(f"the server has no {kind}; convert it with astype to one of {known}")
    return {"dtype": _PLAIN_NAMES[kind]}


def described_type(tensor: Any) -> tuple[ElementType, np.dtype[Any]]:
    """A Tensor's type, and how its elements are stored."""
    name = tensor.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number[tensor.dtype].name
    storage = _STORAGE[name]
    if name.startswith("QASYMM"):
        return Quantized(tensor.scale, tensor.zero_point, storage.kind == "i"), storage
    if name.startswith("QS"):
        return FixedPoint(tensor.fraction_bits, 8 * storage.itemsize), storage
    return storage, storage


def is_plain_python(value: object) -> bool:
    return type(value) in (bool, int, float, list, tuple)


def as_array(value: Any, like: ElementType | None = None) -> Array:
    """Row-major and little-endian. Python's own numbers take the type `like`, or else float32."""
    if is_plain_python(value):
        array = np.asarray(value)
        if not isinstance(like, np.dtype):
            return array.astype(np.float32) if array.dtype == np.float64 else array
        converted = array.astype(like, order="C")
        if like.kind != "f" and not np.array_equal(converted, array):
            raise TypeError(f"{like} cannot hold {value!r:.40}")
        return converted
    if hasattr(value, "detach"):
        value = value.detach().resolve_neg().numpy()
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("the server has no masks; use filled() on a masked array")
    array = np.asanyarray(value, order="C")
    return array.astype(array.dtype.newbyteorder("<")) if array.dtype.byteorder == ">" else array


def as_operands(values: Sequence[Any]) -> list[Array]:
    """As in NumPy, a Python number takes the type of the arrays beside it."""
    arrays = [None if is_plain_python(value) else as_array(value) for value in values]
    like = next((type_of(array) for array in arrays if array is not None), None)
    return [as_array(v, like) if a is None else a for v, a in zip(values, arrays, strict=True)]


@functools.lru_cache(1024)
def _head(
    number: int, name: str, kind: ElementType, storage: np.dtype[Any], shape: tuple[int, ...]
) -> bytes:
    fields = type_fields(kind)
    if _STORAGE.get(fields["dtype"]) != storage:
        raise TypeError(f"the codes of {kind} cannot be {storage}")
    size = storage.itemsize * int(np.prod(shape, dtype=np.int64))
    start: bytes = message("Tensor")(name=name, shape=shape, **fields).SerializeToString()
    start += field_head(_DATA, size)
    return field_head(number, len(start) + size) + start


def encode(number: int, name: str, array: Array) -> tuple[bytes, Any]:
    """Two buffers that, joined, are a field that holds this tensor."""
    return _head(number, name, type_of(array), array.dtype, array.shape), array


@functools.lru_cache(1024)
def _describe(head: bytes) -> tuple[str, ElementType, np.dtype[Any], tuple[int, ...]]:
    tensor = message("Tensor").FromString(head)
    return tensor.name, *described_type(tensor), tuple(tensor.shape)


def _adopt(data: bytes, first: int, last: int, storage: np.dtype[Any]) -> Array:
    """Aligns the elements where they lie, over the end of their header."""
    whole = take_over(data)
    shift = (whole.ctypes.data + first) % storage.itemsize
    elements = whole[first - shift : last - shift]
    if shift:
        elements[:] = whole[first:last]
    return elements.view(storage)


def decode(data: bytes, at: int, end: int) -> tuple[str, Array]:
    """The name and the array in data[at:end]. One that is most of a large reply takes it over."""
    start, first, last = next(find_fields(data, _DATA, at, end), (end, end, end))
    name, kind, storage, shape = _describe(data[at:start] + data[last:end])
    if last - first > max(LARGE_BYTES, len(data) // 2):
        array = _adopt(data, first, last, storage).reshape(shape)
    else:
        array = np.ndarray(shape, storage, data, first).copy()
    return name, array if isinstance(kind, np.dtype) else Coded(array, kind)
