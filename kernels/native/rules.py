"""The table of ops that have a native form.

A rule takes the node and one `Tensor` an input, and gives a `Tensor`, or one for each output. It
must raise for every operand that the op's numpy kernel refuses, and may raise for any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from zrt.framework import dtypes
from zrt.framework.graph import Node
from zrt.kernels.invoke import invoke
from zrt.kernels.math.precision import BOOLS, HALVES, Types
from zrt.kernels.native.terms import Dims, Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

FLOATS: Types = HALVES | {dtypes.FLOAT32}
NUMBERS: Types = FLOATS | {dtypes.INT32, dtypes.INT64}
ANY_TYPE: Types = NUMBERS | BOOLS

# Their outputs are known as soon as the shapes of their inputs are.
SHAPE_OPS = frozenset({"Rank", "Shape", "ShapeN", "Size"})
# These give a known result of any size, so it is made anew in each run, unless it holds sizes.
_GROWING_OPS = frozenset({"BroadcastTo", "Fill", "Tile"})


class Rule(NamedTuple):
    translate: Callable[..., Any]
    types: Types  # of the inputs that are data
    static: Sequence[int]  # the other inputs, whose values must be known: axes, sizes and bounds
    refusal: Callable[[Node], str | None] | None  # what in the attrs has no native form


RULES: dict[str, Rule] = {}


def rule(
    *names: str,
    types: Types = FLOATS,
    static: Sequence[int] = (),
    refusal: Callable[[Node], str | None] | None = None,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, Rule(function, types, static, refusal)))
        return function

    return register


def is_made_in_each_run(node: Node) -> bool:
    """For a node whose inputs follow from shapes."""
    return node.op in _GROWING_OPS and node.types[0] in FLOATS | BOOLS


def shapes_from_kernel(node: Node, inputs: Sequence[Tensor]) -> list[Dims]:
    """Let a kernel that only makes views check its operands. Data are stood in for by zeros."""
    return [np.shape(output) for output in invoke(node, list(map(stand_in, inputs)))]


def stand_in(tensor: Tensor) -> Any:
    if tensor.is_known:
        return tensor.value
    return np.broadcast_to(np.zeros((), tensor.term.dtype), tensor.shape)
