"""Loading parts once each, and bringing variables and objects to the versions in a manifest.

A call that was sent earlier may run later, so versions go back as well as forth. What this process
did to one is kept for its return.
"""

from __future__ import annotations

import builtins
import contextlib
import contextvars
import dataclasses
import io
import pickle
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

from zrt.transport.shm import memory
from zrt.values.program import functions, leaves, modules, parts, patches, structure
from zrt.values.program.parts import ROOT, Binding, Key, Manifest, Part, Ref
from zrt.values.program.patches import Keyed, Patched, Version
from zrt.values.program.reach import Reach
from zrt.values.program.structure import ABSENT

MODULE_ATTRIBUTES = "__name__", "__package__", "__file__"
_LOADERS_KEPT = 256


class Inheritance(NamedTuple):
    """The program at a fork. An object that is held has the same id on both sides."""

    id: str
    reach: Reach
    namespaces: dict[str, dict[str, Any]]
    values: dict[str, dict[str, Any]]  # what those held


@dataclasses.dataclass(eq=False, slots=True, weakref_slot=True)
class _Loaded:
    objects: dict[int, Any]
    sources: list[Part]  # held, so that they are not loaded a second time
    again: dict[int, dict[str, Any]]  # by id and aspect: of classes that another part had made
    items: dict[int, list[Any]] = dataclasses.field(default_factory=dict)
    checksum: int = 0  # of its root, unless this process has changed that
    saved: dict[object, Any] = dataclasses.field(default_factory=dict)
    held: object = None  # what `on_load` gave


class _Variable(NamedTuple):
    binding: Binding
    given: Any
    part: Part | None = None


class Importer:
    """With no `script_globals`, it is for the client, whose variables no value may set."""

    def __init__(self, script_globals: dict[str, Any] | None = None) -> None:
        self.lock = threading.RLock()
        self.is_client = script_globals is None
        self.namespaces = {parts.SCRIPT: script_globals or functions.script_globals()}
        self.inheritance: Inheritance | None = None
        self.parts: weakref.WeakValueDictionary[str, Part] = weakref.WeakValueDictionary()
        self.loaded: weakref.WeakKeyDictionary[Part, _Loaded] = weakref.WeakKeyDictionary()
        self.lineages: weakref.WeakValueDictionary[Ref, _Loaded] = weakref.WeakValueDictionary()
        self.variables: dict[Key, _Variable] = {}
        self.saved: dict[object, Any] = {}  # for the versions that have no part
        self.patched: dict[int, Patched] = {}
        self.adopted: dict[int, Any] = {}
        self.caches: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        # The manifests that it is at, by name. It is a new dict whenever anything changes.
        self.active: dict[str, Loader] = {}
        self.follows_values = False  # whether a value's later versions replace those here
        self.on_load: Callable[[Part, dict[int, Any]], object] = lambda *_: None
        self.undo: list[Callable[[], object]] | None = None
        self.replica = 0  # past the first, each draws its own numbers from the generators it loads

    @contextlib.contextmanager
    def loading(
        self, name: str, read: Callable[[], Manifest], stored: Mapping[str, Part] | None = None
    ) -> Iterator[Loader]:
        """Bring the process to a manifest. Within the block, its pickles can be loaded."""
        with self.lock:
            known = self.active.get(name)
            token = _loader.set(loader := known or Loader(self, read(), stored or {}))
            try:
                if known is None:
                    loader.apply()
                    if len(self.active) >= _LOADERS_KEPT:
                        self.active = {}
                    if loader.used.is_of_call:
                        self.active[name] = loader
                yield loader
            finally:
                _loader.reset(token)

    def note_script_was_imported(self) -> None:
        """What that gave its variables is not a task's work, so the client's values replace it."""
        for name, value in self.namespaces[parts.SCRIPT].items():
            self.variables[parts.SCRIPT, name] = _Variable(Binding(), value)

    @contextlib.contextmanager
    def restoring(self) -> Iterator[None]:
        """For a call that runs while another waits, which then goes on with its own versions."""
        undo: list[Callable[[], object]] = []
        outer, self.undo = self.undo, undo
        try:
            yield
        finally:
            self.undo = outer
            if undo:
                self.active = {}
            for step in reversed(undo):
                step()

    def has_inherited(self, module: Any) -> bool:
        """A reload of such a module is a change like any other: its new code comes by value."""
        spaces = self.inheritance.namespaces.values() if self.inheritance else ()
        return any(space is vars(module) for space in spaces)

    def add_own(self, part: Part, objects: dict[int, Any], sources: list[Part]) -> None:
        """A part that this process made stands here for the objects that it was made from."""
        self.parts[part.id] = part
        self.loaded[part] = _Loaded(objects, sources, {}, patches.items_of(objects.values()))

    def forget(self, part: Part) -> None:
        """Its owner no longer has it."""
        self.active = {}
        for key in [
            key for key, patched in self.patched.items() if patched.version.home == part.id
        ]:
            del self.patched[key]
        for _, identity in part.definitions:
            code = parts.definition_of(identity)
            if code is not None and parts.received.get(code, [("",)])[0][0] == part.id:
                del parts.received[code]

    def clear(self) -> None:
        self.active = {}
        for table in (self.variables, self.saved, self.patched, self.adopted, self.loaded):
            table.clear()


