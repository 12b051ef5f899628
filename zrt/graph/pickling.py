"""The functions of a graph's `py_func` nodes: pickling them, and finding their state."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CellType, FunctionType
from typing import Any

import numpy as np

from zrt.framework.errors import InvalidArgumentError, ResourceExhaustedError
from zrt.protocol.assignment import Function
from zrt.values.program import exporter, functions, modules, structure
from zrt.values.program.capture import Capture
from zrt.values.program.exporter import Exporter
from zrt.values.program.reach import Reach
from zrt.values.program.snapshots import Snapshots


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # a partial
    return str(getattr(function, "__qualname__", type(function).__qualname__))


class Pickles:
    def __init__(self) -> None:
        self._exporter = Exporter(is_owner=True)
        self._functions: dict[str, Function] = {}
        self._captures: list[Capture] = []  # held, so that later ones refer to their parts

    def add(
        self,
        call: Callable[..., Any],
        device: str,
        replicas: int,
        concurrency: int,
        stateful: bool | None,
    ) -> str:
        """Pickle the callable as it is now. Gives its node's token."""
        try:
            capture = self._exporter.capture([call], {})
        except (MemoryError, ResourceExhaustedError):
            raise
        except Exception as error:
            raise InvalidArgumentError(
                f"Function '{name_of(call)}' cannot be sent to a worker: "
                f"{exporter.describe(error)}\n"
                "Files, locks and connections must be opened inside the function."
            ) from error
        self._captures.append(capture)
        reads: set[Hashable] = {*capture.manifest.parts, *capture.needs}
        writes = set(_writes_of(capture, self._exporter.snapshots))
        if stateful is False:
            reads, writes = set(), set()
        elif stateful:
            writes.add(capture.manifest.roots[0][0])
        token = os.urandom(12).hex()  # so that no graph file can name a function of this process
        options = device, replicas, concurrency, frozenset(reads), frozenset(writes)
        self._functions[token] = Function(name_of(call), capture.manifest, *options)
        return token

    def needed_by(self, tokens: Iterable[str]) -> dict[str, Function]:
        return {token: self._functions[token] for token in tokens if token in self._functions}


def _writes_of(capture: Capture, snapshots: Snapshots) -> Iterator[Hashable]:
    """The variables and the parts that a callable may change."""
    states = {tracked: _state_in(tracked.reach) for tracked in capture.tracked}
    for state in states.values():
        yield from (home.part.id for home in set(map(snapshots.home_of, state)) if home)
    for key, need in capture.needs.items():
        variable = capture.variables.get(key) if modules.is_imported(key[0]) else None
        if need.is_assigned or (variable and states.get(variable.tracked) != set()):
            yield key


def _state_in(reach: Reach) -> set[int]:
    """The ids of the objects that can change."""
    state = {key for key, item in reach.objects.items() if _has_state(item)} - reach.named
    for item in reach.objects.values():
        if type(item) is FunctionType and id(item) not in reach.named:
            state.discard(id(item.__kwdefaults__))
            state.update(map(id, _rebound_by(item)))
        elif _is_librarys_wrapper(item):
            state -= set(map(id, [item, *vars(item).values()])) - {id(item.__wrapped__)}
    return state


def _has_state(item: Any) -> bool:
    """A number that is an attribute of a function or class may be a counter."""
    about = structure.kind_of(type(item))
    if isinstance(item, np.ndarray):
        return bool(item.flags.writeable)
    if about.is_code:
        fields = getattr(item, "__dataclass_fields__", ())
        own = structure.written_in(vars(item)).items()
        return any(type(value) in structure.ATOMS and name not in fields for name, value in own)
    if type(item) is CellType or isinstance(item, tuple | property | classmethod | staticmethod):
        return False
    is_partial = hasattr(type(item), "func")
    return bool(about.leaf) or (not is_partial and any(a.can_change for a in about.aspects))


def _is_librarys_wrapper(item: Any) -> bool:
    """Such as a cache or a compiler, round a function."""
    about = structure.kind_of(type(item))
    return not about.is_users and "__wrapped__" in getattr(item, "__dict__", ()) and callable(item)


def _rebound_by(function: FunctionType) -> Iterable[CellType]:
    if functions.is_library_code(code := function.__code__):
        return ()
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    return [cell for name, cell in cells if name in functions.uses_of(code).rebound]
