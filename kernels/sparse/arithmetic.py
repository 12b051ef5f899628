"""Arithmetic on sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from zrt.framework.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import axis_in, check_coordinates, check_rank, shape_of
from zrt.kernels.math.arithmetic import divide
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import SPARSE_OUTPUTS, flat_positions, indices_at, read_sparse

_REDUCE_INPUTS = [
    "input_indices: int64",
    "input_values: T",
    "input_shape: int64",
    "reduction_axes: int32",
]
_SP_INPUTS = ["sp_indices: int64", "sp_values: T", "sp_shape: int64"]


def _read_in_bounds(indices: Array, values: Array, shape: Array) -> tuple[int, ...]:
    dims = read_sparse(indices, values, shape)
    check_coordinates(indices, dims)
    return dims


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

    dims = _read_in_bounds(indices, values, shape)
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
    dims = _read_in_bounds(indices, values, shape)
    if dims != dense.shape:
        raise InvalidArgumentError(f"Cannot add shape {list(dims)} to {shape_of(dense)}.")
    total = dense.flatten()
    np.add.at(total, flat_positions(indices, dims), values)
    return total.reshape(dims)


@kernel(
    "SparseAdd",
    inputs=[
        *("a_indices: int64", "a_values: T", "a_shape: int64"),
        *("b_indices: int64", "b_values: T", "b_shape: int64"),
        "thresh: Treal",
    ],
    outputs=["sum_indices: int64", "sum_values: T", "sum_shape: int64"],
)
def sparse_add(
    a_indices: Array,
    a_values: Array,
    a_shape: Array,
    b_indices: Array,
    b_values: Array,
    b_shape: Array,
    thresh: Array,
) -> tuple[Array, Array, Array]:
    check_rank(thresh, 0, "thresh")
    dims = _read_in_bounds(a_indices, a_values, a_shape)
    if dims != _read_in_bounds(b_indices, b_values, b_shape):
        raise InvalidArgumentError(f"Cannot add shape {list(dims)} to shape {b_shape.tolist()}.")
    left, right = flat_positions(a_indices, dims), flat_positions(b_indices, dims)
    positions, sums = _combine(np.add, np.append(left, right), np.append(a_values, b_values))
    # The threshold drops only sums, never a value that one side holds alone.
    kept = (abs(sums) >= thresh) | ~(np.isin(positions, left) & np.isin(positions, right))
    return indices_at(positions[kept], dims), sums[kept], a_shape


def _declare_cwise(name: str, apply: Callable[[Array, Array], Array]) -> None:
    @kernel(name, inputs=[*_SP_INPUTS, "dense: T"], outputs=["output: T"])
    def cwise(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
        dims = _read_in_bounds(indices, values, shape)
        return apply(values, np.broadcast_to(dense, dims)[tuple(indices.T)])


_declare_cwise("SparseDenseCwiseAdd", np.add)
_declare_cwise("SparseDenseCwiseMul", np.multiply)
_declare_cwise("SparseDenseCwiseDiv", divide)


def _declare_reduction(name: str, combine: np.ufunc) -> None:
    def reduce(
        indices: Array, values: Array, shape: Array, axes: Array, keep_dims: bool
    ) -> tuple[Array, Array, Sequence[int]]:
        dims = _read_in_bounds(indices, values, shape)
        gone = {axis_in(axis, len(dims)) for axis in axes.ravel().tolist()}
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
