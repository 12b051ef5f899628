"""Finding elements: the true, the largest, the distinct, and where a value would sort."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from zrt.framework.dtypes import BFLOAT16, FLOAT16, INT32, STRING, Array, DType, is_float
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import (
    axis_in,
    check_indices,
    check_least_rank,
    check_rank,
    scalar,
    shape_of,
    sizes,
    vector,
)
from zrt.kernels.registry import kernel

# From this many candidates for each result on, partitioning beats sorting whole rows.
_PARTITION_RATIO = 8


def _sortable(value: Array) -> Array:
    """numpy sorts 16-bit floats slowly, and bfloat16 NaNs wrongly."""
    return value.astype(np.float32) if value.dtype in (FLOAT16, BFLOAT16) else value


@kernel("Where", inputs=["input: T"], outputs=["index: int64"])
def where(condition: Array) -> Array:
    check_least_rank(condition, 1, "input")
    return np.stack(condition.nonzero(), axis=1)


def _smallest(keys: Array, k: int) -> Array:
    """The columns of each row's `k` smallest keys, in order; the earlier wins a tie."""
    if not 0 < k * _PARTITION_RATIO <= keys.shape[1]:
        return keys.argsort(kind="stable")[:, :k]
    columns = np.sort(keys.argpartition(k - 1)[:, :k])
    chosen = np.take_along_axis(keys, columns, 1)
    columns = np.take_along_axis(columns, chosen.argsort(kind="stable"), 1)
    # A partition settles a tie for the last place arbitrarily.
    tied = np.count_nonzero(keys <= chosen.max(axis=1, keepdims=True), axis=1) != k
    columns[tied] = keys[tied].argsort(kind="stable")[:, :k]
    return columns


def _descending(value: Array) -> Array:
    """Keys that sort the largest first. NaN is the largest, or with its sign bit the smallest."""
    if not is_float(value.dtype):
        return ~value
    if not np.isnan(value.max(initial=0)):
        return -value
    ranks = abs(np.where(np.isnan(value), np.nan, value)).view(f"i{value.itemsize}")
    return np.where(np.signbit(value), ranks, -ranks)


@kernel("TopK", inputs=["input: T"], outputs=["values: T", "indices: int32"])
def top_k(value: Array, *, k: int) -> tuple[Array, Array]:
    check_least_rank(value, 1, "input")
    *outer, width = value.shape
    if not 0 <= k <= width:
        raise InvalidArgumentError(f"k is {k}, but the input's rows have {width} elements.")
    rows = _sortable(value).reshape(math.prod(outer), width)
    columns = _smallest(_descending(rows), k).reshape(*outer, k)
    return np.take_along_axis(value, columns, -1), columns.astype(INT32)


@kernel("TopKV2", inputs=["input: T", "k: Tk"], outputs=["values: T", "indices: index_type"])
def top_k_v2(value: Array, k: Array, *, index_type: DType = INT32) -> tuple[Array, Array]:
    values, columns = top_k(value, k=scalar(k, "k"))
    return values, columns.astype(index_type, copy=False)


@kernel("NthElement", inputs=["input: T", "n: int32"], outputs=["values: T"])
def nth_element(value: Array, n: Array, *, reverse: bool = False) -> Array:
    check_least_rank(value, 1, "input")
    check_rank(n, 0, "n")
    check_indices(n, value.shape[-1], "n")
    place = -1 - int(n) if reverse else int(n)
    return np.partition(_sortable(value), place)[..., place].astype(value.dtype)


def _labels(value: Array) -> Array:
    """An integer for each element of a vector, the same for equal ones. No NaN equals another."""
    if value.dtype == STRING:
        seen: dict[bytes, int] = {}
        return np.array([seen.setdefault(item, len(seen)) for item in value.tolist()], np.intp)
    if value.dtype.kind in "biu":
        return value
    return np.unique(_sortable(value), return_inverse=True, equal_nan=False)[1]


def _distinct(value: Array, axis: int, out_idx: DType) -> tuple[Array, Array, Array]:
    """The distinct slices along `axis` in order of first appearance, their ids and their counts."""
    labels = _labels(value.ravel())
    if value.ndim > 1:
        slices = np.moveaxis(labels.reshape(value.shape), axis, 0)
        rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
        labels = np.unique(rows, return_inverse=True, axis=0)[1].ravel()
    _, ids, counts = np.unique(labels, return_inverse=True, return_counts=True)
    firsts = np.full(counts.size, ids.size)  # return_index would force a much slower, stable sort
    np.minimum.at(firsts, ids, np.arange(ids.size))
    order = firsts.argsort()
    renumbered = np.empty(order.size, out_idx)
    renumbered[order] = np.arange(order.size)
    return value.take(firsts[order], axis), renumbered[ids], counts[order].astype(out_idx)


