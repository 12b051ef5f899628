"""Taking a task's function and arguments as they are at `submit`."""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from zrt.framework.dtypes import Array
from zrt.values import packing, payloads, serialization
from zrt.values.payloads import Payload
from zrt.values.program import functions, mutability
from zrt.values.program.exporter import Exporter
from zrt.values.program.parts import Part

_FUNCTIONS_REMEMBERED = 256
_NO_ARGUMENTS = packing.plain_arguments((), {}) or [], ()
_inputs: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("inputs")
# While a value is pickled: the futures and actors that it names, each with its executor's id. What
# names one must not be cached, or it would never end.
noted: contextvars.ContextVar[list[tuple[int, Any]] | None] = contextvars.ContextVar(
    "noted", default=None
)


@dataclasses.dataclass(slots=True, eq=False)
class PackedFunction:
    name: str
    value: list[Any]  # compact
    parts: tuple[Part, ...]
    inputs: tuple[Any, ...]  # the futures in it


class _Guard:
    """Tells with a few comparisons that a function which reaches nothing mutable is as it was."""

    def __init__(self, function: Any, reached: list[Any], used: list[tuple[Any, str]]) -> None:
        self.function = function
        kinds = FunctionType, CellType, functools.partial, type
        holders = {id(item): item for item in reached if isinstance(item, kinds)}
        self._holders = [item for item in holders.values() if not mutability.is_constant(item)]
        self._globals = used
        self._before = self._contents()

    def holds(self) -> bool:
        now = self._contents()
        return len(now) == len(self._before) and all(map(operator.is_, now, self._before))

    def _contents(self) -> list[Any]:
        found = [namespace.get(name, self) for namespace, name in self._globals]
        for item in self._holders:
            if type(item) is FunctionType:
                found += item.__code__, item.__defaults__
                if item.__dict__ or item.__kwdefaults__:
                    found += *item.__dict__.values(), *(item.__kwdefaults__ or {}).values()
            elif type(item) is CellType:
                found += functions.contents_of(item)
            else:
                found += (vars(item) if isinstance(item, type) else item.keywords).values()
        return found


class Packer:
    """With `self_contained`, each value has its parts in it, so that it can be relayed."""

    def __init__(self, exporter: Exporter | None = None, *, self_contained: bool = False) -> None:
        self.exporter = exporter or Exporter()
        self._finish = _with_parts if self_contained else _without_parts
        self._latest: dict[str, tuple[_Guard | None, PackedFunction]] = {}  # by name

    def clear(self) -> None:
        self._latest.clear()
        self.exporter.clear()

    def function(self, function: Callable[..., Any] | str, name: str = "") -> PackedFunction:
        """A string names an actor's method."""
        name = name or (
            function.__qualname__ if type(function) is FunctionType else name_of(function)
        )
        guard, latest = self._latest.get(name) or (None, None)
        if latest and guard and guard.function is function and guard.holds():
            return latest
        inputs: list[Any] = []
        named = len(noted.get() or ())
        draft = self._draft(function, inputs, with_modules=True)
        packed = PackedFunction(name, *self._finish(draft), tuple(inputs))
        if inputs or len(noted.get() or ()) > named or type(packed.value[0]) is not bytes:
            return packed
        if latest and latest.value == packed.value:
            packed = latest  # so that a batch has it once
        if len(self._latest) >= _FUNCTIONS_REMEMBERED:
            self._latest.clear()
        self._latest[name] = _guard_of(function, draft), packed
        return packed

    def arguments(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], inputs: list[Any]
    ) -> tuple[list[Any], tuple[Part, ...]]:
        """The futures among them, at any depth, are added to `inputs`."""
        if not arguments and not keywords:
            return _NO_ARGUMENTS
        if plain := packing.plain_arguments(arguments, keywords):
            return plain, ()
        return self._finish(self._draft((arguments, keywords), inputs))

    def value(self, value: Any) -> list[Any]:
        return payloads.compact(packing.Draft(value, self.exporter).copied())

    def _draft(self, value: Any, inputs: list[Any], *, with_modules: bool = False) -> packing.Draft:
        token = _inputs.set(inputs)
        try:
            return packing.Draft(value, self.exporter, with_modules=with_modules)
        finally:
            _inputs.reset(token)


class SentParts:
    """The parts that one process has been sent."""

    def __init__(self) -> None:
        self._parts: dict[str, weakref.ref[Part]] = {}
        self._dropped: list[str] = []

    def clear(self) -> None:
        self._parts.clear()

    def news(self, parts: list[Part], tensors: list[Array]) -> tuple[Payload | None, list[str]]:
        """Those of these that it lacks, and the ids of those that it can forget."""
        if not parts and not self._dropped:
            return None, []
        new = {part.id: part for part in parts if part.id not in self._parts}
        pending = self._dropped
        for name, part in new.items():
            self._parts[name] = weakref.ref(part, lambda _, name=name: pending.append(name))  # type: ignore[misc]
        dropped = [pending.pop() for _ in range(len(pending))]
        for name in dropped:
            self._parts.pop(name, None)
        packed = payloads.compact(serialization.pack(list(new.values()))) if new else None
        return (packed and payloads.attach(packed, tensors)) or None, dropped


def name_of(function: Any) -> str:
    if type(function) is str:
        return function
    function = getattr(function, "func", function)  # a partial
    return str(getattr(function, "__qualname__", None) or type(function).__qualname__)


def reduce_future(future: Any) -> Any:
    """In a task's function and arguments, a future stands for its value. Elsewhere, None."""
    if (inputs := _inputs.get(None)) is None:
        return None
    inputs.append(future)
    return packing.input_at, (len(inputs) - 1,)


def _with_parts(draft: packing.Draft) -> tuple[list[Any], tuple[Part, ...]]:
    return payloads.compact(draft.copied()), ()


def _without_parts(draft: packing.Draft) -> tuple[list[Any], tuple[Part, ...]]:
    parts = tuple(draft.manifest.parts.values()) if draft.manifest else ()
    return payloads.compact(draft.copied(with_parts=False)), parts


def _guard_of(function: Any, draft: packing.Draft) -> _Guard | None:
    guards = [mutability.survey(function).guard, *(s.survey.guard for s in draft.snapshots)]
    if any(guard is None for guard in guards):
        return None
    needs = dict(draft.needs)
    for snapshot in draft.snapshots:
        needs.update(snapshot.needs)
    reached = [item for guard in guards for item in guard or ()]
    return _Guard(function, reached, [(namespace, key[1]) for key, namespace in needs.items()])
