"""grpcio sends and returns only `bytes`. Fresh ones cost several times a copy, in page faults, so
large ones that nothing else reads are written to."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

LARGE_BYTES = 256 << 10


class _Writable:
    def __init__(self, data: bytes) -> None:
        self._data = data
        interface = np.frombuffer(data, np.uint8).__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def take_over(data: bytes) -> npt.NDArray[np.uint8]:
    """A writable array in the same memory, which it keeps alive."""
    return np.asarray(_Writable(data))


class Joiner:
    """Joins buffers into requests. It keeps a large one until the next, which is likely to have the
    same size. Threads may share it."""

    def __init__(self) -> None:
        self._spare: deque[bytes] = deque(maxlen=1)

    def join(self, parts: Sequence[Any]) -> bytes:
        try:
            spare = self._spare.pop()
        except IndexError:
            return b"".join(parts)
        arrays = [np.frombuffer(part, np.uint8) for part in parts]
        if sum(map(len, arrays)) != len(spare):
            return b"".join(parts)
        np.concatenate(arrays, out=take_over(spare))
        return spare

    def recycle(self, request: bytes) -> None:
        """Only one that has been answered, and so is sent for good."""
        if len(request) > LARGE_BYTES:
            self._spare.append(request)

    def clear(self) -> None:
        self._spare.clear()
