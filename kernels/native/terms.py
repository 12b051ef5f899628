"""The expressions that a region is translated to, for one set of input shapes.

Every shape is known while translating, but none may be written into an attr or a constant: sizes
go in as parameters. Inputs of other shapes then give the same expressions, and share a session.
A size that follows from the inputs is traced (see `tracing.py`), though it is typed as an int.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zrt.framework.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    DType,
)
from zrt.kernels.math.precision import HALVES
from zrt.kernels.native import tracing
from zrt.kernels.native.tracing import Varying, computed

Dims: TypeAlias = tuple[int, ...]

# The leaves. A parameter follows from the inputs' shapes; sizes are a short vector of that kind.
INPUT, CONSTANT, PARAMETER, SIZES = "input", "constant", "parameter", "sizes"
# One output of an operator that has several.
PORT = "port"
# What differs between the turns of a scan: a state, and an item of the sequence that is its value.
STATE, ITEM = "state", "item"

ELEMENT_TYPES: dict[DType, int] = {
    FLOAT32: 1,
    np.dtype(np.uint8): 2,
    INT32: 6,
    INT64: 7,
    BOOL: 9,
    FLOAT16: 10,
    FLOAT64: 11,
    BFLOAT16: 16,
}


class UnsupportedError(Exception):
    """These operands are left to the numpy kernels, which give the result or the error."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def computed_as(dtype: DType) -> DType:
    return FLOAT32 if dtype in HALVES else dtype


@dataclass(eq=False, slots=True)
class Term:
    """A leaf, or an ONNX operator applied to other terms."""

    op: str
    inputs: tuple[Term, ...]
    shape: Dims
    dtype: DType
    attrs: dict[str, Any] = field(default_factory=dict)
    value: Any = None  # of a leaf: an array, or an input's position
    scale: Array | None = None  # to multiply a constant by, if a session is made
    shared: bool = False  # it has several users, so folding one into it would repeat its work
    bounded: bool = False  # it is finite if its inputs are, whatever its operator

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def scalar(self) -> float | None:
        """The value, if this is a constant of one element."""
        is_scalar = self.op == CONSTANT and self.value.size == 1 and self.scale is None
        return float(self.value.item()) if is_scalar else None


ABSENT = Term("absent", (), (), FLOAT32)  # an optional input that is left out


def apply(
    op: str, *inputs: Term, shape: Iterable[int] | None = None, dtype: Any = None, **attrs: Any
) -> Term:
    """The shape and the dtype are the first input's, unless given."""
    dims = inputs[0].shape if shape is None else tuple(shape)
    return Term(op, inputs, dims, inputs[0].dtype if dtype is None else dtype, attrs)


def apply_many(op: str, inputs: Sequence[Term], like: Sequence[Term], **attrs: Any) -> list[Term]:
    """An operator whose outputs have the shapes and dtypes of `like`."""
    types = [(term.dtype, len(term.shape)) for term in like]
    whole = Term(op, tuple(inputs), (), BOOL, attrs, value=types)
    return [Term(PORT, (whole,), t.shape, t.dtype, value=port) for port, t in enumerate(like)]


def in_order(roots: Iterable[Term], done: Container[Term] = ()) -> Iterator[Term]:
    """The terms that `roots` need, each after its inputs."""
    seen: set[Term] = set()
    pending = [(root, False) for root in roots][::-1]
    while pending:
        term, is_ready = pending.pop()
        if is_ready:
            yield term
        elif term not in seen and term not in done:
            seen.add(term)
            pending.append((term, True))
            pending += [(source, False) for source in reversed(term.inputs)]


def item_of(sequence: Term) -> Term:
    return Term(ITEM, (), sequence.shape[1:], sequence.dtype, value=sequence)


def rounded(term: Term, half: DType) -> Term:
    narrow = apply("Cast", term, dtype=half, to=ELEMENT_TYPES[half])
    return apply("Cast", narrow, dtype=FLOAT32, to=ELEMENT_TYPES[FLOAT32])


def broadcast(op: str, *inputs: Term, dtype: Any = None) -> Term:
    shape = functools.reduce(broadcast_shapes, [term.shape for term in inputs])
    return apply(op, *inputs, shape=shape, dtype=dtype)


