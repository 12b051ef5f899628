"""What comparing and rebuilding objects needs of CPython's and cloudpickle's private sides.

`tests/values/test_program.py` fails when one of these changes.
"""

from __future__ import annotations

import abc
import ctypes
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import cloudpickle

_WORD = ctypes.sizeof(ctypes.c_void_p)
_LENGTH_AT = object.__basicsize__
_ITEMS_AT = _LENGTH_AT + _WORD
_FEW = 100

_memcmp = ctypes.PyDLL(None).memcmp  # it keeps the GIL
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


def same_items(live: list[Any], kept: list[Any]) -> bool:
    """Whether two lists hold the very same objects. `==` would take 1.0 and True for 1."""
    if (count := len(kept)) < _FEW:
        return len(live) == count and all(map(operator.is_, live, kept))
    length = ctypes.c_ssize_t.from_address(id(live) + _LENGTH_AT)
    first = ctypes.c_void_p.from_address(id(live) + _ITEMS_AT)
    second = ctypes.c_void_p.from_address(id(kept) + _ITEMS_AT)
    # No other thread can run, and resize the list, between reading `length` and the comparison.
    return length.value == count and not _memcmp(first, second, count * _WORD)


def finish_abstract_class(kind: type) -> None:
    """What `ABCMeta.__new__` does after `type.__new__`."""
    abc._abc_init(kind)  # type: ignore[attr-defined]


def cache_clearer(code: Any) -> Callable[[], object] | None:
    """For what `functools.cache`, `lru_cache` or `singledispatch` made."""
    if type(code) is FunctionType:
        return vars(code).get("_clear_cache") if "dispatch" in vars(code) else None
    return None if isinstance(code, type) else code.cache_clear


def reduce_class(kind: type) -> Any:
    """By value, even if its module has it under its name."""
    return cloudpickle.cloudpickle._dynamic_class_reduce(kind)
