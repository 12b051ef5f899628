"""Where each of the program's objects is in other processes.

An object has one home: the snapshot of the fork, or that of the part that first had it. Later
pickles refer to it there.
"""

from __future__ import annotations

import dataclasses
import weakref
from typing import Any, NamedTuple

from zrt.values.program import parts, patches
from zrt.values.program.leaves import Mark
from zrt.values.program.modules import Namespaces
from zrt.values.program.parts import Part, Ref
from zrt.values.program.reach import Contents, Reach
from zrt.values.program.structure import Aspect, kind_of


@dataclasses.dataclass(eq=False, slots=True, weakref_slot=True)
class Snapshot:
    """A part, and the live objects that it was made from. Holding them keeps their ids unique."""

    part: Part
    reach: Reach
    indices: dict[int, int] | None  # by id, of those in the pickle. At the fork, the id itself
    marks: dict[int, Mark]
    sources: list[Snapshot] = dataclasses.field(default_factory=list)
    passed_on: list[Any] = dataclasses.field(default_factory=list)  # code from other processes
    code: list[Any] = dataclasses.field(default_factory=list)
    patches: dict[int, Patch] = dataclasses.field(default_factory=dict)

    def has(self, value: Any) -> bool:
        """An object that its holder's `__getstate__` leaves out is only compared."""
        return self.indices is None or id(value) in self.indices

    def stamp_of(self, key: int) -> int:
        """When the object was last sent or patched."""
        return (self.patches[key].snapshot if key in self.patches else self).part.stamp

    def ref_to(self, value: Any) -> Ref:
        index = id(value) if self.indices is None else self.indices[id(value)]
        is_known = self.indices is None and kind_of(type(value)).is_code
        identity = parts.identity_of(value) if is_known else dict(self.part.definitions).get(index)
        return self.part.id, index, identity or ""


class Patch(NamedTuple):
    snapshot: Snapshot
    place: int  # in its part, which may have those of many objects
    changes: patches.Changes
    contents: dict[Aspect, Contents | None]


class Homes:
    def __init__(self, namespaces: Namespaces) -> None:
        self.namespaces = namespaces
        self.inherited: Snapshot | None = None
        self.verified: set[int] = set()  # the objects that a pickle may refer to
        # The arrays and generators that are to be sent again, with what starts their lineage.
        self.firsts: dict[int, tuple[Any, Ref, int]] = {}
        self._homes: dict[int, weakref.ref[Snapshot]] = {}
        self._dead: list[tuple[weakref.ref[Snapshot], list[int]]] = []
        self._replaced: set[int] = set()  # inherited objects that were sent again

    def home_of(self, key: int) -> Snapshot | None:
        if (home := self._homes.get(key)) is not None:
            return home()
        is_inherited = self.inherited is not None and key in self.inherited.reach.objects
        return self.inherited if is_inherited and key not in self._replaced else None

    def find(self, value: Any) -> Snapshot | None:
        """Its home, if a pickle can refer to it there."""
        home = self.home_of(id(value))
        return home if home is not None and home.has(value) else None

    def is_passed_on(self, value: Any) -> bool:
        if self.namespaces.is_owner or not kind_of(type(value)).is_code:
            return False
        return bool(parts.foreign_identity_of(value))

    def add(self, snapshot: Snapshot) -> list[int]:
        """Gives the objects that had another home."""
        keys, dead = list(snapshot.reach.objects), self._dead
        moved = list(filter(self.home_of, self._homes.keys() & keys))
        home = weakref.ref(snapshot, lambda home: dead.append((home, keys)))
        self._homes.update(dict.fromkeys(keys, home))
        return moved

    def remove(self, key: int, home: Snapshot) -> None:
        home.patches.pop(key, None)
        self._homes.pop(key, None)
        if home is self.inherited:
            self._replaced.add(key)

    def drop_dead(self) -> None:
        while self._dead:
            home, keys = self._dead.pop()
            for key in keys:
                if self._homes.get(key) is home:
                    del self._homes[key]
