"""Giving a call its manifest: the variables that its code reaches, all as they are now."""

from __future__ import annotations

import functools
import operator
import pickle
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from zrt.values.program import functions, modules, parts, reach, structure
from zrt.values.program.additions import Additions
from zrt.values.program.caches import Results
from zrt.values.program.homes import Snapshot
from zrt.values.program.internals import cache_clearer, same_items
from zrt.values.program.modules import Need
from zrt.values.program.parts import Binding, Key, Manifest
from zrt.values.program.snapshots import Snapshots, Tracked
from zrt.values.program.structure import ABSENT
from zrt.values.program.variables import Variable, Variables, describe

_NAMES = structure.Aspect("names", list)
_RESULTS = structure.Aspect("results", operator.call)
_SUBCLASSES = structure.Aspect("subclasses", type.__subclasses__)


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
        self._guards: list[reach.Group] = []
        self._watched: list[Tracked] = []  # not sent, but a change in them matters
        self._results: dict[int, Results] = {}  # by the id of the cached function
        self._additions: set[Additions] = set()
        self.manifest.roots = [self._add_root(root) for root in roots]
        self._add_variables()
        self._add_subclasses()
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
        for code in found.code if namespaces.is_owner else ():
            if type(code) is structure.CACHED_FUNCTION and id(code) not in self._results:
                self._add_results(code)
            elif id(code) in found.named and (additions := namespaces.additions_to(code)):
                self._add_additions(additions)

    def _add_results(self, cached: Any) -> None:
        results = self._results[id(cached)] = self._known.caches.setdefault(cached, Results())
        self._guards.append(reach.group_of(_RESULTS, [functools.partial(results.look, cached)]))
        results.send(self._known.snapshots, self._known.sendable)
        self._watched += [tracked for _, tracked in results.unsent.values() if tracked]
        if results.tracked:
            self._add_state(results.tracked, "A result in the cache of", cached)

    def _add_additions(self, additions: Additions) -> None:
        if additions in self._additions:
            return
        self._additions.add(additions)
        snapshots, code = self._known.snapshots, additions.code
        self._guards += [reach.group_of(aspect, [code]) for aspect in additions.aspects]
        if not additions.home and additions.are_any():
            snapshots.send(first := snapshots.track(additions))
            additions.home = first
        if additions.home:
            self._add_state(snapshots.track(additions), "What has been set on", code)

    def _add_state(self, tracked: Tracked, what: str, code: Any) -> None:
        if tracked.error is None:
            self._add(tracked)
        elif self._is_named:
            tracked.is_valid, name = False, getattr(code, "__qualname__", code)
            message = f"{what} '{name}' cannot be sent: {describe(tracked.error)}"
            raise pickle.PicklingError(message) from tracked.error
        else:
            self._watched.append(tracked)

    def _reached_code(self) -> list[Any]:
        return list({id(item): item for each in self.tracked for item in each.reach.code}.values())

    def _add_subclasses(self) -> None:
        """Only where code asks for them, since no variable need lead to them."""
        done: set[int] = set()
        while self.manifest.is_of_call and any(
            map(_lists_subclasses, code := self._reached_code())
        ):
            if not (new := [c for c in code if isinstance(c, type) and id(c) not in done]):
                return
            done.update(map(id, new))
            self._guards.append(group := reach.group_of(_SUBCLASSES, new))
            self.manifest.roots += map(self._add_root, group.values)
            self._add_variables()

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
            if variable.overlay and any(map(_is_weak, variable.tracked.reach.leaves)):
                # The reference that the import made leads to what some other variable holds.
                self._pending += self._known.namespaces.all_of(sys.modules[modules.name_in(key[0])])

    def _finish(self) -> None:
        known, manifest = self._known, self.manifest
        guarded = [*self.tracked, *self._watched]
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
        self.classes = tuple(item for item in self._reached_code() if isinstance(item, type))
        self._changes = known.snapshots.changes
        self._names = [(need.namespace, key[1]) for key, need in self.needs.items()]
        groups = self._guards + [group for tracked in guarded for group in tracked.guards]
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
            for results in filter(None, map(self._results.get, map(id, tracked.reach.code))):
                versions |= results.versions(self._known.snapshots)
            for key in self.tracked.get(tracked, ()):
                if variable := self.variables.get(key):
                    versions.update([(key, *bindings[key][:2])] * (bindings[key] != Binding()))
                    if (following := variable.overlay or variable.tracked) not in seen:
                        seen.add(following)
                        pending.append(following)
        entries = self._results[id(cached)].tracked if id(cached) in self._results else None
        ref = entries.ref if entries and entries.error is None else None
        self.manifest.caches[first.ref] = hash(frozenset(versions)) if versions else 0, ref


def _lists_subclasses(code: Any) -> bool:
    is_users = type(code) is FunctionType and not functions.is_library_code(code.__code__)
    return is_users and "__subclasses__" in functions.uses_of(code.__code__).attributes


def _is_weak(leaf: Any) -> bool:
    return structure.kind_of(type(leaf)).leaf is structure.Leaf.WEAK
