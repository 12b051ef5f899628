"""The table of ops that have a native form.

A rule takes the node and one `Tensor` an input, and gives a `Tensor`, or one for each output. It
must raise for every operand that the op's numpy kernel refuses, and may raise for any other.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from zrt.framework import dtypes
from zrt.framework.attrs import key_of
from zrt.framework.dtypes import Array, DType
from zrt.framework.graph import Node
from zrt.framework.ops import group
from zrt.kernels.invoke import bound_keywords, flat_outputs
from zrt.kernels.math.precision import BOOLS, HALVES, Types
from zrt.kernels.native.terms import Dims, Tensor
from zrt.kernels.native.tracing import computed
from zrt.kernels.registry import OPS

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
    shapes: list[Dims] = computed(_shapes, Kernel(node), *map(stand_in, inputs))
    return shapes


def _shapes(kernel: Callable[..., list[Any]], *inputs: Any) -> list[Dims]:
    return [output.shape for output in kernel(*inputs)]


def stand_in(tensor: Tensor) -> Any:
    return tensor.traced if tensor.is_known else computed(_zeros, tensor.shape, tensor.term.dtype)


def _zeros(shape: Dims, dtype: DType) -> Array:
    return np.ndarray(shape, dtype, bytes(8), 0, (0,) * len(shape))


class Kernel:
    """A function of a node's flat inputs. Those of nodes that compute the same are equal."""

    def __init__(self, node: Node) -> None:
        op, keywords = OPS[node.op], bound_keywords(node)
        assert op.kernel is not None
        self._function, self._op = functools.partial(op.kernel, **keywords), op
        self._places = group(op.inputs, node.attrs, range(len(node.inputs)))
        self._key = node.op, len(node.inputs), key_of(keywords)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __call__(self, *inputs: Any) -> list[Any]:
        given = [inputs[p] if type(p) is int else [inputs[i] for i in p] for p in self._places]
        return flat_outputs(self._op, self._function(*given))