def broadcast_shapes(first: Dims, second: Dims) -> Dims:
    if len(first) < len(second):
        first, second = second, first
    shape = list(first)
    for axis, size in enumerate(second, len(first) - len(second)):
        if type(shape[axis]) is int and shape[axis] == 1:
            shape[axis] = size
        elif not (type(size) is int and size == 1) and size != shape[axis] and size != 1:
            require(shape[axis] == 1, "bad shapes")
            shape[axis] = size
    return tuple(shape)


def all_equal(items: Iterable[Any]) -> bool:
    """A set would do, but would fix every traced size in them."""
    return all(itertools.starmap(operator.eq, itertools.pairwise(items)))


def leaf(kind: str, value: Any) -> Term:
    value = value if isinstance(value, Varying) else np.asarray(value)
    return Term(kind, (), value.shape, computed_as(value.dtype), value=value)


def constant(value: Any, dtype: Any = FLOAT32) -> Term:
    return leaf(CONSTANT, np.asarray(value, dtype))


def integers(values: Iterable[int], *, fixed: bool = True) -> Term:
    sizes = list(values)
    if fixed:
        return leaf(CONSTANT, np.array(list(map(int, sizes)), INT64))
    return Term(SIZES, (), (len(sizes),), INT64, value=sizes)


def transpose(term: Term, perm: Sequence[int]) -> Term:
    if term.op == "Transpose":
        term, perm = term.inputs[0], [term.attrs["perm"][axis] for axis in perm]
    if list(perm) == sorted(perm):
        return term
    if term.op in (CONSTANT, PARAMETER):
        return leaf(term.op, computed(np.transpose, term.value, tuple(perm)))
    shape = tuple(term.shape[axis] for axis in perm)
    if _is_fixed_pad(term):
        margins = term.inputs[1].value.reshape(2, -1)[:, list(perm)]
        return _padded_last(term, transpose(term.inputs[0], perm), margins, shape)
    return apply("Transpose", term, shape=shape, perm=tuple(perm))


def _is_fixed_pad(term: Term) -> bool:
    return term.op == "Pad" and term.inputs[1].op == CONSTANT


def _padded_last(pad: Term, source: Term, margins: Array, shape: Dims) -> Term:
    """A pad is moved after a change of axes, so that a convolution can take it in."""
    return replace(pad, inputs=(source, integers(margins.ravel()), *pad.inputs[2:]), shape=shape)


def reshape(term: Term, shape: Sequence[int]) -> Term:
    if term.op == CONSTANT:
        return leaf(CONSTANT, term.value.reshape(shape))
    if not shape and not term.shape:
        return term
    source = term.inputs[0] if term.op == "Reshape" else term
    return apply("Reshape", source, integers(shape, fixed=not shape), shape=shape)


def _common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, first, second)))


def inverse(perm: Sequence[int]) -> Dims:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


@dataclass(frozen=True, eq=False)
class Cell:
    """One turn of a scan. The scan's inputs end with the outer terms that the cell uses."""

    args: Sequence[Term]  # states, then items
    steps: Sequence[Term]  # in order
    results: Sequence[Term]  # new states, then items to stack
    has_checksum: bool  # as its first state


