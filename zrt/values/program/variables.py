"""The version at which each of a program's variables was last sent."""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from zrt.framework.errors import ResourceExhaustedError
from zrt.values.program import modules, parts, reach
from zrt.values.program.caches import Results
from zrt.values.program.internals import same_items
from zrt.values.program.parts import Binding, Key, Unsent
from zrt.values.program.patches import Overlay
from zrt.values.program.snapshots import Snapshots, Tracked
from zrt.values.program.structure import ABSENT, kind_of


class Weak(weakref.ref[Any]):
    """In the place of an inherited value that must not be held."""


class Variable(NamedTuple):
    tracked: Tracked
    binding: Binding
    overlay: Tracked | None = None  # of a value that can be sent only in part
    kept: tuple[Any, ...] = ()  # the rest of that value


class Variables:
    def __init__(self, snapshots: Snapshots) -> None:
        self.snapshots, self.namespaces = snapshots, snapshots.namespaces
        self.inherited: dict[str, dict[str, Any]] = {}  # by namespace
        self.latest: dict[Key, Variable] = {}
        self.changed: dict[Key, None] = {}  # the inherited ones that are not as they were
        self.is_in_task = False  # each of its siblings has a like value of its own
        self.assigned: set[Key] = set()  # by the code that has been sent
        self.script_is_imported = False  # by each process
        self.caches: weakref.WeakKeyDictionary[Any, Results] = weakref.WeakKeyDictionary()

    def take(self, key: Key, namespace: Mapping[str, Any]) -> Variable | None:
        """None for a name that it never had, such as a builtin's."""
        snapshots, before = self.snapshots, self.latest.get(key)
        inherited = self.inherited.get(key[0])
        value, first = namespace.get(key[1], ABSENT), (inherited or {}).get(key[1], ABSENT)
        if value is ABSENT and first is ABSENT and before is None:
            return None
        tracked = snapshots.track(value)
        overlay = snapshots.track(before.overlay.value) if before and before.overlay else None
        if before and before.tracked is tracked and before.overlay is overlay:
            return before
        is_imported = inherited is None and modules.is_imported(key[0])
        if is_imported:
            is_first = is_there = value is not ABSENT and modules.comes_with_import(key[1], value)
        else:
            is_first = value is not ABSENT and value is (first() if type(first) is Weak else first)
            has_home = id(value) in tracked.reach.objects and not key[1].startswith("__")
            is_replaced = has_home and snapshots.home_of(id(value)) is not snapshots.inherited
            is_there = is_first and not is_replaced
        if not is_there and value is not ABSENT:
            snapshots.send(tracked)
        stamp = before.binding.stamp if before and before.tracked.value is value else None
        stamp = 0 if is_first else stamp or parts.new_stamp()
        variable = Variable(tracked, Binding(stamp, None if is_there else tracked.ref))
        if tracked.error is not None:
            has_own = is_imported or (self.script_is_imported and key[0] == parts.SCRIPT)
            variable = self._unsent(key, variable, before, has_own)
        is_changed = first is not ABSENT and (not is_there or bool(tracked.patches))
        if before.binding != variable.binding if before else is_changed:
            snapshots.changes += 1
        self.latest[key] = variable
        self.changed.pop(key, None)
        if tracked.has_references:  # they must end when the program drops them
            self.latest[key] = Variable(snapshots.track(ABSENT), Binding(stamp))
        elif is_changed and not tracked.error:
            self.changed[key] = None
        return variable

    def _unsent(
        self, key: Key, variable: Variable, before: Variable | None, is_imported: bool
    ) -> Variable:
        """A module's connection or lock is taken to be what its import made, until it changes."""
        tracked, kept = variable.tracked, list[Any]()
        assert tracked.error is not None
        if isinstance(tracked.error, MemoryError | ResourceExhaustedError):
            tracked.is_valid = False
            raise tracked.error
        name, reason = modules.describe(key), describe(tracked.error)
        unsent = Unsent(f"The variable '{name}' cannot be sent: {reason}", "", False, True)
        if self.is_in_task:
            unsent = unsent._replace(kind=type(tracked.value).__qualname__, is_assigned=True)
        elif is_imported and (before is None or before.kept):
            held: list[Tracked] = []
            overlay = self.snapshots.track(self.sendable(tracked.value, kept, held, set()))
            self.snapshots.send(overlay)
            if not overlay.error and (before is None or same_items(kept, list(before.kept))):
                unsent = unsent._replace(kind=type(tracked.value).__qualname__)
                binding = Binding(variable.binding.stamp, overlay.ref, unsent)
                return Variable(tracked, binding, overlay, tuple(kept))
        binding = Binding(variable.binding.stamp, None, unsent)
        return Variable(tracked, binding, None, before.kept if before else ())

    def sendable(self, value: Any, kept: list[Any], held: list[Tracked], seen: set[int]) -> Any:
        """The value, an overlay for it, or ABSENT."""
        if reach.is_constant(value):
            return value
        held.append(tracked := self.snapshots.track(value))
        self.snapshots.send(tracked)
        about = kind_of(type(value))
        if tracked.error is None:
            return value
        kept.append(value)
        is_closed = about.is_private or about.is_code or about.leaf or id(value) in seen
        if is_closed or not about.aspects:
            return ABSENT
        seen.add(id(value))
        aspect = about.aspects[0]
        if not aspect.is_keyed:
            kept += aspect.view(value)
            return ABSENT
        items = list(aspect.view(value).items())
        sent = {key: self.sendable(item, kept, held, seen) for key, item in items}
        values = {key: item for key, item in sent.items() if item is not ABSENT}
        return Overlay(aspect.name, type(value).__qualname__, values)


def describe(error: BaseException) -> str:
    """Why something could not be pickled."""
    kind = "" if type(error) is pickle.PicklingError else f"{type(error).__name__}: "
    return f"{kind}{str(error).rstrip('.')}."
