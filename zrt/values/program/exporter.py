"""Cutting live objects into parts, so that one object here is one object there.

Each part remembers which objects are in its pickle. A later pickle that reaches one of them refers
to it, unless the part has changed since. Objects that are often shared get a part of their own, so
that a change to their holder does not copy them: cells and their contents, the owners of methods,
the arguments of partials, defaults, classes, and a script's functions.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
import os
import pickle
import weakref
from collections.abc import Iterable, Mapping
from types import CellType, FunctionType, MethodType
from typing import Any

from zrt.framework import interrupts
from zrt.values import buffers
from zrt.values.pickler import Pickler, is_definition
from zrt.values.program import functions, modules, mutability, parts
from zrt.values.program.mutability import ATOMS
from zrt.values.program.parts import ROOT, Key, Manifest, Part, Ref

_RECENT_PARTS = 256
_MAX_RECHECKED_BYTES = 1 << 16


@dataclasses.dataclass(eq=False, slots=True, weakref_slot=True)
class Snapshot:
    """A part, and the live objects that it was made from. Holding them keeps their ids unique."""

    part: Part
    root: Any
    objects: dict[int, tuple[int, Any]]  # by id: the index in the memo, and the object
    refs: dict[int, Ref]  # by id: the objects that it takes from other parts
    sources: list[Snapshot | Manifest]  # those parts
    needs: dict[Key, dict[str, Any]]
    code: list[Any]  # the functions and classes in it, those that go by name included
    survey: mutability.Survey

    def ref_to(self, value: Any) -> Ref:
        index = self.objects[id(value)][0]
        return self.part.id, index, self.part.definitions.get(index, "")


class Exporter:
    """One owner's parts. A part lasts while a `Batch`, a global or a recent use refers to it."""

    def __init__(self) -> None:
        self.lock = interrupts.RLock()
        self.homes: weakref.WeakValueDictionary[int, Snapshot] = weakref.WeakValueDictionary()
        self.bound: dict[Key, Snapshot] = {}
        self.unpicklable: dict[Key, Any] = {}  # variables of modules, each with that value
        self.recent: collections.deque[Snapshot] = collections.deque(maxlen=_RECENT_PARTS)
        _exporters.add(self)

    def clear(self) -> None:
        self.bound.clear()
        self.recent.clear()
        self.unpicklable.clear()


