"""The functions of a graph's `py_func` nodes: pickling them, and finding their state."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from zrt.framework.errors import InvalidArgumentError, ResourceExhaustedError
from zrt.protocol.assignment import Function
from zrt.protocol.pickling import exporter, functions, mutability
from zrt.protocol.pickling.exporter import Batch, Exporter, Snapshot
from zrt.protocol.pickling.parts import namespace_id


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # a partial
    return str(getattr(function, "__qualname__", type(function).__qualname__))


class Pickles:
    def __init__(self) -> None:
        self._exporter = Exporter()
        self._functions: dict[str, Function] = {}
        self._snapshots: set[Snapshot] = set()

    def add(
        self,
        call: Callable[..., Any],
        device: str,
        replicas: int,
        concurrency: int,
        stateful: bool | None,
    ) -> str:
        """Pickle the callable as it is now. Gives its node's token."""
        batch = Batch(self._exporter)
        try:
            ref = batch.add(call)
            batch.add_globals({})
        except (MemoryError, ResourceExhaustedError):
            raise
        except Exception as error:
            raise InvalidArgumentError(
                f"Function '{name_of(call)}' cannot be sent to a worker, as pickling it raised "
                f"{exporter.describe(error)}\n"
                "Files, locks and connections must be opened inside the function."
            ) from error
        self._snapshots.update(batch.snapshots)
        reads, writes = (set(), set()) if stateful is False else _state_of(batch)
        if stateful:
            writes.add(ref[0])
        token = os.urandom(12).hex()  # so that no graph file can name a function of this process
        options = device, replicas, concurrency, frozenset(reads), frozenset(writes)
        self._functions[token] = Function(name_of(call), ref, batch.manifest, *options)
        return token

    def needed_by(self, tokens: Iterable[str]) -> dict[str, Function]:
        return {token: self._functions[token] for token in tokens if token in self._functions}


def _state_of(batch: Batch) -> tuple[set[Hashable], set[Hashable]]:
    """The parts and globals that a callable reaches, and those of them that it may change."""
    reads: set[Hashable] = set(batch.manifest.parts)
    writes: set[Hashable] = {s.part.id for s in batch.snapshots if s.survey.has_state}
    imported = []
    for snapshot in batch.snapshots:
        reads.update(snapshot.needs)
        for code in snapshot.code:
            if functions.is_importable(code):
                imported.append(code)
            elif type(code) is FunctionType and not functions.is_library_code(code.__code__):
                writes.update(_rebound_by(code, snapshot))
                for key, value in _module_attributes(code):
                    imported.append(value)
                    reads.add(key)
                    writes.update([key] * _is_state(value))
    _add_module_state(imported, reads, writes)
    return reads, writes


def _rebound_by(function: FunctionType, snapshot: Snapshot) -> Iterator[Hashable]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for name in functions.uses_of(function.__code__).rebound:
        if name in cells:
            yield snapshot.refs.get(id(cells[name]), [snapshot.part.id])[0]
        else:
            yield namespace_id(function.__globals__), name


def _add_module_state(pending: list[Any], reads: set[Hashable], writes: set[Hashable]) -> None:
    """Code that goes by name brings no state with it, but may keep some in the user's modules."""
    seen = set()
    for code in pending:
        if id(code) in seen:
            continue
        seen.add(id(code))
        if isinstance(code, type):
            if _is_users(sys.modules.get(code.__module__)):
                members = (getattr(member, "__func__", member) for member in vars(code).values())
                pending += [*members, *code.__bases__]
        elif type(code) is FunctionType and not functions.is_library_code(code.__code__):
            uses, namespace = functions.uses_of(code.__code__), code.__globals__
            own = [((namespace_id(namespace), name), namespace.get(name)) for name in uses.globals]
            for key, value in (*own, *_module_attributes(code)):
                pending.append(value)
                reads.add(key)
                writes.update([key] * (key[1] in uses.rebound or _is_state(value)))
        elif "__wrapped__" in getattr(code, "__dict__", ()):
            pending.append(code.__wrapped__)


def _module_attributes(function: FunctionType) -> Iterator[tuple[tuple[str, str], Any]]:
    """What it may reach as `module.name`, in the user's own modules."""
    uses = functions.uses_of(function.__code__)
    values = [*map(function.__globals__.get, uses.globals), *functions.closure_of(function)]
    modules = list(filter(_is_users, values))
    for module in modules:
        namespace = vars(module)
        for name in uses.attributes & namespace.keys():
            yield (namespace_id(namespace), name), namespace[name]
            if _is_users(namespace[name]) and namespace[name] not in modules:
                modules.append(namespace[name])


def _is_users(module: Any) -> bool:
    is_module = type(module) is ModuleType
    return is_module and not functions.is_library_file(vars(module).get("__file__"))


def _is_state(value: Any) -> bool:
    return mutability.survey(value).has_state
