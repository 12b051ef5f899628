"""The dead marker, and the small functions that generated code calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from zrt.analysis.facts.bodies import SCALAR_PREDICATE_ATTR
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Node


class _Dead:
    def __repr__(self) -> str:
        return "DEAD"


DEAD: Final = _Dead()


def truth(predicate: Any) -> bool:
    """As in TensorFlow: a scalar is true unless zero or empty, any other if it has elements."""
    return bool(predicate.size if predicate.ndim else predicate)


def scalar_truth(predicate: Any) -> bool:
    return bool(_scalar(predicate, "predicate") if predicate.ndim else predicate)


def truth_rule(node: Node) -> Callable[[Any], bool]:
    """How an If or While tests its predicate."""
    return scalar_truth if SCALAR_PREDICATE_ATTR in node.attrs else truth


def is_true(node: Node, predicate: str) -> str:
    """The source of that test. Comparing scalars gives numpy's one True or False: no call."""
    rule = truth_rule(node).__name__
    return f"{predicate} is TRUE or {predicate} is not FALSE and {rule}({predicate})"


def _scalar(value: Any, what: str) -> Any:
    if value.ndim:
        raise InvalidArgumentError(
            f"The {what} must be a scalar, not of shape {list(value.shape)}."
        )
    return value


def choose(index: Any, count: int) -> int:
    """The branch that an index selects. The last one is the default."""
    number = int(_scalar(index, "branch index"))
    return number if 0 <= number < count else count - 1


def switch(data: Any, predicate: Any) -> tuple[Any, Any]:
    return (DEAD, data) if _scalar(predicate, "predicate") else (data, DEAD)


def switch_n(data: Any, index: Any, *, num_outs: int) -> list[Any]:
    chosen = choose(index, num_outs)
    return [data if port == chosen else DEAD for port in range(num_outs)]


def merge(values: Sequence[Any]) -> tuple[Any, Any]:
    return next((v, np.int32(i)) for i, v in enumerate(values) if v is not DEAD)


def alive(value: Any, name: str) -> Any:
    if value is DEAD:
        raise InvalidArgumentError(
            f"Tensor '{name}' has no value: it is on a side of a Switch that was not taken.",
            name.partition(":")[0],
        )
    return value


def take(slots: list[Any], indexes: Sequence[int]) -> list[Any]:
    """Empty these slots, and give what they held."""
    values = [slots[index] for index in indexes]
    for index in indexes:
        slots[index] = None
    return values


def give(slots: list[Any], readers: Sequence[Sequence[int]], values: Sequence[Any]) -> None:
    """Put each value in the slots of its readers."""
    for indexes, value in zip(readers, values, strict=True):
        for index in indexes:
            slots[index] = value
