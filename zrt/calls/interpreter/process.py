"""Making this process what user code expects: its owner's script, in its owner's surroundings."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import importlib
import io
import itertools
import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
import traceback
import types
from collections.abc import Callable
from typing import NoReturn

from zrt.calls import after_import, internals, journal, settings
from zrt.calls.forking import fork, generators, objects
from zrt.calls.interpreter import script
from zrt.calls.interpreter.output import Forwarder
from zrt.calls.journal import Journal
from zrt.calls.launch import visible_gpus
from zrt.calls.limits import STARTER_VARIABLE
from zrt.calls.protocol import Setup, Surroundings
from zrt.calls.status.process import ProcessStatus, Walked, walk
from zrt.framework import cpus
from zrt.framework.errors import FailedPreconditionError
from zrt.framework.interrupts import Interrupted
from zrt.transport.endpoint import Endpoint
from zrt.values.program import exporter, modules
from zrt.values.program.exporter import Exporter
from zrt.values.program.importer import Importer

_CLOCK_TICK_NANOSECONDS = 10_000_000  # a file's time can lag the clock by this much
_libc = ctypes.PyDLL(None)


class UserProcess:
    """The state of the process, apart from what runs in it."""

    def __init__(
        self,
        endpoint: Endpoint,
        name: str,
        record: Journal,
        status: ProcessStatus,
        note_stderr: Callable[[str], None],
    ) -> None:
        self.pid = os.getpid()
        self.status = status
        self.exporter = Exporter()
        self.importer = Importer()
        self.output: Forwarder | None = None
        self.interruptible = 0  # the call whose user code is running on the main thread
        self.interrupted_at: tuple[int, Walked] = 0, []  # the last such call, and its stack then
        self._endpoint = endpoint
        self._name = name
        self._journal = record
        self._note_stderr = note_stderr
        self._started = 0  # when it was adopted, before which it has imported no user's module
        self._own_path = list(sys.path)
        self._last_own_module = next(reversed(sys.modules))
        self._surroundings: Surroundings | None = None
        self._environment: dict[bytes, bytes] | None = None  # the owner's, if it is followed
        self._is_local = False  # an executor's own, and not a cluster's
        self._own_variables: dict[str, str] = {}  # which do not follow the owner's
        self._script_to_import: Setup | None = None
        self._failure: str | None = None  # of every further call
        signal.signal(journal.INTERRUPT_SIGNAL, self.raise_if_interrupted)

    def raise_if_interrupted(self, _: int = 0, frame: types.FrameType | None = None) -> None:
        if self.interruptible and self.interruptible == self._journal.fields[journal.INTERRUPT]:
            if self.interrupted_at[0] != self.interruptible:
                self.interrupted_at = self.interruptible, walk(frame)
            raise Interrupted

    def adopt(self, setup: Setup) -> None:
        """Before the first call, on the main thread."""
        if self.output is not None:
            return
        if setup.gpus:
            self._own_variables[visible_gpus.VARIABLE] = ",".join(setup.gpus)
            os.environ.update(self._own_variables)
        self.output = Forwarder(
            self._endpoint, self._name, setup.owner, self.exporter, self._note_stderr
        )
        self._is_local = setup.threads is not None
        self._started = time.time_ns() - _CLOCK_TICK_NANOSECONDS
        if setup.authkey is not None:
            multiprocessing.current_process().authkey = setup.authkey
        number = setup.child_number or self.pid
        internals.become_child(f"ZrtProcess-{number}", number, setup.parent_name, setup.pid)
        if fork.inherited is None:
            self._imitate_owner(setup)
        else:
            fork.inherited.enter_process((setup.executor, setup.replica))
            self._surroundings = first = fork.inherited.surroundings
            self._environment = first.environment
            self._started = fork.inherited.time - _CLOCK_TICK_NANOSECONDS
            self._follow_output(first)
            self.exporter.namespaces.shares_script = type(fork.inherited) is fork.PlainFork
        self.importer = Importer(vars(sys.modules["__main__"]))
        self.importer.replica = setup.replica
        if (forked := exporter.forked()) is not None:
            self.importer.inheritance = forked.inheritance
        script.keep_from_children(setup)
        if sys.breakpointhook is sys.__breakpointhook__:
            sys.breakpointhook = _breakpoint

    def _imitate_owner(self, setup: Setup) -> None:
        """In a new Python."""
        objects.inherit(None)
        script.make_empty(setup)
        self._script_to_import = setup if setup.imports_script else None
        sys.argv = list(map(os.fsdecode, setup.argv))
        starter = os.environ.get(STARTER_VARIABLE)
        if starter and setup.host == socket.gethostname():
            # A variable that the owner lacks was deleted there, or else is a server's own.
            self._environment = dict(os.environb) if starter == str(setup.pid) else {}
        os.umask(setup.umask)
        if setup.threads is not None:
            was_limited = cpus.THREAD_VARIABLES[0] in os.environ  # before numpy was imported
            cpus.limit_cpus(setup.threads)
            if not was_limited:
                cpus.ThreadPools().follow_variables(may_add=False)
        settings.follow(setup.settings, {})
        for module, state in setup.random_states.items():
            number = setup.executor, setup.replica
            after_import.call(module, functools.partial(generators.seed_global, state, number))

    def update(self, new: Surroundings | None) -> None:
        """Follow what the owner has changed. What user code here has changed stays."""
        old = self._surroundings
        if new is not None and (old is None or new.version != old.version):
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
            self._follow_output(new)
            if new.environment is not None and self._environment is not None:
                _follow_environment(new.environment, self._environment, self._is_local)
                os.environ.update(self._own_variables)
                self._environment = new.environment
            if old is None or new.recursion_limit != old.recursion_limit:
                sys.setrecursionlimit(new.recursion_limit)
            if setup := self._script_to_import:
                self._script_to_import = None
                self._failure = script.run_top_level(setup)
                self.importer.note_script_was_imported()
            settings.follow(new.settings, {} if old is None else old.settings)
            stale = [
                name
                for name, modified in new.reloaded.items()
                if name in sys.modules
                and not self.importer.has_inherited(sys.modules[name])
                and modified >= self._started
                and (old is None or old.reloaded.get(name) != modified)
            ]
            if stale:
                self._failure = (
                    f"The module '{stale[0]}' was edited and reloaded, and this process has "
                    "its older version. Open a new session, or make a new actor."
                )
        if self._failure:
            raise FailedPreconditionError(self._failure)

    def _follow_output(self, new: Surroundings) -> None:
        if self.output is not None:
            self.output.follow(new.streams, new.has_log_handlers)

    def _set_log_levels(self, new: Surroundings, old: Surroundings | None) -> None:
        before = {} if old is None else old.log_levels
        for name in before.keys() | new.log_levels.keys():
            if (level := new.log_levels.get(name, 0)) != before.get(name):
                logging.getLogger(name).setLevel(level)
        if old is None or new.log_disabled != old.log_disabled:
            logging.disable(new.log_disabled)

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
            with contextlib.suppress(Exception):
                internals.run_exit_handlers()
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
            if fork.inherited is None:  # a fork's would act on what the client has open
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


def _breakpoint(*arguments: object, **keywords: object) -> object:
    """pdb would read an empty input, and quit. A debugger that the user has named may not."""
    if os.environ.get("PYTHONBREAKPOINT", "") not in ("", "pdb.set_trace"):
        return sys.__breakpointhook__(*arguments, **keywords)
    raise RuntimeError(
        "breakpoint() has no terminal here: call the function directly to debug it, "
        "or run `zrt stack` to see where it is."
    )


def _flush_files() -> None:
    """In a cycle, the collector may close a file's descriptor before its buffer is written."""
    if fork.inherited is not None:
        fork.inherited.flush_files()
    for found in gc.get_objects():  # only those made since the fork: the others are frozen
        if issubclass(type(found), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with contextlib.suppress(Exception):
                found.flush()


def _follow_environment(new: dict[bytes, bytes], old: dict[bytes, bytes], is_local: bool) -> None:
    """A cluster has the last word on threads. Otherwise the user has, and then zrt."""
    changed = {name for name, _ in old.items() ^ new.items()}
    of_threads = changed & os.environb.keys() & set(map(os.fsencode, cpus.THREAD_VARIABLES))
    for name in changed - (of_threads - new.keys() if is_local else of_threads):
        if name in new:
            os.environb[name] = new[name]
        elif os.fsdecode(name) not in (*cpus.POOL_VARIABLES, STARTER_VARIABLE):
            os.environb.pop(name, None)
        if name == b"TZ":
            time.tzset()
    if is_local and of_threads & new.keys():
        if b"OMP_NUM_THREADS" in new:  # the others would override it
            for name in set(map(os.fsencode, cpus.THREAD_VARIABLES)) - new.keys():
                os.environb.pop(name, None)
        cpus.ThreadPools().follow_variables(may_add=True)
