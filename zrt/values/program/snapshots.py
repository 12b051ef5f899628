"""Finding what has changed in the program's objects, and making the parts that say so.

A change in a container or an instance is sent as a patch. Any other changed object loses its home
and is sent again, which is a change in those that hold it.
"""

from __future__ import annotations

import collections
import dataclasses
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Set
from types import CellType
from typing import Any

from zrt.values import buffers
from zrt.values.program import functions, leaves, parts, structure
from zrt.values.program.comparison import Comparison
from zrt.values.program.homes import Homes, Patch, Snapshot
from zrt.values.program.modules import Namespaces
from zrt.values.program.part_pickler import PartPickler
from zrt.values.program.parts import ROOT, Lineage, Part, Ref
from zrt.values.program.reach import Reach
from zrt.values.program.structure import ATOMS, Leaf, kind_of

_CONTAINERS = list, tuple, set, dict


class Tracked:
    """A value, all of whose objects were as in their homes and patches when this was made."""

    def __init__(self, value: Any, reach: Reach) -> None:
        self.value = value
        self.reach = reach
        self.guards = reach.guards()
        self.has_references = any(map(_is_reference, reach.leaves))
        self.is_valid = True  # until one of them gets another patch or home
        self.error: Exception | None = None  # why it cannot be sent
        self.ref: Ref | None = None
        self.homes: set[Snapshot] = set()
        self.patches: dict[Ref, Patch] = {}


