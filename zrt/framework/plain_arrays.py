"""Refusing values whose meaning `np.asarray` would change, such as masked arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework.errors import InvalidArgumentError

USE_OBJECT = "To pass it as it is, use the dtype zrt.Object."

_ALWAYS_PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None)})
_MAX_EXACT_INTEGER = 2**53  # in a float64
_MAX_DEPTH = 64  # numpy's limit on axes; it refuses deeper lists itself


def check_plain_array(value: Any) -> None:
    """Raise InvalidArgumentError if `value`, or an item of it, means more than its numbers."""
    if loss := _loss(value, 0):
        raise InvalidArgumentError(f"{loss} {USE_OBJECT}")


def _loss(value: Any, depth: int) -> str:
    """What the conversion would lose, and how to avoid that; or an empty string."""
    kind = type(value)
    if kind in _ALWAYS_PLAIN:
        return ""
    if isinstance(value, list | tuple):
        if depth > _MAX_DEPTH or _ALWAYS_PLAIN.issuperset(map(type, value)):
            return ""
        return next(filter(None, (_loss(item, depth + 1) for item in value)), "")
    if isinstance(value, np.ndarray | np.generic):
        return _array_loss(value, depth)
    name = kind.__name__
    if hasattr(kind, "toarray") and hasattr(kind, "nnz"):
        return f"A tensor cannot hold a sparse {name}. Call toarray() on it."
    if hasattr(kind, "magnitude") and hasattr(kind, "units"):
        return f"As a tensor, this {name} would lose its units. Take its magnitude."
    columns = _columns(value)
    if any(map(_has_missing_values, columns)):
        return f"As a tensor, this {name} would lose track of its missing values. Fill them."
    if len(columns) > 1 and _rounds_integers(columns):
        return (
            f"As a tensor, this {name}'s columns would all become floats, which changes its large "
            "integers. Pass the columns one by one."
        )
    return ""


def _array_loss(array: Any, depth: int) -> str:
    kind, dtype = type(array), array.dtype
    # Records of one field are left to the caller: zrt's own quantized dtypes have that form.
    if dtype.kind in "mM" or len(dtype.names or ()) > 1:
        return f"Tensors cannot have dtype {dtype}."
    if kind is not np.ndarray and isinstance(array, np.ndarray):
        if np.ma.is_masked(array):
            return "As a tensor, a masked array would lose its mask. Call filled() on it."
        if kind.__array_ufunc__ is not np.ndarray.__array_ufunc__:
            return (
                f"As a tensor, this {kind.__name__} would lose its own rules of arithmetic, such "
                "as units. Call np.asarray on it."
            )
    return _loss(array.ravel().tolist(), depth + 1) if dtype.kind == "O" else ""


def _columns(value: Any) -> list[Any]:
    """The columns of a table of pandas, Arrow or polars. Any other value is its own column."""
    kind = type(value)
    if hasattr(kind, "iloc") and value.ndim == 2:
        types = set(value.dtypes)
        is_one_array = len(types) == 1 and isinstance(types.pop(), np.dtype)
        return [] if is_one_array else [column for _, column in value.items()]
    for method in ("itercolumns", "iter_columns"):
        if hasattr(kind, method):
            return list(getattr(value, method)())
    return [value]


def _has_missing_values(column: Any) -> bool:
    """Missing values that are kept in a mask. A NaN is a number, and stays one."""
    if hasattr(type(column), "null_count"):
        count = column.null_count
        return bool(count() if callable(count) else count)
    is_nullable = hasattr(type(column), "isna") and not isinstance(column.dtype, np.dtype)
    return is_nullable and bool(column.isna().any())


def _rounds_integers(columns: list[Any]) -> bool:
    arrays = [array for array in map(np.asarray, columns) if array.dtype.kind in "biufc"]
    if not arrays or np.result_type(*{array.dtype for array in arrays}).kind in "biu":
        return False
    return any(
        max(int(array.max()), -int(array.min())) > _MAX_EXACT_INTEGER
        for array in arrays
        if array.dtype.kind in "iu" and array.size
    )
