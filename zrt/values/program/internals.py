"""What comparing and rebuilding objects needs of CPython's and cloudpickle's private sides.

`tests/values/test_program.py` fails when one of these changes.
"""

from __future__ import annotations

import abc
import ctypes
import gc
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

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


def registered_in(base: Any) -> list[type]:
    return [kind for ref in abc._get_dump(base)[0] if (kind := ref()) is not None]  # type: ignore[attr-defined]


def unregister(base: Any, kind: type) -> None:
    others = [other for other in registered_in(base) if other is not kind]
    base._abc_registry_clear()
    for each in base.__mro__:
        if isinstance(each, abc.ABCMeta):
            each._abc_caches_clear()  # type: ignore[attr-defined]
    for other in others:
        abc.ABCMeta.register(base, other)


class Cache(NamedTuple):
    """The inside of what `functools.cache` or `lru_cache` made."""

    keys: list[Any]
    results: list[Any]
    function: Any  # it is called on a miss
    mark: object  # in a key, it comes before the keyword arguments

    @classmethod
    def of(cls, cached: Any) -> Cache:
        _, *links, table, function, mark, _, _, _ = gc.get_referents(cached)
        if cached.cache_info().maxsize is not None:
            return cls(links[::3], links[1::3], function, mark)
        table = table.copy()
        return cls(list(table), list(table.values()), function, mark)

    def arguments_in(self, key: Any, is_typed: bool) -> tuple[Any, ...]:
        """The positional ones, and the names and values of the others."""
        if type(key) is not tuple:
            return (key,), ()
        at = next((place for place, item in enumerate(key) if item is self.mark), None)
        if at is None:
            return key[: len(key) // 2 if is_typed else None], ()
        named = key[at + 1 :][: (len(key) - 2 * at - 1) // 3 * 2 if is_typed else None]
        return key[:at], tuple(zip(named[::2], named[1::2], strict=True))


def call_on_miss(cached: Any, function: Callable[..., object]) -> None:
    """A cache has no other way in."""
    old = Cache.of(cached).function
    words = (ctypes.c_size_t * (type(cached).__basicsize__ // _WORD)).from_address(id(cached))
    place = list(words).index(id(old))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))
    words[place] = id(function)
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(old))


def cache_clearer(code: Any) -> Callable[[], object] | None:
    """For what `functools.cache`, `lru_cache` or `singledispatch` made."""
    if type(code) is FunctionType:
        return vars(code).get("_clear_cache") if "dispatch" in vars(code) else None
    return None if isinstance(code, type) else type(code).cache_clear.__get__(code)


def reduce_class(kind: type) -> Any:
    """By value, even if its module has it under its name."""
    return cloudpickle.cloudpickle._dynamic_class_reduce(kind)
