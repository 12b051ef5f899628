"""Shapes and sizes: Python numbers where they are known, and tensors where they are not."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from zrt.framework.dtypes import INT64
from zrt.framework.errors import InvalidArgumentError
from zrt.graph import static
from zrt.graph.array_methods import implements
from zrt.graph.graph import Symbolic, Tensor, user_call
from zrt.graph.nodes import as_tensor, build, check_convertible
from zrt.graph.static import Dims, Sizes


class UnknownRankShape(Tensor):
    """The `shape` of a tensor of unknown rank: a vector that indexes and adds like a tuple."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Tensor:
        item = super().__getitem__(key)
        return _as_shape(item) if isinstance(key, slice) else _as_weak(item)

    def __add__(self, other: Any) -> Tensor:
        return user_call("Joining shapes", self.graph, lambda: _as_shape(vector(self, other)))

    def __radd__(self, other: Any) -> Tensor:
        return user_call("Joining shapes", self.graph, lambda: _as_shape(vector(other, self)))


def _as_shape(sizes: Tensor) -> Tensor:
    shape = sizes.op.outputs[0] = UnknownRankShape(sizes.op, 0, INT64)
    shape._dims = sizes._dims
    return shape


def _as_weak(number: Tensor) -> Tensor:
    number._weak = True
    return number


def sizes_of(x: Tensor) -> Tensor:
    return build("Shape", x, dims=(None if x._dims is None else len(x._dims),), out_type=INT64)


def length(x: Tensor, axis: int) -> Any:
    known = None if x._dims is None else x._dims[axis]
    return _as_weak(sizes_of(x)[axis]) if known is None else known


@implements(np.shape)
def shape(a: Any) -> Any:
    x = as_tensor(a)
    if x._dims is None:
        return _as_shape(sizes_of(x))
    return tuple(length(x, axis) for axis in range(len(x._dims)))


@implements(np.ndim)
def ndim(a: Any) -> Any:
    if a._dims is not None:
        return len(a._dims)
    return _as_weak(as_tensor(build("Rank", a, dims=()), INT64))


@implements(np.size)
def size(a: Any, axis: int | None = None) -> Any:
    x = as_tensor(a)
    if axis is not None:
        return length(x, static.axis_in(x._dims, axis))
    known = static.size(x._dims)
    return _as_weak(build("Size", x, dims=(), out_type=INT64)) if known is None else known


def known_dims(x: Tensor) -> Sizes:
    if x._dims is None:
        raise InvalidArgumentError(
            f"The number of dimensions of {x!r} must be known. Give its placeholder a shape, "
            "or call set_shape on it; None stands for a size that varies."
        )
    return x._dims


def arange(start: Any, stop: Any) -> Any:
    """An array if both ends are known, and otherwise a tensor."""
    if isinstance(start, int) and isinstance(stop, int):
        return np.arange(start, stop)
    return build("Range", as_tensor(start, INT64), as_tensor(stop, INT64), 1, dims=(None,))


def all_axes(x: Tensor) -> Any:
    return arange(0, ndim(x))


def _flattened(parts: Iterable[Any]) -> list[Any]:
    items: list[Any] = []
    for part in parts:
        if isinstance(part, Symbolic):
            check_convertible(part.dtype, INT64)
            items.append(as_tensor(part, INT64))
        elif np.iterable(part):
            items += _flattened(part)
        else:
            items.append(operator.index(part))
    return items


def vector(*parts: Any) -> Tensor:
    """Integers, sequences of them, and scalar or vector tensors, joined end to end."""
    items = _flattened(parts)
    if all(isinstance(item, int) for item in items):
        return as_tensor(items, INT64)
    pieces = [_as_piece(item) for item in items]
    if len(pieces) == 1:
        return pieces[0]
    return build("ConcatV2", *pieces, np.int32(0), dims=(None,))


def _as_piece(item: Any) -> Tensor:
    if isinstance(item, int):
        return as_tensor([item], INT64)
    if item._dims is not None and len(item._dims) == 1:
        return as_tensor(item)
    return build("Reshape", item, [-1], dims=(static.size(item._dims),))


def dims_of(shape: Any) -> Dims:
    """The static dims of a shape argument, which may hold integers and tensors."""
    dims: list[int | None] = []
    for item in shape if isinstance(shape, tuple | list | np.ndarray) else [shape]:
        if not isinstance(item, Symbolic):
            dims.append(None if item == -1 else operator.index(item))
        elif (count := 1 if item is not shape else static.size(item._dims)) is None:
            return None
        else:
            dims += [None] * count
    return static.parse(dims)


def as_rows(x: Tensor) -> Tensor:
    """A matrix with the same last axis. A size of -1 would fail for an empty tensor."""
    shape = sizes_of(x)
    return build("Reshape", x, vector(shape[:-1].prod(), shape[-1:]), dims=(None, None))
