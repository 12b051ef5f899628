"""Rearranging sparse tensors, each of which is three tensors: indices, values and a shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from zrt.framework.dtypes import INT64, Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.arrays.transposing import invert_permutation
from zrt.kernels.indexing import (
    axis_in,
    check_coordinates,
    check_indices,
    check_rank,
    inside,
    scalar,
    shape_of,
    sizes,
    vector,
)
from zrt.kernels.registry import kernel

SPARSE_OUTPUTS = ["output_indices: int64", "output_values: T", "output_shape: int64"]


def read_sparse(indices: Array, values: Array, shape: Array) -> tuple[int, ...]:
    """The shape of a sparse tensor, whose three parts must fit together."""
    dims = sizes(shape, "The sparse shape")
    if values.ndim != 1 or indices.shape != (values.size, len(dims)):
        raise InvalidArgumentError(
            f"Indices of {shape_of(indices)} and values of {shape_of(values)} do not make "
            f"a sparse tensor of rank {len(dims)}."
        )
    return dims


def read_in_bounds(indices: Array, values: Array, shape: Array) -> tuple[int, ...]:
    dims = read_sparse(indices, values, shape)
    check_coordinates(indices, dims)
    return dims


def flat_positions(indices: Array, shape: Sequence[int]) -> Array:
    """Where each index falls in the flattened dense tensor."""
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    positions: Array = indices @ np.array(steps, INT64)
    return positions


def check_order(indices: Array, positions: Array) -> None:
    if (misplaced := np.flatnonzero(positions[1:] <= positions[:-1])).size:
        first = misplaced[0] + 1
        raise InvalidArgumentError(
            f"indices[{first}] = {indices[first].tolist()} is repeated or out of order. "
            "SparseReorder sorts indices."
        )


def indices_at(positions: Array, shape: Sequence[int]) -> Array:
    indices = np.empty((positions.size, len(shape)), INT64)
    for axis in reversed(range(len(shape))):
        positions, indices[:, axis] = np.divmod(positions, shape[axis])
    return indices


@kernel(
    "SparseToDense",
    inputs=[
        "sparse_indices: Tindices",
        "output_shape: Tindices",
        "sparse_values: T",
        "default_value: T",
    ],
    outputs=["dense: T"],
)
def sparse_to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool = True
) -> Array:
    check_rank(default, 0, "default_value")
    if indices.ndim < 2:
        indices = indices.reshape(-1, 1)
    if values.ndim == 0:
        values = np.broadcast_to(values, len(indices))
    dims = read_in_bounds(indices, values, shape)
    positions = flat_positions(indices, dims)
    if validate_indices:
        check_order(indices, positions)
    dense = np.full(math.prod(dims), default)
    dense[positions] = values
    return dense.reshape(dims)


@kernel(
    "SparseReorder",
    inputs=["input_indices: int64", "input_values: T", "input_shape: int64"],
    outputs=["output_indices: int64", "output_values: T"],
)
def sparse_reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    if not read_sparse(indices, values, shape):
        return indices, values
    order = np.lexsort(indices.T[::-1])
    return indices[order], values[order]


@kernel(
    "SparseReshape",
    inputs=["input_indices: int64", "input_shape: int64", "new_shape: int64"],
    outputs=["output_indices: int64", "output_shape: int64"],
)
def sparse_reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
    check_rank(indices, 2, "input_indices")
    old, new = sizes(shape, "input_shape"), vector(new_shape, "new_shape")
    if new.count(-1) == 1 and 0 not in new:
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    if min(new, default=0) < 0 or math.prod(new) != math.prod(old):
        raise InvalidArgumentError(f"Shape {list(old)} cannot become {new_shape.tolist()}.")
    if indices.shape[1] != len(old):
        raise InvalidArgumentError(f"Indices of {shape_of(indices)} do not fit shape {list(old)}.")
    if tuple(new) != old:
        check_coordinates(indices, old)
        indices = indices_at(flat_positions(indices, old), new)
    return indices, np.array(new, INT64)


def fill_empty_rows(
    rows: Array, values: Array, count: int, default: Array
) -> tuple[Array, Array, Array, Array]:
    """Sort values by row, with `default` in each row that has none.

    Gives the new rows and values, which rows were empty, and where each old value went.
    """
    check_rank(default, 0, "default_value")
    check_indices(rows, count, "rows")
    empty = np.bincount(rows, minlength=count) == 0
    added = np.flatnonzero(empty)
    all_rows = np.concatenate([rows, added])
    order = all_rows.argsort(kind="stable")
    all_values = np.concatenate([values, np.full(added.size, default)])
    return all_rows[order], all_values[order], empty, invert_permutation(order)[: rows.size]


@kernel(
    "SparseFillEmptyRows",
    inputs=["indices: int64", "values: T", "dense_shape: int64", "default_value: T"],
    outputs=[*SPARSE_OUTPUTS[:2], "empty_row_indicator: bool", "reverse_index_map: int64"],
)
def sparse_fill_empty_rows(
    indices: Array, values: Array, shape: Array, default: Array
) -> tuple[Array, Array, Array, Array]:
    dims = read_sparse(indices, values, shape)
    if not dims:
        raise InvalidArgumentError("A sparse scalar has no rows to fill.")
    rows, values, empty, moved_to = fill_empty_rows(indices[:, 0], values, dims[0], default)
    new_indices = np.zeros((rows.size, len(dims)), INT64)
    new_indices[moved_to] = indices
    new_indices[:, 0] = rows
    return new_indices, values, empty, moved_to


@kernel(
    "SparseFillEmptyRowsGrad",
    "RaggedFillEmptyRowsGrad",
    inputs=["reverse_index_map: int64", "grad_values: T"],
    outputs=["d_values: T", "d_default_value: T"],
)
def fill_empty_rows_grad(moved_to: Array, gradient: Array) -> tuple[Array, Array]:
    check_rank(moved_to, 1, "reverse_index_map")
    check_rank(gradient, 1, "grad_values")
    check_indices(moved_to, gradient.size, "reverse_index_map")
    return gradient[moved_to], np.delete(gradient, moved_to).sum(dtype=gradient.dtype)


@kernel(
    "SparseConcat",
    inputs=["indices: N * int64", "values: N * T", "shapes: N * int64"],
    outputs=SPARSE_OUTPUTS,
)
def sparse_concat(
    indices: Sequence[Array], values: Sequence[Array], shapes: Sequence[Array], *, concat_dim: int
) -> tuple[Array, Array, Array]:
    dims = list(map(read_sparse, indices, values, shapes))
    axis = axis_in(concat_dim, len(dims[0]), "concat_dim")
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in dims}) > 1:
        raise InvalidArgumentError(f"Shapes {dims} may differ only along axis {axis}.")
    *starts, total = itertools.accumulate((shape[axis] for shape in dims), initial=0)
    joined = np.concatenate(indices)
    joined[:, axis] += np.repeat(starts, [part.size for part in values])
    shape = shapes[0].copy()
    shape[axis] = total
    return *sparse_reorder(joined, np.concatenate(values), shape), shape


@kernel(
    "SparseSlice",
    inputs=["indices: int64", "values: T", "shape: int64", "start: int64", "size: int64"],
    outputs=SPARSE_OUTPUTS,
)
def sparse_slice(
    indices: Array, values: Array, shape: Array, start: Array, size: Array
) -> tuple[Array, Array, Array]:
    rank = len(read_sparse(indices, values, shape))
    if not start.shape == size.shape == (rank,) or (size < 0).any():
        raise InvalidArgumentError(
            f"start {start.tolist()} and size {size.tolist()} do not slice a tensor of rank {rank}."
        )
    shifted = indices - start
    kept = inside(shifted, size.tolist())
    return shifted[kept], values[kept], np.clip(shape - start, 0, size)


@kernel(
    "SparseSplit",
    inputs=["split_dim: int64", "indices: int64", "values: T", "shape: int64"],
    outputs=[
        "output_indices: num_split * int64",
        "output_values: num_split * T",
        "output_shape: num_split * int64",
    ],
)
def sparse_split(
    split_dim: Array, indices: Array, values: Array, shape: Array, *, num_split: int
) -> tuple[Sequence[Array], ...]:
    dims = read_in_bounds(indices, values, shape)
    axis = axis_in(scalar(split_dim, "split_dim"), len(dims), "split_dim")
    if not 1 <= num_split <= dims[axis]:
        raise InvalidArgumentError(f"An axis of size {dims[axis]} cannot split into {num_split}.")
    least, longer = divmod(dims[axis], num_split)
    start, size = np.zeros_like(shape), shape.copy()
    parts = []
    for part in range(num_split):
        size[axis] = least + (part < longer)
        parts.append(sparse_slice(indices, values, shape, start, size))
        start[axis] += size[axis]
    return tuple(zip(*parts, strict=True))
