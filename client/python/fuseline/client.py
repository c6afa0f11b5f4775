"""The blocking client."""

import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar, overload

import grpc

from fuseline import _calls
from fuseline._connection import Connection
from fuseline._errors import Error
from fuseline._graph import Symbol
from fuseline._operators import Attributes, Operators
from fuseline._tensors import Array, TensorLike

T = TypeVar("T")
Result = TypeVar("Result", covariant=True)


class Registered(Protocol[Result]):
    """Takes a graph's inputs by name, or in the order that they were made."""

    def __call__(self, /, *ordered: TensorLike, **named: TensorLike) -> Result: ...


class Client(Connection, Operators[TensorLike, Array]):
    """Calls a server, or its replicas in turn. Threads may share it."""

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()
        self._joiner.clear()

    def infer(self, model: str, /, *ordered: TensorLike, **named: TensorLike) -> dict[str, Array]:
        """Runs one of the server's models, on inputs that are all in order or all named."""
        return self._drive(_calls.infer(model, ordered, named))

    @overload
    def register(self, outputs: Symbol) -> Registered[Array]: ...
    @overload
    def register(self, outputs: Mapping[str, Symbol]) -> Registered[dict[str, Array]]: ...
    def register(self, outputs: Symbol | Mapping[str, Symbol]) -> Registered[Any]:
        """Puts a graph's constants on the server's devices, and compiles its kernels."""
        function = _calls.Function(outputs)
        self._drive(function.register())
        return lambda *ordered, **named: self._drive(function.call(ordered, named))

    def models(self) -> list[_calls.Model]:
        return self._drive(_calls.list_models())

    def devices(self) -> list[_calls.Device]:
        return self._drive(_calls.list_devices())

    def _apply(self, name: str, attributes: Attributes, operands: Sequence[TensorLike]) -> Array:
        return self._drive(_calls.operate(name, attributes, operands))

    def _send(self, method: str, parts: Sequence[Any], began: float) -> Any:
        request = self._join(method, parts)
        for attempt in itertools.count(1):
            try:
                reply = self._start(method, request, began)
            except grpc.RpcError as failure:
                time.sleep(self._pause_after(failure, attempt, began))
            else:
                self._joiner.recycle(request)
                return reply

    def _drive(self, call: _calls.Call[T]) -> T:
        began = time.monotonic()
        try:
            request = next(call)
            while True:
                try:
                    reply = self._send(*request, began)
                except Error as error:
                    request = call.throw(error)
                else:
                    request = call.send(reply)
        except StopIteration as stop:
            result: T = stop.value
            return result
