"""Ragged tensors: flat values, and for each ragged axis a vector of row splits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zrt.framework.dtypes import INT64, Array, DType
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels.indexing import (
    check_indices,
    check_least_rank,
    check_rank,
    inside,
    scalar,
    shape_of,
    vector,
)
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import fill_empty_rows, indices_at
from zrt.kernels.sparse.rows import lengths_of, places_of, splits_of


def nested_lengths_of(nested_splits: Sequence[Array], values: Array) -> list[Array]:
    """The row lengths of each ragged axis, outermost first."""
    check_least_rank(values, 1, "The values")
    totals = [*(splits.size - 1 for splits in nested_splits[1:]), len(values)]
    return [
        lengths_of(splits, total, "Row splits")
        for splits, total in zip(nested_splits, totals, strict=True)
    ]


def _dense_layout(nested_lengths: Sequence[Array]) -> tuple[Array, list[int]]:
    """The coordinates of each value, and the least shape that holds them all."""
    count = nested_lengths[0].size
    coordinates = np.arange(count)[:, None]
    for lengths in nested_lengths:
        rows, places = places_of(lengths)
        coordinates = np.column_stack([coordinates[rows], places])
    return coordinates, [count, *(int(lengths.max(initial=0)) for lengths in nested_lengths)]


def _as_splits(partitions: Sequence[Array], kinds: Sequence[str]) -> list[Array]:
    nested_splits = []
    count = None
    for partition, kind in zip(partitions, kinds, strict=True):
        if kind == "FIRST_DIM_SIZE" and count is None:
            count = partition.item()
        elif kind == "ROW_SPLITS":
            nested_splits.append(partition)
            count = partition.ravel()[-1]
        elif kind == "VALUE_ROWIDS" and count is not None:
            check_rank(partition, 1, "Row ids")
            check_indices(partition, count, "Row ids")
            if (partition[1:] < partition[:-1]).any():
                raise InvalidArgumentError("Row ids must be sorted.")
            nested_splits.append(splits_of(np.bincount(partition, minlength=count)))
            count = partition.size
        else:
            raise UnimplementedError(f"Attr 'row_partition_types' cannot be {list(kinds)}.")
    return nested_splits


@kernel(
    "RaggedTensorToTensor",
    inputs=[
        "shape: Tshape",
        "values: T",
        "default_value: T",
        "row_partition_tensors: num_row_partition_tensors * Tindex",
    ],
    outputs=["result: T"],
)
def ragged_tensor_to_tensor(
    shape: Array,
    values: Array,
    default: Array,
    partitions: Sequence[Array],
    *,
    row_partition_types: Sequence[str],
) -> Array:
    nested_splits = _as_splits(partitions, row_partition_types)
    coordinates, outer = _dense_layout(nested_lengths_of(nested_splits, values))
    dims = [*outer, *values.shape[1:]]
    asked = [-1] * len(dims) if not shape.ndim and shape == -1 else vector(shape, "shape")
    if len(asked) == len(dims):
        dims = [need if size == -1 else size for size, need in zip(asked, dims, strict=True)]
    if len(asked) != len(dims) or tuple(dims[len(outer) :]) != values.shape[1:]:
        raise InvalidArgumentError(
            f"shape {asked} does not suit {len(nested_splits)} ragged axes over values of "
            f"{shape_of(values)}."
        )
    dense = np.full(dims, np.broadcast_to(default, values.shape[1:]))
    kept = inside(coordinates, dims[: len(outer)])
    dense[tuple(coordinates[kept].T)] = values[kept]
    return dense


@kernel(
    "RaggedTensorToSparse",
    inputs=["rt_nested_splits: RAGGED_RANK * Tsplits", "rt_dense_values: T"],
    outputs=["sparse_indices: int64", "sparse_values: T", "sparse_dense_shape: int64"],
)
def ragged_tensor_to_sparse(
    nested_splits: Sequence[Array], values: Array
) -> tuple[Array, Array, Array]:
    coordinates, outer = _dense_layout(nested_lengths_of(nested_splits, values))
    within = indices_at(np.arange(values.size), values.shape)
    indices = np.hstack([coordinates[within[:, 0]], within[:, 1:]])
    return indices, values.ravel(), np.array([*outer, *values.shape[1:]], INT64)


@kernel(
    "RaggedGather",
    inputs=[
        "params_nested_splits: PARAMS_RAGGED_RANK * Tsplits",
        "params_dense_values: Tvalues",
        "indices: Tindices",
    ],
    outputs=["output_nested_splits: OUTPUT_RAGGED_RANK * Tsplits", "output_dense_values: Tvalues"],
)
def ragged_gather(
    nested_splits: Sequence[Array], values: Array, indices: Array, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Array], Array]:
    if len(nested_splits) + indices.ndim - 1 != OUTPUT_RAGGED_RANK:
        raise InvalidArgumentError(
            f"Attr 'OUTPUT_RAGGED_RANK' does not suit indices of {shape_of(indices)}."
        )
    nested_lengths = nested_lengths_of(nested_splits, values)
    check_indices(indices, nested_lengths[0].size)
    gathered = [
        np.full(indices.shape[:axis], indices.shape[axis]) for axis in range(1, indices.ndim)
    ]
    chosen = indices.ravel()
    for splits, lengths in zip(nested_splits, nested_lengths, strict=True):
        gathered.append(lengths[chosen])
        rows, places = places_of(gathered[-1])
        chosen = splits[chosen][rows] + places
    needed = gathered if indices.ndim else gathered[1:]
    return [splits_of(lengths, nested_splits[0].dtype) for lengths in needed], values[chosen]


@kernel(
    "RaggedRange",
    inputs=["starts: T", "limits: T", "deltas: T"],
    outputs=["rt_nested_splits: Tsplits", "rt_dense_values: T"],
)
def ragged_range(
    starts: Array, limits: Array, deltas: Array, *, Tsplits: DType = INT64
) -> tuple[Array, Array]:
    shapes = {operand.shape for operand in (starts, limits, deltas)} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise InvalidArgumentError("starts, limits and deltas must be scalars or equal vectors.")
    starts, limits, deltas = np.broadcast_arrays(*np.atleast_1d(starts, limits, deltas))
    if not deltas.all():
        raise InvalidArgumentError("deltas must not be 0.")
    if starts.dtype.kind == "i":
        counts = -((starts.astype(INT64) - limits) // deltas)
    else:
        counts = np.ceil((limits - starts) / deltas)
    counts = np.maximum(counts, 0)
    if not counts.sum(dtype=np.float64) < np.iinfo(Tsplits).max:
        raise InvalidArgumentError(f"The ranges hold more values than {Tsplits} can count.")
    lengths = counts.astype(INT64)
    rows, places = places_of(lengths)
    return splits_of(lengths, Tsplits), starts[rows] + places.astype(starts.dtype) * deltas[rows]


@kernel(
    "RaggedFillEmptyRows",
    inputs=["value_rowids: int64", "values: T", "nrows: int64", "default_value: T"],
    outputs=[
        "output_value_rowids: int64",
        "output_values: T",
        "empty_row_indicator: bool",
        "reverse_index_map: int64",
    ],
)
def ragged_fill_empty_rows(
    rows: Array, values: Array, count: Array, default: Array
) -> tuple[Array, Array, Array, Array]:
    if rows.ndim != 1 or rows.shape != values.shape:
        raise InvalidArgumentError(
            "value_rowids and values must be vectors of one length, "
            f"but have {shape_of(rows)} and {shape_of(values)}."
        )
    return fill_empty_rows(rows, values, scalar(count, "nrows"), default)
