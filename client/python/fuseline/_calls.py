"""Each call, as a generator that yields requests and is sent their replies or thrown their errors.

The blocking client and the asyncio one differ only in how they drive these.
"""

import functools
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from fuseline import _tensors
from fuseline._errors import NotFound
from fuseline._graph import Symbol, as_field, encode_graph
from fuseline._operators import Attributes, encode_operator
from fuseline._tensors import Array, ElementType, TensorLike
from fuseline._wire import field_head, field_number, find_fields, message

T = TypeVar("T")
Call: TypeAlias = Generator[tuple[str, Sequence[Any]], bytes, T]  # A method, and buffers to join.

_OPERATION = field_number("ExecuteRequest", "operation")
_INPUTS = field_number("ExecuteRequest", "inputs")
_OUTPUTS = field_number("ExecuteResponse", "outputs")


@dataclass(frozen=True)
class Port:
    """An input or an output of a model. A size of None is any size."""

    name: str
    dtype: ElementType
    shape: tuple[int | None, ...]


@dataclass(frozen=True)
class Model:
    name: str
    state: str  # "READY", "LOADING" or "UNAVAILABLE".
    reason: str  # Why it is not ready.
    version: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    kind: str  # "gpu" or "cpu".
    driver: str
    compute_units: int
    memory_bytes: int


@functools.lru_cache(1024)
def request_fields(**fields: Any) -> bytes:
    encoded: bytes = message("ExecuteRequest")(**fields).SerializeToString()
    return encoded


def _execute(
    target: Sequence[bytes], inputs: Iterable[tuple[str, Array]]
) -> Call[list[tuple[str, Array]]]:
    parts = list(target)
    for name, array in inputs:
        parts += _tensors.encode(_INPUTS, name, array)
    reply = yield "Execute", parts
    fields = find_fields(reply, _OUTPUTS, 0, len(reply))
    return [_tensors.decode(reply, at, end) for _, at, end in fields]


def operate(name: str, attributes: Attributes, operands: Sequence[TensorLike]) -> Call[Array]:
    node = encode_operator(name, attributes)
    target = [field_head(_OPERATION, len(node)), node]
    outputs = yield from _execute(target, [("", x) for x in _tensors.as_operands(operands)])
    return outputs[0][1]


def infer(
    model: str, ordered: Sequence[TensorLike], named: Mapping[str, TensorLike]
) -> Call[dict[str, Array]]:
    inputs = [*(("", x) for x in ordered), *named.items()]
    arrays = [(name, _tensors.as_array(x)) for name, x in inputs]
    return dict((yield from _execute([request_fields(model=model)], arrays)))


class Function:
    """A graph that is registered, and what a client needs to teach it to other replicas."""

    _LONGEST_RUN = 63
    _MEMORY_SECONDS = 60

    def __init__(self, outputs: Symbol | Mapping[str, Symbol]) -> None:
        self._names = None if isinstance(outputs, Symbol) else list(outputs)
        self._graph, self._inputs = encode_graph(
            {"": outputs} if isinstance(outputs, Symbol) else outputs
        )
        self._by_id = b""
        self._last_miss = -float("inf")
        self._run = self._carriers = 0

    def register(self) -> Call[None]:
        reply = yield "RegisterGraph", as_field("RegisterGraphRequest", self._graph)
        graph_id = message("RegisterGraphResponse").FromString(reply).graph_id
        self._by_id = request_fields(graph_id=graph_id)

    def call(self, ordered: Sequence[TensorLike], named: Mapping[str, TensorLike]) -> Call[Any]:
        if len(ordered) > len(self._inputs):
            raise TypeError(f"the graph's inputs are {list(self._inputs)}, but {len(ordered)} came")
        given = [*zip(self._inputs, ordered, strict=False), *named.items()]
        inputs = [(name, _tensors.as_array(x, self._inputs.get(name))) for name, x in given]
        arrays = [array for _, array in (yield from self._execute(inputs))]
        return arrays[0] if self._names is None else dict(zip(self._names, arrays, strict=True))

    # A balancer sends a repeated call to the next replica, and never to the one that lacked the
    # graph. So while it keeps being missed, ever more of the following calls carry it too.
    def _execute(self, inputs: Sequence[tuple[str, Array]]) -> Call[list[tuple[str, Array]]]:
        if self._carriers > 0:
            self._carriers -= 1
        else:
            try:
                return (yield from _execute([self._by_id], inputs))
            except NotFound:
                again = time.monotonic() - self._last_miss < self._MEMORY_SECONDS
                self._last_miss = time.monotonic()
                self._carriers = self._run = (
                    min(2 * self._run + 1, self._LONGEST_RUN) if again else 0
                )
        whole = [request_fields(keep_graph=True), *as_field("ExecuteRequest", self._graph)]
        return (yield from _execute(whole, inputs))


def _ports(tensors: Iterable[Any]) -> tuple[Port, ...]:
    return tuple(
        Port(t.name, _tensors.described_type(t)[0], tuple(None if n < 0 else n for n in t.shape))
        for t in tensors
    )


def list_models() -> Call[list[Model]]:
    models = message("ListModelsResponse").FromString((yield "ListModels", [])).models
    return [
        Model(m.name, m.state, m.reason, m.version, _ports(m.inputs), _ports(m.outputs))
        for m in models
    ]


def list_devices() -> Call[list[Device]]:
    devices = message("ListDevicesResponse").FromString((yield "ListDevices", [])).devices
    return [
        Device(d.index, d.name, d.kind, d.driver, d.compute_units, d.memory_bytes) for d in devices
    ]
