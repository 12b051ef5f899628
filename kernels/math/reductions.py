"""Reductions along axes, and scans."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels import parallel
from zrt.kernels.math.precision import (
    BOOLS,
    COMPLEXES,
    FLOATS,
    HALVES,
    INTEGERS,
    NUMBERS,
    REALS,
    SHORT_SUM,
    finite_extremes,
    narrow,
    require,
    widen,
)
from zrt.kernels.registry import kernel

_SHARE = 1 << 19  # elements
_MAX_SHARES = 64

_REDUCTION: dict[str, Any] = {
    "inputs": ["input: T", "reduction_indices: Tidx"],
    "outputs": ["output: T"],
}
_BOOLEAN_REDUCTION: dict[str, Any] = {
    "inputs": ["input: bool", "reduction_indices: Tidx"],
    "outputs": ["output: bool"],
}
_SEARCH: dict[str, Any] = {
    "inputs": ["input: T", "dimension: Tidx"],
    "outputs": ["output: output_type"],
}
_SCAN: dict[str, Any] = {"inputs": ["x: T", "axis: Tidx"], "outputs": ["out: T"]}

Axes = tuple[int, ...]


def _axis(index: int, rank: int) -> int:
    if not -rank <= index < rank:
        raise InvalidArgumentError(f"Axis {index} is out of range for an input of rank {rank}.")
    return index % rank


def _axes(indices: Array, rank: int) -> Axes:
    axes = sorted([_axis(index, rank) for index in indices.ravel().tolist()])
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"The axes {indices.tolist()} name a dimension twice.")
    return tuple(axes)


def _single_axis(index: Array, rank: int) -> int:
    if index.ndim:
        raise InvalidArgumentError(f"The axis must be a scalar, not of shape {list(index.shape)}.")
    return _axis(int(index), rank)


def _reduce_whole(ufunc: np.ufunc, x: Array, axes: Axes, dtype: DType) -> Any:
    if ufunc is np.add and x.dtype == dtype and dtype.kind == "f" and len(axes) < x.ndim:
        # einsum is several times quicker than `reduce` on many short sums.
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        if x.size > SHORT_SUM >= math.prod([x.shape[axis] for axis in axes]):
            return np.expand_dims(np.einsum(x, range(x.ndim), kept), axes)
    if ufunc is np.add and dtype == dtypes.FLOAT32 and _added_in_turn(x, axes) > SHORT_SUM:
        return ufunc.reduce(x, axes, dtypes.FLOAT64, keepdims=True).astype(dtype)
    return ufunc.reduce(x, axes, dtype, keepdims=True)


def _added_in_turn(x: Array, axes: Axes) -> int:
    """How many terms numpy adds one by one. It adds pairwise only along contiguous runs."""
    count, stride = math.prod([x.shape[axis] for axis in axes]), x.itemsize
    for axis in sorted(range(x.ndim), key=lambda axis: abs(x.strides[axis])):
        if x.shape[axis] > 1:
            if axis not in axes or x.strides[axis] != stride:
                break
            count, stride = count // x.shape[axis], stride * x.shape[axis]
    return count


def _reduce_in_shares(ufunc: np.ufunc, x: Array, axes: Axes, dtype: DType) -> Any:
    """Where the cuts fall depends on the array alone, so no thread count changes the rounding."""
    axis = max(range(x.ndim), key=lambda axis: abs(x.strides[axis]) * (x.shape[axis] > 1))
    length = x.shape[axis]
    step = max(_SHARE * length // x.size, length // _MAX_SHARES, 1)
    if axis in axes:
        # The partial results are reduced in turn, and must be much smaller than the input.
        step = max(step, 64 // math.prod([x.shape[other] for other in axes if other != axis]))
    starts = range(0, length, step)
    if len(starts) == 1:
        return _reduce_whole(ufunc, x, axes, dtype)
    shape = [1 if other in axes else size for other, size in enumerate(x.shape)]
    shape[axis] = len(starts) if axis in axes else length
    result = np.empty(shape, dtype)
    before = (slice(None),) * axis

    def reduce_share(start: int) -> None:
        share = slice(start, start + step)
        home = slice(start // step, start // step + 1) if axis in axes else share
        part = x[(*before, share)]
        reduce = _reduce_in_shares if step == 1 and part.size >= 2 * _SHARE else _reduce_whole
        result[(*before, home)] = reduce(ufunc, part, axes, dtype)

    parallel.for_each(reduce_share, starts)
    return _reduce_whole(ufunc, result, (axis,), dtype) if axis in axes else result


def reduce(ufunc: np.ufunc, x: Array, axes: Axes, keep_dims: bool, dtype: DType) -> Any:
    """`ufunc.reduce`, accumulating in `dtype`, on several threads if `x` is large."""
    if x.size <= SHORT_SUM:
        return ufunc.reduce(x, axes, dtype, keepdims=keep_dims)
    result = (_reduce_in_shares if x.size >= 2 * _SHARE else _reduce_whole)(ufunc, x, axes, dtype)
    return result if keep_dims else result.squeeze(axes)[()]


def _accumulator(x: Array) -> DType:
    require(x.dtype, NUMBERS)
    return dtypes.FLOAT32 if x.dtype in HALVES else x.dtype


@kernel("Sum", **_REDUCTION)
def reduce_sum(x: Array, indices: Array, *, keep_dims: bool = False) -> Any:
    return narrow(reduce(np.add, x, _axes(indices, x.ndim), keep_dims, _accumulator(x)), x.dtype)


@kernel("Prod", **_REDUCTION)
def reduce_prod(x: Array, indices: Array, *, keep_dims: bool = False) -> Any:
    axes = _axes(indices, x.ndim)
    return narrow(reduce(np.multiply, x, axes, keep_dims, _accumulator(x)), x.dtype)


@kernel("Mean", **_REDUCTION)
def reduce_mean(x: Array, indices: Array, *, keep_dims: bool = False) -> Any:
    axes = _axes(indices, x.ndim)
    count = math.prod([x.shape[axis] for axis in axes])
    if x.dtype in COMPLEXES:
        count = max(count, 1)  # the mean of no complex numbers is zero, not NaN
    if x.dtype not in INTEGERS:
        return narrow(reduce(np.add, x, axes, keep_dims, _accumulator(x)) / count, x.dtype)
    total = reduce(np.add, x, axes, keep_dims, np.dtype(f"{x.dtype.kind}8"))
    return narrow((total - np.fmod(total, count)) // count, x.dtype)


@kernel("EuclideanNorm", **_REDUCTION)
def euclidean_norm(x: Array, indices: Array, *, keep_dims: bool = False) -> Any:
    wide = widen(x)
    total = reduce(np.add, wide * wide.conj(), _axes(indices, x.ndim), keep_dims, _accumulator(x))
    return narrow(np.sqrt(total, dtype=np.float64 if x.dtype in INTEGERS else None), x.dtype)


def _extremum(ufunc: np.ufunc, x: Array, indices: Array, keep_dims: bool) -> Any:
    require(x.dtype, REALS)
    axes = _axes(indices, x.ndim)
    if x.size:
        return reduce(ufunc, x, axes, keep_dims, x.dtype)
    lowest, highest = finite_extremes(x.dtype) if x.dtype in INTEGERS else (-np.inf, np.inf)
    return ufunc.reduce(
        x, axes, keepdims=keep_dims, initial=lowest if ufunc is np.maximum else highest
    )


@kernel("Max", **_REDUCTION)
def reduce_max(x: Array, indices: Array, *, keep_dims: bool = False) -> Any:
    return _extremum(np.maximum, x, indices, keep_dims)


@kernel("Min", **_REDUCTION)
def reduce_min(x: Array, indices: Array, *, keep_dims: bool = False) -> Any:
    return _extremum(np.minimum, x, indices, keep_dims)


@kernel("All", **_BOOLEAN_REDUCTION)
def reduce_all(x: Array, indices: Array, *, keep_dims: bool = False) -> Any:
    return reduce(np.logical_and, x, _axes(indices, x.ndim), keep_dims, dtypes.BOOL)


@kernel("Any", **_BOOLEAN_REDUCTION)
def reduce_any(x: Array, indices: Array, *, keep_dims: bool = False) -> Any:
    return reduce(np.logical_or, x, _axes(indices, x.ndim), keep_dims, dtypes.BOOL)


def _without_nans(x: Array, stand_in: float) -> Any:
    """numpy's searches choose a NaN, where TensorFlow's skip it."""
    require(x.dtype, REALS | BOOLS)
    if x.dtype in FLOATS and x.size and np.isnan(x.max()):
        return np.where(np.isnan(x), stand_in, widen(x))
    return x


@kernel("ArgMax", **_SEARCH)
def arg_max(x: Array, dimension: Array, *, output_type: DType = dtypes.INT64) -> Any:
    return narrow(_without_nans(x, -np.inf).argmax(_single_axis(dimension, x.ndim)), output_type)


@kernel("ArgMin", **_SEARCH)
def arg_min(x: Array, dimension: Array, *, output_type: DType = dtypes.INT64) -> Any:
    return narrow(_without_nans(x, np.inf).argmin(_single_axis(dimension, x.ndim)), output_type)


def _scan(ufunc: np.ufunc, x: Array, index: Array, exclusive: bool, reverse: bool) -> Any:
    axis = _single_axis(index, x.ndim)
    result = np.empty(x.shape, _accumulator(x))
    order = slice(None, None, -1 if reverse else 1)
    source, target = x.swapaxes(0, axis)[order], result.swapaxes(0, axis)[order]
    if exclusive:
        target[:1] = ufunc.identity
        source, target = source[:-1], target[1:]
    ufunc.accumulate(source, dtype=result.dtype, out=target)
    return narrow(result, x.dtype)


@kernel("Cumsum", **_SCAN)
def cumsum(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Any:
    return _scan(np.add, x, axis, exclusive, reverse)


@kernel("Cumprod", **_SCAN)
def cumprod(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Any:
    return _scan(np.multiply, x, axis, exclusive, reverse)


@kernel("CumulativeLogsumexp", **_SCAN)
def cumulative_logsumexp(
    x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False
) -> Any:
    require(x.dtype, FLOATS)
    return _scan(np.logaddexp, x, axis, exclusive, reverse)
