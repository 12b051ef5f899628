"""The functions of a graph's `py_func` nodes: pickling them, and finding their state."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FunctionType
from typing import Any

from zrt.framework.errors import InvalidArgumentError, ResourceExhaustedError
from zrt.protocol.assignment import Function
from zrt.values.program import exporter, functions, modules, mutability
from zrt.values.program.exporter import Batch, Exporter, Snapshot
from zrt.values.program.parts import namespace_id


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
            variables = batch.add_modules([])
        except (MemoryError, ResourceExhaustedError):
            raise
        except Exception as error:
            raise InvalidArgumentError(
                f"Function '{name_of(call)}' cannot be sent to a worker: "
                f"{exporter.describe(error)}\n"
                "Files, locks and connections must be opened inside the function."
            ) from error
        self._snapshots.update(batch.snapshots)
        reads, writes = (set(), set()) if stateful is False else _state_of(batch, variables)
        if stateful:
            writes.add(ref[0])
        token = os.urandom(12).hex()  # so that no graph file can name a function of this process
        options = device, replicas, concurrency, frozenset(reads), frozenset(writes)
        self._functions[token] = Function(name_of(call), ref, batch.manifest, *options)
        return token

    def needed_by(self, tokens: Iterable[str]) -> dict[str, Function]:
        return {token: self._functions[token] for token in tokens if token in self._functions}


def _state_of(batch: Batch, found: modules.Search) -> tuple[set[Hashable], set[Hashable]]:
    """The parts and globals that a callable reaches, and those of them that it may change."""
    reads: set[Hashable] = {*batch.manifest.parts, *found.variables}
    writes: set[Hashable] = {s.part.id for s in batch.snapshots if s.survey.has_state}
    writes.update(found.assigned)
    for key, namespace in found.variables.items():
        if mutability.survey(namespace.get(key[1])).has_state:
            writes.add(key)
    for snapshot in batch.snapshots:
        reads.update(snapshot.needs)
        for code in snapshot.code:
            if type(code) is not FunctionType or functions.is_importable(code):
                continue
            if not functions.is_library_code(code.__code__):
                writes.update(_rebound_by(code, snapshot))
    return reads, writes


def _rebound_by(function: FunctionType, snapshot: Snapshot) -> Iterator[Hashable]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for name in functions.uses_of(function.__code__).rebound:
        if name in cells:
            yield snapshot.refs.get(id(cells[name]), [snapshot.part.id])[0]
        else:
            yield namespace_id(function.__globals__), name
