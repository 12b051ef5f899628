"""Arrow, which is optional. Parquet needs it, and for text it changes only the speed.

Arrays cross as buffers: `pyarrow.array`, `to_numpy` and Python scalars would each import pandas.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import UnimplementedError

MIN_CELLS = 4096  # fewer are done in Python before Arrow has been imported


@functools.cache
def load() -> Any:
    """The module, with `compute` and `csv`, or None."""
    try:
        import pyarrow
        import pyarrow.compute
        import pyarrow.csv
    except ImportError:
        return None
    return pyarrow


def is_installed() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def load_parquet() -> Any:
    if load() is None:
        raise UnimplementedError("Parquet files need Arrow: pip install 'zrt-runtime[arrow]'.")
    import pyarrow.parquet

    return pyarrow.parquet


def is_array(column: object) -> bool:
    return hasattr(column, "null_count")


def from_numbers(values: Array) -> Any:
    """A flat array."""
    pa, flat = load(), np.ascontiguousarray(values).ravel()
    data = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
    buffers = [None, pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), buffers)


def from_texts(texts: Sequence[str | None]) -> Any:
    pa, validity = load(), None
    if None in texts:
        validity = from_numbers(np.array([text is not None for text in texts])).buffers()[1]
    encoded = [text.encode(errors="surrogateescape") if text else b"" for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [validity, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def text_scalar(text: str) -> Any:
    return from_texts([text])[0]


def to_numbers(column: Any) -> Array:
    """A read-only view of numbers, or a copy of truth values. None may be null."""
    pa = load()
    if pa.types.is_boolean(column.type):
        return to_numbers(column.cast(pa.uint8())).view(bool)
    kind = "f" if pa.types.is_floating(column.type) else str(column.type)[0]  # int or uint
    dtype = np.dtype(f"{kind}{column.type.bit_width // 8}")
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def is_text(column: Any) -> bool:
    types = load().types
    return bool(types.is_string(column.type) or types.is_large_string(column.type))


def text_bytes(column: Any) -> bytes:
    """All the texts of a column, one after another."""
    _, ends, data = column.buffers()
    wide = load().types.is_large_string(column.type)
    offsets = np.frombuffer(ends, np.int64 if wide else np.int32, column.offset + len(column) + 1)
    return bytes(memoryview(data or b"")[offsets[column.offset] : offsets[-1]])
