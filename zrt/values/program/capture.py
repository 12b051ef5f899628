"""Giving a call its manifest: the variables that its code reaches, all as they are now."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from zrt.values.program import parts, reach, structure
from zrt.values.program.homes import Snapshot
from zrt.values.program.internals import cache_clearer, same_items
from zrt.values.program.modules import Need
from zrt.values.program.parts import Binding, Key, Manifest
from zrt.values.program.snapshots import Snapshots, Tracked
from zrt.values.program.structure import ABSENT
from zrt.values.program.variables import Variable, Variables

_NAMES = structure.Aspect("names", list)


class Capture:
    """All that some objects need, and what tells that it is still so."""

    def __init__(self, known: Variables, roots: Sequence[Any], needs: Mapping[Key, Need]) -> None:
        self._known, is_owner = known, known.namespaces.is_owner
        self.manifest = Manifest(parts.this_process(), 0, is_owner, needs=list(needs))
        self.encoded: dict[object, Any] = {}  # the manifest, as it is sent
        self.needs: dict[Key, Need] = {}
        self.variables: dict[Key, Variable] = {}
        self.tracked: dict[Tracked, list[Key]] = {}  # each with the variables that its code uses
        self.snapshots: set[Snapshot] = set()
        self._roots = roots
        self._pending = list(needs.items())
        self._code: list[Any] = []  # in the parts, which may have more than the values lead to
        self._is_named = True
        self._values: list[Any] = []  # one for each need
        self.manifest.roots = [self._add_root(root) for root in roots]
        self._add_variables()
        self._finish()

    def is_whole(self) -> bool:
        """Taking a later value may have given a new home to an object in an earlier one."""
        return all(tracked.is_valid for tracked in self.tracked)

    def holds(self, snapshots: Snapshots) -> bool:
        now = [namespace.get(name, ABSENT) for namespace, name in self._names]
        is_same = self._changes == snapshots.changes and same_items(now, self._values)
        return is_same and snapshots.holds(self._guards, self._leaves)

    def _add_root(self, root: Any) -> parts.Ref:
        snapshots = self._known.snapshots
        if snapshots.is_passed_on(root):
            return self._pass_on(root)
        snapshots.send(tracked := snapshots.track(root))
        if tracked.error is not None:
            tracked.is_valid = False
            raise tracked.error
        assert tracked.ref is not None
        self._add(tracked)
        return tracked.ref

    def _pass_on(self, code: Any) -> parts.Ref:
        if received := parts.received.get(code):
            self.manifest.add_from(received[1], received[0])
        return parts.ref_to_foreign(code)

    def _add(self, tracked: Tracked) -> None:
        self._code += [code for snapshot in self._add_parts(tracked) for code in snapshot.code]
        if tracked in self.tracked:
            return
        namespaces, found = self._known.namespaces, tracked.reach
        needs = [n for c in found.code for n in namespaces.needs_of(c, id(c) in found.named)]
        needs += [need for module in found.modules for need in namespaces.all_of(module)]
        self.tracked[tracked] = [key for key, _ in needs]
        self._pending += needs

    def _add_parts(self, tracked: Tracked) -> list[Snapshot]:
        """Gives the new ones."""
        manifest, new = self.manifest, []
        for target, patch in tracked.patches.items():
            manifest.patches.setdefault(target, (patch.snapshot.part.id, patch.place, ""))
        pending = [*tracked.homes, *{patch.snapshot for patch in tracked.patches.values()}]
        for snapshot in pending:
            if snapshot not in self.snapshots and snapshot.indices is not None:
                self.snapshots.add(snapshot)
                manifest.parts[snapshot.part.id] = snapshot.part
                new.append(snapshot)
                pending += snapshot.sources
                for code in snapshot.passed_on:
                    self._pass_on(code)
        return new

    def _add_variables(self) -> None:
        """First those that the code names, since only a failure to send those is an error."""
        unnamed, seen = list[tuple[Key, Need]](), set[int]()
        while self._pending or self._code or unnamed:
            if self._pending:
                key, need = self._pending.pop()
                if need.is_assigned:
                    self._known.assigned.add(key)
                if self._is_named and not need.is_named:
                    unnamed.append((key, need))
                elif key not in self.needs:
                    self.needs[key] = need._replace(is_named=self._is_named)
                    self._add_variable(key, need)
                elif need.is_assigned:
                    self.needs[key] = self.needs[key]._replace(is_assigned=True)
            elif self._code:
                seen.update(id(code) for tracked in self.tracked for code in tracked.reach.code)
                found, self._code = self._code, []
                for code in {id(code): code for code in found if id(code) not in seen}.values():
                    if id(code) not in seen:
                        self._add(tracked := self._known.snapshots.track(code))
                        seen.update(tracked.reach.objects)
            else:
                self._pending, unnamed, self._is_named = unnamed, [], False

    def _add_variable(self, key: Key, need: Need) -> None:
        self._values.append(value := need.namespace.get(key[1], ABSENT))
        if not self._is_named and self._known.snapshots.track(value).has_references:
            self.manifest.bindings[key] = Binding(parts.new_stamp())
        elif variable := self._known.take(key, need.namespace):
            self.variables[key], self.manifest.bindings[key] = variable, variable.binding
            if variable.tracked.error is None or variable.overlay:
                self._add(variable.overlay or variable.tracked)
            if type(value) is ModuleType and not self._is_named:
                self._pending += self._known.namespaces.all_of(value)

    def _finish(self) -> None:
        known, manifest = self._known, self.manifest
        guarded = [*self.tracked]
        for key, (tracked, binding, *_) in self.variables.items():
            if unsent := binding.unsent:
                guarded.append(tracked)
                is_assigned = unsent.is_assigned or key in known.assigned
                is_named = self.needs[key].is_named
                if is_named and not (is_assigned or unsent.kind):
                    raise pickle.PicklingError(unsent.message) from tracked.error
                unsent = unsent._replace(is_assigned=is_assigned, is_named=is_named)
                manifest.bindings[key] = binding._replace(unsent=unsent)
        for tracked in list(self.tracked) if manifest.is_of_call else ():
            for code in tracked.reach.code:
                if cache_clearer(code):
                    self._add_cache(code)
        # A task that looks a name up must not see more of an update if its process ran others.
        reached = set(manifest.patches)
        for key in known.changed.keys() - manifest.bindings.keys():
            manifest.bindings[key] = known.latest[key].binding
            manifest.unreached.add(key)
            self._add_parts(known.latest[key].tracked)
        manifest.unreached.update(manifest.patches.keys() - reached)
        manifest.stamp = parts.new_stamp()
        code = {id(item): item for tracked in self.tracked for item in tracked.reach.code}
        self.classes = tuple(item for item in code.values() if isinstance(item, type))
        self._changes = known.snapshots.changes
        self._names = [(need.namespace, key[1]) for key, need in self.needs.items()]
        groups = [group for tracked in guarded for group in tracked.guards]
        groups += [reach.group_of(_NAMES, [space]) for space, name in self._names if not name]
        self._guards = reach.merged(groups)
        self._leaves = [leaf for tracked in guarded for leaf in tracked.reach.leaves]

    def _add_cache(self, cached: Any) -> None:
        """A process clears it when the version of anything that its function reaches changes."""
        snapshots, bindings = self._known.snapshots, self.manifest.bindings
        snapshots.send(first := snapshots.track(cached))
        if first.ref is None:
            return
        self._add(first)
        versions: set[object] = set()
        pending, seen = [first], {first}
        for tracked in pending:
            versions.update(patch.snapshot.part.id for patch in tracked.patches.values())
            for key in self.tracked.get(tracked, ()):
                if variable := self.variables.get(key):
                    versions.update([(key, *bindings[key][:2])] * (bindings[key] != Binding()))
                    if (following := variable.overlay or variable.tracked) not in seen:
                        seen.add(following)
                        pending.append(following)
        self.manifest.caches[first.ref] = hash(frozenset(versions)) if versions else 0
