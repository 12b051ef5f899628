"""Taking slices of a tensor, and cutting one into pieces."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.boxing import boxed, unboxed
from zrt.kernels.indexing import along, axis_in, blank, scalar, shape_of, sizes, vector
from zrt.kernels.registry import kernel

_BOUNDS = ["begin: Index", "end: Index", "strides: Index"]


@kernel("Slice", inputs=["input: T", "begin: Index", "size: Index"], outputs=["output: T"])
def slice_(value: Array, begin: Array, size: Array) -> Array:
    if not begin.shape == size.shape == (value.ndim,):
        raise InvalidArgumentError(
            f"begin and size must be vectors of length {value.ndim}, "
            f"but have {shape_of(begin)} and {shape_of(size)}."
        )
    index: list[Any] = []
    for start, count, limit in zip(begin.tolist(), size.tolist(), value.shape, strict=True):
        stop = limit if count == -1 else start + count
        if not 0 <= start <= stop <= limit:
            raise InvalidArgumentError(
                f"begin {begin.tolist()} and size {size.tolist()} do not fit {shape_of(value)}."
            )
        index.append(slice(start, stop))
    return value[(*index, ...)]


def strided_index(
    begin: Array,
    end: Array,
    strides: Array,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> tuple[Any, ...]:
    """The numpy index of a strided slice. It always gives a view, never a bare element."""
    if begin.ndim != 1 or not begin.shape == end.shape == strides.shape:
        raise InvalidArgumentError(
            "begin, end and strides must be vectors of one length, but have "
            f"{shape_of(begin)}, {shape_of(end)} and {shape_of(strides)}."
        )
    if ellipsis_mask & (ellipsis_mask - 1):
        raise InvalidArgumentError("A slice may have only one ellipsis.")
    index: list[Any] = []
    bit = 1
    for start, stop, step in zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True):
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif shrink_axis_mask & bit:
            if step <= 0:
                raise InvalidArgumentError(f"A single index needs a positive stride, not {step}.")
            index.append(start)
        else:
            index.append(
                slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            )
        bit <<= 1
    if not ellipsis_mask & (bit - 1):
        index.append(...)
    return tuple(index)


@kernel("StridedSlice", inputs=["input: T", *_BOUNDS], outputs=["output: T"])
def strided_slice(
    value: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Any:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return unboxed(boxed(value)[strided_index(begin, end, strides, *masks)])


@kernel("StridedSliceGrad", inputs=["shape: Index", *_BOUNDS, "dy: T"], outputs=["output: T"])
def strided_slice_grad(
    shape: Array,
    begin: Array,
    end: Array,
    strides: Array,
    gradient: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    result = blank(sizes(shape, "shape"), gradient.dtype)
    window = result[strided_index(begin, end, strides, *masks)]
    if window.shape != gradient.shape:
        raise InvalidArgumentError(
            f"dy has {shape_of(gradient)}, but the slice has {shape_of(window)}."
        )
    window[...] = gradient
    return result


@kernel(
    "TensorStridedSliceUpdate", inputs=["input: T", *_BOUNDS, "value: T"], outputs=["output: T"]
)
def tensor_strided_slice_update(
    value: Array,
    begin: Array,
    end: Array,
    strides: Array,
    update: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    result = np.array(value, order="C")
    window = result[strided_index(begin, end, strides, *masks)]
    if window.size:
        window[...] = update
    return result


def _cut(value: Array, axis: int, lengths: Sequence[int]) -> list[Array]:
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [value[along(axis, slice(start, stop))] for start, stop in edges]


@kernel("Split", inputs=["split_dim: int32", "value: T"], outputs=["output: num_split * T"])
def split(split_dim: Array, value: Array, *, num_split: int) -> list[Array]:
    axis = axis_in(scalar(split_dim, "split_dim"), value.ndim, "split_dim")
    if num_split < 1 or value.shape[axis] % num_split:
        raise InvalidArgumentError(
            f"Axis {axis} of {shape_of(value)} does not split evenly into {num_split}."
        )
    return _cut(value, axis, [value.shape[axis] // num_split] * num_split)


@kernel(
    "SplitV",
    inputs=["value: T", "size_splits: Tlen", "split_dim: int32"],
    outputs=["output: num_split * T"],
)
def split_v(value: Array, size_splits: Array, split_dim: Array, *, num_split: int) -> list[Array]:
    axis = axis_in(split_dim.item(), value.ndim, "split_dim")
    lengths = vector(size_splits, "size_splits")
    if len(lengths) != num_split:
        raise InvalidArgumentError(f"size_splits must hold {num_split} sizes, but is {lengths}.")
    if lengths.count(-1) == 1 and num_split > 1:
        lengths[lengths.index(-1)] = value.shape[axis] - sum(lengths) - 1
    if min(lengths) < 0 or sum(lengths) != value.shape[axis]:
        raise InvalidArgumentError(
            f"size_splits {size_splits.tolist()} does not fit axis {axis} of {shape_of(value)}."
        )
    return _cut(value, axis, lengths)


@kernel("Unpack", inputs=["value: T"], outputs=["output: num * T"])
def unpack(value: Array, *, num: int, axis: int = 0) -> list[Array]:
    axis = axis_in(axis, value.ndim)
    if value.shape[axis] != num:
        raise InvalidArgumentError(f"Axis {axis} of {shape_of(value)} must have size {num}.")
    return [unboxed(value[along(axis, position)]) for position in range(num)]
