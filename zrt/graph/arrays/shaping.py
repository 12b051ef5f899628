"""Functions that rearrange one array."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from zrt.framework.errors import InvalidArgumentError
from zrt.graph import static
from zrt.graph.array_methods import implements
from zrt.graph.arrays import sizes
from zrt.graph.arrays.checks import all_of, checked, with_axis, with_rank
from zrt.graph.arrays.sizes import known_dims, vector
from zrt.graph.arrays.ufuncs import select
from zrt.graph.graph import Symbolic, Tensor
from zrt.graph.nodes import as_tensor, build
from zrt.graph.origins import unsupported


@implements(np.reshape)
def _checked_reshape(a: Any, shape: Any, order: str = "C") -> Tensor:
    """Reshape fills in a -1 even beside a 0, where any size would do."""
    x = as_tensor(a)
    items = list(shape) if isinstance(shape, tuple | list | np.ndarray) else [shape]
    if any(isinstance(item, Symbolic) and not item._weak for item in items):
        wanted = vector(shape)
        is_clear = (wanted != -1).all() | (wanted != 0).all()
    else:
        has_gap = any(not isinstance(item, Symbolic) and item == -1 for item in items)
        is_clear = not has_gap or all_of(item != 0 for item in items)
    x = checked(x, is_clear, "A size of -1 cannot be worked out beside a size of 0.", x)
    return reshape(x, shape, order)


def reshape(a: Any, shape: Any, order: str = "C") -> Tensor:
    if order != "C":
        raise unsupported(f"order={order!r}")
    x, dims = as_tensor(a), sizes.dims_of(shape)
    total = static.size(x._dims)
    if dims is not None and total is not None and dims.count(None) < 2:
        rest = math.prod(size for size in dims if size is not None)
        if None in dims and rest:
            dims = tuple(total // rest if size is None else size for size in dims)
        if static.size(dims) not in (None, total):
            raise InvalidArgumentError(f"Shape {x._dims} cannot be reshaped into {shape}.")
    return build("Reshape", x, vector(shape), dims=dims)


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Tensor:
    return reshape(a, -1, order)


def along(a: Any, axis: Any) -> tuple[Tensor, int]:
    """The tensor and its checked axis. With `axis=None`, the flattened tensor and axis 0."""
    if axis is None:
        return ravel(a), 0
    x = as_tensor(a)
    return x, static.axis_in(x._dims, axis)


def scalar_as_vector(a: Any) -> Tensor:
    """For the functions that let a scalar have an axis."""
    x = as_tensor(a)
    return ravel(x) if x._dims == () else x


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Tensor:
    x = as_tensor(a)
    if axes is None:
        return build("Transpose", x, sizes.all_axes(x)[::-1], dims=x._dims and x._dims[::-1])
    listed = list(axes) if np.iterable(axes) else [axes]
    dims = static.merge(x._dims, (None,) * len(listed)) or ()
    order = static.axes_in(dims, listed)
    return build("Transpose", x, vector(order), dims=tuple(dims[axis] for axis in order))


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    x = as_tensor(a)
    first, second = static.axis_in(x._dims, axis1), static.axis_in(x._dims, axis2)
    if first == second:
        return with_axis(x, first)
    order = sizes.all_axes(x)
    if x._dims is not None:
        order[[first, second]] = second, first
        return transpose(x, order)
    one, other = order[first], order[second]
    return build("Transpose", x, select(order == one, other, select(order == other, one, order)))


@implements(np.matrix_transpose)
def matrix_transpose(x: Any) -> Tensor:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    x = as_tensor(a)
    # Axis i of this empty array has size i, so its shape afterwards is the permutation.
    numbered = np.broadcast_to(0, range(len(known_dims(x))))
    return transpose(x, np.moveaxis(numbered, source, destination).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tensor:
    x = as_tensor(a)
    added = len(axis) if isinstance(axis, tuple | list) else 1
    # Inserting the axes nearest to either end first keeps the later indices valid.
    for index in sorted(static.axes_in(x._dims, axis, added), key=abs):
        dims = None if x._dims is None else (*x._dims[:index], 1, *x._dims[index:])
        x = build("ExpandDims", x, np.int32(index), dims=dims)
    return x


def with_axes_kept(result: Tensor, whole: Tensor, axis: int | None) -> Tensor:
    """Put back the reduced axes of `whole` with size 1, as `keepdims` does."""
    if axis is not None:
        return expand_dims(result, axis)
    return reshape(result, sizes.sizes_of(whole) * 0 + 1)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tensor:
    x = as_tensor(a)
    if axis is None:
        is_known = x._dims is not None and None not in x._dims
        return build(
            "Squeeze", x, dims=tuple(n for n in known_dims(x) if n != 1) if is_known else None
        )
    if x._dims == () and axis in (0, -1):
        return x
    axes, dims = static.axes_in(x._dims, axis), x._dims
    if dims is not None:
        if any(dims[index] not in (1, None) for index in axes):
            raise InvalidArgumentError(f"Axis {axis} of shape {dims} does not have size 1.")
        dims = tuple(size for index, size in enumerate(dims) if index not in axes)
    return build("Squeeze", x, dims=dims, squeeze_dims=tuple(axes)) if axes else x


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Tensor:
    x, dims = as_tensor(array), sizes.dims_of(shape)
    static.merge(static.broadcast(x._dims, dims), dims)
    return build("BroadcastTo", x, vector(shape), dims=dims)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    tensors = [as_tensor(arg) for arg in args]
    dims = static.broadcast(*(tensor._dims for tensor in tensors))
    shape = sizes.sizes_of(tensors[0])
    for tensor in tensors[1:]:
        shape = build("BroadcastArgs", shape, sizes.sizes_of(tensor))
    return tuple(build("BroadcastTo", tensor, shape, dims=dims) for tensor in tensors)


def at_least(a: Any, rank: int) -> Tensor:
    """Add leading axes of size 1 until the tensor has at least `rank` axes."""
    x = as_tensor(a)
    if x._dims is not None:
        return expand_dims(x, list(range(rank - len(x._dims))))
    shape = sizes.sizes_of(x)
    return build("Reshape", x, vector(shape[:-rank], vector([1] * rank, shape)[-rank:]))


implements(np.atleast_1d)(lambda a: at_least(a, 1))
implements(np.atleast_2d)(lambda a: at_least(a, 2))


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Tensor:
    x = as_tensor(m)
    axes = sizes.all_axes(x) if axis is None else static.axes_in(x._dims, axis)
    return build("ReverseV2", x, vector(axes), dims=x._dims)


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    x = as_tensor(a)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), sizes.shape(x))
    axes = [static.axis_in(x._dims, item) for item in np.ravel(axis)]
    shifts = vector(shift)
    if shifts._dims == (0,):  # it broadcasts to no axes, so Roll would check none
        x = functools.reduce(with_axis, axes, x)
    return build("Roll", x, *broadcast_arrays(shifts, vector(axes)), dims=x._dims)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tensor:
    counts = list(reps) if isinstance(reps, tuple | list | np.ndarray) else [reps]
    x = at_least(A, len(counts))
    if x.dtype == np.uint16:  # the one dtype that TensorFlow cannot tile
        return as_tensor(tile(x.astype(np.int16), reps), x.dtype)
    if x._dims is None:
        return build("Tile", x, vector((sizes.sizes_of(x) * 0 + 1)[: -len(counts)], counts))
    counts = [1] * (len(x._dims) - len(counts)) + counts
    pairs = zip(x._dims, sizes.dims_of(counts) or (), strict=True)
    return build("Tile", x, vector(counts), dims=tuple(static.size(pair) for pair in pairs))


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    x = as_tensor(array)
    if x._dims is None and np.ndim(pad_width) == 2 and len(pad_width) > 1:
        x = with_rank(x, len(pad_width))
    widths = np.broadcast_to(pad_width, (len(known_dims(x)), 2)).astype(np.int64, casting="safe")
    if np.less(pad_width, 0).any():
        raise InvalidArgumentError("pad_width cannot be negative.")
    if mode not in _PAD_SOURCES and (mode != "constant" or np.ndim(constant_values)):
        raise unsupported(f"mode={mode!r} with constant_values={constant_values!r}")
    added = zip(known_dims(x), widths.sum(axis=1).tolist(), strict=True)
    dims = tuple(None if size is None else size + extra for size, extra in added)
    if mode == "constant":
        return build("PadV2", x, widths, as_tensor(constant_values, x.dtype), dims=dims)
    for axis, (before, after) in enumerate(widths.tolist()):
        if before or after:
            count = sizes.length(x, axis)
            x = checked(x, count != 0, f"Mode {mode!r} cannot extend an empty axis.", x)
            places = sizes.arange(-before, count + after)
            x = x.take(_PAD_SOURCES[mode](places, count), axis)
    return build("Identity", x, dims=dims)


def _reflected(places: Any, count: Any) -> Any:
    places %= np.maximum(2 * count - 2, 1)
    return np.minimum(places, 2 * count - 2 - places)


# For each mode: the index of the source element for each position of the padded axis.
_PAD_SOURCES: dict[str, Any] = {
    "edge": lambda places, count: np.clip(places, 0, count - 1),
    "wrap": lambda places, count: places % count,
    "reflect": _reflected,
    "symmetric": lambda places, count: np.minimum(places % (2 * count), ~places % (2 * count)),
}
