"""Loading parts once each, and setting the globals that a callable or value was sent with.

Two callables may have been sent with different values of one global, or different attributes of one
class. Each gets its own before it runs, and what it has done to them is kept for its next call.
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
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from zrt.transport.shm import memory
from zrt.values.program import copies, modules, parts
from zrt.values.program.parts import ROOT, Key, Manifest, Part, Ref

MODULE_ATTRIBUTES = "__name__", "__package__", "__file__"
_ABSENT = object()


@dataclasses.dataclass(eq=False, slots=True)
class _Loaded:
    objects: dict[int, Any]
    sources: list[Part]  # held, so that they are not loaded a second time
    is_copy: bool = False  # of what an imported module has too, and goes on using


class Importer:
    """`script` is the id of the owner's `__main__`, which is given `script_globals` here."""

    def __init__(self, script: str = "", script_globals: dict[str, Any] | None = None) -> None:
        self.lock = threading.RLock()
        self.script = script
        self.namespaces = {} if script_globals is None else {script: script_globals}
        self.parts: weakref.WeakValueDictionary[str, Part] = weakref.WeakValueDictionary()
        self.loaded: weakref.WeakKeyDictionary[Part, _Loaded] = weakref.WeakKeyDictionary()
        # Which version each global and each class is at, and what the others had come to.
        self.bound: dict[Key, tuple[Part, int]] = {}
        self.classes: dict[str, Part] = {}
        self.saved: weakref.WeakKeyDictionary[Part, dict[Any, Any]] = weakref.WeakKeyDictionary()
        self.active: Manifest | None = None
        self.replica = 0  # past the first, each draws its own numbers from the generators it loads

    @contextlib.contextmanager
    def loading(
        self, manifest: Manifest, stored: Mapping[str, Part] | None = None
    ) -> Iterator[Loader]:
        """Set the manifest's globals. Within the block, pickles that go with it can be loaded."""
        with self.lock:
            self.active = None
            loader = Loader(self, manifest, stored or {})
            token = _loader.set(loader)
            try:
                for key in sorted(manifest.bindings, key=modules.is_key, reverse=True):
                    loader.bind(key)
                yield loader
                self.active = manifest
            finally:
                _loader.reset(token)

    def forget(self, part: Part) -> None:
        """Its owner no longer has it."""
        for identity in part.definitions.values():
            if self.classes.get(identity) is part:
                del self.classes[identity]

    def clear(self) -> None:
        self.active = None
        for table in (self.bound, self.classes, self.saved, self.loaded):
            table.clear()


