"""Reductions over the rows that share an id."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.arrays.scatter import combine_rows
from zrt.kernels.indexing import check_indices, length_in
from zrt.kernels.math.arithmetic import divide
from zrt.kernels.math.precision import (
    FLOATS,
    NUMBERS,
    REALS,
    finite_extremes,
    narrow,
    require,
    widen,
)
from zrt.kernels.registry import declare

# Reduces rows of data, whose ids are valid, into a number of segments.
Reducer = Callable[[Array, Array, int], Array]

_OUTPUT = ["output: T"]
_SPARSE = ["data: T", "indices: Tidx", "segment_ids: Tsegmentids"]


def _combine(ufunc: np.ufunc, initial: Any, data: Array, ids: Array, count: int) -> Array:
    data = widen(data)
    result = np.full((count, *data.shape[1:]), initial, data.dtype)
    combine_rows(ufunc, result, ids, data)
    return result


def _row_counts(data: Array, ids: Array, count: int) -> Array:
    """How many rows each segment has, shaped to broadcast against the data."""
    return np.bincount(ids, minlength=count).reshape(count, *[1] * (data.ndim - 1))


def _sum(data: Array, ids: Array, count: int) -> Array:
    require(data.dtype, NUMBERS)
    return _combine(np.add, 0, data, ids, count)


def _prod(data: Array, ids: Array, count: int) -> Array:
    require(data.dtype, NUMBERS)
    return _combine(np.multiply, 1, data, ids, count)


def _max(data: Array, ids: Array, count: int) -> Array:
    require(data.dtype, REALS)
    return _combine(np.maximum, finite_extremes(data.dtype)[0], data, ids, count)


def _min(data: Array, ids: Array, count: int) -> Array:
    require(data.dtype, REALS)
    return _combine(np.minimum, finite_extremes(data.dtype)[1], data, ids, count)


def _mean(data: Array, ids: Array, count: int) -> Any:
    total = _sum(data, ids, count)
    divisor = np.maximum(_row_counts(data, ids, count), 1).astype(total.dtype)
    return divide(total, divisor)


def _sqrt_n(data: Array, ids: Array, count: int) -> Any:
    require(data.dtype, FLOATS)
    return _sum(data, ids, count) / np.sqrt(np.maximum(_row_counts(data, ids, count), 1))


def _zero_if_empty(ufunc: np.ufunc) -> Reducer:
    """Sorted segments start from their own first row, and those with none are zero."""

    def reduce(data: Array, ids: Array, count: int) -> Array:
        require(data.dtype, REALS)
        result = np.zeros((count, *data.shape[1:]), data.dtype)
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        result[ids[starts]] = ufunc.reduceat(data, starts)
        return result

    return reduce


def _check_one_id_a_row(data: Array, ids: Array) -> None:
    if ids.ndim != 1 or data.shape[:1] != ids.shape:
        raise InvalidArgumentError(
            f"segment_ids has shape {list(ids.shape)}, but must be a vector with an id for each "
            f"row of {list(data.shape)}."
        )


def _reduce_sorted(reducer: Reducer, data: Array, ids: Array, count: int | None = None) -> Any:
    _check_one_id_a_row(data, ids)
    if (ids[1:] < ids[:-1]).any():
        raise InvalidArgumentError("segment_ids must be sorted.")
    if count is None:
        count = max(int(ids[-1]) + 1, 0) if ids.size else 0
    check_indices(ids, count, "segment_ids")
    return narrow(reducer(data, ids, count), data.dtype)


def _rows(name: str, data: Array, indices: Array) -> Array:
    if not data.ndim or indices.ndim != 1:
        raise InvalidArgumentError(f"The data must have rows, and {name} must be a vector.")
    check_indices(indices, len(data), name)
    return data.take(indices, axis=0)


def _declare_sorted(name: str, reducer: Reducer) -> None:
    def run(data: Array, ids: Array) -> Any:
        return _reduce_sorted(reducer, data, ids)

    declare(name, inputs=["data: T", "segment_ids: Tindices"], outputs=_OUTPUT, function=run)


def _declare_unsorted(name: str, reducer: Reducer) -> None:
    def run(data: Array, ids: Array, num_segments: Array) -> Any:
        count = length_in(num_segments, "num_segments")
        if data.shape[: ids.ndim] != ids.shape:
            raise InvalidArgumentError(
                f"The data's shape {list(data.shape)} must start with the ids', {list(ids.shape)}."
            )
        data, ids = data.reshape(ids.size, *data.shape[ids.ndim :]), ids.reshape(-1)
        if not (kept := ids >= 0).all():
            data, ids = data[kept], ids[kept]
        check_indices(ids, count, "segment_ids")
        return narrow(reducer(data, ids, count), data.dtype)

    inputs = ["data: T", "segment_ids: Tindices", "num_segments: Tnumsegments"]
    declare(name, inputs=inputs, outputs=_OUTPUT, function=run)


def _declare_sparse(name: str, reducer: Reducer, power: float) -> None:
    """The reducer divides a segment's sum by its number of rows to the given power."""

    def run(data: Array, indices: Array, ids: Array) -> Any:
        return _reduce_sorted(reducer, _rows("indices", data, indices), ids)

    def run_sized(data: Array, indices: Array, ids: Array, num_segments: Array) -> Any:
        count = length_in(num_segments, "num_segments")
        return _reduce_sorted(reducer, _rows("indices", data, indices), ids, count)

    def gradient(grad: Array, indices: Array, ids: Array, output_dim0: Array) -> Any:
        count = length_in(output_dim0, "output_dim0")
        shares = widen(_rows("segment_ids", grad, ids))
        _check_one_id_a_row(shares, indices)
        check_indices(indices, count, "indices")
        shares /= _row_counts(grad, ids, len(grad))[ids] ** power
        return narrow(_sum(shares, indices, count), grad.dtype)

    def sparse_gradient(
        grad: Array, indices: Array, ids: Array, dense_output_dim0: Array
    ) -> tuple[Array, Array]:
        """Only the rows that `indices` names, in order, and which they are."""
        check_indices(indices, length_in(dense_output_dim0, "dense_output_dim0"), "indices")
        rows, places = np.unique(indices, return_inverse=True)
        return gradient(grad, places.reshape(indices.shape), ids, np.array(len(rows))), rows

    sized = [*_SPARSE, "num_segments: Tnumsegments"]
    backward = ["grad: T", *_SPARSE[1:], "output_dim0: int32"]
    declare(name, inputs=_SPARSE, outputs=_OUTPUT, function=run)
    declare(f"{name}WithNumSegments", inputs=sized, outputs=_OUTPUT, function=run_sized)
    declare(f"{name}Grad", inputs=backward, outputs=_OUTPUT, function=gradient)
    declare(
        f"{name}GradV2",
        inputs=[*backward[:-1], "dense_output_dim0: int32"],
        outputs=[*_OUTPUT, "sorted_unique_indices: Tidx"],
        function=sparse_gradient,
    )


_declare_sorted("SegmentSum", _sum)
_declare_sorted("SegmentProd", _prod)
_declare_sorted("SegmentMean", _mean)
_declare_sorted("SegmentMax", _zero_if_empty(np.maximum))
_declare_sorted("SegmentMin", _zero_if_empty(np.minimum))
_declare_unsorted("UnsortedSegmentSum", _sum)
_declare_unsorted("UnsortedSegmentProd", _prod)
_declare_unsorted("UnsortedSegmentMax", _max)
_declare_unsorted("UnsortedSegmentMin", _min)
_declare_sparse("SparseSegmentSum", _sum, power=0)
_declare_sparse("SparseSegmentMean", _mean, power=1)
_declare_sparse("SparseSegmentSqrtN", _sqrt_n, power=0.5)