class Loader:
    def __init__(self, importer: Importer, manifest: Manifest, stored: Mapping[str, Part]) -> None:
        self.importer = importer
        self.used = dataclasses.replace(manifest, parts={})
        self.roots: list[Any] = []
        self.again: dict[int, dict[str, Any]] = {}  # of the part that is being unpickled
        self._manifest = manifest
        self._stored = stored
        self._done: set[Key | Ref] = set()
        self._patches: dict[str, list[Ref]] = {}  # by the part of their objects
        self._current: set[int] = set()  # the ids of those objects
        self._unpickled: set[str] = set()
        self._adopters: dict[str, Key] = {}
        self._inherited = importer.inheritance.id if importer.inheritance else None

    def apply(self) -> None:
        importer, manifest = self.importer, self._manifest
        for target in manifest.patches:
            self._patches.setdefault(target[0], []).append(target)
        for key, binding in manifest.bindings.items():
            if binding.ref and binding.ref[1] == ROOT and self._is_imports_own(key):
                self._adopters.setdefault(binding.ref[0], key)
        # The client has most of the code in a value, and needs nothing for that.
        # Callees come before their callers, or a long chain of them would be a deep recursion.
        for key in manifest.needs if importer.is_client else reversed(manifest.bindings):
            self._bind(key)
        for target in manifest.patches:
            self._patch(target)
        self.roots = list(map(self.get, manifest.roots))
        if not manifest.is_of_call:
            return
        for patched in list(importer.patched.values()):
            _, _, home, origin, stamp = patched.version
            is_reached = home == self._inherited or home in self.used.parts
            is_later = stamp > manifest.stamp or origin != manifest.origin
            if is_reached and is_later and id(patched.target) not in self._current:
                self._switch(patched.target, home, None)
        for ref, (versions, entries) in manifest.caches.items():
            if importer.caches.get(cached := self.get(ref), 0) != versions:
                importer.active = {}
                patches.refill_cache(cached, self.get(entries) if entries else [])
                importer.caches[cached] = versions

    def get(self, ref: Ref) -> Any:
        name, index, identity = ref
        if self.importer.inheritance is not None and name == self._inherited:
            return self.importer.inheritance.reach.objects[index]
        if identity and (known := parts.definition_of(identity)) is not None:
            is_own = identity.startswith(parts.this_process())
            if is_own or not (name and self._manifest.is_of_call):
                return known
        return self._load(self._part(name)).objects[index]

    def _is_imports_own(self, key: Key) -> bool:
        """Whether it is a module's variable that still has the value that its import gave it."""
        inheritance = self.importer.inheritance
        is_inherited = inheritance is not None and key[0] in inheritance.values
        is_new = key not in self.importer.variables and not self.importer.is_client
        return is_new and modules.is_imported(key[0]) and not is_inherited

    def _bind(self, key: Key) -> None:
        importer, binding = self.importer, self._manifest.bindings.get(key)
        is_shared = key[0] == parts.SCRIPT or modules.is_imported(key[0])
        if binding is None or key in self._done or (importer.is_client and is_shared):
            return
        self._done.add(key)
        before = importer.variables.get(key)
        if before is None and binding == Binding():
            return
        if not self._manifest.is_of_call and not self._may_take(key, binding, before):
            return
        try:
            if (namespace := self._namespace_of(key)) is not None:
                self._set(key, binding, namespace)
        except Exception as error:
            if key not in self._manifest.unreached:
                error.add_note(f"It was reached through the variable '{modules.describe(key)}'.")
                raise

    def _may_take(self, key: Key, binding: Binding, before: _Variable | None) -> bool:
        """From a mere value. A running task that gets one must not find a variable changed."""
        if before is not None:
            return self.importer.follows_values and binding.stamp > before.binding.stamp
        return self._is_imports_own(key) or key[1] not in (self._namespace_of(key) or ())

    def _namespace_of(self, key: Key) -> MutableMapping[str, Any] | None:
        inheritance = self.importer.inheritance
        if inheritance is not None and key[0] in inheritance.namespaces:
            return inheritance.namespaces[key[0]]
        if modules.is_imported(key[0]):
            return modules.namespace_of(key)
        return self.importer.namespaces.setdefault(key[0], {})

    def _set(self, key: Key, binding: Binding, namespace: MutableMapping[str, Any]) -> None:
        importer, name = self.importer, key[1]
        value = self.get(binding.ref) if binding.ref else ABSENT
        own, before = namespace.get(name, ABSENT), importer.variables.get(key)
        if before is None:
            inherited = importer.inheritance.values.get(key[0]) if importer.inheritance else None
            is_imported = inherited is None and modules.is_imported(key[0])
            first = own if is_imported else (inherited or {}).get(name, ABSENT)
            before = _Variable(Binding(), first)
        if unsent := binding.unsent:
            if unsent.kind == type(own).__qualname__ and (unsent.is_assigned or not before.part):
                if type(value) is patches.Overlay and before.binding.ref != binding.ref:
                    importer.active = {}
                    value.lay_over(own)
                importer.variables[key] = before._replace(binding=binding._replace(stamp=0))
                return
            if unsent.is_assigned and (own is None or own is ABSENT or own is not before.given):
                return
            if not self._manifest.is_of_call:
                return
            if unsent.is_named:
                raise pickle.PicklingError(unsent.message)
            binding, value = Binding(binding.stamp), ABSENT
        if binding == before.binding:
            return
        importer.active = {}
        if importer.undo is not None:
            importer.undo.append(lambda: importer.variables.update({key: before}))
            importer.undo.append(lambda: _assign(namespace, name, own))
        if before.binding == Binding():
            importer.saved[key] = before.given
        elif binding == Binding():
            value = importer.saved.get(key, own)
        is_set_here = own is not before.given
        if (is_set_here and importer.undo is None) or not before.binding.stamp:
            self._saved_with(before.part)[key, before.binding[:2]] = own
        is_sent = binding.ref is not None and binding.ref[0] != self._inherited
        part = importer.parts.get(binding.ref[0]) if binding.ref and is_sent else None
        importer.variables[key] = _Variable(binding, value, part)
        is_first = before.binding == Binding() and not (importer.inheritance or before.given is own)
        if is_set_here and (binding.stamp == before.binding.stamp or is_first):
            return  # the client has not bound the name anew
        saved = self._saved_with(part)
        take = saved.pop if importer.undo is None else saved.get
        _assign(namespace, name, take((key, binding[:2]), value))

    def _saved_with(self, part: Part | None) -> dict[object, Any]:
        loaded = self.importer.loaded.get(part) if part else None
        return loaded.saved if loaded else self.importer.saved

    def _patch(self, target: Ref) -> None:
        if target in self._done or self.importer.is_client:
            return
        self._done.add(target)
        try:
            found, ref = self.get(target), self._manifest.patches[target]
            self._current.add(id(found))
            self._switch(found, target[0], ref)
        except Exception:
            if target not in self._manifest.unreached:
                raise

    def _switch(self, target: Any, home: str, ref: Ref | None) -> None:
        importer, manifest = self.importer, self._manifest
        patch = self._part(ref[0]) if ref else None
        changes = self._load(patch).objects[ROOT][ref[1]] if patch and ref else {}
        part = importer.parts.get(home)
        loaded = importer.loaded.get(part) if part else None
        if again := loaded.again.get(id(target)) if loaded else None:
            changes = {
                name: Keyed(view | changes.get(name, Keyed({}, [])).values, [])
                for name, view in again.items()
            }
        sources = part if again else None, patch
        if (patched := importer.patched.get(id(target))) is None:
            if not changes:
                return
            items = loaded.items.get(id(target)) if loaded else self._inherited_items(target)
            patched = importer.patched[id(target)] = Patched(target, items, home)
        stamp = patch.stamp if patch else 0
        old = patched.version
        may_take = stamp > old.stamp and (importer.follows_values or home in self._unpickled)
        if sources != old.parts and (manifest.is_of_call or may_take):
            importer.active = {}
            if importer.undo is not None:
                importer.undo.append(lambda: patched.switch(old))
            patched.switch(Version(changes, sources, home, manifest.origin, stamp))

    def _inherited_items(self, target: Any) -> list[Any] | None:
        inheritance, aspect = self.importer.inheritance, structure.kind_of(type(target)).aspects[0]
        is_needed = inheritance is not None and not aspect.is_keyed
        contents = inheritance and is_needed and inheritance.reach.contents(aspect, id(target))
        return contents[1] if contents else None

    def _part(self, name: str) -> Part:
        if (part := self.importer.parts.get(name)) is None:
            part = self.importer.parts[name] = self._manifest.parts.get(name) or self._stored[name]
        return part

    def _load(self, part: Part) -> _Loaded:
        importer, is_first_visit = self.importer, part.id not in self.used.parts
        self.used.parts[part.id] = part
        if is_first_visit or part not in importer.loaded:
            for key in part.needs:  # first, since unpickling can run the user's code
                self._bind(key)
            for ref in part.refs:
                self.get(ref)
        if (loaded := importer.loaded.get(part)) is None:
            loaded = importer.loaded[part] = self._unpickle(part)
            self._unpickled.add(part.id)
        elif not is_first_visit:
            return loaded
        for index, identity in part.definitions:
            code, ref = loaded.objects[index], (part.id, index, identity)
            if not identity.startswith(parts.this_process()):
                parts.identify(code, identity)
                parts.received[code] = ref, self.used
            if isinstance(code, type) and ref not in self._manifest.patches:
                self._current.add(id(code))
                self._switch(code, part.id, None)
        for target in self._patches.get(part.id, ()):
            self._patch(target)
        return loaded

    def _unpickle(self, part: Part) -> _Loaded:
        importer, (stream, *buffers) = self.importer, part.tensors
        key = self._adopters.get(part.id)
        namespace = modules.namespace_of(key) if key else None
        unpickler = _Unpickler(io.BytesIO(stream.data), buffers=map(memory.private_view, buffers))
        self.again = {}
        root = unpickler.load()
        memo: dict[int, Any] = unpickler.memo.copy()
        objects = {i: o for i, o in memo.items() if type(o) not in (str, bytes)} | {ROOT: root}
        sources = filter(None, (importer.parts.get(ref[0]) for ref in part.refs))
        again = {
            key: {
                name: {k: (part.stamp, v) for k, v in view.items()} for name, view in views.items()
            }
            for key, views in self.again.items()
        }
        loaded, drawn = _Loaded(objects, list(sources), again), list(objects.values())
        if key and namespace is not None and key[1] in namespace:
            drawn += patches.adopt(namespace[key[1]], root, objects, importer.adopted)
        if importer.replica:
            leaves.reseed(drawn, importer.replica)
        loaded.items = patches.items_of(objects.values())
        if part.lineage is not None:
            self._keep_if_changed_here(loaded, part.lineage)
        loaded.held = importer.on_load(part, objects)
        return loaded

    def _keep_if_changed_here(self, loaded: _Loaded, lineage: parts.Lineage) -> None:
        """The client has changed an array or a generator in place. So may this process have."""
        importer, (name, index, _) = self.importer, lineage.first
        own, expected = None, lineage.first_checksum
        if (earlier := importer.lineages.get(lineage.first)) is not None:
            own, expected = earlier.objects[ROOT], earlier.checksum
        elif name == self._inherited:
            own = self.get(lineage.first)
        elif (part := importer.parts.get(name)) and part in importer.loaded:
            own = importer.loaded[part].objects[index]
        loaded.checksum = lineage.checksum
        if own is not None and leaves.checksum(own) not in (None, expected):
            loaded.objects[ROOT], loaded.checksum = own, expected
        importer.lineages[lineage.first] = loaded


