"""Types that the standard pickle would refuse, change or copy slowly."""

from __future__ import annotations

import ast
import builtins
import contextlib
import contextvars
import copyreg
import ctypes
import functools
import importlib
import io
import itertools
import mmap
import operator
import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from zrt.framework.dtypes import Array, DType
from zrt.values import shared_state
from zrt.values.program.functions import is_importable
from zrt.values.serialization import PROTOCOL, Writer

# Each process has its own. A copy of a random generator would repeat the client's numbers.
_PROCESS_OBJECTS = (
    ("numpy.random.mtrand", "_rand"),
    ("random", "_inst"),
    ("torch", "default_generator"),
    ("matplotlib", "rcParams"),
    ("os", "environ"),
    ("dataclasses", "MISSING"),
    *(("sys", name) for name in ("stdin", "stdout", "stderr", "__stdout__", "__stderr__")),
)
_CACHED_FUNCTION: type = type(functools.cache(abs))


def process_objects() -> dict[int, tuple[str, str]]:
    """The module and name of each object that stands for this process, by id."""
    return {
        id(found): (module, name)
        for module, name in _PROCESS_OBJECTS
        if (found := getattr(sys.modules.get(module), name, None)) is not None
    }


def find_process_object(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def reduce_instance(value: Any) -> Any:
    """NotImplemented where the object's own way will do."""
    kind: Any = type(value)
    if kind is _CACHED_FUNCTION and not is_importable(value):
        return _make_cached, (value.__wrapped__, value.cache_parameters())
    if isinstance(value, BaseException):
        return _reduce_exception(value)
    if isinstance(value, threading.local) and kind.__reduce_ex__ is object.__reduce_ex__:
        return kind, ()  # as a new thread would see it
    if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
        return kind, (), None, None, iter(list(value.items()))
    if kind is contextvars.ContextVar:
        default = contextvars.Context().run(_value_of, value)
        return _make_context_variable, (value.name, default, _value_of(value))
    if kind is io.TextIOWrapper:  # cloudpickle would send its text, to be read from a copy
        raise pickle.PicklingError(f"cannot pickle the open file {value.name!r}")
    if kind is itertools.count:  # since Python 3.14, only its text tells where it is
        with contextlib.suppress(ValueError):
            return kind, ast.literal_eval(repr(value).removeprefix("count")[:-1] + ",)")
    if kind is np.vectorize:
        return copyreg.__newobj__, (kind,), {**vars(value), "_ufunc": {}}  # type: ignore[attr-defined]
    if (managers := sys.modules.get("multiprocessing.managers")) and isinstance(
        value, managers.BaseProxy
    ):
        rebuild, (*first, keywords) = value.__reduce__()
        return rebuild, (*first, {**keywords, "authkey": bytes(value._authkey)})
    if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
        return _reduce_wrapper(value)
    return shared_state.reduce_shared(value)


def _value_of(variable: contextvars.ContextVar[Any]) -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def _make_context_variable(name: str, default: list[Any], current: list[Any]) -> Any:
    variable: Any = contextvars.ContextVar(name, **dict(zip(["default"], default, strict=False)))
    for value in current:
        variable.set(value)
    return variable


def _make_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_wrapper(wrapper: Any) -> Any:
    """A decorator's object may pickle by a name that only the script has."""
    reduced = wrapper.__reduce_ex__(PROTOCOL)
    if not isinstance(reduced, str) or is_importable(wrapper):
        return reduced
    kind: Any = type(wrapper)
    if kind.__new__ is not object.__new__:
        raise pickle.PicklingError(
            f"'{reduced}' is a {type(wrapper).__name__}, which pickles by name, and no other "
            "process can import that name. Move it to a module."
        )
    return object.__new__, (type(wrapper),), vars(wrapper)


def _reduce_exception(error: BaseException) -> Any:
    """The standard way calls the class with `args`, which fails if `__init__` takes others."""
    kind = type(error)
    builtin = next(base for base in kind.__mro__ if _is_builtin(base))
    if kind is builtin or kind.__reduce__ is not builtin.__reduce__:  # type: ignore[comparison-overlap]
        return NotImplemented
    reduced: Any = error.__reduce__()
    _, arguments, *state = reduced
    return make_exception, (kind, arguments), *state


def make_exception(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    """An instance, made without calling any `__init__` that is written in Python."""
    builtin: Any = max(
        (base for base in kind.__mro__ if _is_builtin(base)),
        key=operator.attrgetter("__basicsize__"),
    )
    error: BaseException = builtin.__new__(kind, *arguments)
    builtin.__init__(error, *arguments)
    return error


def _is_builtin(kind: type) -> bool:
    return getattr(builtins, kind.__name__, None) is kind


def reduce_array(array: Array, writer: Writer, *, captured: bool) -> Any:
    """`captured` arrays belong to a function, which may mean its writes to reach their file."""
    if array.base is not None and (reduced := _reduce_mapped(array, captured)) is not None:
        return reduced
    kind = type(array)
    if kind is np.ndarray:
        return writer.reduce_array(array)
    if kind.__name__ == "MaskedArray" and isinstance(array, np.ma.MaskedArray):
        fill_value = array._fill_value  # type: ignore[attr-defined]
        return _make_masked, (array.data, np.ma.getmask(array), fill_value, array.hardmask)
    if kind.__reduce__ is np.ndarray.__reduce__ and kind.__reduce_ex__ is np.ndarray.__reduce_ex__:
        if kind is np.memmap:
            return np.asarray, (np.array(array),)
        return _make_subclass, (np.asarray(array), kind, getattr(array, "__dict__", {}))
    return NotImplemented


def _make_masked(data: Array, mask: Any, fill_value: Any, hard_mask: bool) -> Array:
    return np.ma.MaskedArray(data, mask, fill_value=fill_value, hard_mask=hard_mask)


def _make_subclass(array: Array, kind: type[Array], attributes: dict[str, Any]) -> Array:
    made = array.view(kind)
    if attributes:
        vars(made).update(attributes)
    return made


def _reduce_mapped(array: Array, captured: bool) -> Any | None:
    """An array over a shared mapping of a file goes as a reference to that file."""
    base: Any = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.obj if isinstance(base, memoryview) else base.base
    if shared_state.is_shared_ctype(base):
        at = array.ctypes.data - ctypes.addressof(base)
        return np.ndarray, (array.shape, array.dtype, base, at, array.strides)
    if not isinstance(base, mmap.mmap) or not array.size:
        return None
    try:
        base.size()
    except (OSError, ValueError):  # it has no descriptor, as zrt's own mappings do not
        return None
    low, high = byte_bounds(array)
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, flags, offset, _, _, *name = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in span.split(b"-"))
        if start <= low < end:
            break
    if not flags.endswith(b"s"):
        return None
    path = os.fsdecode(name[0]) if name else ""
    if not os.path.isfile(path):
        if captured and array.flags.writeable:
            raise pickle.PicklingError(
                "an array lies in shared memory that has no file name, so writes to it would be "
                "lost. Use a numpy.memmap of a named file."
            )
        return None
    stretch = path, int(offset, 16) + low - start, high - low, array.flags.writeable
    layout = array.shape, array.dtype, array.ctypes.data - low, array.strides
    return _map_file, (*stretch, *layout, isinstance(array, np.memmap))


def _map_file(
    path: str,
    start: int,
    size: int,
    writable: bool,
    shape: tuple[int, ...],
    dtype: DType,
    offset: int,
    strides: tuple[int, ...],
    is_memmap: bool,
) -> Array:
    if os.path.getsize(path) < start + size:
        raise ValueError(f"{path} is shorter than the array that was mapped from it")
    whole = np.memmap(path, np.uint8, "r+" if writable else "r", start, (size,))
    if not is_memmap:
        return np.ndarray(shape, dtype, whole, offset, strides)
    array = np.ndarray.__new__(np.memmap, shape, dtype, whole, offset, strides)
    vars(array).update(vars(whole))
    return array
