"""The fork of the user's program that becomes an executor's template.

client      Fork()             raises UnsafeFork, or finds what the fork must look after
            fork()
template    enter_template()   lets go of what is the client's alone
process     enter_process()    gets offsets and random streams of its own
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable
from typing import Self

from zrt.calls import internals, logs, output, settings, surroundings
from zrt.calls.forking import jupyter, objects, streams, threads
from zrt.calls.forking.descriptors import Descriptors
from zrt.calls.forking.generators import Generators
from zrt.calls.forking.unsafe import UnsafeFork
from zrt.framework import cpus

_WRITE_SECONDS = 2.0


# In a template and its processes: the fork that they come from.
inherited: PlainFork | None = None


class PlainFork:
    """A context manager. Fork inside it, before the program has changed.

    As `multiprocessing`'s, it takes threads, descriptors and generators as it finds them. It is for
    what stands in for a tool that forks so, and costs the same however many objects there are.
    """

    def __init__(self, then: Callable[[], object]) -> None:
        """`then` is called in the template."""
        self._then = then

    def __enter__(self) -> Self:
        self.surroundings, self.time = surroundings.current(), time.time_ns()
        for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()  # type: ignore[union-attr]
        return self

    def __exit__(self, *_: object) -> None:
        vars(self).clear()  # the program's objects

    def fork(self) -> int:
        """As `os.fork`. The child has every signal blocked."""
        logs.before_fork()
        ctypes.CDLL(None).fflush(None)  # what native code has buffered
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            # From 3.12 on, Python warns of any other thread, however harmless.
            ignored = "ignore", None, DeprecationWarning, __name__, 0
            warnings.filters.insert(0, ignored)  # type: ignore[attr-defined]
            try:
                pid = os.fork()
            finally:
                warnings.filters.remove(ignored)  # type: ignore[attr-defined]
        except BaseException as error:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if isinstance(error, OSError):  # there may be no room for two of a large program
                raise UnsafeFork(f"the fork failed ({error})") from error
            raise
        if pid:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pid

    def enter_template(self) -> None:
        global inherited
        gc.freeze()  # or a collection would copy the client's pages, and finalize its garbage
        sys.settrace(None)  # a debugger's
        sys.setprofile(None)
        sys.set_asyncgen_hooks(None, None)  # a running event loop's
        # Or what the client is handling would be the context of every task's exception.
        ctypes.pythonapi.PyErr_SetHandledException(None)
        self._earlier, inherited = inherited, self
        self._take_over()
        self._held = internals.forget_exit_handlers()
        internals.forget_event_loop()
        signal.set_wakeup_fd(-1)
        self._on_child = signal.getsignal(signal.SIGCHLD)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # this discards one that was for the client
        signal.signal(signal.SIGINT, signal.default_int_handler)
        streams.enter_template()
        logs.enter_template()
        jupyter.leave_kernel()
        settings.forget_schedulers()
        self._then()
        warnings.resetwarnings()  # the client's filters apply there
        warnings.simplefilter("ignore")

    def _take_over(self) -> None:
        objects.inherit(None)
        # A process drops these at its end, and their finalizers are the client's to run.
        self._variables = [dict(vars(sys.modules[name])) for name in ("__main__", "sys")]
        os.dup2(empty := os.open(os.devnull, os.O_RDONLY), 0)
        os.close(empty)

    def enter_process(self, number: object) -> None:
        """The number is the same in every run, and no other process's."""
        if self._on_child is not None:
            signal.signal(signal.SIGCHLD, self._on_child)

    def flush_files(self) -> None:
        """At a process's end."""


class Fork(PlainFork):
    """One that is taken only where it is safe. With `reseeds`, no two processes share a stream."""

    def __init__(self, share: int, *, reseeds: bool = True) -> None:
        """`share` is the number of CPUs for each process."""
        super().__init__(self._limit_threads)
        self._share, self._reseeds = share, reseeds
        self._pools = cpus.ThreadPools()

    def __enter__(self) -> Self:
        threads.check_python_threads()
        if not output.writing.acquire(timeout=_WRITE_SECONDS):
            raise UnsafeFork("a write of a task's output is blocked")
        try:
            threads.check_native_threads(self._pools)
            self.surroundings, self.time = surroundings.current(), time.time_ns()
            self._objects = objects.Objects()
            self._descriptors = Descriptors(self._objects)
            self._generators = Generators(self._objects)
        except BaseException as error:
            output.writing.release()
            if isinstance(error, OSError):
                raise UnsafeFork(f"this process cannot be examined ({error})") from error
            raise
        return self

    def __exit__(self, *_: object) -> None:
        output.writing.release()
        super().__exit__()

    def _take_over(self) -> None:
        objects.inherit(self._objects)
        self._objects.renew_locks()
        self._descriptors.enter_template()

    def enter_process(self, number: object) -> None:
        self._descriptors.enter_process()
        if self._reseeds:
            self._generators.enter_process(number)
        super().enter_process(number)

    def flush_files(self) -> None:
        self._descriptors.flush()

    def _limit_threads(self) -> None:
        chosen = settings.chosen_torch_threads()
        cpus.limit_cpus(self._share)
        self._pools.follow_variables(may_add=False)
        if chosen:
            sys.modules["torch"].set_num_threads(chosen)
        self._pools.stop()  # OpenBLAS starts its threads when it is given a number
