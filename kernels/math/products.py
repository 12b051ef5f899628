"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework.dtypes import FLOAT32, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.blas import multiply
from zrt.kernels.math.precision import NUMBERS, narrow, require, widen
from zrt.kernels.registry import kernel


def _shape_text(x: Array) -> str:
    return f"[{','.join(map(str, x.shape))}]"


def matmul(a: Array, b: Array) -> Any:
    """`a @ b`, for operands of rank 2 or more, arranged to suit BLAS."""
    require(a.dtype, NUMBERS)
    dtype = a.dtype
    a, b = widen(a), widen(b)
    if a.ndim > 2 and b.ndim == 2 and a.size:
        product = multiply(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[-1])
    else:
        product = multiply(a, b)
    return narrow(product, dtype)


def _product(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Any:
    if a.ndim < 2 or b.ndim < 2:
        raise InvalidArgumentError(
            f"The inputs must have rank 2 or more: {_shape_text(a)} {_shape_text(b)}"
        )
    left, right = a.mT if transpose_a else a, b.mT if transpose_b else b
    if left.shape[-1] != right.shape[-2]:
        raise InvalidArgumentError(
            f"In[0] mismatch In[1] shape: {left.shape[-1]} vs. {right.shape[-2]}: "
            f"{_shape_text(a)} {_shape_text(b)}"
        )
    return matmul(left, right)


@kernel("MatMul", inputs=["a: T", "b: T"], outputs=["product: T"], heavy=True)
def mat_mul(a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        raise InvalidArgumentError(
            f"The inputs must be matrices: {_shape_text(a)} {_shape_text(b)}"
        )
    return _product(a, b, transpose_a, transpose_b)


@kernel("SparseMatMul", inputs=["a: Ta", "b: Tb"], outputs=["product: float32"], heavy=True)
def sparse_mat_mul(
    a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False
) -> Any:
    """The operands are dense. That they hold many zeros is only a hint."""
    a, b = narrow(a, FLOAT32), narrow(b, FLOAT32)
    return mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@kernel("BatchMatMulV2", inputs=["x: T", "y: T"], outputs=["output: T"], heavy=True)
def batch_mat_mul_v2(x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False) -> Any:
    # conj() of a real array is the array itself.
    return _product(x.conj() if adj_x else x, y.conj() if adj_y else y, adj_x, adj_y)


@kernel("BatchMatMul", inputs=["x: T", "y: T"], outputs=["output: T"], heavy=True)
def batch_mat_mul(x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False) -> Any:
    if x.shape[:-2] != y.shape[:-2]:
        raise InvalidArgumentError(
            f"The batch dimensions must be the same: {_shape_text(x)} {_shape_text(y)}"
        )
    return batch_mat_mul_v2(x, y, adj_x=adj_x, adj_y=adj_y)


@kernel("BatchMatMulV3", inputs=["x: Ta", "y: Tb"], outputs=["output: Tout"], heavy=True)
def batch_mat_mul_v3(
    x: Array, y: Array, *, Tout: DType, adj_x: bool = False, adj_y: bool = False
) -> Any:
    return batch_mat_mul_v2(narrow(x, Tout), narrow(y, Tout), adj_x=adj_x, adj_y=adj_y)


@kernel("Cross", inputs=["a: T", "b: T"], outputs=["product: T"])
def cross(a: Array, b: Array) -> Any:
    if a.shape != b.shape or a.shape[-1:] != (3,):
        raise InvalidArgumentError(
            f"The inputs must have one shape, ending in 3: {_shape_text(a)} {_shape_text(b)}"
        )
    return narrow(np.cross(widen(a), widen(b)), a.dtype)
