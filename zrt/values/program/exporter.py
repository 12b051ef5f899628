"""One owner's program: what its processes inherit, and what each of its calls needs."""

from __future__ import annotations

import functools
import io
import os
import sys
import traceback
import weakref
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from zrt.framework import interrupts
from zrt.values.program import functions, modules, parts, reach
from zrt.values.program.caches import Results
from zrt.values.program.capture import Capture
from zrt.values.program.importer import Importer, Inheritance
from zrt.values.program.leaves import Template
from zrt.values.program.modules import Namespaces, Need
from zrt.values.program.parts import Key
from zrt.values.program.snapshots import Snapshots
from zrt.values.program.structure import CACHED_FUNCTION, Leaf, kind_of
from zrt.values.program.variables import Variables, Weak
from zrt.values.program.variables import describe as describe

_CAPTURES_KEPT = 256
_ATTEMPTS = 4  # Another thread may never stop changing a value, and then any of its states will do.
_forked: list[Exporter] = []


class Exporter:
    """One owner's parts.

    With `is_owner`, it packs calls, and this process has the last word on the program's variables.
    Without, it packs results, and passes on the code that it got from others as it came.
    """

    def __init__(self, *, is_owner: bool = False) -> None:
        self.lock = interrupts.RLock()
        self._is_owner = is_owner
        self.clear()
        _exporters.add(self)

    def clear(self) -> None:
        self.namespaces = Namespaces(is_owner=self._is_owner)
        self.snapshots = Snapshots(self.namespaces)
        self.inheritance: Inheritance | None = None
        self.variables = Variables(self.snapshots)
        self._captures: dict[tuple[object, ...], Capture] = {}
        self._forked_at: object = None
        if self in _forked:
            _forked.clear()

    def before_fork(self, also: object) -> None:
        """Note what the script and the user's modules hold, and `also`."""
        self.clear()
        found = reach.Reach([also])
        own = filter(modules.is_users, list(sys.modules.values()))
        spaces = {modules.id_of(module): vars(module) for module in own}
        spaces[parts.SCRIPT] = functions.script_globals()
        values: dict[str, dict[str, Any]] = {}
        while new := [name for name in spaces if name not in values]:
            roots: list[Any] = []
            for name in new:
                self.namespaces.inherited[id(spaces[name])] = name
                # An executor, a future or an actor must end when the program drops it.
                values[name] = {k: v for k, v in spaces[name].copy().items() if not _is_handle(v)}
                roots += [value for k, value in values[name].items() if not k.startswith("__")]
            found.extend(roots)
            for code in found.code:
                if type(code) is CACHED_FUNCTION:
                    (results := self.variables.caches.setdefault(code, Results())).look(code)
                    found.extend(results.new.values())
                # Functions that `exec` made have globals of their own.
                own_globals = type(code) is FunctionType and not modules.module_of(code)
                if own_globals and id(code.__globals__) not in self.namespaces.inherited:
                    spaces[parts.namespace_id(code.__globals__)] = code.__globals__
        self.snapshots.inherit(found)
        assert self.snapshots.inherited is not None
        self.inheritance = Inheritance(self.snapshots.inherited.part.id, found, spaces, values)
        self.variables.inherited = values
        _forked[:] = [self]

    def after_fork(self, template: int) -> None:
        """In the client. A file that the program drops must be closed, so it is not held."""
        assert self.inheritance is not None
        self.snapshots.template, self._forked_at = Template(template), _users_stack()
        _forked.clear()
        objects = self.inheritance.reach.objects
        for values in self.inheritance.values.values():
            for name, value in values.items():
                if issubclass(type(value), io.IOBase) and kind_of(type(value)).leaf is Leaf.OPAQUE:
                    forget = functools.partial(objects.pop, id(value))
                    values[name] = objects[id(value)] = Weak(value, forget)

    @staticmethod
    def for_tasks_of(importer: Importer) -> Exporter:
        """For the tasks that the importer's own process submits."""
        exporter = forked() or Exporter(is_owner=True)
        exporter.snapshots.template, exporter.variables.is_in_task = Template(os.getppid()), True
        exporter.snapshots.on_made = importer.add_own
        importer.on_load = exporter.snapshots.take_loaded
        return exporter

    def is_inherited(self, value: Any) -> bool:
        return self.inheritance is not None and id(value) in self.inheritance.reach.objects

    def capture(self, roots: Sequence[Any], needs: Mapping[Key, Need]) -> Capture:
        """`needs` are those of the functions that go in the pickle itself."""
        with self.lock:
            key = (*map(id, roots), *((key, *need[1:]) for key, need in needs.items()))
            if (known := self._captures.get(key)) is not None and self.is_current(known):
                return known
            if known is None:
                self.snapshots.begin()
            if self._forked_at is not None and self._forked_at != _users_stack():
                self._forked_at = None
            self.snapshots.is_as_forked = self._forked_at is not None
            for _ in range(_ATTEMPTS):
                if (capture := Capture(self.variables, roots, needs)).is_whole():
                    break
            if len(self._captures) >= _CAPTURES_KEPT:
                del self._captures[next(iter(self._captures))]
            if not any(tracked.has_references for tracked in capture.tracked):
                self._captures[key] = capture
            return capture

    def note_submit(self) -> None:
        """The user's stack may come round to the same place in a loop."""
        self._forked_at, self.snapshots.is_as_forked = None, False

    def is_current(self, capture: Capture) -> bool:
        with self.lock:
            self.snapshots.begin()
            return capture.holds(self.snapshots)


def forked() -> Exporter | None:
    """In a process of a forked template: its copy of the client's exporter."""
    return _forked[0] if _forked else None


def _users_stack() -> list[tuple[int, int]]:
    """While it stays the same, none of the user's code has run."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    own = (f for f in frames if not f.f_globals.get("__name__", "").startswith("zrt."))
    return [(id(frame), frame.f_lasti) for frame in own]


def _is_handle(value: Any) -> bool:
    return kind_of(type(value)).leaf in (Leaf.HANDLE, Leaf.REFERENCE)


_exporters: weakref.WeakSet[Exporter] = weakref.WeakSet()


def _renew_in_child() -> None:
    for exporter in list(_exporters):
        exporter.lock = interrupts.RLock()


os.register_at_fork(after_in_child=_renew_in_child)
