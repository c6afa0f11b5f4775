"""The API's messages, and the few pieces of protobuf's wire format that spare tensors a copy.

The schema is a descriptor set in a pool of its own. Unlike generated code, that suits any version
of protobuf, and cannot clash with another package's messages.
"""

from collections.abc import Iterable, Iterator
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_POOL = descriptor_pool.DescriptorPool()
_SCHEMA = resources.files("fuseline").joinpath("api.binpb").read_bytes()
_FILES = descriptor_pb2.FileDescriptorSet.FromString(_SCHEMA).file
for _file in _FILES:
    _POOL.Add(_file)

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def _classes(descriptors: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for descriptor in descriptors:
        yield descriptor.full_name, message_factory.GetMessageClass(descriptor)
        yield from _classes(descriptor.nested_types)


# All are kept, since protobuf 4.22 crashes on a message whose class has been collected.
_CLASSES = dict(
    entry
    for file in _FILES
    for entry in _classes(_POOL.FindFileByName(file.name).message_types_by_name.values())
)


def message(name: str) -> Any:
    """The class of a message in fuseline.v1."""
    return _CLASSES[f"fuseline.v1.{name}"]


def field_number(message_name: str, field: str) -> int:
    return int(message(message_name).DESCRIPTOR.fields_by_name[field].number)


def field_head(number: int, size: int) -> bytes:
    """What stands before `size` bytes of a field."""
    head = bytearray([number << 3 | _LENGTH_DELIMITED])
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return bytes(head)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 0x7F:
        value |= (byte & 0x7F) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


def find_fields(data: bytes, number: int, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Where each such field of the message in data[at:end] starts, its contents do, and it ends."""
    while at < end:
        start = at
        tag, at = _varint(data, at)
        if tag & 7 == _LENGTH_DELIMITED:
            size, contents = _varint(data, at)
            at = contents + size
            if tag >> 3 == number:
                yield start, contents, at
        elif tag & 7 == _VARINT:
            _, at = _varint(data, at)
        else:
            at += _FIXED_WIDTHS[tag & 7]