class Batch:
    """The parts that one callable or value needs, all as they are now."""

    def __init__(self, exporter: Exporter) -> None:
        self.manifest = Manifest(parts.this_process(), {}, {})
        self.snapshots: list[Snapshot] = []
        self._exporter = exporter
        self._current: dict[Snapshot, bool] = {}
        self._in_progress: set[int] = set()
        self._unbound: dict[Key, dict[str, Any]] = {}

    def add(self, value: Any) -> Ref:
        with self._exporter.lock:
            ref, source = self._find_or_make(value)
            self._include(source)
        return ref

    def add_globals(self, needs: dict[Key, dict[str, Any]]) -> None:
        """Add these globals, those that the parts so far use, and those that they use in turn."""
        unbound, bindings = self._unbound, self.manifest.bindings
        unbound.update(needs)
        with self._exporter.lock:
            while unbound:
                key, namespace = unbound.popitem()
                if key in bindings or key[1] not in namespace:
                    continue
                try:
                    bindings[key], source = self._find_or_make(namespace[key[1]])
                except Exception as error:
                    error.add_note(f"It was reached through the global '{key[1]}'.")
                    raise
                self._include(source)
                if isinstance(source, Snapshot):
                    self._exporter.bound[key] = source

    def add_modules(self, code: Iterable[Any], *, recheck: bool = True) -> modules.Search:
        """Add the variables of the user's modules that this code, or that of the parts, may use.

        Without `recheck`, a large value is taken to be unchanged for as long as it is one object.
        """
        search, searched, code = modules.Search(), 0, list(code)
        with self._exporter.lock:
            while code or searched < len(self.snapshots):
                code += [item for snapshot in self.snapshots[searched:] for item in snapshot.code]
                searched, found, code = len(self.snapshots), search.extend(code), []
                # A marker gets a part of its own, before some table takes it into its part.
                for key in sorted(found, key=lambda k: type(found[k].get(k[1])) is not object):
                    self._add_variable(key, found[key], recheck)
                self.add_globals({})
        return search

    def _add_variable(self, key: Key, namespace: Mapping[str, Any], recheck: bool) -> None:
        exporter, value = self._exporter, namespace.get(key[1], self)
        before = exporter.bound.get(key)
        if value is self or exporter.unpicklable.get(key, self) is value:
            return
        if before is None and modules.comes_with_import(key[1], value):
            return
        if before and not recheck and before.root is value and _is_large(before.part):
            self._current[before] = True
        try:
            ref, source = self._find_or_make(value)
        except Exception:  # such as a connection, of which each process makes its own
            exporter.unpicklable[key] = value
            return
        is_as_written = modules.is_as_written(key, value)
        self.manifest.bindings[key] = (*ref[:2], modules.AS_WRITTEN) if is_as_written else ref
        self._include(source)
        if isinstance(source, Snapshot):
            exporter.bound[key] = source

    def _include(self, first: Snapshot | Manifest) -> None:
        manifest, pending = self.manifest, [first]
        for source in pending:
            if isinstance(source, Manifest):
                manifest.parts.update(source.parts)
                manifest.bindings.update(source.bindings)
            elif source.part.id not in manifest.parts:
                manifest.parts[source.part.id] = source.part
                self.snapshots.append(source)
                self._unbound.update(source.needs)
                pending += source.sources

    def find(self, value: Any) -> tuple[Ref, Snapshot | Manifest] | None:
        home = self._exporter.homes.get(id(value))
        if home is not None and self._is_current(home):
            return home.ref_to(value), home
        if isinstance(value, type | FunctionType) and (known := parts.received.get(value)):
            return known[0], known[1].needed_by(known[0])
        return None

    def wants_own_part(self, value: Any) -> bool:
        if id(value) in self._in_progress or mutability.is_constant(value):
            return False
        return self.find(value) is None

    def _find_or_make(self, root: Any) -> tuple[Ref, Snapshot | Manifest]:
        made: list[object] = []  # held until the root's part refers to them
        self._in_progress.add(id(root))
        try:
            while (found := self.find(root)) is None:
                pickler = _CuttingPickler(root, self)
                pickler.dump(root)
                if pickler.postponed:
                    made += map(self._find_or_make, reversed(pickler.postponed.values()))
                else:
                    made.append(self._keep(pickler))
        finally:
            self._in_progress.discard(id(root))
        return found

    def _keep(self, pickler: _CuttingPickler) -> Snapshot:
        root, writer = pickler.root, pickler.writer
        objects = {
            key: entry
            for key, entry in pickler.memo.copy().items()
            if type(entry[1]) not in (str, bytes, tuple) and not mutability.is_constant(entry[1])
        }
        objects[id(root)] = ROOT, root
        definitions = {objects[id(d)][0]: parts.identity_of(d) for d in pickler.definitions}
        tensors = [writer.stream(), *map(buffers.snapshot, writer.buffers)]
        refs, needs = pickler.refs, pickler.needs
        part = Part(parts.new_id(), tensors, tuple(refs.values()), tuple(needs), definitions)
        survey = mutability.survey(root, refs)
        snapshot = Snapshot(part, root, objects, refs, pickler.sources, needs, pickler.code, survey)
        self._exporter.homes.update(dict.fromkeys(objects, snapshot))
        self._current[snapshot] = True
        if definitions:
            self._exporter.recent.append(snapshot)
        return snapshot

    def _is_current(self, snapshot: Snapshot) -> bool:
        if snapshot not in self._current:
            self._current[snapshot] = _is_unchanged(snapshot) and all(
                isinstance(source, Manifest) or self._is_current(source)
                for source in snapshot.sources
            )
        return self._current[snapshot]


