"""What this process tells its interpreters of itself, so that its code runs as it would here."""

from __future__ import annotations

import contextlib
import itertools
import logging
import operator
import os
import socket
import sys
from types import ModuleType
from typing import Any

import msgspec

from zrt.calls.limits import python_version
from zrt.calls.protocol import Setup, Surroundings
from zrt.framework import interrupts
from zrt.transport.endpoint import Address
from zrt.transport.socket_limits import require_descriptors
from zrt.values.program import functions, parts

# Any change of a level empties every logger's cache, so this one's tells of it at no cost.
_probe: Any = logging.getLogger("zrt.levels")
_versions = itertools.count(1)


def setup_for(owner: Address, *, is_near: bool, threads: int | None = None) -> Setup:
    script = functions.script_globals()
    file, spec = script.get("__file__"), script.get("__spec__")
    return Setup(
        owner,
        python_version(),
        parts.namespace_id(script),
        os.fsencode(os.path.abspath(file)) if isinstance(file, str) else None,
        getattr(spec, "name", None),
        [os.fsencode(str(word)) for word in sys.argv],
        socket.gethostname(),
        os.getpid(),
        is_near,
        _umask(),
        threads,
    )


def _umask() -> int:
    """`os.umask` tells it only by changing it."""
    require_descriptors(1)
    with open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(256).partition(b"Umask:")[2].split()[0], 8)


class _Watcher:
    def __init__(self) -> None:
        self._lock = interrupts.RLock()
        self._latest: Surroundings | None = None
        self._without_environment: Surroundings | None = None
        self._seen: object = None
        self._module_count = 0
        self._names: list[str] = []  # the user's own modules, each with its spec below
        self._specs: list[object] = []
        self._known: dict[str, object] = {}
        self._reloaded: dict[str, int] = {}

    def current(self, is_near: bool) -> Surroundings:
        """The same object, for as long as nothing changes."""
        try:
            directory = os.getcwd()
        except FileNotFoundError:
            directory = ""
        environment = os.environb._data  # type: ignore[attr-defined]
        settings = directory, bool(logging.root.handlers), sys.getrecursionlimit(), _decimals()
        with self._lock:
            was_reloaded = self._find_reloads()
            has_changed = (sys.path, environment, settings) != self._seen or not _probe._cache
            if self._latest is None or was_reloaded or has_changed:
                self._latest = self._describe(directory, dict(environment))
                self._seen = list(sys.path), self._latest.environment, settings
                self._without_environment = None
            if is_near:
                return self._latest
            if self._without_environment is None:
                self._without_environment = without_environment(self._latest)
            return self._without_environment

    def _find_reloads(self) -> bool:
        """A reload gives a module a new spec."""
        modules = sys.modules
        specs = map(getattr, map(modules.get, self._names), *_SPEC_OR_NONE)
        if len(modules) == self._module_count and all(map(operator.is_, specs, self._specs)):
            return False
        self._module_count, before = len(modules), dict(self._reloaded)
        own = {name: module for name, module in list(modules.items()) if _is_users(name, module)}
        for name, module in own.items():
            if self._known.setdefault(name, module.__spec__) is not module.__spec__:
                self._known[name] = module.__spec__
                with contextlib.suppress(OSError):
                    self._reloaded[name] = os.stat(module.__file__ or "").st_mtime_ns
        self._names, self._specs = list(own), [module.__spec__ for module in own.values()]
        return self._reloaded != before

    def _describe(self, directory: str, environment: dict[bytes, bytes]) -> Surroundings:
        _probe.isEnabledFor(logging.CRITICAL)
        loggers = [*logging.root.manager.loggerDict.items(), ("", logging.root)]
        levels = {
            n: log.level for n, log in loggers if isinstance(log, logging.Logger) and log.level
        }
        path = [os.fsencode(os.path.join(directory, str(entry))) for entry in sys.path]
        return Surroundings(
            next(_versions),
            path,
            os.fsencode(directory),
            {"": logging.NOTSET, **levels},
            logging.root.manager.disable,
            bool(logging.root.handlers),
            dict(self._reloaded),
            sys.getrecursionlimit(),
            _decimals(),
            environment,
        )


def _decimals() -> tuple[int, str] | None:
    if (decimal := sys.modules.get("decimal")) is None:
        return None
    context = decimal.getcontext()
    return context.prec, context.rounding


def without_environment(given: Surroundings) -> Surroundings:
    return msgspec.structs.replace(given, environment=None)


_SPEC_OR_NONE = itertools.repeat("__spec__"), itertools.repeat(None)


def _is_users(name: str, module: object) -> bool:
    if type(module) is not ModuleType or name == "__main__":
        return False
    file = vars(module).get("__file__")
    return isinstance(file, str) and not functions.is_library_file(file)


_watcher = _Watcher()


def current(is_near: bool = True) -> Surroundings:
    return _watcher.current(is_near)


def _renew_in_child() -> None:
    global _watcher
    _watcher = _Watcher()


os.register_at_fork(after_in_child=_renew_in_child)
