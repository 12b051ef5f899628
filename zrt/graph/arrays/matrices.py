"""Parts of matrices, and linear algebra."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.graph.array_methods import implements
from zrt.graph.arrays import sizes
from zrt.graph.arrays.checks import checked
from zrt.graph.arrays.promotion import probe, promoted
from zrt.graph.arrays.shaping import broadcast_to, moveaxis, pad, squeeze
from zrt.graph.arrays.ufuncs import select
from zrt.graph.graph import Tensor
from zrt.graph.nodes import as_tensor, build, cast


def _offsets(rows: Any, columns: Any) -> Any:
    """The column index minus the row index, for each element of a matrix."""
    return as_tensor(sizes.arange(0, columns)) - as_tensor(sizes.arange(0, rows))[:, None]


def _offsets_in(x: Tensor) -> Any:
    """A vector counts as every row of a square matrix."""
    shape = sizes.shape(x)[-2:]
    return _offsets(shape[0], shape[-1])


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Tensor:
    x = as_tensor(m)
    return select(_offsets_in(x) <= k, x, 0)


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Tensor:
    x = as_tensor(m)
    return select(_offsets_in(x) >= k, x, 0)


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = as_tensor(a)
    if (axis1, axis2) != (0, 1):
        x = moveaxis(x, (axis1, axis2), (0, 1))
    x = x[max(-offset, 0) :, max(offset, 0) :]
    count = np.minimum(sizes.length(x, 0), sizes.length(x, 1))
    places = sizes.arange(0, count.item() if isinstance(count, np.generic) else count)
    picked = x[places, places]
    if picked._dims is not None:
        return moveaxis(picked, 0, -1)
    return build("Transpose", picked, np.roll(sizes.all_axes(picked), -1))


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Tensor:
    x = as_tensor(v)
    if len(sizes.known_dims(x)) != 1:
        return diagonal(checked(x, x.ndim == 2, "The input must have 1 or 2 axes.", x), k)
    count = sizes.length(x, 0) + abs(k)
    by_column = pad(x, (max(k, 0), max(-k, 0)))
    return select(_offsets(count, count) == k, by_column, 0)


def _inexact(a: Any) -> Tensor:
    x = as_tensor(a)
    return cast(x, probe(np.linalg.inv, x))


def _without_nan(x: Tensor) -> tuple[Tensor, Tensor]:
    """Replace each matrix that has a NaN, which the ops refuse, by the identity. Also a mask."""
    has_nan = (x != x).any((-2, -1), keepdims=True)
    return select(has_nan, cast(_offsets_in(x) == 0, x.dtype), x), has_nan


@implements(np.linalg.inv)
def inv(a: Any) -> Tensor:
    x = _inexact(a)
    x, has_nan = _without_nan(x)
    return select(has_nan, np.nan, build("MatrixInverse", x, dims=x._dims))


@implements(np.linalg.cholesky)
def cholesky(a: Any) -> Tensor:
    x = _inexact(a)
    factor = build("Cholesky", x, dims=x._dims)
    # The op gives NaNs where numpy raises.
    failed = (factor != factor).any((-2, -1)) & (tril(x) == tril(x)).all((-2, -1))
    return checked(factor, ~failed.any(), "A matrix is not positive definite.")


@implements(np.linalg.det)
def det(a: Any) -> Tensor:
    x = _inexact(a)
    return build("MatrixDeterminant", x, dims=x._dims and x._dims[:-2])


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Tensor:
    matrix, right = promoted(_inexact(a), _inexact(b))
    if len(sizes.known_dims(right)) == 1:
        return squeeze(solve(matrix, right[:, None]), -1)
    # The op does not broadcast. Adding empty slices gives the common batch shape cheaply.
    batch = sizes.shape(matrix[..., :0, :0] + right[..., :0, :0])[:-2]
    matrix, has_nan = _without_nan(matrix)
    matrix, right = (broadcast_to(x, batch + sizes.shape(x)[-2:]) for x in (matrix, right))
    return select(has_nan, np.nan, build("MatrixSolve", matrix, right, dims=right._dims))
