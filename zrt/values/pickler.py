"""What the picklers of values and of parts have in common."""

from __future__ import annotations

import functools
import operator
import pickle
import threading
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from zrt.values import arrays, reducers, shared_state
from zrt.values.program import classes, functions, importer, internals, modules, parts, structure
from zrt.values.serialization import PROTOCOL, Writer

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


class _Namespace(NamedTuple):
    id: str
    attributes: dict[str, Any]


class Captured(NamedTuple):
    """Unpickles as its value. From there on, mapped files go as a function's variables do."""

    value: Any
    reduce_array: Callable[[Any], Any] | None = None  # It comes first, unless it gives None.


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It leaves out the globals of functions, and lists them in `needs`."""

    captures = False  # whether the values belong to a function, whose writes must reach files
    _reduce_array: Callable[[Any], Any] | None = None

    def __init__(self, namespaces: modules.Namespaces | None = None) -> None:
        self.namespaces = namespaces or modules.Namespaces(is_owner=False)
        self.writer = writer = Writer()
        # cloudpickle's own `__init__` only prepares for its way with functions.
        pickle.Pickler.__init__(self, writer, PROTOCOL, buffer_callback=writer.keep_in_band)
        self.proto = PROTOCOL
        self.needs: dict[parts.Key, modules.Need] = {}
        self.code: list[Any] = []  # the functions and classes met, those that go by name included
        self.has_users_function = False  # one that goes by value
        self._own_locks: set[int] = set()
        self._captured: set[int] = set()
        self._process_objects: dict[int, tuple[str, str]] | None = None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            self.code.append(value)
            is_named = self.namespaces.goes_by_name(value)
            return NotImplemented if is_named else self.reduce_function(value)
        if reducer := reducers.registered_for(kind):
            return shared_state.reduce_with(reducer, value, self.writer)
        if issubclass(kind, np.ndarray):
            if self._reduce_array and (reduced := self._reduce_array(value)):
                return reduced
            captured = self.captures or id(value) in self._captured
            return arrays.reduce_array(value, self.writer, captured=captured)
        if kind is Captured:
            self.captures, self._reduce_array = True, value.reduce_array
            return operator.itemgetter(0), (value[:1],)
        if issubclass(kind, type):
            self.code.append(value)
            return self.reduce_class(value)
        if issubclass(kind, np.dtype | np.generic):
            return NotImplemented
        if kind is memoryview and self.captures:  # cloudpickle would make it bytes
            return _make_view, (np.asarray(value), value.readonly)
        if kind is CodeType:
            return functions.reduce_code(value)
        if kind is CellType:
            self._captured.update(map(id, functions.contents_of(value)))
            return functions.reduce_cell(value)
        if kind is _Namespace:
            return importer.namespace, tuple(value)
        if self._process_objects is None:
            self._process_objects = reducers.process_objects()
        if place := self._process_objects.get(id(value)):
            return reducers.find_process_object, place
        if id(value) in self._own_locks:
            return _make_lock, (_LOCKS[kind],)
        if kind is functools.cached_property or structure.kind_of(kind).is_users:
            self._note_locks(value)
        if kind is structure.CACHED_FUNCTION and not self.namespaces.goes_by_name(value):
            return reducers.reduce_cached(value)
        if kind.__module__ in ("typing", "annotationlib"):
            return classes.reduce_typing(value)
        return reducers.reduce_instance(value, self.writer)

    def _note_locks(self, holder: Any) -> None:
        """A lock guards the threads of one process, so a copy of the user's object gets a new one.

        A library's lock stays refused: it is often the only sign that its holder cannot be copied.
        """
        for attribute in getattr(holder, "__dict__", {}).values():
            self.allow_if_lock(attribute)

    def allow_if_lock(self, value: Any) -> None:
        if type(value) in _LOCKS:
            self._own_locks.add(id(value))

    def defines(self, code: Any) -> bool:
        """Whether it is a class or a named function that goes by value, once to each process."""
        has_name = functions.is_in_script(code) or functions.is_importable(code)
        return (has_name or isinstance(code, type)) and not self.namespaces.goes_by_name(code)

    def reduce_function(self, function: FunctionType) -> Any:
        self._add_needs(function)
        name, namespace = self.namespaces.id_of(function), function.__globals__
        if name is None and (values := modules.installed_globals_of(function)):
            # Its own copy of them, unless the package must see what it assigns.
            module, uses = namespace["__name__"], functions.uses_of(function.__code__)
            where = module if uses.rebound.intersection(uses.globals) else {}
            return functions.reduce_function(function, where, modules.take_globals, module, values)
        self.has_users_function |= name is not None
        if name is None or modules.is_imported(name):
            return functions.reduce_function(function, namespace["__name__"])
        attributes = {k: namespace[k] for k in importer.MODULE_ATTRIBUTES if k in namespace}
        return functions.reduce_function(function, _Namespace(name, attributes))

    def reduce_class(self, kind: type) -> Any:
        if self.namespaces.goes_by_name(kind):
            is_scripts = kind.__module__ == "__main__"  # which cloudpickle would send by value
            return NotImplemented if is_scripts else super().reducer_override(kind)
        self._note_locks(kind)
        self._add_needs(kind)
        return classes.amend(kind, internals.reduce_class(kind), importer.fill_class)

    def _add_needs(self, code: Any) -> None:
        modules.add_needs(self.needs, self.namespaces.needs_of(code))


def _make_view(array: Any, readonly: bool) -> memoryview:
    return memoryview(array).toreadonly() if readonly else memoryview(array)


def _make_lock(name: str) -> Any:
    return getattr(threading, name)()
