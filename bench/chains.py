"""Evaluates a case's chain of nodes with an array library."""

from collections.abc import Callable
from typing import Any

from cases import Case

Operators = dict[str, Callable[..., Any]]


def evaluate(case: Case, operators: Operators, tensors: dict[str, Any]) -> Any:
    value = tensors[next(iter(case.inputs))]
    for node in case.nodes:
        operands = [tensors[name] for name in node.operands]
        value = operators[node.op](value, *operands, **node.attributes)
    return value


def common_operators(xp: Any) -> Operators:
    """What NumPy and PyTorch spell alike."""

    def reduce(x: Any, axes: list[int], op: str) -> Any:
        axis = axes[0] if len(axes) == 1 else tuple(axes)
        if op == "SUM_SQUARE":
            return xp.linalg.vecdot(x, x)
        if op == "SUM":
            return xp.sum(x, axis, dtype=x.dtype)
        return getattr(xp, {"MIN": "amin", "MAX": "amax"}.get(op, op.lower()))(x, axis)

    return {
        "add": xp.add,
        "sub": xp.subtract,
        "mul": xp.multiply,
        "tanh": xp.tanh,
        "clamp": lambda x, min, max: xp.clip(x, min, max),
        "matmul": lambda a, b, transpose_b: a @ b.mT,
        "reduce": reduce,
        "reshape": lambda x, shape: x.reshape(shape),
    }
