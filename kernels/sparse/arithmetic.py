"""Arithmetic on sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import axis_in, check_rank, shape_of, vector
from zrt.kernels.math.arithmetic import divide
from zrt.kernels.math.precision import FLOATS, narrow, require, widen
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import (
    SPARSE_OUTPUTS,
    flat_positions,
    indices_at,
    read_in_bounds,
    sparse_reorder,
)

_REDUCE_INPUTS = [
    "input_indices: int64",
    "input_values: T",
    "input_shape: int64",
    "reduction_axes: int32",
]
_PAIR_INPUTS = [
    *("a_indices: int64", "a_values: T", "a_shape: int64"),
    *("b_indices: int64", "b_values: T", "b_shape: int64"),
]
_SP_INPUTS = ["sp_indices: int64", "sp_values: T", "sp_shape: int64"]


def _read_pair(a: Sequence[Array], b: Sequence[Array]) -> tuple[tuple[int, ...], Array, Array]:
    """The shape that two sparse tensors share, and the flat positions of each."""
    dims, other = read_in_bounds(*a), read_in_bounds(*b)
    if dims != other:
        raise InvalidArgumentError(f"Shapes {list(dims)} and {list(other)} must be the same.")
    return dims, flat_positions(a[0], dims), flat_positions(b[0], dims)


def _combine(combine: np.ufunc, keys: Array, values: Array) -> tuple[Array, Array]:
    """The distinct keys in order, and the values of each combined."""
    order = keys.argsort(kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return distinct, combine.reduceat(values[order], starts).astype(values.dtype, copy=False)


@kernel(
    "SparseTensorDenseMatMul",
    inputs=["a_indices: Tindices", "a_values: T", "a_shape: int64", "b: T"],
    outputs=["product: T"],
    heavy=True,
)
def sparse_tensor_dense_mat_mul(
    indices: Array,
    values: Array,
    shape: Array,
    dense: Array,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Array:
    from scipy.sparse import coo_array

    dims = read_in_bounds(indices, values, shape)
    if adjoint_a:
        indices, values, dims = indices[:, ::-1], values.conj(), dims[::-1]
    if adjoint_b:
        dense = dense.conj().T
    if not len(dims) == dense.ndim == 2 or dims[1] != len(dense):
        raise InvalidArgumentError(f"Cannot multiply shape {list(dims)} by {shape_of(dense)}.")
    working = FLOAT32 if values.dtype in (FLOAT16, BFLOAT16) else values.dtype
    places = indices[:, 0], indices[:, 1]
    matrix = coo_array((values.astype(working), places), shape=(dims[0], dims[1]))
    product = np.asarray(matrix @ dense.astype(working, copy=False), values.dtype)
    return product.reshape(dims[0], dense.shape[1])


@kernel(
    "SparseTensorDenseAdd",
    inputs=["a_indices: Tindices", "a_values: T", "a_shape: Tindices", "b: T"],
    outputs=["output: T"],
)
def sparse_tensor_dense_add(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
    dims = read_in_bounds(indices, values, shape)
    if dims != dense.shape:
        raise InvalidArgumentError(f"Cannot add shape {list(dims)} to {shape_of(dense)}.")
    total = dense.flatten()
    np.add.at(total, flat_positions(indices, dims), values)
    return total.reshape(dims)


@kernel(
    "SparseAdd",
    inputs=[*_PAIR_INPUTS, "thresh: Treal"],
    outputs=["sum_indices: int64", "sum_values: T", "sum_shape: int64"],
)
def sparse_add(*operands: Array) -> tuple[Array, Array, Array]:
    _, a_values, a_shape, _, b_values, _, thresh = operands
    check_rank(thresh, 0, "thresh")
    dims, left, right = _read_pair(operands[:3], operands[3:6])
    positions, sums = _combine(np.add, np.append(left, right), np.append(a_values, b_values))
    # The threshold drops only sums, never a value that one side holds alone.
    kept = (abs(sums) >= thresh) | ~(np.isin(positions, left) & np.isin(positions, right))
    return indices_at(positions[kept], dims), sums[kept], a_shape


def _declare_extreme(name: str, choose: np.ufunc) -> None:
    @kernel(name, inputs=_PAIR_INPUTS, outputs=SPARSE_OUTPUTS[:2])
    def extreme(*operands: Array) -> tuple[Array, Array]:
        _, a_values, _, _, b_values, _ = operands
        dims, left, right = _read_pair(operands[:3], operands[3:])
        positions = np.union1d(left, right)
        sides = np.zeros((2, positions.size), a_values.dtype)
        sides[0, positions.searchsorted(left)] = a_values
        sides[1, positions.searchsorted(right)] = b_values
        return indices_at(positions, dims), choose(*sides)


_declare_extreme("SparseSparseMaximum", np.maximum)
_declare_extreme("SparseSparseMinimum", np.minimum)


@kernel("SparseSoftmax", inputs=_SP_INPUTS, outputs=["output: T"])
def sparse_softmax(indices: Array, values: Array, shape: Array) -> Any:
    """Over the values that each innermost row holds. They come back in row-major order."""
    require(values.dtype, FLOATS)
    if shape.size < 2:
        raise InvalidArgumentError(f"The input must have rank 2 or more, not shape {shape}.")
    indices, logits = sparse_reorder(indices, widen(values), shape)
    is_first = np.diff(indices[:, :-1], axis=0, prepend=-1).any(axis=1)
    starts, rows = np.flatnonzero(is_first), is_first.cumsum() - 1
    shifted = np.exp(logits - np.maximum.reduceat(logits, starts)[rows])
    return narrow(shifted / np.add.reduceat(shifted, starts)[rows], values.dtype)


def _declare_cwise(name: str, apply: Callable[[Array, Array], Array]) -> None:
    @kernel(name, inputs=[*_SP_INPUTS, "dense: T"], outputs=["output: T"])
    def cwise(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
        dims = read_in_bounds(indices, values, shape)
        return apply(values, np.broadcast_to(dense, dims)[tuple(indices.T)])


_declare_cwise("SparseDenseCwiseAdd", np.add)
_declare_cwise("SparseDenseCwiseMul", np.multiply)
_declare_cwise("SparseDenseCwiseDiv", divide)


def _declare_reduction(name: str, combine: np.ufunc) -> None:
    def reduce(
        indices: Array, values: Array, shape: Array, axes: Array, keep_dims: bool
    ) -> tuple[Array, Array, Sequence[int]]:
        dims = read_in_bounds(indices, values, shape)
        gone = {axis_in(axis, len(dims)) for axis in vector(np.atleast_1d(axes), "reduction_axes")}
        kept = [axis for axis in range(len(dims)) if axis not in gone]
        left = [dims[axis] for axis in kept]
        positions, results = _combine(combine, flat_positions(indices[:, kept], left), values)
        if keep_dims:
            left = [1 if axis in gone else size for axis, size in enumerate(dims)]
        return positions, results, left

    @kernel(name, inputs=_REDUCE_INPUTS, outputs=["output: T"])
    def to_dense(
        indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool = False
    ) -> Array:
        positions, results, dims = reduce(indices, values, shape, axes, keep_dims)
        dense = np.zeros(math.prod(dims), values.dtype)
        dense[positions] = results
        return dense.reshape(dims)

    @kernel(f"{name}Sparse", inputs=_REDUCE_INPUTS, outputs=SPARSE_OUTPUTS)
    def to_sparse(
        indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool = False
    ) -> tuple[Array, Array, Array]:
        positions, results, dims = reduce(indices, values, shape, axes, keep_dims)
        return indices_at(positions, dims), results, np.array(dims, INT64)


_declare_reduction("SparseReduceSum", np.add)
_declare_reduction("SparseReduceMax", np.maximum)