class Tensor(NamedTuple):
    """A tensor of the graph. Axis `i` of its term is its axis `order[i]`.

    So a transpose costs nothing until an op needs another order, and images stay channels-first
    from one convolution to the next.
    """

    term: Term
    order: Dims

    @classmethod
    def of(cls, term: Term, order: Sequence[int] | None = None) -> Tensor:
        order = tuple(range(len(term.shape)) if order is None else order)
        if term.op == "Transpose":
            return cls(term.inputs[0], tuple(order[i] for i in inverse(term.attrs["perm"])))
        return cls(term, order)

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> Dims:
        return tuple(self.term.shape[i] for i in inverse(self.order))

    @property
    def is_known(self) -> bool:
        return self.term.op in (CONSTANT, PARAMETER)

    @property
    def is_fixed(self) -> bool:
        """Known, and the same for inputs of any shape."""
        return self.term.op == CONSTANT

    @property
    def traced(self) -> Any:
        """The value, to hand to `computed`."""
        require(self.is_known, "an axis or a size depends on data")
        return self.arranged().value

    @property
    def value(self) -> Array:
        """Other values then need a translation of their own."""
        value: Array = tracing.fixed(self.traced)
        return value

    def position(self, axis: int) -> int:
        """Which of the term's axes holds `axis`, which may count from the end."""
        require(-self.rank <= axis < self.rank, "an axis is out of range")
        return self.order.index(axis % self.rank)

    def arranged(self, order: Sequence[int] | None = None) -> Term:
        """The term with these axes in this order. The default is the graph's order."""
        wanted = range(self.rank) if order is None else order
        return transpose(self.term, [self.order.index(axis) for axis in wanted])

    def transposed(self, perm: Sequence[int]) -> Tensor:
        return Tensor(self.term, tuple(list(perm).index(axis) for axis in self.order))

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        """The order is kept if the axes that change lie together, as a group norm's channels do."""
        old = self.shape
        first = _common_prefix(old[:-1], shape[:-1])
        after = _common_prefix(old[:first:-1], shape[:first:-1])
        changed = tuple(range(first, self.rank - after))
        at = self.order.index(first) if changed and shape and not self.is_known else None
        if at is None or self.order[at : at + len(changed)] != changed:
            return Tensor.of(reshape(self.arranged(), shape))
        moved = [axis + (len(shape) - self.rank) * (axis > first) for axis in self.order]
        order = (*moved[:at], *range(first, len(shape) - after), *moved[at + len(changed) :])
        return Tensor(reshape(self.term, [shape[axis] for axis in order]), order)

    def expanded(self, axis: int) -> Tensor:
        """With a new axis of size one."""
        at = self.order.index(axis) if axis < self.rank else self.rank
        order = [other + (other >= axis) for other in self.order]
        order.insert(at, axis)
        term = self.term
        shape = (*term.shape[:at], 1, *term.shape[at:])
        if self.is_known:
            return Tensor(leaf(term.op, computed(np.expand_dims, term.value, at)), tuple(order))
        if _is_fixed_pad(term):
            margins = np.insert(term.inputs[1].value.reshape(2, -1), at, 0, axis=1)
            source = Tensor.of(term.inputs[0]).expanded(at).arranged()
            return Tensor(_padded_last(term, source, margins, shape), tuple(order))
        if term.op == "Squeeze" and term.inputs[1].value.tolist() == [at]:
            term.inputs[0].shared |= term.shared
            return Tensor(term.inputs[0], tuple(order))
        return Tensor(apply("Unsqueeze", term, integers([at]), shape=shape), tuple(order))

    def with_rank(self, rank: int) -> Tensor:
        return self if self.rank >= rank else self.expanded(0).with_rank(rank)

    def squeezed(self, axes: Iterable[int]) -> Tensor:
        """Without these axes, which have size one."""
        gone = sorted({self.position(axis) for axis in axes})
        if not gone:
            return self
        kept = [i for i in range(self.rank) if i not in gone]
        term = apply("Squeeze", self.term, integers(gone), shape=[self.term.shape[i] for i in kept])
        return Tensor(term, inverse(inverse([self.order[i] for i in kept])))


def aligned(tensors: Sequence[Tensor]) -> tuple[list[Term], Dims]:
    """The terms of tensors that are to be broadcast or joined, all in one order; and that order."""
    rank = max(tensor.rank for tensor in tensors)
    plain = tuple(range(rank))
    orders = [t.order for t in tensors if t.rank == rank and not t.is_known and t.order != plain]
    # Along a last axis as short as a photo's colors, broadcasting is ten times slower.
    if rank == 4 and any(
        t.is_fixed and t.shape[-1:] == (t.term.value.size,) == (3,) for t in tensors
    ):
        orders.append((0, 3, 1, 2))
    order = orders[0] if orders else plain
    terms = []
    for tensor in tensors:
        if orders and tensor.rank:
            tensor = tensor.with_rank(rank)
        terms.append(tensor.arranged(order if tensor.rank == rank else None))
    return terms, order
