"""Tensors of handles and variants.

A scalar is the Python object itself. A tensor of higher rank is an array of the marker dtype, whose
one field holds the objects, so that numpy can rearrange it like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array, DType


def array_of(items: Iterable[Any], dtype: DType) -> Array:
    """A vector of handles or variants."""
    objects = np.fromiter(items, object)
    result = np.empty(objects.shape, dtype)
    result[_field(dtype)] = objects
    return result


def items_of(value: Any) -> list[Any]:
    """The objects of a tensor of any rank, in row-major order."""
    if not isinstance(value, np.ndarray):
        return [value]
    items: list[Any] = value[_field(value.dtype)].ravel().tolist()
    return items


def boxed(value: Any) -> Any:
    """Any tensor, in a form that numpy can rearrange."""
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value
    return array_of([value], value.dtype).reshape(())


def unboxed(value: Any) -> Any:
    """The inverse of `boxed`, for a result that may be a scalar."""
    if value.ndim or not (value.dtype.hasobject and value.dtype.names):
        return value
    return value.item()[0]


def map_items(function: Callable[..., Any], *values: Any) -> Any:
    """`function` of the matching objects of tensors of one shape."""
    results = map(function, *map(items_of, values))
    return unboxed(array_of(results, values[0].dtype).reshape(values[0].shape))


def _field(dtype: DType) -> str:
    assert dtype.names
    return dtype.names[0]