def _assign(namespace: MutableMapping[str, Any], name: str, value: Any) -> None:
    if value is ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, ref: Ref) -> Any:
        return _loader.get().get(ref)


_loader: contextvars.ContextVar[Loader] = contextvars.ContextVar("loader")


def root_at(index: int) -> Any:
    return _loader.get().roots[index]


def namespace(name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    importer = _loader.get().importer
    if importer.inheritance is not None and name in importer.inheritance.namespaces:
        return importer.inheritance.namespaces[name]
    found = importer.namespaces.setdefault(name, {})
    if not (importer.is_client and name == parts.SCRIPT):
        for key, value in {"__builtins__": builtins, **attributes}.items():
            found.setdefault(key, value)
    return found


def fill_class(kind: type, state: tuple[str, dict[str, Any], Callable[..., object], Any]) -> None:
    """For a class that is here already, the attributes are another version."""
    identity, views, fill, packed = state
    if parts.definition_of(identity) is not kind:
        fill(kind, packed)
        for aspect in structure.kind_of(type(kind)).aspects[1:]:
            assert aspect.put is not None
            for item in views[aspect.name].items():
                aspect.put(kind, *item)
        parts.identify(kind, identity)
    elif not identity.startswith(parts.this_process()):
        written = structure.written_in(views["class"]) | {"__bases__": kind.__bases__}
        _loader.get().again[id(kind)] = views | {"class": written}