@kernel("UniqueWithCounts", inputs=["x: T"], outputs=["y: T", "idx: out_idx", "count: out_idx"])
def unique_with_counts(value: Array, *, out_idx: DType = INT32) -> tuple[Array, Array, Array]:
    check_rank(value, 1, "x")
    return _distinct(value, 0, out_idx)


@kernel(
    "UniqueWithCountsV2",
    inputs=["x: T", "axis: Taxis"],
    outputs=["y: T", "idx: out_idx", "count: out_idx"],
)
def unique_with_counts_v2(
    value: Array, axis: Array, *, out_idx: DType = INT32
) -> tuple[Array, Array, Array]:
    if not vector(axis, "axis"):
        return unique_with_counts(value, out_idx=out_idx)
    if axis.size > 1:
        raise InvalidArgumentError(f"axis may hold one value at most, but is {axis.tolist()}.")
    return _distinct(value, axis_in(axis.item(), value.ndim), out_idx)


@kernel("Unique", inputs=["x: T"], outputs=["y: T", "idx: out_idx"])
def unique(value: Array, *, out_idx: DType = INT32) -> tuple[Array, Array]:
    return unique_with_counts(value, out_idx=out_idx)[:2]


@kernel("UniqueV2", inputs=["x: T", "axis: Taxis"], outputs=["y: T", "idx: out_idx"])
def unique_v2(value: Array, axis: Array, *, out_idx: DType = INT32) -> tuple[Array, Array]:
    return unique_with_counts_v2(value, axis, out_idx=out_idx)[:2]


@kernel("ListDiff", inputs=["x: T", "y: T"], outputs=["out: T", "idx: out_idx"])
def list_diff(value: Array, unwanted: Array, *, out_idx: DType = INT32) -> tuple[Array, Array]:
    check_rank(value, 1, "x")
    check_rank(unwanted, 1, "y")
    labels = _labels(np.concatenate([value, unwanted]))
    kept = np.flatnonzero(np.isin(labels[: value.size], labels[value.size :], invert=True))
    return value[kept], kept.astype(out_idx)


def _declare_bound(name: str, side: Literal["left", "right"]) -> None:
    @kernel(name, inputs=["sorted_inputs: T", "values: T"], outputs=["output: out_type"])
    def bound(sorted_rows: Array, values: Array, *, out_type: DType = INT32) -> Array:
        if not sorted_rows.ndim == values.ndim == 2 or len(sorted_rows) != len(values):
            raise InvalidArgumentError(
                "sorted_inputs and values must be matrices with as many rows, "
                f"but have {shape_of(sorted_rows)} and {shape_of(values)}."
            )
        places = np.empty(values.shape, out_type)
        if places.size:
            for row, sorted_row in enumerate(sorted_rows):
                places[row] = sorted_row.searchsorted(values[row], side)
        return places


_declare_bound("LowerBound", "left")
_declare_bound("UpperBound", "right")


@kernel("Bucketize", inputs=["input: T"], outputs=["output: int32"])
def bucketize(value: Array, *, boundaries: Sequence[float]) -> Any:
    edges = np.array(boundaries, np.float32)
    if (edges[1:] < edges[:-1]).any():
        raise InvalidArgumentError("Attr 'boundaries' must be sorted.")
    if value.dtype.kind == "i":  # TensorFlow compares integers with the edges as float32
        value = value.astype(np.float32)
    return edges.searchsorted(value, "right").astype(INT32)


@kernel("UnravelIndex", inputs=["indices: Tidx", "dims: Tidx"], outputs=["output: Tidx"])
def unravel_index(indices: Array, dims: Array) -> Array:
    if indices.ndim > 1 or not indices.size:
        raise InvalidArgumentError(
            f"indices must be a scalar or a vector that is not empty, but has {shape_of(indices)}."
        )
    return np.array(np.unravel_index(indices, sizes(dims, "dims")), indices.dtype)


@kernel(
    "OneHot",
    inputs=["indices: TI", "depth: int32", "on_value: T", "off_value: T"],
    outputs=["output: T"],
)
def one_hot(indices: Array, depth: Array, on: Array, off: Array, *, axis: int = -1) -> Array:
    count = scalar(depth, "depth")
    check_rank(on, 0, "on_value")
    check_rank(off, 0, "off_value")
    if count < 0:
        raise InvalidArgumentError(f"depth must not be negative, but is {count}.")
    if not -1 <= axis <= indices.ndim:
        raise InvalidArgumentError(f"axis is {axis}, which is not in [-1, {indices.ndim}].")
    axis %= indices.ndim + 1
    outer, inner = indices.shape[:axis], indices.shape[axis:]
    hot = indices.reshape(math.prod(outer), math.prod(inner))
    result = np.full((hot.shape[0], count, hot.shape[1]), off)
    before, after = np.nonzero((hot >= 0) & (hot < count))
    result[before, hot[before, after], after] = on
    return result.reshape(*outer, count, *inner)
