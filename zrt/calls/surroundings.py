"""What this process tells its interpreters of itself, so that its code runs as it would here."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import logging
import math
import multiprocessing
import operator
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import msgspec

from zrt.calls import internals, output, settings
from zrt.calls.forking import generators
from zrt.calls.limits import python_version
from zrt.calls.protocol import Settings, Setup, Surroundings
from zrt.framework import interrupts
from zrt.transport.endpoint import Address
from zrt.transport.socket_limits import require_descriptors
from zrt.values.program import functions, parts

_PATH_BYTES = ctypes.c_size_t(4096)
_TURN_SECONDS = 0.001
_getcwd = ctypes.PyDLL(None).getcwd
_getcwd.restype = ctypes.c_char_p
_versions = itertools.count(1)
_executors = itertools.count(1)


def setup_for(owner: Address, *, is_near: bool, threads: int | None = None) -> Setup:
    script, process = functions.script_globals(), multiprocessing.current_process()
    file, spec = script.get("__file__"), script.get("__spec__")
    return Setup(
        owner,
        python_version(),
        os.fsencode(os.path.abspath(file)) if isinstance(file, str) else None,
        getattr(spec, "name", None),
        [os.fsencode(str(word)) for word in sys.argv],
        socket.gethostname(),
        os.getpid(),
        is_near,
        _umask(),
        threads,
        script_line=_line_of(script),
        settings=settings.at_start(),
        parent_name=process.name,
        authkey=bytes(process.authkey) if is_near else None,
    )


def for_executor(setup: Setup, *, imports_script: bool = False) -> Setup:
    """Its processes' random streams follow from the program's, and from its number."""
    classes = script_classes() if imports_script else {}
    return msgspec.structs.replace(
        setup,
        imports_script=imports_script,
        script_classes={name: parts.identity_of(kind) for name, kind in classes.items()},
        executor=next(_executors),
        random_states=generators.global_states(),
    )


def script_classes() -> dict[str, type]:
    """Those that the script's top level has defined, by their qualified names."""
    found: dict[str, type] = {}
    pending = [("", dict(functions.script_globals()))]
    for prefix, namespace in pending:
        for name, value in namespace.items():
            is_own = issubclass(type(value), type) and value.__module__ == "__main__"
            if is_own and value.__qualname__ == prefix + name:
                found[prefix + name] = value
                pending.append((f"{prefix}{name}.", dict(vars(value))))
    return found


def for_process(setup: Setup, number: int, gpus: list[str]) -> Setup:
    """Given the process's number among its executor's."""
    return msgspec.structs.replace(
        setup, replica=number, gpus=gpus, child_number=internals.next_child_number()
    )


def _line_of(script: dict[str, Any]) -> int:
    frame, line = internals.frames_by_thread().get(threading.main_thread().ident or 0), 0
    while frame is not None:
        if frame.f_globals is script and frame.f_code.co_name == "<module>":
            line = frame.f_lineno
        frame = frame.f_back
    return line


def _umask() -> int:
    require_descriptors(1)
    with open("/proc/self/status", "rb", buffering=0) as status:
        if told := status.read(256).partition(b"Umask:")[2].split():
            return int(told[0], 8)
    # This tells it only by changing it, for the other threads too.
    os.umask(mask := os.umask(0o077))
    return mask


class _LevelWatcher:
    """A logger works out its effective level again after any logger's level has changed."""

    def __init__(self) -> None:
        self._count = 0
        self._logger = logging.getLogger("zrt.levels")
        self._logger.getEffectiveLevel = self._note_change  # type: ignore[method-assign]

    def _note_change(self) -> int:
        self._count += 1
        return logging.NOTSET

    def changes(self) -> int:
        self._logger.disabled = False  # by `dictConfig`
        self._logger.isEnabledFor(math.inf)  # type: ignore[arg-type]
        return self._count


