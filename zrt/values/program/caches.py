"""The results in a `functools` cache, which the program may have changed since they were made.

Nothing tells whether it has. So every result that can change is sent, as a variable's value is.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

from zrt.values.program import functions, internals, parts
from zrt.values.program.patches import Overlay
from zrt.values.program.snapshots import Snapshots, Tracked
from zrt.values.program.structure import ABSENT, ATOMS, Leaf, kind_of

Entry: TypeAlias = tuple[Any, Any, Any]  # the arguments, the keyword arguments' pairs, the result
_NOT_HELD = Leaf.OPAQUE, Leaf.HANDLE, Leaf.REFERENCE  # they must end when the program drops them


class _Clearer:
    """It stands for `cache_clear`, of which an empty cache would show no trace."""

    def __init__(self, cached: Any) -> None:
        self.cached, self.calls = cached, 0

    def __call__(self) -> None:
        self.calls += 1
        type(self.cached).cache_clear(self.cached)

    def __reduce__(self) -> Any:
        return getattr, (self.cached, "cache_clear")


class Results:
    """Of one cache, in the process that submits. Its tables are by the id of an entry's key."""

    def __init__(self) -> None:
        self.new: dict[int, Entry] = {}  # they may turn out not to be sendable
        self.tracked: Tracked | None = None  # the list of the entries that are sent
        self.unsent: dict[int, tuple[Entry, Tracked | None]] = {}
        self.dropped_at = 0  # when the cache last lost an entry, as by `cache_clear`
        self._sent: dict[int, Entry] = {}
        self._keys: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._version = object()
        self._clearings: int | None = None

    def look(self, cached: Any) -> list[object]:
        """Gives another object than before if a process must be told of something."""
        cache, seen = internals.Cache.of(cached), self._seen
        kinds = {
            kind for kind in set(map(type, cache.results)) if kind_of(kind).leaf not in _NOT_HELD
        }
        are_held = list(map(kinds.__contains__, map(type, cache.results)))
        keys = list(itertools.compress(cache.keys, are_held))
        now = dict(zip(map(id, keys), itertools.compress(cache.results, are_held), strict=True))
        if getattr(vars(cached).get("cache_clear"), "cached", None) is not cached:
            cached.cache_clear = _Clearer(cached)
        before, self._clearings = self._clearings, cached.cache_clear.calls
        if before not in (None, self._clearings) or not internals.same_items(
            [*map(now.get, seen, itertools.repeat(ABSENT))], [*seen.values()]
        ):
            self.dropped_at, self._version = parts.new_stamp(), object()
            for key in [key for key, result in seen.items() if now.get(key, ABSENT) is not result]:
                for table in seen, self.new, self.unsent, self._sent:
                    table.pop(key, None)
        if len(now) > len(seen) and not kinds <= ATOMS:
            is_typed = cached.cache_parameters()["typed"]
            for key in keys:
                if id(key) not in seen and _can_change(result := now[id(key)]):
                    self.new[id(key)] = (*cache.arguments_in(key, is_typed), result)
                    self._version = object()
        self._keys, self._seen = keys, now
        return [self._version]

    def send(self, snapshots: Snapshots, sendable: Callable[..., object]) -> None:
        """A process makes its own result where a new one cannot be sent, such as a connection."""
        held: list[Tracked] = []

        def is_sent(value: Any) -> bool:
            held.append(tracked := snapshots.track(value))
            if tracked.has_references:
                return False
            snapshots.send(tracked)
            inherited = snapshots.inherited.reach.objects if snapshots.inherited else ()
            return tracked.error is None or id(value) in inherited

        are_all_sent = not self.new or is_sent(list(self.new.values()))
        for key, entry in self.new.items():
            if are_all_sent or is_sent(entry):
                self._sent[key] = entry
            elif not (held[-1].has_references or kind_of(type(entry[2])).is_private):
                self.unsent[key] = entry, None
        self.new = {}
        for key, (entry, before) in self.unsent.items():
            if (tracked := snapshots.track(entry[2])) is not before:
                self.unsent[key] = entry, tracked
                overlay = sendable(entry[2], [], held, set())
                if type(overlay) is Overlay and is_sent(entry := (*entry[:2], overlay)):
                    self._sent[key] = entry
        entries = list(self._sent.values())
        if self.tracked and internals.same_items(self.tracked.value, entries):
            entries = self.tracked.value
        if latest := entries and snapshots.track(entries):
            snapshots.send(latest)
        self.tracked = latest or None

    def versions(self, snapshots: Snapshots) -> set[object]:
        """None while it is as at the fork."""
        found: set[object] = {self.dropped_at} if self.dropped_at else set()
        if tracked := self.tracked:
            homes = {snapshots.home_of(id(entry[2])) for entry in tracked.value}
            found.update(home.part.id for home in homes if home and home.indices is not None)
            found.update(patch.snapshot.part.id for patch in tracked.patches.values())
        return found


def _can_change(result: Any) -> bool:
    """Code that a function builds or compiles is left to each process."""
    about = kind_of(type(result))
    if type(result) in (tuple, frozenset):
        return any(map(_can_change, result))
    return not (about.is_constant or about.is_code or functions.wrapped_by(result))
