"""Basic and advanced indexing, and the functions that pick elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import BOOL, INT64
from zrt.framework.errors import InvalidArgumentError
from zrt.graph import static
from zrt.graph.array_methods import implements
from zrt.graph.arrays import sizes
from zrt.graph.arrays.checks import checked, same_sizes, with_rank
from zrt.graph.arrays.shaping import (
    along,
    broadcast_arrays,
    moveaxis,
    ravel,
    reshape,
    scalar_as_vector,
)
from zrt.graph.arrays.sizes import known_dims, vector
from zrt.graph.arrays.ufuncs import select
from zrt.graph.graph import Symbolic, Tensor
from zrt.graph.nodes import as_tensor, build, cast, graph_of
from zrt.graph.origins import unsupported
from zrt.graph.static import Dims

_ALL = slice(None)
_MAX_BOUND = 2**62  # a slice's bounds may be any Python int


@implements(operator.getitem)
def getitem(a: Any, key: Any) -> Tensor:
    x = as_tensor(a)
    items = [_parsed(item) for item in (key if isinstance(key, tuple) else (key,))]
    if sum(item is Ellipsis for item in items) > 1:
        raise InvalidArgumentError("An index can have only one ellipsis.")
    if len(items) == 1 and _is_mask(items[0]):
        return _masked(x, items[0])
    if any(isinstance(item, Tensor) and (item._dims != () or _is_mask(item)) for item in items):
        return _advanced(x, items)
    return _basic(x, items)


def slice_along(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    part = slice(start, stop)
    return _basic(x, [*[_ALL] * axis, part] if axis >= 0 else [..., part, *[_ALL] * ~axis])


def _parsed(item: Any) -> Any:
    """None, an ellipsis, a slice, an int, or a tensor of int64 or bool."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    is_empty_list = isinstance(item, list) and not graph_of(item) and not np.size(item)
    tensor = as_tensor(item, INT64 if is_empty_list else None)
    if tensor.dtype.kind not in "biu":
        raise InvalidArgumentError(f"An index must hold integers or booleans, not {tensor.dtype}.")
    return tensor if tensor.dtype == BOOL else cast(tensor, INT64)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype == BOOL


def _basic(x: Tensor, items: Sequence[Any]) -> Tensor:
    if not items:
        return x
    masks = dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
    rows = []
    for place, item in enumerate(items):
        flags, row = [], (0, 0, 1)
        if isinstance(item, slice):
            flags = [end for end, at in [("begin", item.start), ("end", item.stop)] if at is None]
            row = _bound(item.start, 0), _bound(item.stop, 0), _bound(item.step, 1)
        elif item is None or item is Ellipsis:
            flags = ["new_axis" if item is None else "ellipsis"]
        else:
            flags, row = ["shrink_axis"], (item, item + 1, 1)
        rows.append(row)
        for flag in flags:
            masks[flag] |= 1 << place
    attrs: dict[str, Any] = {f"{name}_mask": mask for name, mask in masks.items()}
    bounds = map(vector, zip(*rows, strict=True))
    return build("StridedSlice", x, *bounds, dims=_sliced_dims(x._dims, items), **attrs)


def _bound(value: Any, default: int) -> Any:
    if value is None or isinstance(value, Symbolic):
        return default if value is None else value
    return max(-_MAX_BOUND, min(operator.index(value), _MAX_BOUND))


def _sliced_dims(dims: Dims, items: Sequence[Any]) -> Dims:
    if dims is None:
        return None
    spare = len(dims) - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0:
        raise InvalidArgumentError(f"There are too many indices for shape {dims}.")
    waiting, result = iter(dims), list[int | None]()
    for item in items:
        if item is None or item is Ellipsis:
            result += [1] if item is None else [next(waiting) for _ in range(spare)]
            continue
        size = next(waiting)
        if isinstance(item, slice):
            is_known = size is not None and not graph_of(item.start, item.stop, item.step)
            result.append(len(range(size or 0)[item]) if is_known else None)
        elif isinstance(item, int) and size is not None and not -size <= item < size:
            raise InvalidArgumentError(f"Index {item} is out of bounds for a size of {size}.")
    return (*result, *waiting)


