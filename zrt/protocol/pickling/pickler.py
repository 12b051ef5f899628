"""What the picklers of values and of parts have in common."""

from __future__ import annotations

import pickle
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from zrt.protocol.pickling import functions, importer, parts, reducers
from zrt.protocol.serialization import PROTOCOL, Writer

_HEAP_TYPE = 1 << 9


class _Namespace(NamedTuple):
    id: str
    attributes: dict[str, Any]


def is_definition(value: Any) -> bool:
    """Whether it is a class or a script's function that must be one object in each process."""
    if isinstance(value, type):
        return bool(value.__flags__ & _HEAP_TYPE) and not functions.is_importable(value)
    return type(value) is FunctionType and functions.is_in_script(value)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It leaves out the globals of functions, and lists them in `needs`."""

    captures = False

    def __init__(self) -> None:
        self.writer = writer = Writer()
        # cloudpickle's own `__init__` only prepares for its way with functions.
        pickle.Pickler.__init__(self, writer, PROTOCOL, buffer_callback=writer.keep_in_band)
        self.proto = PROTOCOL
        self.needs: dict[parts.Key, dict[str, Any]] = {}  # each with its namespace
        self._process_objects: dict[int, tuple[str, str]] | None = None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return NotImplemented if functions.is_importable(value) else self.reduce_function(value)
        if issubclass(kind, np.ndarray):
            return reducers.reduce_array(value, self.writer, captured=self.captures)
        if issubclass(kind, type):
            return self.reduce_class(value)
        if issubclass(kind, np.dtype | np.generic):
            return NotImplemented
        if kind is CodeType:
            return functions.reduce_code(value)
        if kind is CellType:
            return functions.reduce_cell(value)
        if kind is _Namespace:
            return importer.namespace, tuple(value)
        if self._process_objects is None:
            self._process_objects = reducers.process_objects()
        if place := self._process_objects.get(id(value)):
            return reducers.find_process_object, place
        return reducers.reduce_instance(value)

    def reduce_function(self, function: FunctionType) -> Any:
        self._need_name_of(function)
        if module := functions.library_module_of(function):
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
            reduced[2][0].pop("__slotnames__", None)  # pickling an instance adds it
        return reduced

    def _need_name_of(self, definition: Any) -> None:
        """So that the standard pickle finds it by name there too."""
        if functions.is_in_script(definition):
            script = functions.script_globals()
            self.needs[parts.namespace_id(script), definition.__qualname__] = script
