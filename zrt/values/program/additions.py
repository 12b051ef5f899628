"""What has been set on a class or function that another process gets by importing its module."""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import operator
import sys
from types import BuiltinFunctionType, FunctionType, MappingProxyType
from typing import Any

from zrt.values.program import functions, structure
from zrt.values.program.structure import ABSENT, CLASS, GENERIC, MEMBERS, REGISTERED, Aspect

HELD = ".<locals>"  # it ends the scope of a function's `containers_in`


class Additions:
    """It is sent while it shows nothing, and unpickles as its code. So its patches change that.

    The attributes that are data when the code is first met are `variables` instead.
    """

    def __init__(self, code: Any) -> None:
        self.code = code
        self.home: object = None  # held once it has been sent
        self.aspects = [a for a in structure.kind_of(type(code)).aspects if a.is_keyed]
        self.aspects += [GENERIC] * functions.is_generic(code)
        self.variables: list[tuple[str, Any, str]] = []  # the scope, namespace and name of each
        if held := containers_in(code):
            self.variables += [(code.__qualname__ + HELD, held, name) for name in held]
        self._skipped: set[str] = set()
        self._imported: dict[Aspect, dict[Any, Any]] = {}
        for aspect in self.aspects:
            imported = self._imported[aspect] = {}
            for key, item in aspect.view(code).items() if aspect is not REGISTERED else ():
                if aspect is GENERIC:
                    if functions.is_registered_by_import(item, code):
                        imported[key] = item
                elif key != "__bases__" and self._is_data(key, item):
                    self._add_variable(aspect, key)
                elif not _may_be_set_later(item):
                    imported[key] = item

    def __reduce__(self) -> Any:
        return _find, (self.code.__module__, self.code.__qualname__)

    def are_any(self) -> bool:
        return any(map(self._changes, self.aspects))

    def view(self, aspect: Aspect) -> dict[Any, Any]:
        return self._changes(aspect) if self.home and aspect in self.aspects else {}

    def _changes(self, aspect: Aspect) -> dict[Any, Any]:
        imported = self._imported[aspect]
        return {
            key: item
            for key, item in (dict.fromkeys(imported, ABSENT) | aspect.view(self.code)).items()
            if item is not imported.get(key, ABSENT) and key not in self._skipped
            if not (aspect is CLASS and self._is_own_method(key, item))
        }

    def _is_own_method(self, name: str, item: Any) -> bool:
        """Its name would lead to whatever has replaced it in the other process."""
        is_named = isinstance(item, FunctionType | type) and functions.is_importable(item)
        return is_named and item.__qualname__ == f"{self.code.__qualname__}.{name}"

    def _is_data(self, name: str, item: Any) -> bool:
        is_member = isinstance(self.code, enum.EnumType) and type(item) is self.code
        is_functions = type(self.code) is FunctionType and (
            name.startswith("__") or type(item) is MappingProxyType
        )
        return not (is_member or is_functions or callable(item) or hasattr(type(item), "__get__"))

    def _add_variable(self, aspect: Aspect, key: str) -> None:
        self._skipped.add(key)
        owner, scope = self.code, self.code.__qualname__
        if aspect is MEMBERS:
            member, _, key = key.rpartition(".")
            owner, scope = owner[member], f"{scope}.{member}"
        self.variables.append((scope, vars(owner), key))


def containers_in(code: Any) -> dict[str, Any]:
    """A function's defaults and free variables that can be brought up to date in place."""
    if type(code) is not FunctionType or functions.is_library_code(code.__code__):
        return {}
    names = code.__code__.co_varnames[: code.__code__.co_argcount]
    found = dict(zip(names[::-1], (code.__defaults__ or ())[::-1], strict=False))
    found.update(code.__kwdefaults__ or {})
    for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
        found.update((name, item) for item in functions.contents_of(cell))
    return {name: item for name, item in found.items() if isinstance(item, dict | list | set)}


def can_be_found(code: Any) -> bool:
    if code.__module__ in sys.modules:
        with contextlib.suppress(AttributeError):
            return _find(code.__module__, code.__qualname__) is code
    return False


def _find(module: str, name: str) -> Any:
    """For a `singledispatchmethod`, it is the generic function inside."""
    found = operator.attrgetter(name)(importlib.import_module(module))
    owner = getattr(getattr(found, "register", None), "__self__", None)
    is_method = isinstance(owner, functools.singledispatchmethod) and not isinstance(found, type)
    return owner.dispatcher if is_method else found  # type: ignore[union-attr]


def _may_be_set_later(item: Any) -> bool:
    """The script's code has been. Code with a name of its own does no harm if it is set again."""
    if any(map(functions.is_scripts_function, [item, *functions.wrapped_by(item)])):
        return True
    if issubclass(type(item), FunctionType | BuiltinFunctionType | type):
        return item.__module__ == "__main__" or functions.is_importable(item)
    return type(item).__module__ in ("__main__", "unittest.mock")


_ASPECTS = [
    Aspect(each.name, operator.methodcaller("view", each), each.put, is_keyed=True)
    for each in structure.OF_CODE
]
structure.declare(Additions, structure.Kind(tuple(_ASPECTS)))
