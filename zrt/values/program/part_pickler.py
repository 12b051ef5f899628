"""Pickling one part, with references to the objects that other parts have."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Set
from types import CellType, FunctionType, MethodType
from typing import Any

from zrt.values.pickler import Pickler
from zrt.values.program import functions, leaves, parts
from zrt.values.program.homes import Homes, Snapshot
from zrt.values.program.parts import Ref
from zrt.values.program.reach import is_constant
from zrt.values.program.structure import ATOMS, BY_IDENTITY, kind_of


class PartPickler(Pickler):
    """If anything is `postponed`, the pickle is useless: make those parts, and pickle again.

    Objects that are often shared get a part of their own, so that a process loads no more than it
    needs: classes, a script's functions, large arrays, cells, the owners of methods, the arguments
    of partials, and defaults.
    """

    captures = True

    def __init__(self, root: Any, homes: Homes, busy: Set[int]) -> None:
        super().__init__(homes.namespaces)
        self.root = root
        self.postponed: dict[int, Any] = {}
        self.refs: dict[int, Ref] = {}
        self.sources: set[Snapshot] = set()
        self.passed_on: list[Any] = []
        self._homes = homes
        self._busy = busy
        self.allow_if_lock(root)

    def persistent_id(self, value: Any) -> Any:
        if type(value) in ATOMS or value is self.root:
            return None
        key, homes = id(value), self._homes
        if key in self.refs:
            return self.refs[key]
        about = kind_of(type(value))
        if homes.is_passed_on(value):
            self.passed_on.append(value)
            return self.refs.setdefault(key, parts.ref_to_foreign(value))
        is_definition = about.is_code and self.defines(value)
        is_verified = key in homes.verified
        if is_definition or (is_verified and (key in homes.firsts or leaves.is_large(value))):
            self._postpone([value])
        if key in self.postponed:
            return 0
        home = homes.find(value)
        if home is None or not (is_verified or about.is_code or about.leaf in BY_IDENTITY):
            return None
        if about.is_code:
            self.code.append(value)
        self.sources.add(home)
        return self.refs.setdefault(key, home.ref_to(value))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CellType and value is self.root:
            self._postpone(functions.contents_of(value))
        elif kind is MethodType:
            self._postpone([value.__self__])
        elif kind is functools.partial:
            self._postpone([value.func, *value.args, *value.keywords.values()])
        return super().reducer_override(value)

    def reduce_function(self, function: FunctionType) -> Any:
        code = function.__code__
        if not functions.is_library_code(code):
            cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
            self._postpone(cell for name, cell in cells if not name.startswith("__class"))
            self._postpone(function.__defaults__ or ())
            self._postpone((function.__kwdefaults__ or {}).values())
        return super().reduce_function(function)

    def _postpone(self, values: Iterable[Any]) -> None:
        homes = self._homes
        for value in values:
            is_new = not (id(value) in self._busy or is_constant(value) or homes.find(value))
            is_kept = id(value) in homes.verified or kind_of(type(value)).is_code
            if is_new and is_kept and not homes.is_passed_on(value):
                self.postponed[id(value)] = value