class Snapshots(Homes):
    """A part lasts while a `Tracked` needs it."""

    def __init__(self, namespaces: Namespaces) -> None:
        super().__init__(namespaces)
        self.template: leaves.Template | None = None
        self.is_as_forked = False  # none of the user's code has run since
        self.changes = 0
        self.checked: set[int] = set()  # the leaves that have been compared for this call
        self.on_made: Callable[[Part, dict[int, Any], list[Part]], object] | None = None
        self._by_part: weakref.WeakValueDictionary[str, Snapshot] = weakref.WeakValueDictionary()
        self._probed: set[int] = set()
        self._opaque: set[int] = set()
        self._tracked: weakref.WeakValueDictionary[int, Tracked] = weakref.WeakValueDictionary()

    def inherit(self, reach: Reach) -> None:
        """Pickling a library's object may take long, so that waits until a call reaches it."""
        marks = {
            id(leaf): leaves.mark(leaf, is_inherited=True)
            for leaf in reach.leaves
            if kind_of(type(leaf)).leaf in (Leaf.BYTES, Leaf.WEAK)
            or str(type(leaf).__module__).partition(".")[0] in sys.stdlib_module_names
            if _kept_target_of(leaf, reach) is None
        }
        for code in reach.code:
            parts.identity_of(code)
        self.inherited = Snapshot(Part(parts.new_id(), parts.new_stamp(), []), reach, None, marks)

    def begin(self) -> None:
        self.checked.clear()
        self.verified.clear()
        self.drop_dead()

    def track(self, value: Any) -> Tracked:
        """Make the patches for what has changed in it. The value itself is not pickled yet."""
        known = self._tracked.get(id(value))
        if known is not None and known.is_valid and self.holds(known.guards, known.reach.leaves):
            return known
        reach = self._reach(value)
        tracked = Tracked(value, reach)
        try:
            while not self._send_changes(reach):
                tracked = Tracked(value, reach := self._reach(value))
        except Exception as error:
            tracked.error = error
        self._tracked[id(value)] = tracked
        self._note_homes(tracked)
        return tracked

    def send(self, tracked: Tracked) -> None:
        if tracked.ref is None and tracked.error is None:
            self.verified.update(tracked.reach.objects)
            try:
                held = self._make_new_items(tracked.value)
                tracked.ref, home = self._find_or_make(tracked.value)
            except Exception as error:
                tracked.error = error
            else:
                self._note_homes(tracked)
                tracked.homes.update([home, *held])

    def holds(self, guards: Iterable[Any], found: Iterable[Any]) -> bool:
        for guard in guards:
            if not guard.holds():
                return False
        return not found or all(map(self._is_same_leaf, found))

    def _reach(self, value: Any, is_outside: Any = None) -> Reach:
        outside = is_outside or (None if self.namespaces.is_owner else self.is_passed_on)
        kept = self.inherited.reach.objects if self.inherited else ()
        return Reach([value], self.namespaces.goes_by_name, outside, self._opaque, kept)

    def _note_homes(self, tracked: Tracked) -> None:
        objects = tracked.reach.objects
        tracked.homes = set(filter(None, map(self.home_of, objects)))
        tracked.patches = {
            home.ref_to(objects[key]): home.patches[key]
            for home in tracked.homes
            for key in home.patches.keys() & objects.keys()
        }

    def _is_same_leaf(self, leaf: Any) -> bool:
        if id(leaf) in self.checked or (home := self.home_of(id(leaf))) is None:
            return True
        if _is_reference(leaf):
            return False
        if home is self.inherited and (target := _kept_target_of(leaf, home.reach)) is not None:
            return self.home_of(id(target)) is home  # patches reach it
        if (before := home.marks.get(id(leaf))) is None:
            before = leaves.mark(leaf)
            if before.summary is not None and not self.is_as_forked:
                return False
            home.marks[id(leaf)] = before
        elif not leaves.is_unchanged(leaf, before, self.template):
            return False
        self.checked.add(id(leaf))
        return True

    def _send_changes(self, reach: Reach) -> bool:
        """False if some objects turn out to be opaque, so that the reach is too large."""
        self.verified.update(reach.objects)
        comparison, compared = Comparison(reach, self), set(map(id, reach.leaves))
        while True:
            unpatched, is_settled = collections.defaultdict(list), True
            for value, home in comparison.suspects():
                is_same = id(value) not in compared or self._is_same_leaf(value)
                if is_same and not comparison.has_changed(value, home):
                    continue
                if self._find_opaque(reach):
                    return False
                if is_same and home.has(value) and _can_be_patched(value):
                    unpatched[home].append(value)
                else:
                    self._evict(value, home, comparison)
                    is_settled = False
            is_settled = is_settled and all(
                self._patch(values, home, comparison) for home, values in unpatched.items()
            )
            if is_settled and not comparison.look_deeper():
                return True

    def _find_opaque(self, reach: Reach) -> bool:
        """A library's object that could not be pickled at the fork is compared by identity."""
        if self.inherited is None or not reach.private:
            return False
        inherited, met, found = self.inherited.reach.objects, [], False

        def stand_in(item: Any) -> int | None:
            about = kind_of(type(item))
            met.append(item)
            is_new = about.leaf is not None and id(item) not in inherited
            return (
                0 if about.is_code or about.is_users or about.leaf is Leaf.BYTES or is_new else None
            )

        while reach.private:
            item = reach.private.popleft()
            if id(item) in inherited and id(item) not in self._probed:
                met.clear()
                is_opaque = not leaves.can_pickle(item, stand_in)
                self._probed.update(inherited.keys() & map(id, met[: 1 if is_opaque else None]))
                if is_opaque:
                    self._opaque.add(id(item))
                    found = True
        return found

    def _invalidate(self, keys: Collection[int]) -> None:
        self.changes += 1
        for tracked in list(self._tracked.values()):
            if tracked.homes and not tracked.reach.objects.keys().isdisjoint(keys):
                tracked.is_valid = False

    def _evict(self, value: Any, home: Snapshot, comparison: Comparison) -> None:
        key = id(value)
        self._invalidate([key])
        if key in home.marks and home.has(value):
            if (lineage := home.part.lineage) and home.ref_to(value)[1] == ROOT:
                self.firsts[key] = value, lineage.first, lineage.first_checksum
            elif (total := leaves.checksum(value, home.marks[key], self.template)) is not None:
                self.firsts[key] = value, home.ref_to(value), total
        self.remove(key, home)
        comparison.note_homeless(key)

    def _patch(self, values: list[Any], home: Snapshot, comparison: Comparison) -> bool:
        """False if one has lost its home instead."""
        made = [comparison.changes_in(value, home) for value in values]
        new = [item for _, _, items in made for item in items]
        held_by_users = (
            m[2] for v, m in zip(values, made, strict=True) if type(v) not in _CONTAINERS
        )
        try:
            # The new objects get a part apart, so that later patches have no need of this one.
            held = self._make_together(new, [item for items in held_by_users for item in items])
            snapshot = self._find_or_make([changes for changes, _, _ in made], is_patch=True)[1]
        except Exception:
            # It may be something that the `__getstate__` of a holder leaves out.
            kinds = map(kind_of, set(map(type, comparison.reach.objects.values())))
            if not any(kind.has_own_pickle for kind in kinds):
                raise
            if len(values) > 1:
                return all(self._patch([value], home, comparison) for value in values)
            if type(values[0]) is CellType or kind_of(type(values[0])).is_code:
                raise
            self._evict(values[0], home, comparison)
            return False
        snapshot.sources = [source for source in (*snapshot.sources, *held) if source is not home]
        self._invalidate(set(map(id, values)))
        for index, (value, (changes, contents, _)) in enumerate(zip(values, made, strict=True)):
            home.patches[id(value)] = Patch(snapshot, index, changes, contents)
        comparison.note_homes(new)
        return True

    def _make_new_items(self, value: Any) -> list[Snapshot]:
        """In a part apart, or `window = [*window[1:], item]` would need every earlier window."""
        if type(value) not in _CONTAINERS or self.find(value):
            return []
        items = list(value.values() if type(value) is dict else value)
        if ATOMS.issuperset(map(type, items)) or not any(map(self.find, items)):
            return []
        return self._make_together(items, [])

    def _make_together(self, values: list[Any], locks: list[Any]) -> list[Snapshot]:
        new = tuple(item for item in values if id(item) in self.verified and not self.find(item))
        return [self._find_or_make(new, locks=locks)[1]] if new else []

    def _find_or_make(
        self,
        root: Any,
        busy: Set[int] = frozenset(),
        is_patch: bool = False,
        locks: Iterable[Any] = (),
    ) -> tuple[Ref, Snapshot]:
        made: list[object] = []  # held until the root's part refers to them
        busy = busy | {id(root)}
        while (home := self.find(root)) is None:
            pickler = PartPickler(root, self, busy)
            for item in locks:
                pickler.allow_if_lock(item)
            pickler.dump(root)
            if not pickler.postponed:
                home = self._keep(pickler, is_patch)
                break
            for value in reversed(pickler.postponed.values()):
                if id(value) not in self.verified:  # a class in an annotation, for example
                    made.append(self.track(value))
                made.append(self._find_or_make(value, busy))
        return home.ref_to(root), home

    def _keep(self, pickler: PartPickler, is_patch: bool) -> Snapshot:
        root, writer, memo = pickler.root, pickler.writer, pickler.memo.copy()
        sources = pickler.sources
        writer.finish()

        def is_outside(value: Any) -> bool:
            home = self.home_of(id(value))
            if home is not None and (home.has(value) or id(value) not in memo):
                sources.add(home)
                return True
            return self.is_passed_on(value)

        reach = self._reach(None if is_patch else root, is_outside)
        indices = {key: memo[key][0] for key in reach.objects.keys() & memo.keys()}
        indices[id(root)] = ROOT
        definitions = [item for item in reach.code if id(item) in indices and pickler.defines(item)]
        lineage = None
        if (first := self.firsts.pop(id(root), None)) and (now := leaves.checksum(root)):
            lineage = Lineage(first[1], first[2], now)
        part = Part(
            parts.new_id(),
            parts.new_stamp(),
            [writer.stream(), *map(buffers.snapshot, writer.buffers)],
            tuple(pickler.refs.values()),
            tuple(pickler.needs),
            tuple((indices[id(d)], parts.identity_of(d)) for d in definitions),
            lineage,
        )
        code = [item for item in pickler.code if not functions.is_librarys(item)]
        snapshot = Snapshot(part, reach, indices, {}, list(sources), pickler.passed_on, code)
        self._settle(snapshot)
        self.checked.update(map(id, reach.leaves))
        self.verified.update(reach.objects)
        if self.on_made is not None:
            objects = {index: reach.objects.get(key, root) for key, index in indices.items()}
            self.on_made(part, objects, [source.part for source in sources])
        return snapshot

    def take_loaded(self, part: Part, objects: dict[int, Any]) -> Snapshot | None:
        """Make another process's part the home of what was just loaded from it.

        Otherwise, processes that submit tasks to each other would send copies of copies.
        """
        names = {ref[0] for ref in part.refs} - {self.inherited.part.id if self.inherited else ""}
        sources = list(filter(None, map(self._by_part.get, names)))
        if len(sources) < len(names):
            return None
        reach = self._reach(objects[ROOT], lambda value: self.home_of(id(value)) is not None)
        indices = {id(item): index for index, item in objects.items()}
        # A copy of the part, since the importer keeps this for as long as anything else holds that.
        snapshot = Snapshot(dataclasses.replace(part), reach, indices, {}, sources, [], reach.code)
        self._settle(snapshot)
        return snapshot

    def _settle(self, snapshot: Snapshot) -> None:
        compared = (leaf for leaf in snapshot.reach.leaves if not _is_reference(leaf))
        snapshot.marks = {id(leaf): leaves.mark(leaf) for leaf in compared}
        self._by_part[snapshot.part.id] = snapshot
        if moved := self.add(snapshot):
            self._invalidate(moved)


def _is_reference(leaf: Any) -> bool:
    return kind_of(type(leaf)).leaf is Leaf.REFERENCE


def _kept_target_of(leaf: Any, inherited: Reach) -> Any:
    """For a weak reference to what the program's variables held at the fork. Otherwise None."""
    target = structure.target_of(leaf) if kind_of(type(leaf)).leaf is Leaf.WEAK else None
    return target if id(target) in inherited.objects else None


def _can_be_patched(value: Any) -> bool:
    """A library that pickles an object in its own way may have reason to."""
    about = kind_of(type(value))
    if about.leaf or (about.has_own_pickle and about.is_private):
        return False
    return all(aspect.put or not aspect.can_change for aspect in about.aspects) and any(
        aspect.put for aspect in about.aspects[:1]
    )
