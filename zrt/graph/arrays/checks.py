"""numpy's checks that TensorFlow's ops do not make: done while building, or else in the run."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from zrt.framework.errors import InvalidArgumentError
from zrt.graph.arrays import sizes
from zrt.graph.graph import Tensor, current, setting
from zrt.graph.nodes import add_node, as_tensor, each, with_shape

_SIZES_SHOWN = 8


def checked(x: Tensor, holds: Any, problem: str, *operands: Tensor) -> Tensor:
    """`x`, once `holds` is found true. The error gives `problem` and the shapes of `operands`.

    `holds` is a bool if the shapes that are known settle it, and otherwise a scalar tensor.
    """
    shown = f"{problem} Shapes:" if operands else problem
    if not isinstance(holds, Tensor):
        if holds:
            return x
        raise InvalidArgumentError(" ".join([shown, *(str(t._dims) for t in operands)]))
    data = [as_tensor(shown), *map(sizes.sizes_of, operands)]
    check = add_node("Assert", [holds, *data], {"summarize": _SIZES_SHOWN})
    with setting(controls=(*current.controls, check)):
        return each("Identity", x)


def all_of(conditions: Iterable[Any]) -> Any:
    """Their conjunction, with no node for those that are settled already."""
    listed = list(conditions)
    pending = [condition for condition in listed if isinstance(condition, Tensor)]
    if not all(condition for condition in listed if not isinstance(condition, Tensor)):
        return False
    return functools.reduce(operator.and_, pending) if pending else True


def same_sizes(left: Any, right: Any, agree: Callable[[Any, Any], Any] = operator.eq) -> Any:
    """Whether two shapes, each in a form that `sizes.vector` takes, are equal."""
    if not isinstance(left, Tensor) and not isinstance(right, Tensor):
        return len(left) == len(right) and all_of(map(agree, left, right))
    left, right = sizes.vector(left), sizes.vector(right)
    m, n = sizes.size(left), sizes.size(right)
    return all_of([m == n, agree(left[:n], right[:m]).all()])


def same_shape(x: Tensor, y: Tensor) -> Any:
    return x is y or same_sizes(sizes.shape(x), sizes.shape(y))


def with_rank(x: Tensor, rank: int) -> Tensor:
    return with_shape(x, (None,) * rank)


def with_axis(x: Tensor, axis: int) -> Tensor:
    """For a function that would not otherwise notice that `x` lacks the axis."""
    return checked(x, sizes.ndim(x) > max(axis, ~axis), f"Axis {axis} is out of bounds.", x)
