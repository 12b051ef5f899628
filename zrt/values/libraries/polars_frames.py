"""polars's frames and series.

A column of numbers or times goes as a numpy array, and most others as Arrow's, where pyarrow is
installed. polars wraps both with no copy. The rest go in polars's own format.
"""

from __future__ import annotations

import functools
import importlib.util
from typing import Any

import polars as pl

from zrt.framework.dtypes import Array
from zrt.transport.shm.memory import SHARED_FROM_BYTES
from zrt.values.serialization import Writer, as_tensor

_NUMBERS = (
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
    *(pl.Float32, pl.Float64, pl.Date, pl.Datetime, pl.Duration),
)
_OTHER_ARROW_TYPES = pl.Boolean, pl.String, pl.Binary, pl.Time, pl.Decimal


def reduce_value(value: Any, writer: Writer) -> Any:
    if type(value) is pl.DataFrame and value.estimated_size() >= SHARED_FROM_BYTES:
        return pl.DataFrame, (value.get_columns(),)
    if type(value) is not pl.Series:
        return NotImplemented
    rebuild: Any
    if _is_plain(value):
        rebuild, data = _from_numpy, value.to_physical().to_numpy(allow_copy=False)
    elif value.estimated_size() < SHARED_FROM_BYTES:
        return NotImplemented
    elif _has_pyarrow() and _has_arrow_type(value.dtype):
        table = value.to_frame().to_arrow(compat_level=pl.CompatLevel.newest())
        rebuild, data = _from_arrow, table.column(0)
    else:
        return _from_bytes, (as_tensor(value.__getstate__()),)
    return _rebuild, (rebuild, data, value.name, value.dtype, value.flags)


def _is_plain(series: Any) -> bool:
    """Whether it is one array of numbers, with no nulls."""
    dtype = series.dtype
    if dtype.base_type() not in _NUMBERS or not len(series):
        return False
    return bool(series.n_chunks() == 1 and not series.null_count())


@functools.cache
def _has_pyarrow() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def _has_arrow_type(dtype: Any) -> bool:
    if isinstance(dtype, pl.List | pl.Array):
        return _has_arrow_type(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return bool(dtype.fields) and all(_has_arrow_type(field.dtype) for field in dtype.fields)
    return dtype.base_type() in _NUMBERS + _OTHER_ARROW_TYPES


def _rebuild(make: Any, data: Any, name: str, dtype: Any, flags: dict[str, bool]) -> Any:
    series = make(data).alias(name)
    if series.dtype != dtype:
        series = series.cast(dtype)
    if flags["SORTED_ASC"] or flags["SORTED_DESC"]:
        return series.set_sorted(descending=flags["SORTED_DESC"])
    return series


def _from_numpy(array: Array) -> Any:
    return pl.Series(array)


def _from_arrow(column: Any) -> Any:
    return pl.from_arrow(column, rechunk=False)


def _from_bytes(state: Array) -> Any:
    series = pl.Series.__new__(pl.Series)
    series.__setstate__(state.tobytes())
    return series
