"""Making this process what user code expects: its owner's script, in its owner's surroundings."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import decimal
import gc
import importlib
import importlib.machinery
import io
import itertools
import logging
import os
import signal
import socket
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable
from typing import NoReturn

from zrt.calls import journal
from zrt.calls.interpreter.output import Forwarder
from zrt.calls.journal import Journal
from zrt.calls.limits import STARTER_VARIABLE
from zrt.calls.protocol import Setup, Surroundings
from zrt.framework.cpus import THREAD_VARIABLES
from zrt.framework.errors import FailedPreconditionError
from zrt.framework.interrupts import Interrupted
from zrt.transport.endpoint import Endpoint
from zrt.values.program import modules
from zrt.values.program.exporter import Exporter
from zrt.values.program.importer import Importer

_CLOCK_TICK_NANOSECONDS = 10_000_000  # a file's time can lag the clock by this much
_libc = ctypes.PyDLL(None)


class UserProcess:
    """The state of the process, apart from what runs in it."""

    def __init__(
        self, endpoint: Endpoint, name: str, record: Journal, note_stderr: Callable[[str], None]
    ) -> None:
        self.pid = os.getpid()
        self.exporter = Exporter()
        self.importer = Importer()
        self.output: Forwarder | None = None
        self.interruptible = 0  # the call whose user code is running on the main thread
        self._endpoint = endpoint
        self._name = name
        self._journal = record
        self._note_stderr = note_stderr
        self._started = 0  # when it was adopted, before which it has imported no user's module
        self._own_path = list(sys.path)
        self._last_own_module = next(reversed(sys.modules))
        self._surroundings: Surroundings | None = None
        self._environment: dict[bytes, bytes] | None = None  # the owner's, if it is followed
        self._stale: list[str] = []
        signal.signal(journal.INTERRUPT_SIGNAL, self._on_interrupt)

    def _on_interrupt(self, *_: object) -> None:
        if self.interruptible and self.interruptible == self._journal.fields[journal.INTERRUPT]:
            raise Interrupted

    def adopt(self, setup: Setup) -> None:
        """Before the first call, on the main thread."""
        if self.output is not None:
            return
        self._started = time.time_ns() - _CLOCK_TICK_NANOSECONDS
        script = sys.modules["__main__"] = types.ModuleType("__main__")
        # With these, a child that `multiprocessing` spawns finds the script as it would at home.
        if setup.script_file is not None:
            script.__file__ = os.fsdecode(setup.script_file)
        if setup.script_module is not None:
            script.__spec__ = importlib.machinery.ModuleSpec(setup.script_module, None)
        self.importer = Importer(setup.script, vars(script))
        sys.argv = list(map(os.fsdecode, setup.argv))
        self.importer.replica = setup.replica
        starter = os.environ.get(STARTER_VARIABLE)
        if starter and setup.host == socket.gethostname():
            # A variable that the owner lacks was deleted there, or else is a server's own.
            self._environment = dict(os.environb) if starter == str(setup.pid) else {}
        os.umask(setup.umask)
        if setup.threads is not None:
            _limit_threads(setup.threads)
        self.output = Forwarder(
            self._endpoint, self._name, setup.owner, self.exporter, self._note_stderr
        )

    def update(self, new: Surroundings | None) -> None:
        """Follow what the owner has changed. What user code here has changed stays."""
        old = self._surroundings
        if new is not None and (old is None or new.version > old.version):
            self._surroundings = new
            if old is None or new.path != old.path:
                before = self._own_path if old is None else sys.path
                sys.path[:] = dict.fromkeys([*map(os.fsdecode, new.path), *before])
            if old is not None:
                importlib.invalidate_caches()
            if old is None or new.directory != old.directory:
                with contextlib.suppress(OSError):  # another host need not have it
                    os.chdir(new.directory)
            self._set_log_levels(new, old)
            if new.environment is not None and self._environment is not None:
                _follow_environment(new.environment, self._environment)
                self._environment = new.environment
            if old is None or new.recursion_limit != old.recursion_limit:
                sys.setrecursionlimit(new.recursion_limit)
            if new.decimals and (old is None or new.decimals != old.decimals):
                for context in (decimal.getcontext(), decimal.DefaultContext):
                    context.prec, context.rounding = new.decimals
            self._stale += [
                name
                for name, modified in new.reloaded.items()
                if name in sys.modules
                and modified >= self._started
                and (old is None or old.reloaded.get(name) != modified)
            ]
        if self._stale:
            raise FailedPreconditionError(
                f"The module '{self._stale[0]}' was edited and reloaded, and this process has "
                "its older version. Open a new session, or make a new actor."
            )

    def _set_log_levels(self, new: Surroundings, old: Surroundings | None) -> None:
        before = {} if old is None else old.log_levels
        for name in before.keys() | new.log_levels.keys():
            if (level := new.log_levels.get(name, 0)) != before.get(name):
                logging.getLogger(name).setLevel(level)
        if old is None or new.log_disabled != old.log_disabled:
            logging.disable(new.log_disabled)
        if self.output is not None:
            self.output.owner_has_log_handlers = new.has_log_handlers

    def end_if_forked(self, cause: BaseException | None = None) -> None:
        """A child that user code forked has returned, and must not go on as an interpreter."""
        if os.getpid() != self.pid:
            code = (cause.code or 0) if isinstance(cause, SystemExit) else cause or 0
            if not isinstance(code, int):
                traceback.print_exception(cause)
            os._exit(code if isinstance(code, int) else 1)

    def end(self, drop_objects: Callable[[], None], close_inbox: Callable[[], None]) -> NoReturn:
        """Do what Python does at its exit, but only for what user code has made, which is quick.

        The owner takes the closing of the inbox as the sign that all is written.
        """
        try:
            for step in (threading._shutdown, atexit._run_exitfuncs):  # type: ignore[attr-defined]
                with contextlib.suppress(Exception):
                    step()
            _flush_files()
            drop_objects()
            self._drop_user_objects()
            _flush_files()
            logging.shutdown()
            _libc.fflush(None)
            if self.output is not None:
                self.output.finish_call()
            close_inbox()
            self._endpoint.close()
        finally:
            _libc.exit(0)  # for the exit handlers of C libraries
            os._exit(0)

    def _drop_user_objects(self) -> None:
        self.importer.clear()
        self.exporter.clear()
        namespaces = list(self.importer.namespaces.values())
        new = list(itertools.takewhile(self._last_own_module.__ne__, reversed(sys.modules)))
        namespaces += map(vars, filter(modules.is_users, map(sys.modules.get, new)))
        gc.collect()
        # Data goes first, so that its finalizers still find the modules and functions they use.
        code = types.ModuleType, types.FunctionType, type, str, int, float
        for namespace in namespaces:
            for name, value in reversed(list(namespace.items())):
                if not isinstance(value, code) and not name.startswith("__"):
                    namespace[name] = None
        gc.collect()
        for namespace in namespaces:
            namespace.clear()
        gc.collect()


def _flush_files() -> None:
    """In a cycle, the collector may close a file's descriptor before its buffer is written."""
    for found in gc.get_objects():  # only those made since the fork: the others are frozen
        if issubclass(type(found), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with contextlib.suppress(Exception):
                found.flush()


def _follow_environment(new: dict[bytes, bytes], old: dict[bytes, bytes]) -> None:
    """The cluster has the last word on threads."""
    kept = os.environb.keys() & map(os.fsencode, THREAD_VARIABLES)
    for name in {name for name, _ in old.items() ^ new.items()} - kept:
        if name in new:
            os.environb[name] = new[name]
        else:
            os.environb.pop(name, None)
        if name == b"TZ":
            time.tzset()


def _limit_threads(threads: int) -> None:
    current = os.environ.get(THREAD_VARIABLES[0], "")
    if not current.isdecimal() or int(current) > threads:
        import threadpoolctl

        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
        threadpoolctl.threadpool_limits(threads)
