"""Comparing what objects hold now with what they held when they were last sent or patched."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Iterator
from typing import Any

from zrt.values.program import parts, patches
from zrt.values.program.homes import Homes, Snapshot
from zrt.values.program.internals import same_items
from zrt.values.program.reach import Contents, Reach
from zrt.values.program.structure import Aspect, kind_of

_MANY = 500


class Comparison:
    """An object has also changed if one that it still holds has been sent again since."""

    def __init__(self, reach: Reach, homes: Homes) -> None:
        self.reach = reach
        self._home_of = homes.home_of
        self._homes = dict(zip(reach.objects, map(homes.home_of, reach.objects), strict=True))
        self._sent = {key: h.part.stamp if h else math.inf for key, h in self._homes.items()}
        self._latest = max(self._sent.values(), default=0)
        self._deep: dict[int, float] | None = None  # when anything inside each was last changed

    def with_homes(self) -> Iterator[tuple[Any, Snapshot]]:
        """The innermost first."""
        for key, value in reversed(self.reach.objects.items()):
            if (home := self._homes[key]) is not None:
                yield value, home

    def suspects(self) -> Iterator[tuple[Any, Snapshot]]:
        """The same, less many that have surely not changed. Those are told all at once."""
        counts = collections.Counter(self._homes.values())
        home = max(counts, key=counts.__getitem__, default=None)
        if home is None or counts[home] < _MANY or self._deep is not None:
            return self.with_homes()
        stale = [key for key, stamp in self._sent.items() if stamp > home.part.stamp]
        found = {*self.reach.long_lists, *map(id, self.reach.leaves), *home.patches}
        for aspect, group in self.reach.groups.items():
            old = home.reach.groups.get(aspect)
            found.update(group.differing_from(old, stale) if old else map(id, group.objects))
        objects, homes = self.reach.objects, reversed(self._homes.items())
        return ((objects[key], h) for key, h in homes if h and (h is not home or key in found))

    def note_homeless(self, key: int) -> None:
        self._homes[key], self._sent[key], self._latest = None, math.inf, math.inf

    def note_homes(self, values: Iterable[Any]) -> None:
        for key in map(id, values):
            if home := self._home_of(key):
                self._sent[key] = home.part.stamp

    def has_changed(self, value: Any, home: Snapshot) -> bool:
        if (mark := home.marks.get(id(value))) is not None and mark.summary is None:
            return False
        return any(self._differences(value, home))

    def changes_in(
        self, value: Any, home: Snapshot
    ) -> tuple[patches.Changes, dict[Aspect, Contents | None], list[Any]]:
        """Since its home was made. With its contents, and those of them that have no home."""
        key, stamp, new = id(value), parts.new_stamp(), list[Any]()
        changes = dict(home.patches[key].changes) if key in home.patches else {}
        for aspect, before, now, stale in self._differences(value, home):
            base, earlier = home.reach.contents(aspect, key) or before, changes.get(aspect.name)
            changes[aspect.name] = patches.make(aspect, base, before, now, earlier, stale, stamp)
            made = changes[aspect.name]
            sent = (
                [*made.values, *(v for _, v in made.values.values())]
                if aspect.is_keyed
                else made.values
            )
            new += [item for item in sent if self._sent.get(id(item)) == math.inf]
        return changes, {a: self.reach.contents(a, key) for a in self.reach.aspects_of(value)}, new

    def look_deeper(self) -> bool:
        """Whether to compare once more.

        An object that was pickled in its own way may have arrived with copies of what it holds,
        which no patch reaches. So for it, a change at any depth counts.
        """
        kinds = map(kind_of, set(map(type, self.reach.objects.values())))
        if self._deep is not None or not any(kind.has_own_pickle for kind in kinds):
            return False
        if not any(_may_hold_copies(*pair) for pair in self.with_homes()):
            return False
        deep = self._deep = {id(item): home.stamp_of(id(item)) for item, home in self.with_homes()}
        is_settled = False
        while not is_settled:
            is_settled = True
            for value, _ in self.with_homes():
                for aspect in self.reach.aspects_of(value):
                    held = (self.reach.contents(aspect, id(value)) or ([], []))[1]
                    latest = max(filter(None, map(deep.get, map(id, held))), default=0)
                    if latest > deep[id(value)]:
                        deep[id(value)], is_settled = latest, False
        return True

    def _differences(
        self, value: Any, home: Snapshot
    ) -> Iterator[tuple[Aspect, Contents, Contents, set[int]]]:
        key = id(value)
        patch, since = home.patches.get(key), home.stamp_of(key)
        deep = self._deep if self._deep and _may_hold_copies(value, home) else {}
        for aspect in self.reach.aspects_of(value):
            now = self.reach.contents(aspect, key)
            before = patch.contents[aspect] if patch else home.reach.contents(aspect, key)
            if not (now and before):
                continue
            stale: set[int] = set()
            for stamps in filter(None, (self._sent if self._latest > since else {}, deep)):
                stale.update(k for k in stamps.keys() & map(id, now[1]) if stamps[k] > since)
            if stale or not (same_items(now[1], before[1]) and same_items(now[0], before[0])):
                yield aspect, before, now, stale


def _may_hold_copies(value: Any, home: Snapshot) -> bool:
    return home.indices is not None and kind_of(type(value)).has_own_pickle
