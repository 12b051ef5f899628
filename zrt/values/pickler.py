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
from zrt.values.program import classes, functions, importer, modules, parts
from zrt.values.serialization import PROTOCOL, Writer

_HEAP_TYPE = 1 << 9
_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


class _Namespace(NamedTuple):
    id: str
    attributes: dict[str, Any]


class Captured(NamedTuple):
    """Unpickles as its value. From there on, mapped files go as a function's variables do."""

    value: Any
    reduce_array: Callable[[Any], Any] | None = None  # It comes first, unless it gives None.


def is_definition(value: Any) -> bool:
    """Whether it is a class or a script's function that must be one object in each process."""
    if isinstance(value, type):
        return bool(value.__flags__ & _HEAP_TYPE) and not functions.is_importable(value)
    is_function = type(value) is FunctionType and functions.is_in_script(value)
    return is_function and not functions.is_importable(value)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It leaves out the globals of functions, and lists them in `needs`."""

    captures = False  # whether the values belong to a function, whose writes must reach files
    _reduce_array: Callable[[Any], Any] | None = None

    def __init__(self) -> None:
        self.writer = writer = Writer()
        # cloudpickle's own `__init__` only prepares for its way with functions.
        pickle.Pickler.__init__(self, writer, PROTOCOL, buffer_callback=writer.keep_in_band)
        self.proto = PROTOCOL
        self.needs: dict[parts.Key, dict[str, Any]] = {}  # each with its namespace
        self.code: list[Any] = []  # the functions and classes met, those that go by name included
        self._own_locks: set[int] = set()
        self._captured: set[int] = set()
        self._process_objects: dict[int, tuple[str, str]] | None = None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            self.code.append(value)
            return NotImplemented if functions.is_importable(value) else self.reduce_function(value)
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
            self._note_locks(value if is_definition(value) else None)
            return self.reduce_class(value)
        if issubclass(kind, np.dtype | np.generic):
            return NotImplemented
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
        if kind is functools.cached_property or modules.is_users_class(kind):
            self._note_locks(value)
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

    def reduce_function(self, function: FunctionType) -> Any:
        self._need_name_of(function)
        if module := modules.imported_module_of(function):
            return functions.reduce_function(function, module)
        namespace = function.__globals__
        name = parts.namespace_id(namespace)
        self.needs.update(((name, used), namespace) for used in functions.globals_of(function))
        attributes = {k: namespace[k] for k in importer.MODULE_ATTRIBUTES if k in namespace}
        return functions.reduce_function(function, _Namespace(name, attributes))

    def reduce_class(self, kind: type) -> Any:
        reduced = super().reducer_override(kind)
        if reduced is not NotImplemented and len(reduced) > 2:
            self._need_name_of(kind)
            return classes.amend(kind, reduced)
        return reduced

    def _need_name_of(self, definition: Any) -> None:
        """So that the standard pickle finds it by name there too."""
        if functions.is_in_script(definition):
            script = functions.script_globals()
            self.needs[parts.namespace_id(script), definition.__qualname__] = script


def _make_lock(name: str) -> Any:
    return getattr(threading, name)()
