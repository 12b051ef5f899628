"""Which of Dask's tasks need the client.

| The task | Why |
|---|---|
| Stores an array, or makes the target of a store | The target may be any object of the client's |
| Reaches a lock | A copy of a lock would exclude nothing |
| Reaches a file of `memory://` | Each process has its own |
| Reaches what cannot be pickled, such as an open HDF5 file | It cannot leave |
"""

from __future__ import annotations

import collections
import pickle
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from dask._task_spec import Alias, DataNode, GraphNode, TaskRef
from dask.core import literal

from zrt.values.program import functions, modules

_STORES = frozenset(["load_store_chunk", "store_chunk", "load_chunk"])  # of dask.array.core
_FILES_IN_MEMORY = "MemoryFileSystem"  # of fsspec
_NAMED_LOCK = "SerializableLock"  # All that have one token are one lock.
# Their values are large, and hold no lock that tasks share.
_NOT_SCANNED = frozenset(["numpy", "pandas", "pyarrow", "polars", "torch", "PIL", "jaxlib", "zrt"])
_PLAIN = frozenset([type(None), bool, int, float, str, bytes])


class _Sink:
    write = id


class _Scan(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles to nowhere, and raises at a lock. It lists functions and classes, and no more."""

    def __init__(self) -> None:
        super().__init__(_Sink(), pickle.HIGHEST_PROTOCOL)
        self.code: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is int:
            return NotImplemented
        if kind is FunctionType or issubclass(kind, type):
            self.code.append(value)
        elif hasattr(kind, "acquire") and hasattr(kind, "release"):
            raise pickle.PicklingError("a lock")
        elif kind.__module__.partition(".")[0] not in _NOT_SCANNED:
            return (int, ()) if issubclass(kind, np.ndarray) else super().reducer_override(value)
        return int, ()


def _code_in(value: Any) -> list[Any] | None:
    """None if the value itself must stay."""
    try:
        (scan := _Scan()).dump(value)
    except Exception:
        return None
    return scan.code


def is_data(node: Any) -> bool:
    return type(node) is DataNode or type(getattr(node, "func", None)) is literal


def can_travel(value: Any) -> bool:
    return _code_in(value) is not None


class Placement:
    """For one run of a graph."""

    def __init__(self, nodes: Mapping[Any, Any]) -> None:
        found = [key for node in nodes.values() for key in _targets_of(node)]
        self.targets = with_ancestors(found, nodes)
        uses = collections.Counter(key for node in nodes.values() for key in node.dependencies)
        self.shared_data = {
            key
            for key, count in uses.items()
            if count > 1 and is_data(nodes.get(key)) and key not in self.targets
            if type(value := nodes[key]({})) not in _PLAIN or sys.getsizeof(value) > 1000
        }
        self._data: dict[Any, bool] = {}
        self._code: dict[int, tuple[Any, list[Any] | None]] = {}

    def needs_client(self, key: Any, node: Any, inputs: Mapping[Any, Any]) -> bool:
        """`inputs` are those of its inputs that the client holds."""
        for name in inputs.keys() & self.shared_data - self._data.keys():
            self._data[name] = self._must_stay(inputs[name])
        if key in self.targets or any(map(self._data.get, inputs)):
            return True
        return self._must_stay([node, *(v for k, v in inputs.items() if k not in self._data)])

    def _must_stay(self, value: Any) -> bool:
        pending, seen = _code_in(value), set()
        while pending:
            if id(code := pending.pop()) not in seen:
                seen.add(id(code))
                if id(code) not in self._code:
                    self._code[id(code)] = code, _reached_by(code)
                if (reached := self._code[id(code)][1]) is None:
                    return True
                pending += reached
        return pending is None


def _reached_by(code: Any) -> list[Any] | None:
    """The further code that a function or a class leads to, or None if it must stay."""
    if code.__name__ in (_NAMED_LOCK, _FILES_IN_MEMORY) or _is_store(code):
        return None
    is_users = code.__module__ == "__main__" or modules.is_users(sys.modules.get(code.__module__))
    if not is_users and functions.is_importable(code):
        return []
    if isinstance(code, type):
        members = [
            member
            for name, member in vars(code).items()
            if not name.startswith(("__", "_abc_")) or type(member) is FunctionType
        ]
        return _code_in([code.__bases__, members]) if is_users else []
    held = [code.__defaults__, code.__kwdefaults__, code.__closure__, vars(code)]
    if is_users or code.__globals__.get("__name__") == "__main__":
        if _NAMED_LOCK in (names := set(_names_in(code.__code__))):
            return None
        held += _named_in(code.__globals__, names, set())
    return _code_in(held)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _named_in(namespace: dict[str, Any], names: set[str], seen: set[int]) -> Iterator[Any]:
    """The variables with these names, there and in the user's modules among them."""
    seen.add(id(namespace))
    for value in [namespace[name] for name in names if name in namespace]:
        if not isinstance(value, ModuleType):
            yield value
        elif modules.is_users(value) and id(vars(value)) not in seen:
            yield from _named_in(vars(value), names, seen)


def _is_store(function: Any) -> bool:
    is_dasks = getattr(function, "__module__", None) == "dask.array.core"
    return is_dasks and function.__name__ in _STORES


def _unfused(node: Any) -> tuple[Any, Any, dict[Any, Any]] | None:
    """A fused task's graph, the key of its result, and its arguments by their names there."""
    if getattr(getattr(node, "func", None), "__name__", None) != "_execute_subgraph":
        return None
    graph, last, names, *arguments = node.args
    if isinstance(names, tuple):
        return graph, last, dict(zip(names, arguments, strict=True))
    references = {key: TaskRef(key) for key in node.dependencies}  # Older versions have dicts.
    dicts = [one(references) if callable(one) else one for one in (names, *arguments)]
    return graph, last, dict(collections.ChainMap(*dicts))


def _key_of(argument: Any) -> list[Any]:
    if isinstance(argument, TaskRef):
        return [argument.key]
    return list(argument.dependencies) if isinstance(argument, GraphNode) else []


def _targets_of(node: Any) -> list[Any]:
    """The keys of the values that it stores to, and of its parts that make them."""
    if _is_store(getattr(node, "func", None)):
        return _key_of(node.args[node.func.__name__ != "load_chunk"])
    if (unfused := _unfused(node)) is None:
        return []
    graph, _, arguments = unfused
    inner = with_ancestors([key for part in graph.values() for key in _targets_of(part)], graph)
    outer = [argument for name, argument in arguments.items() if name in inner]
    return [*(inner & graph.keys()), *(key for argument in outer for key in _key_of(argument))]


def with_ancestors(pending: list[Any], nodes: Mapping[Any, Any]) -> set[Any]:
    found = set()
    while pending:
        if (key := pending.pop()) not in found:
            found.add(key)
            pending += nodes[key].dependencies if key in nodes else ()
    return found


def parts_of(node: Any, inputs: Mapping[Any, Any]) -> tuple[Any, Any, dict[Any, Any]] | None:
    """If it is a fused task: its graph, the key of its result, and the values that it is given."""
    if (unfused := _unfused(node)) is None:
        return None
    graph, last, arguments = unfused
    values = {}
    for name, argument in arguments.items():
        if isinstance(argument, TaskRef | Alias):
            values[name] = inputs[_key_of(argument)[0]]
        elif _key_of(argument):
            return None
        else:
            values[name] = argument({}) if isinstance(argument, GraphNode) else argument
    return graph, last, values
