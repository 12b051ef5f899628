"""Turning what the user feeds into a tensor of the right dtype and shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.client.interpreters import SessionInterpreters
from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError, ResourceExhaustedError
from zrt.framework.plain_arrays import USE_OBJECT, check_plain_array
from zrt.framework.shapes import Shape
from zrt.values.packing import Draft
from zrt.values.payloads import Packed
from zrt.values.program import exporter

_KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


class Feed:
    """One input of a plan."""

    def __init__(
        self, name: str, dtype: DType, shape: Shape, interpreters: SessionInterpreters
    ) -> None:
        self._interpreters = interpreters
        self._name = name
        self._dtype = dtype
        self._shape = shape
        self._python_scalar = float if dtype.kind == "f" and shape.admits(()) else None
        self._integers = range(0)  # those that it takes as they are
        if dtype.kind in "iu" and shape.admits(()):
            self._integers = range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
        self._numpy_scalar = dtype.type if dtype.kind in "biufc" and shape.admits(()) else None

    def convert(self, value: Any) -> Any:
        kind = type(value)
        if kind is self._numpy_scalar:
            return value
        if kind is self._python_scalar or (kind is int and value in self._integers):
            return self._dtype.type(value)
        is_ready = kind is np.ndarray or kind is self._dtype.type
        if not is_ready or value.dtype != self._dtype or self._dtype.hasobject:
            if self._dtype is dtypes.OBJECT:
                return self._pack(value)
            try:
                value = to_tensor(value, self._dtype)
            except (InvalidArgumentError, ValueError, TypeError, OverflowError) as error:
                raise self._refusal(f"{error}") from None
        if not self._shape.admits(value.shape):
            raise self._refusal(f"the value has shape {list(value.shape)}")
        return value

    def _pack(self, value: Any) -> Packed:
        try:
            return Packed(Draft(value, self._interpreters.exporter).copied())
        except (MemoryError, ResourceExhaustedError):
            raise
        except Exception as error:
            raise self._refusal(f"it cannot be pickled: {exporter.describe(error)}") from error

    def _refusal(self, cause: str) -> InvalidArgumentError:
        needs = f"{dtypes.name_of(self._dtype)}, shape {self._shape}"
        return InvalidArgumentError(
            f"Cannot feed '{self._name}' ({needs}): {cause.rstrip('.')}.",
            self._name.partition(":")[0],
        )


def to_tensor(value: Any, dtype: DType) -> Array:
    """Convert as long as no more than precision is lost."""
    check_plain_array(value)
    if dtype == dtypes.STRING:
        items = np.asarray(value, dtype=object)
        return np.fromiter(map(_to_bytes, items.flat), object, items.size).reshape(items.shape)
    array = np.asarray(value)
    if array.dtype == object:
        array = np.asarray(array.tolist())
    if dtype == np.uint64 and array.dtype == np.float64 and getattr(value, "dtype", "O") == "O":
        items = np.asarray(value, object)  # numpy makes floats of integers on both sides of 2**63
        if all(type(item) is int for item in items.flat):
            return items.astype(dtype)
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False)
    have, want = _rank(array.dtype), _rank(dtype)
    if have is None or want is None or have > max(want, 1):
        if array.dtype.kind in "OV":
            raise TypeError(f"this {type(value).__name__} is not an array of numbers. {USE_OBJECT}")
        is_text = array.dtype.kind in "SU"
        raise TypeError(f"the value has dtype {'string' if is_text else array.dtype.name}")
    if want <= 1 and not np.can_cast(array.dtype, dtype):
        low, high = (0, 1) if dtype == dtypes.BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if int(array.min()) < low or int(array.max()) > high:
            raise OverflowError(f"the value has numbers outside {low} to {high}")
    return array.astype(dtype)


def _rank(dtype: DType) -> int | None:
    return _KIND_RANKS.get("f" if dtypes.is_float(dtype) else dtype.kind)


def _to_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode("utf-8", "surrogateescape")
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    raise TypeError(f"the value holds {type(item).__name__}, not bytes or str")