def _masked(x: Tensor, mask: Tensor) -> Tensor:
    dims = None
    if x._dims is not None and mask._dims is not None:
        dims = (None, *x._dims[len(mask._dims) :])
    covered = sizes.shape(x) if isinstance(sizes.ndim(mask), int) else sizes.sizes_of(x)
    mask = _fitted_mask(mask, x, covered[: sizes.ndim(mask)])
    if mask._dims and not _may_have_empty_slices(x, range(len(mask._dims))):
        return build("GatherNd", x, build("Where", mask), dims=dims)
    places = build("Where", ravel(mask), dims=(None, 1))[:, 0]
    return build("GatherV2", _merged(x, sizes.ndim(mask)), places, np.int32(0), dims=dims)


def _merged(x: Tensor, count: Any) -> Tensor:
    """`x` with its first `count` axes as one."""
    shape = sizes.sizes_of(x)
    return build("Reshape", x, vector(shape[:count].prod(), shape[count:]))


def _fitted_mask(mask: Tensor, x: Tensor, shape: Any) -> Tensor:
    """numpy lets an empty axis of a mask stand for any size."""
    fits = same_sizes(sizes.shape(mask), shape, lambda own, size: (own == size) | (own == 0))
    return checked(mask, fits, "The boolean index does not match the array.", mask, x)


def _advanced(x: Tensor, items: Sequence[Any]) -> Tensor:
    """Slice first, leaving whole the axes that arrays and integers index; then gather."""
    basic: list[Any] = []
    indices: list[tuple[int, Any]] = []  # each with its place in `basic`
    for item in items:
        if isinstance(item, int | Tensor):
            indices.append((len(basic), item))
            basic += [_ALL] * _axes_indexed(item)
        else:
            basic.append(item)
    ellipsis = next((at for at, item in enumerate(basic) if item is Ellipsis), len(basic))
    x = _basic(x, basic)

    axes: list[int] = []
    picks: list[Tensor] = []
    for place, item in indices:
        first = static.axis_in(x._dims, place if place < ellipsis else place - len(basic))
        if _is_mask(item):
            covered = range(first, first + _axes_indexed(item))
            mask = with_rank(item, len(covered))
            axes += covered
            picks += nonzero(_fitted_mask(mask, x, [sizes.length(x, axis) for axis in covered]))
        else:
            axes.append(first)
            picks.append(_wrapped(as_tensor(item), sizes.length(x, first)))
    if len(picks) == 1:
        return _gather(x, picks[0], axes[0])
    places = [at for at, item in enumerate(items) if isinstance(item, int | Tensor)]
    are_adjacent = places[-1] - places[0] < len(places)
    return _gather_points(x, picks, axes, axes[0] if are_adjacent else 0)


def _axes_indexed(item: Any) -> int:
    """A mask of unknown rank must be a vector."""
    if not _is_mask(item) or item._dims is None:
        return 1
    if not item._dims:
        raise unsupported("A scalar boolean among other indices")
    return len(item._dims)


def _wrapped(index: Tensor, count: Any) -> Tensor:
    if index.op.type == "Const" and isinstance(count, int):
        value = index.op._node.attrs["value"]
        if ((value < -count) | (value >= count)).any():
            raise InvalidArgumentError(f"An index is out of bounds for a size of {count}.")
    return select(index < 0, index + count, index)


def _in_bounds(x: Tensor, index: Tensor, axis: int) -> Tensor:
    holds = ((index >= 0) & (index < sizes.length(x, axis))).all()
    return checked(index, holds, f"An index is out of bounds for axis {axis}.", x)


def _may_have_empty_slices(x: Tensor, axes: Sequence[int]) -> bool:
    """With nothing to copy, GatherV2 checks no index and GatherNd fails. numpy does neither."""
    return x._dims is None or not all(n for at, n in enumerate(x._dims) if at not in axes)


