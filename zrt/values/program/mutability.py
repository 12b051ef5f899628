"""Telling from an object's type whether it can change, which is cheaper than pickling it again."""

from __future__ import annotations

import collections
import datetime
import decimal
import enum
import functools
import logging
import re
import sys
import types
import typing
from collections.abc import Container
from pathlib import PurePath
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from zrt.values import reducers
from zrt.values.pickler import is_definition
from zrt.values.program import functions

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_CONSTANTS = (
    *(range, slice, PurePath, re.Pattern, decimal.Decimal, enum.Enum, logging.Logger),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo),
    *(ModuleType, types.CodeType, types.GenericAlias, types.UnionType, type(typing.List[int])),  # noqa: UP006
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(np.ufunc, np.dtype, np.number, np.bool_, np.datetime64, type(np.sum)),
    type(vars(collections.namedtuple("Example", "field"))["field"]),
)
_CLASS_MACHINERY = re.compile(r"_.*_|_abc_impl|_field_defaults|_fields|_is_protocol")


class Survey(NamedTuple):
    # If these are the same objects later, nothing has changed. None if that is not enough to tell.
    guard: list[Any] | None
    has_state: bool


def is_constant(value: Any) -> bool:
    """Whether it does not matter which copy of this object a process has."""
    if type(value) in ATOMS or isinstance(value, _CONSTANTS):
        return True
    if isinstance(value, type):
        return not is_definition(value)
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | type | None)
    return type(value) is FunctionType and functions.is_importable(value)


def survey(root: Any, elsewhere: Container[int] = ()) -> Survey:
    """Look at all that `root` holds, but for the objects with the ids in `elsewhere`."""
    found, seen = [root], set()
    is_complete, has_state = True, False
    for value in found:
        if type(value) in ATOMS or id(value) in elsewhere or id(value) in seen:
            continue
        seen.add(id(value))
        if (held := _held_by(value)) is not None:
            found += held
            has_state = has_state or _has_variables(value)
        elif not is_constant(value) and id(value) not in reducers.process_objects():
            is_complete = False
            has_state = has_state or not _is_stateless(value)
    return Survey(found if is_complete else None, has_state)


def _held_by(value: Any) -> list[Any] | None:
    kind = type(value)
    if kind is FunctionType:
        if functions.is_importable(value):
            return []
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        return [value.__code__, *defaults, *vars(value).values(), *(value.__closure__ or ())]
    if kind is CellType:
        return functions.contents_of(value)
    if isinstance(value, tuple | frozenset) and not getattr(value, "__dict__", None):
        return list(value)
    if kind is MethodType:
        return [value.__self__, *[value.__func__] * (type(value.__func__) is FunctionType)]
    if kind is types.BuiltinFunctionType:
        return [value.__self__]
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind in (classmethod, staticmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget, value.fset, value.fdel]
    if isinstance(value, type) and is_definition(value):
        return [item for _, item in _attributes_of(value)]
    return None


def _attributes_of(kind: type) -> list[tuple[str, Any]]:
    """Those that the class's author wrote."""
    return [
        (name, item)
        for name, item in list(vars(kind).items())
        if not (name[0] == "_" and _CLASS_MACHINERY.fullmatch(name))
        or (type(item) is FunctionType and not functions.is_library_code(item.__code__))
    ]


def _has_variables(value: Any) -> bool:
    """A number that is an attribute of a function or class may be a counter."""
    if type(value) is FunctionType:
        return any(type(item) in ATOMS for item in vars(value).values())
    if not isinstance(value, type):
        return False
    fields = getattr(value, "__dataclass_fields__", ())
    return any(type(item) in ATOMS and name not in fields for name, item in _attributes_of(value))


def _is_stateless(value: Any) -> bool:
    """A read-only array; or a library's wrapper round a function, such as a cache or a compiler."""
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    module = sys.modules.get(type(value).__module__)
    is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
    is_library = type(value).__module__ != "__main__"
    return is_wrapper and is_library and functions.is_library_file(getattr(module, "__file__", ""))
