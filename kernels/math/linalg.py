"""Decompositions, inverses and solutions of stacks of matrices.

The `Batch` names are those of graphs from 2016.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.math.precision import INEXACT, narrow, require, widen
from zrt.kernels.registry import kernel

_ONE_MATRIX: dict[str, Any] = {"inputs": ["input: T"], "heavy": True}
_SYSTEM: dict[str, Any] = {"inputs": ["matrix: T", "rhs: T"], "heavy": True}
_OUTPUT = ["output: T"]


def _matrices(x: Array, square: bool = False) -> Any:
    require(x.dtype, INEXACT)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise InvalidArgumentError(f"The input must hold {kind}, but has shape {list(x.shape)}.")
    return widen(x)


def _adjoint(x: Array) -> Array:
    return x.conj().mT


def _check_rhs(matrix: Array, rhs: Array, broadcasts: bool = False) -> None:
    compared = slice(-2 if broadcasts else 0, -1)
    if rhs.ndim < 2 or matrix.shape[compared] != rhs.shape[compared]:
        raise InvalidArgumentError(
            f"A right-hand side of shape {list(rhs.shape)} does not fit {list(matrix.shape)}."
        )


def _cholesky(x: Array) -> Array:
    """A matrix that is not positive definite gives NaNs; the others are not affected."""
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        if x.ndim > 2:
            return np.stack([_cholesky(part) for part in x])
        return np.tril(np.full_like(x, np.nan))


@kernel("Cholesky", "BatchCholesky", outputs=_OUTPUT, **_ONE_MATRIX)
def cholesky(x: Array) -> Any:
    return narrow(_cholesky(_matrices(x, square=True)), x.dtype)


@kernel("MatrixInverse", "BatchMatrixInverse", outputs=_OUTPUT, **_ONE_MATRIX)
def matrix_inverse(x: Array, *, adjoint: bool = False) -> Any:
    wide = _matrices(x, square=True)
    if np.isnan(wide).any():
        raise InvalidArgumentError("A matrix that holds NaN is not invertible.")
    inverse = np.linalg.inv(wide)
    return narrow(_adjoint(inverse) if adjoint else inverse, x.dtype)


def _unless_nan(x: Array, results: Any) -> Any:
    """LAPACK can take a matrix that holds NaN for a singular one."""
    return narrow(np.where(np.isnan(x).any(axis=(-2, -1)), np.nan, results), x.dtype)


@kernel("MatrixDeterminant", "BatchMatrixDeterminant", outputs=_OUTPUT, **_ONE_MATRIX)
def matrix_determinant(x: Array) -> Any:
    return _unless_nan(x, np.linalg.det(_matrices(x, square=True)))


@kernel("LogMatrixDeterminant", outputs=["sign: T", "log_abs_determinant: T"], **_ONE_MATRIX)
def log_matrix_determinant(x: Array) -> tuple[Any, ...]:
    return tuple(_unless_nan(x, part) for part in np.linalg.slogdet(_matrices(x, square=True)))


@kernel("MatrixSolve", "BatchMatrixSolve", outputs=_OUTPUT, **_SYSTEM)
def matrix_solve(matrix: Array, rhs: Array, *, adjoint: bool = False) -> Any:
    wide = _matrices(matrix, square=True)
    _check_rhs(matrix, rhs)
    if not rhs.size:
        return rhs
    return narrow(np.linalg.solve(_adjoint(wide) if adjoint else wide, widen(rhs)), rhs.dtype)


@kernel("MatrixTriangularSolve", "BatchMatrixTriangularSolve", outputs=_OUTPUT, **_SYSTEM)
def matrix_triangular_solve(
    matrix: Array, rhs: Array, *, lower: bool = True, adjoint: bool = False
) -> Any:
    from scipy.linalg import get_blas_funcs

    wide = _matrices(matrix, square=True)
    _check_rhs(matrix, rhs, broadcasts=True)
    batch = np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    triangles = np.broadcast_to(wide, batch + matrix.shape[-2:])
    result = np.broadcast_to(rhs, batch + rhs.shape[-2:]).astype(wide.dtype, order="C")
    solve: Any = get_blas_funcs("trsm", dtype=wide.dtype)
    for index in np.ndindex(batch) if result.size else ():
        result[index] = solve(1, triangles[index], result[index], lower=lower, trans_a=2 * adjoint)
    return narrow(result, rhs.dtype)


@kernel(
    "MatrixSolveLs",
    "BatchMatrixSolveLs",
    inputs=["matrix: T", "rhs: T", "l2_regularizer: float64"],
    outputs=_OUTPUT,
    heavy=True,
)
def matrix_solve_ls(matrix: Array, rhs: Array, regularizer: Array, *, fast: bool = True) -> Any:
    a, b = _matrices(matrix), widen(rhs)
    _check_rhs(matrix, rhs)
    if regularizer.ndim or not regularizer >= 0:
        raise InvalidArgumentError("l2_regularizer must be a scalar, and not negative.")
    if not fast:
        return narrow(
            np.linalg.pinv(a, rtol=max(a.shape[-2:]) * np.finfo(a.dtype).eps) @ b, rhs.dtype
        )
    rows, columns = a.shape[-2:]
    ridge = regularizer * np.eye(min(rows, columns))
    if rows >= columns:
        return narrow(np.linalg.solve(_adjoint(a) @ a + ridge, _adjoint(a) @ b), rhs.dtype)
    return narrow(_adjoint(a) @ np.linalg.solve(a @ _adjoint(a) + ridge, b), rhs.dtype)


@kernel("Qr", outputs=["q: T", "r: T"], **_ONE_MATRIX)
def qr(x: Array, *, full_matrices: bool = False) -> tuple[Any, ...]:
    factors = np.linalg.qr(_matrices(x), "complete" if full_matrices else "reduced")
    return tuple(narrow(factor, x.dtype) for factor in factors)


@kernel("Svd", "BatchSvd", outputs=["s: T", "u: T", "v: T"], **_ONE_MATRIX)
def svd(x: Array, *, compute_uv: bool = True, full_matrices: bool = False) -> tuple[Any, ...]:
    if not compute_uv:
        return narrow(np.linalg.svdvals(_matrices(x)), x.dtype), _omitted(x), _omitted(x)
    u, s, v_adjoint = np.linalg.svd(_matrices(x), full_matrices)
    return tuple(narrow(part, x.dtype) for part in (s, u, _adjoint(v_adjoint)))


@kernel("SelfAdjointEigV2", "BatchSelfAdjointEigV2", outputs=["e: T", "v: T"], **_ONE_MATRIX)
def self_adjoint_eig(x: Array, *, compute_v: bool = True) -> tuple[Any, ...]:
    wide = _matrices(x, square=True)
    if not compute_v:
        return narrow(np.linalg.eigvalsh(wide), x.dtype), _omitted(x)
    return tuple(narrow(part, x.dtype) for part in np.linalg.eigh(wide))


def _omitted(x: Array) -> Any:
    """What stands in for an output that was not asked for."""
    return x.dtype.type(0)