class Loader:
    def __init__(self, importer: Importer, manifest: Manifest, stored: Mapping[str, Part]) -> None:
        self.importer = importer
        self._manifest = manifest
        self._stored = stored
        self.used = Manifest(manifest.origin, manifest.bindings, {})
        self._bound: set[Key] = set()
        self._unpickled: set[Part] = set()

    def get(self, ref: Ref) -> Any:
        name, index, identity = ref
        known = parts.definition_of(identity) if identity else None
        if known is not None and (known not in parts.received or not self._is_decisive(name)):
            return known
        return self._load(self._part(name)).objects[index]

    def bind(self, key: Key) -> None:
        importer, ref = self.importer, self._manifest.bindings.get(key)
        if ref is None or key in self._bound or key[0].startswith(parts.this_process()):
            return
        self._bound.add(key)
        before = importer.bound.get(key)
        if before is not None and not self._is_decisive(key[0]):
            return
        namespace: MutableMapping[str, Any] | None
        if not modules.is_key(key):
            value, namespace = self.get(ref), importer.namespaces.setdefault(key[0], {})
        elif (namespace := modules.namespace_of(key)) is None:
            return
        else:
            try:
                value = self.get(ref)
            except Exception:
                if key[1] not in namespace:
                    raise
                return  # the module has made its own
        version, name = (self._part(ref[0]), ref[1]), key[1]
        if version == before:
            return
        importer.bound[key] = version
        if before is not None:
            importer.saved.setdefault(before[0], {})[key, before[1]] = namespace.get(name, _ABSENT)
            value = importer.saved.get(version[0], {}).pop((key, version[1]), value)
        elif key[0] == importer.script and name in namespace:
            return  # code here has set it, such as an initializer
        elif name in namespace and modules.is_key(key) and self._keeps(namespace[name], value, ref):
            return
        if value is _ABSENT:
            namespace.pop(name, None)
        else:
            namespace[name] = value

    def _keeps(self, own: Any, sent: Any, ref: Ref) -> bool:
        """Whether an imported module keeps its own object. It then stands for the owner's too."""
        loaded = self.importer.loaded.get(part := self._part(ref[0]))
        if own is sent or loaded is None:
            return own is sent
        is_root, is_same_type = ref[1] == ROOT, type(own) is type(sent)
        if loaded.is_copy and not is_root:
            return True
        if part not in self._unpickled and type(own) is not object and not copies.is_atom(sent):
            return False  # a function here already has that object
        if ref[2] == modules.AS_WRITTEN or (is_same_type and copies.are_same(own, sent)):
            loaded.is_copy |= is_root
        elif is_same_type and copies.is_unseeded_generator(sent):
            if self.importer.replica:
                copies.reseed([own], self.importer.replica)
        elif not (is_root and modules.take_contents(own, sent)):
            return False
        if is_root and is_same_type and not copies.is_atom(sent):
            loaded.objects[ROOT] = own
        return True

    def _is_decisive(self, name: str) -> bool:
        """Whether this part or namespace comes straight from its owner, not by way of a peer."""
        return name.startswith(self._manifest.origin)

    def _part(self, name: str) -> Part:
        if (part := self.importer.parts.get(name)) is None:
            part = self.importer.parts[name] = self._manifest.parts.get(name) or self._stored[name]
        return part

    def _load(self, part: Part) -> _Loaded:
        importer = self.importer
        is_first_visit = part.id not in self.used.parts
        if is_first_visit:
            self.used.parts[part.id] = part
            # Globals come first: unpickling can run the user's code.
            for key in part.needs:
                self.bind(key)
            for ref in part.refs:
                self.get(ref)
        loaded = importer.loaded.get(part)
        if loaded is not None and not is_first_visit:
            return loaded
        self._switch_classes(part)
        if loaded is None:
            sources = [self._part(ref[0]) for ref in part.refs]
            loaded = importer.loaded[part] = _Loaded(self._unpickle(part), sources)
            self._unpickled.add(part)
            if importer.replica:
                copies.reseed(loaded.objects.values(), importer.replica)
        for index, identity in part.definitions.items():
            definition = loaded.objects[index]
            parts.identify(definition, identity)
            parts.received[definition] = (part.id, index, identity), self.used
            importer.classes[identity] = part
        return loaded

    def _switch_classes(self, part: Part) -> None:
        """cloudpickle keeps one class for all versions, and sets its attributes on each load."""
        importer = self.importer
        for identity in part.definitions.values():
            kind, before = parts.definition_of(identity), importer.classes.get(identity)
            if isinstance(kind, type) and before is not None and before is not part:
                importer.saved.setdefault(before, {})[identity] = now = dict(vars(kind))
                for name, value in importer.saved.get(part, {}).pop(identity, {}).items():
                    if now.get(name, _ABSENT) is not value:
                        setattr(kind, name, value)

    def _unpickle(self, part: Part) -> dict[int, Any]:
        stream, *buffers = part.tensors
        unpickler = _Unpickler(io.BytesIO(stream.data), buffers=map(memory.private_view, buffers))
        root = unpickler.load()
        memo = unpickler.memo.copy()
        return {i: o for i, o in memo.items() if type(o) not in (str, bytes, tuple)} | {ROOT: root}


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, ref: Ref) -> Any:
        return resolve(ref)


_loader: contextvars.ContextVar[Loader] = contextvars.ContextVar("loader")


def resolve(ref: Ref) -> Any:
    return _loader.get().get(ref)


def namespace(name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    found = _loader.get().importer.namespaces.setdefault(name, {})
    for key, value in {"__builtins__": builtins, **attributes}.items():
        found.setdefault(key, value)
    return found
