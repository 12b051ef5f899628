"""Taking a task's function and arguments as they are at `submit`."""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import Any, NamedTuple

from zrt.framework.dtypes import Array
from zrt.values import packing, payloads, serialization
from zrt.values.payloads import Payload
from zrt.values.program import modules
from zrt.values.program.capture import Capture
from zrt.values.program.exporter import Exporter
from zrt.values.program.parts import Part
from zrt.values.program.reach import Group, Reach

_FUNCTIONS_REMEMBERED = 256
_STATELESS = {
    FunctionType,
    CellType,
    MethodType,
    BuiltinFunctionType,
    functools.partial,
    tuple,
}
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
    classes: tuple[Any, ...] = ()  # the user's that it reaches, whose instances it may return


class _Latest(NamedTuple):
    """A function that was packed. It is as it was while the `guards` and the `capture` hold."""

    packed: PackedFunction
    function: Callable[[], Any]  # a reference
    guards: list[Group] | None
    capture: Capture | None


class Packer:
    """With `self_contained`, each value has its parts in it, so that it can be relayed."""

    def __init__(self, exporter: Exporter | None = None, *, self_contained: bool = False) -> None:
        self.exporter = exporter or Exporter(is_owner=True)
        self._self_contained = self_contained
        self._latest: dict[str, _Latest] = {}  # by name
        self._first_call: Callable[[], object] | None = None

    def clear(self) -> None:
        self._latest.clear()
        self._first_call = None
        self.exporter.clear()

    def before_fork(self, initializer: Any, initargs: tuple[Any, ...]) -> None:
        """What the processes inherit from here on is not sent, for as long as it stays the same."""
        self.clear()
        self._first_call = initializer and functools.partial(initializer, *initargs)
        self.exporter.before_fork(self._first_call)

    def after_fork(self, template_pid: int) -> None:
        self.exporter.after_fork(template_pid)

    def initializer(self, function: Any, arguments: tuple[Any, ...]) -> PackedFunction:
        """As a function that takes no arguments."""
        call = self._first_call or functools.partial(function, *arguments)
        draft = self._draft(packing.Inherited(call) if self._first_call else call, [], True)
        return PackedFunction(name_of(function), *self._finish(draft), ())

    def function(self, function: Any, name: str = "") -> PackedFunction:
        """An actor's method is its name, or a tuple of that and the classes that it may use."""
        name = name or (
            function.__qualname__ if type(function) is FunctionType else name_of(function)
        )
        latest = self._latest.get(name)
        is_same = latest is not None and latest.function() is function
        if latest and is_same and self._is_current(latest):
            return latest.packed
        inputs: list[Any] = []
        named = len(noted.get() or ())
        try:
            draft = self._draft(function, inputs, True)
        finally:
            self.exporter.note_submit()
        packed = PackedFunction(name, *self._finish(draft), tuple(inputs), draft.classes)
        if inputs or len(noted.get() or ()) > named or type(packed.value[0]) is not bytes:
            return packed
        if latest and latest.packed.value == packed.value:
            packed = latest.packed  # so that a batch has it once
        if len(self._latest) >= _FUNCTIONS_REMEMBERED:
            self._latest.clear()
        guards = _guards_of(function, draft) if is_same else None
        self._latest[name] = _Latest(packed, _reference_to(function), guards, draft.capture)
        return packed

    def arguments(
        self,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        inputs: list[Any],
        classes: list[Any],
    ) -> tuple[list[Any], tuple[Part, ...]]:
        """The futures among them, at any depth, are added to `inputs`, and classes to `classes`."""
        if not arguments and not keywords:
            return _NO_ARGUMENTS
        if plain := packing.plain_arguments(arguments, keywords):
            return plain, ()
        draft = self._draft((arguments, keywords), inputs, False)
        classes += draft.classes
        return self._finish(draft)

    def value(self, value: Any) -> tuple[list[Any], tuple[Any, ...]]:
        """With the user's code that it has."""
        self.exporter.note_submit()
        draft = packing.Draft(value, self.exporter)
        return payloads.compact(draft.copied()), tuple(draft.roots)

    def _is_current(self, latest: _Latest) -> bool:
        if latest.guards is None or (latest.guards and not all(map(Group.holds, latest.guards))):
            return False
        return latest.capture is None or self.exporter.is_current(latest.capture)

    def _draft(self, value: Any, inputs: list[Any], is_function: bool) -> packing.Draft:
        token = _inputs.set(inputs)
        try:
            return packing.Draft(value, self.exporter, is_function=is_function)
        finally:
            _inputs.reset(token)

    def _finish(self, draft: packing.Draft) -> tuple[list[Any], tuple[Part, ...]]:
        if self._self_contained or draft.capture is None:
            return payloads.compact(draft.for_call(with_parts=True)), ()
        parts = tuple(draft.capture.manifest.parts.values())
        return payloads.compact(draft.for_call(with_parts=False)), parts


class SentParts:
    """The parts that one process has been sent."""

    def __init__(self) -> None:
        self._parts: dict[str, weakref.ref[Part]] = {}
        self._dropped: list[str] = []

    def clear(self) -> None:
        self._parts.clear()

    def has_all(self, parts: Iterable[Part]) -> bool:
        return all(part.id in self._parts for part in parts)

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
    if type(function) in (str, tuple):
        return str(function if type(function) is str else function[0])
    if not hasattr(function, "__qualname__"):
        function = getattr(function, "func", function)  # a partial
    return str(getattr(function, "__qualname__", None) or type(function).__qualname__)


def reduce_future(future: Any) -> Any:
    """In a task's function and arguments, a future stands for its value. Elsewhere, None."""
    if (inputs := _inputs.get(None)) is None:
        return None
    inputs.append(future)
    return packing.input_at, (len(inputs) - 1, future.task.code)


def _reference_to(function: Any) -> Callable[[], Any]:
    """A weak one where it can be, so that a method's object ends when the program drops it."""
    try:
        return weakref.ref(function)
    except TypeError:
        return lambda: function


def _guards_of(function: Any, draft: packing.Draft) -> list[Group] | None:
    """None if its own pickle has data that could change, or an installed package's globals."""
    roots = set(map(id, draft.roots))
    reach = Reach([function], is_outside=lambda item: id(item) in roots)
    if not _STATELESS.issuperset(map(type, reach.objects.values())):
        return None
    return None if any(map(modules.installed_globals_of, reach.code)) else reach.guards()