class _Directory:
    """`os.getcwd` gives up the GIL, and in a loop of submits each hand-over costs more than one.

    So it is called only now and then, which lets the thread that reads outcomes have its turn.
    """

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_PATH_BYTES.value)
        self._next_turn = 0.0

    def current(self) -> bytes:
        if (now := time.monotonic()) < self._next_turn and (
            path := _getcwd(self._buffer, _PATH_BYTES)
        ):
            return path  # type: ignore[no-any-return]
        self._next_turn = now + _TURN_SECONDS
        try:
            return os.getcwdb()
        except FileNotFoundError:
            return b""


class _Watcher:
    def __init__(self) -> None:
        self._lock = interrupts.RLock()
        self._latest: Surroundings | None = None
        self._without_environment: Surroundings | None = None
        self._seen: object = None
        self._levels, self._directory = _LevelWatcher(), _Directory()
        self._settings: settings.Followed | None = None
        self._environment = internals.environment()
        self._module_count = 0
        self._own: tuple[ModuleType, ...] = ()  # the user's, each with its namespace and spec
        self._pick: Callable[[Any], object] = tuple  # them out of `sys.modules`
        self._spaces: list[dict[str, Any]] = []
        self._specs: list[object] = []
        self._known: dict[str, object] = {}
        self._reloaded: dict[str, int] = {}

    def current(self, is_near: bool) -> Surroundings:
        """The same object, for as long as nothing changes."""
        with self._lock:
            directory = self._directory.current()
            has_handlers, limit = bool(logging.root.handlers), sys.getrecursionlimit()
            small = directory, has_handlers, limit, self._levels.changes(), sys.stdout, sys.stderr
            is_same = (sys.path, self._environment, small) == self._seen
            has_new_modules = len(sys.modules) != self._module_count
            if has_new_modules or not (self._settings and self._settings.is_current()):
                self._settings = settings.Followed(self._settings)
                is_same &= bool(self._latest and self._latest.settings == self._settings.packed)
            if self._find_reloads() or not is_same or self._latest is None:
                self._seen = None  # until all is described, which an interrupt can prevent
                self._latest = self._describe(directory, self._settings.packed)
                self._without_environment = None
                self._seen = list(sys.path), self._latest.environment, small
            if is_near:
                return self._latest
            if self._without_environment is None:
                self._without_environment = without_environment(self._latest)
            return self._without_environment

    def _find_reloads(self) -> bool:
        """A reload gives a module a new spec."""
        modules = sys.modules
        try:
            is_same = len(modules) == self._module_count and self._pick(modules) == self._own
            if is_same and all(map(operator.is_, map(_spec_in, self._spaces), self._specs)):
                return False
        except KeyError:
            pass
        self._module_count, before = len(modules), dict(self._reloaded)
        own = {name: module for name, module in list(modules.items()) if _is_users(name, module)}
        for name, module in own.items():
            if self._known.setdefault(name, module.__spec__) is not module.__spec__:
                self._known[name] = module.__spec__
                with contextlib.suppress(OSError):
                    self._reloaded[name] = os.stat(module.__file__ or "").st_mtime_ns
        self._spaces, self._specs = (
            list(map(vars, own.values())),
            [m.__spec__ for m in own.values()],
        )
        self._pick = operator.itemgetter("sys", "os", *own)  # with fewer, it gives no tuple
        self._own = sys, os, *own.values()
        return self._reloaded != before

    def _describe(self, directory: bytes, followed: Settings) -> Surroundings:
        loggers = [*logging.root.manager.loggerDict.items(), ("", logging.root)]
        levels = {
            n: log.level for n, log in loggers if isinstance(log, logging.Logger) and log.level
        }
        path = [os.path.join(directory, os.fsencode(str(entry))) for entry in sys.path]
        return Surroundings(
            next(_versions),
            path,
            directory,
            {"": logging.NOTSET, **levels},
            logging.root.manager.disable,
            bool(logging.root.handlers),
            dict(self._reloaded),
            sys.getrecursionlimit(),
            followed,
            (output.number_of(sys.stdout), output.number_of(sys.stderr)),
            dict(self._environment),
        )


def without_environment(given: Surroundings) -> Surroundings:
    return msgspec.structs.replace(given, environment=None)


_spec_in = operator.itemgetter("__spec__")


def _is_users(name: str, module: object) -> bool:
    if type(module) is not ModuleType or name in ("__main__", "__mp_main__"):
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
