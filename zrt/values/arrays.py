"""numpy's arrays: subclasses, and those that lie in a file or in `multiprocessing`'s memory."""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.values import shared_state
from zrt.values.serialization import PROTOCOL, Writer

_HOOKS = "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"


def reduce_array(array: Array, writer: Writer, *, captured: bool) -> Any:
    """`captured` arrays belong to a function, which may mean its writes to reach their file."""
    kind = type(array)
    if kind is not np.ndarray and not _pickles_as(kind, np.ndarray):
        return _reduce_masked(array)
    if array.base is not None and (reduced := _reduce_shared(array, writer, captured)) is not None:
        return reduced
    if kind is not np.ndarray:
        attributes = {} if isinstance(array, np.memmap) else getattr(array, "__dict__", {})
        return _make_subclass, (np.asarray(array), kind, attributes)
    reduced = writer.reduce_array(array)
    if reduced is NotImplemented and not array.flags.writeable:  # A large one arrives writable too.
        return array.copy("K").__reduce_ex__(PROTOCOL)
    return reduced


def _pickles_as(kind: type, base: type) -> bool:
    return all(getattr(kind, name) is getattr(base, name) for name in _HOOKS)


def _reduce_masked(array: Array) -> Any:
    if type(array).__name__ != "MaskedArray" or type(array) is not np.ma.MaskedArray:
        return NotImplemented
    fill_value = array._fill_value  # type: ignore[attr-defined]
    return _make_masked, (array.data, np.ma.getmask(array), fill_value, array.hardmask)


def _make_masked(data: Array, mask: Any, fill_value: Any, hard_mask: bool) -> Array:
    return np.ma.MaskedArray(data, mask, fill_value=fill_value, hard_mask=hard_mask)


def _make_subclass(array: Array, kind: type[Array], attributes: dict[str, Any]) -> Array:
    made = array.view(kind)
    if attributes:
        vars(made).update(attributes)
    return made


def _reduce_shared(array: Array, writer: Writer, captured: bool) -> Any | None:
    """A reference to the array's memory, or None if its values are to go."""
    base: Any = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.obj if isinstance(base, memoryview) else base.base
    if captured and shared_state.is_shared_ctype(base):
        at = array.ctypes.data - ctypes.addressof(base)
        return np.ndarray, (array.shape, array.dtype, base, at, array.strides)
    if not isinstance(base, mmap.mmap) or not array.size:
        return None
    try:
        base.size()
    except (OSError, ValueError):  # it has no descriptor, as zrt's own mappings do not
        return None
    from zrt.values import mapped_files

    return mapped_files.reduce_mapped(array, base, writer, captured=captured)
