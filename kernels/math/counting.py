"""Histograms: counting the values of dense, sparse and ragged tensors, row by row."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from zrt.framework.dtypes import FLOAT64, INT32, INT64, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import check_least_rank, length_in, shape_of
from zrt.kernels.math.precision import narrow, widen
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import indices_at, read_in_bounds
from zrt.kernels.sparse.rows import lengths_of, places_of

_OUTPUT = ["output: T"]

# The row of each value, and the shape of the rows: empty, if there is only the one.
Rows: TypeAlias = tuple[Array, tuple[int, ...]]


def _dense_rows(values: Array) -> Rows:
    if values.ndim > 2:
        raise InvalidArgumentError(f"The input must have rank 2 or less, not {values.ndim}.")
    count, width = np.atleast_2d(values).shape
    return np.arange(count).repeat(width), values.shape[:-1]


def _sparse_rows(indices: Array, values: Array, shape: Array) -> Rows:
    dims = read_in_bounds(indices, values, shape)
    if len(dims) < 2:
        return np.zeros(values.size, INT64), ()
    return indices[:, 0], dims[:1]


def _ragged_rows(splits: Array, values: Array) -> Rows:
    lengths = lengths_of(splits, values.size, "splits")
    return places_of(lengths)[0], lengths.shape


def _entries(rows: Array, values: Array, weights: Array, bins: int) -> tuple[Array, Array]:
    """The place in the flat histogram, and the weight, of each value that is less than `bins`."""
    if weights.size and weights.shape != values.shape:
        raise InvalidArgumentError(
            f"weights must be empty or of {shape_of(values)}, not {shape_of(weights)}."
        )
    if values.size and values.min() < 0:
        raise InvalidArgumentError("The values to count must not be negative.")
    kept = values.ravel() < bins
    places = (rows * bins + values.ravel())[kept]
    return places, weights.ravel()[kept] if weights.size else weights.ravel()


def _totals(places: Array, weights: Array, size: int, binary: bool) -> Any:
    """Empty weights count as ones."""
    if binary or not weights.size:
        counts = np.bincount(places, minlength=size)
        return (counts > 0 if binary else counts).astype(weights.dtype)
    wide = widen(weights)
    totals = np.zeros(size, wide.dtype)
    np.add.at(totals, places, wide)
    return narrow(totals, weights.dtype)


def _count(rows: Rows, values: Array, size: Array, weights: Array, binary: bool) -> Any:
    owners, outer = rows
    bins = length_in(size, "size")
    entries = _entries(owners, values, weights, bins)
    return _totals(*entries, math.prod(outer) * bins, binary).reshape(*outer, bins)


@kernel("Bincount", inputs=["arr: int32", "size: int32", "weights: T"], outputs=["bins: T"])
def bincount(values: Array, size: Array, weights: Array) -> Any:
    return _count(_dense_rows(values.ravel()), values, size, weights, False)


@kernel("DenseBincount", inputs=["input: Tidx", "size: Tidx", "weights: T"], outputs=_OUTPUT)
def dense_bincount(
    values: Array, size: Array, weights: Array, *, binary_output: bool = False
) -> Any:
    return _count(_dense_rows(values), values, size, weights, binary_output)


@kernel(
    "SparseBincount",
    inputs=["indices: int64", "values: Tidx", "dense_shape: int64", "size: Tidx", "weights: T"],
    outputs=_OUTPUT,
)
def sparse_bincount(
    indices: Array,
    values: Array,
    shape: Array,
    size: Array,
    weights: Array,
    *,
    binary_output: bool = False,
) -> Any:
    return _count(_sparse_rows(indices, values, shape), values, size, weights, binary_output)


@kernel(
    "RaggedBincount",
    inputs=["splits: int64", "values: Tidx", "size: Tidx", "weights: T"],
    outputs=_OUTPUT,
)
def ragged_bincount(
    splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool = False
) -> Any:
    return _count(_ragged_rows(splits, values), values, size, weights, binary_output)


def _declare_sparse_count(name: str, inputs: Sequence[str], rows_of: Callable[..., Rows]) -> None:
    @kernel(
        name,
        inputs=[*inputs, "weights: output_type"],
        outputs=[
            "output_indices: int64",
            "output_values: output_type",
            "output_dense_shape: int64",
        ],
    )
    def count(
        *operands: Array, minlength: int = -1, maxlength: int = -1, binary_output: bool
    ) -> tuple[Array, Array, Array]:
        *tensor, weights = operands
        values = tensor[inputs.index("values: T")]
        check_least_rank(values, 1, "values")
        if min(minlength, maxlength) < -1:
            raise InvalidArgumentError("Attrs 'minlength' and 'maxlength' must be at least -1.")
        owners, outer = rows_of(*tensor)
        bins = maxlength if maxlength >= 0 else max(int(values.max(initial=0)) + 1, minlength)
        if math.prod(outer) * bins > np.iinfo(INT64).max:
            raise InvalidArgumentError(f"Shape {[*outer, bins]} has too many elements.")
        places, weights = _entries(owners, values, weights, bins)
        used, labels = np.unique(places, return_inverse=True)
        totals = _totals(labels, weights, used.size, binary_output)
        return indices_at(used, [*outer, bins]), totals, np.array([*outer, bins], INT64)


_declare_sparse_count("DenseCountSparseOutput", ["values: T"], _dense_rows)
_declare_sparse_count(
    "SparseCountSparseOutput", ["indices: int64", "values: T", "dense_shape: int64"], _sparse_rows
)
_declare_sparse_count("RaggedCountSparseOutput", ["splits: int64", "values: T"], _ragged_rows)


@kernel(
    "HistogramFixedWidth",
    inputs=["values: T", "value_range: T", "nbins: int32"],
    outputs=["out: dtype"],
)
def histogram_fixed_width(
    values: Array, value_range: Array, nbins: Array, *, dtype: DType = INT32
) -> Array:
    """Values outside the range count in the first bin or the last."""
    bins = length_in(nbins, "nbins", least=1)
    if value_range.shape != (2,) or not value_range[0] < value_range[1]:
        raise InvalidArgumentError(f"value_range must be two rising numbers, not {value_range}.")
    low, high = value_range.astype(FLOAT64)
    places = (values.ravel().astype(FLOAT64) - low) / (high / bins - low / bins)
    if np.isnan(places).any():
        raise InvalidArgumentError("The values must not hold NaN, and the range must be finite.")
    return np.bincount(places.clip(0, bins - 1).astype(np.intp), minlength=bins).astype(dtype)
