"""Ending code that runs on after its step was aborted, on any thread but an interpreter's main one.

Code that also holds the GIL silences the whole process, which is then killed and replaced.
"""

from __future__ import annotations

import ctypes
import threading
from functools import partial

from zrt.protocol.limits import grace_seconds
from zrt.worker.timers import Timers


class StepInterrupted(BaseException):
    """Not an Exception, so that a retry loop does not swallow it."""


class AbortEnforcer:
    def __init__(self, timers: Timers) -> None:
        self.grace = grace_seconds()
        self._timers = timers
        self._lock = threading.Lock()

    def watch(self, threads: set[int], seconds: float | None = None) -> None:
        """Interrupt the threads that are still in this set after that time, or the grace period."""
        self._timers.after(self.grace if seconds is None else seconds, partial(self._fire, threads))

    def settle(self) -> None:
        """After leaving a watched set: no interrupt that was meant for that step comes later."""
        with self._lock:
            _raise_in(threading.get_ident(), None)

    def _fire(self, threads: set[int]) -> None:
        with self._lock:
            for thread in list(threads):
                _raise_in(thread, StepInterrupted)


def _raise_in(thread: int, kind: type[BaseException] | None) -> None:
    """None takes back an exception that the thread has not yet noticed."""
    exception = None if kind is None else ctypes.py_object(kind)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)
