"""The asyncio client."""

import asyncio
import itertools
import time
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, overload

import grpc

from fuseline import _calls
from fuseline._connection import Connection
from fuseline._errors import Error
from fuseline._graph import Symbol
from fuseline._operators import Attributes, Operators
from fuseline._tensors import Array, TensorLike
from fuseline.client import Registered

T = TypeVar("T")
Later: TypeAlias = Coroutine[Any, Any, T]


class AsyncClient(Connection, Operators[TensorLike, Later[Array]]):
    """Client's methods, as coroutines. Make it in the event loop that will use it.

    An input is read when its call starts to run, so leave it alone until then.
    """

    _grpc = grpc.aio

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()
        self._joiner.clear()

    async def infer(
        self, model: str, /, *ordered: TensorLike, **named: TensorLike
    ) -> dict[str, Array]:
        return await self._drive(_calls.infer(model, ordered, named))

    @overload
    async def register(self, outputs: Symbol) -> Registered[Later[Array]]: ...
    @overload
    async def register(
        self, outputs: Mapping[str, Symbol]
    ) -> Registered[Later[dict[str, Array]]]: ...
    async def register(self, outputs: Symbol | Mapping[str, Symbol]) -> Registered[Later[Any]]:
        function = _calls.Function(outputs)
        await self._drive(function.register())
        return lambda *ordered, **named: self._drive(function.call(ordered, named))

    async def models(self) -> list[_calls.Model]:
        return await self._drive(_calls.list_models())

    async def devices(self) -> list[_calls.Device]:
        return await self._drive(_calls.list_devices())

    def _apply(
        self, name: str, attributes: Attributes, operands: Sequence[TensorLike]
    ) -> Later[Array]:
        return self._drive(_calls.operate(name, attributes, operands))

    async def _send(self, method: str, parts: Sequence[Any], began: float) -> Any:
        request = self._join(method, parts)
        for attempt in itertools.count(1):
            try:
                reply = await self._start(method, request, began)
            except grpc.RpcError as failure:
                await asyncio.sleep(self._pause_after(failure, attempt, began))
            else:
                self._joiner.recycle(request)
                return reply

    async def _drive(self, call: _calls.Call[T]) -> T:
        began = time.monotonic()
        try:
            request = next(call)
            while True:
                try:
                    reply = await self._send(*request, began)
                except Error as error:
                    request = call.throw(error)
                else:
                    request = call.send(reply)
        except StopIteration as stop:
            result: T = stop.value
            return result