def _gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
    if _may_have_empty_slices(x, [axis]):
        index = _in_bounds(x, index, axis)
    dims = None if index._dims is None else static.splice(x._dims, axis, *index._dims)
    return build("GatherV2", x, index, np.int32(axis), dims=dims)


def _gather_points(x: Tensor, picks: Sequence[Tensor], axes: list[int], start: int) -> Tensor:
    """Index `axes` by `picks` together. Their broadcast shape starts at axis `start`."""
    if not all(static.size(pick._dims) for pick in picks):  # broadcasting could drop a scalar
        picks = [
            _in_bounds(x, pick, axis) if pick._dims == () else pick
            for pick, axis in zip(picks, axes, strict=True)
        ]
    picks = broadcast_arrays(*picks)
    may_be_empty = _may_have_empty_slices(x, axes)
    if may_be_empty:
        picks = [_in_bounds(x, pick, axis) for pick, axis in zip(picks, axes, strict=True)]
    leading = list(range(len(axes)))
    if axes != leading:
        x = moveaxis(x, axes, leading)
    shape = picks[0]._dims
    dims = None if shape is None or x._dims is None else (*shape, *x._dims[len(axes) :])
    if may_be_empty:
        places = picks[0]
        for axis in leading[1:]:
            places = places * sizes.length(x, axis) + picks[axis]
        result = build("GatherV2", _merged(x, len(axes)), places, np.int32(0), dims=dims)
    else:
        result = build("GatherNd", x, build("Pack", *picks, axis=-1), dims=dims)
    if not start:
        return result
    rank = len(known_dims(picks[0]))
    return moveaxis(result, range(rank), range(start, start + rank))


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None) -> Tensor:
    x, axis = along(scalar_as_vector(a), axis)
    index = cast(as_tensor(_parsed(indices)), INT64)
    return _gather(x, _wrapped(index, sizes.length(x, axis)), axis)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tensor:
    x, axis = along(arr, axis)
    index = as_tensor(indices)
    if index.dtype.kind not in "iu":
        raise InvalidArgumentError(f"The indices must be integers, not {index.dtype}.")
    rank = len(known_dims(index if x._dims is None else x))
    x, index = with_rank(x, rank), with_rank(index, rank)
    grid = [
        reshape(sizes.arange(0, sizes.length(x, other)), [-1] + [1] * (rank - 1 - other))
        for other in range(rank)
    ]
    grid[axis] = index
    return getitem(x, tuple(grid))


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Tensor:
    x, axis = along(scalar_as_vector(a), axis)
    count = sizes.length(x, axis)
    if isinstance(count, int) and not graph_of(repeats):
        return take(x, np.repeat(np.arange(count), repeats), axis)
    times = as_tensor(repeats, None if graph_of(repeats) or np.size(repeats) else INT64)
    times = checked(times, sizes.ndim(times) <= 1, "repeats must be a number or a vector.", times)
    counts = build("BroadcastTo", vector(times), vector(count), dims=(None,))
    counts = checked(counts, (counts >= 0).all(), "repeats cannot be negative.")
    places = sizes.arange(0, counts.sum())
    return take(x, np.searchsorted(counts.cumsum(), places, "right"), axis)


@implements(np.argwhere)
def argwhere(a: Any) -> Tensor:
    mask = as_tensor(a, BOOL)
    if mask._dims:
        return build("Where", mask, dims=(None, len(mask._dims)))
    points = build("Where", mask[None], dims=(None, None if mask._dims is None else 1))
    return points[:, 1:]  # Where does not take a scalar


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Tensor, ...]:
    x = as_tensor(a)
    if not known_dims(x):
        raise InvalidArgumentError("A scalar has no positions. Use np.atleast_1d.")
    points = argwhere(x)
    return tuple(points[:, axis] for axis in range(len(known_dims(x))))


implements(np.flatnonzero)(lambda a: nonzero(ravel(a))[0])