def _is_large(part: Part) -> bool:
    return sum(tensor.nbytes for tensor in part.tensors) > _MAX_RECHECKED_BYTES


def _is_unchanged(snapshot: Snapshot) -> bool:
    root, before = snapshot.root, snapshot.survey.guard
    if before is not None:
        if len(before) == 1 and type(root) is not CellType and not isinstance(root, type):
            return True
        now = mutability.survey(root, snapshot.refs).guard
        return now is not None and len(now) == len(before) and all(map(operator.is_, now, before))
    pickler = _PartPickler(root)
    if refs := snapshot.refs:
        pickler = _ComparingPickler(root, refs)
    pickler.dump(root)
    old, new = snapshot.part.tensors, [pickler.writer.stream(), *pickler.writer.buffers]
    return len(old) == len(new) and all(map(buffers.same_bytes, old, new))


class _PartPickler(Pickler):
    captures = True

    def __init__(self, root: Any) -> None:
        super().__init__()
        self.root = root
        self.allow_if_lock(root)


class _ComparingPickler(_PartPickler):
    def __init__(self, root: Any, refs: dict[int, Ref]) -> None:
        self._refs = refs
        super().__init__(root)

    def persistent_id(self, value: Any) -> Ref | None:
        return self._refs.get(id(value))


class _CuttingPickler(_PartPickler):
    """If anything is `postponed`, the pickle is useless: make those parts, and pickle again."""

    def __init__(self, root: Any, batch: Batch) -> None:
        super().__init__(root)
        self.postponed: dict[int, Any] = {}
        self.refs: dict[int, Ref] = {}
        self.sources: list[Snapshot | Manifest] = []
        self.definitions: list[Any] = []
        self._batch = batch

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS or value is self.root:
            return None
        if id(value) in self.refs:
            return self.refs[id(value)]
        if isinstance(value, type | FunctionType) and is_definition(value):
            self._postpone([value])
        if id(value) in self.postponed:
            return 0
        if (found := self._batch.find(value)) is None or mutability.is_constant(value):
            return None
        self.refs[id(value)] = found[0]
        self.sources.append(found[1])
        return found[0]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if (kind is FunctionType or issubclass(kind, type)) and is_definition(value):
            self.definitions.append(value)
        if kind is CellType and value is self.root:
            self._postpone(functions.contents_of(value))
        elif kind is MethodType:
            self._postpone([value.__self__])
        elif kind is functools.partial:
            self._postpone([value.func, *value.args, *value.keywords.values()])
        return super().reducer_override(value)

    def reduce_function(self, function: FunctionType) -> Any:
        code = function.__code__
        if not functions.is_library_code(code):
            cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
            self._postpone(cell for name, cell in cells if name != "__class__")
            self._postpone(function.__defaults__ or ())
            self._postpone((function.__kwdefaults__ or {}).values())
        return super().reduce_function(function)

    def _postpone(self, values: Iterable[Any]) -> None:
        for value in values:
            if self._batch.wants_own_part(value):
                self.postponed[id(value)] = value


def describe(error: BaseException) -> str:
    """Why something could not be pickled, with the way to it."""
    notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()) if "global" in note)
    kind = "" if type(error) is pickle.PicklingError else f"{type(error).__name__}: "
    return f"{kind}{str(error).rstrip('.')}.{notes}"


_exporters: weakref.WeakSet[Exporter] = weakref.WeakSet()


def _renew_in_child() -> None:
    """Ids carry the process's name, so a child makes its own parts."""
    for exporter in list(_exporters):
        exporter.lock = interrupts.RLock()
        exporter.homes.clear()


os.register_at_fork(after_in_child=_renew_in_child)
