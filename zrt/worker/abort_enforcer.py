"""Ending code that runs on after its step was aborted, on any thread but an interpreter's main one.

Code that also holds the GIL silences the whole process, which is then killed and replaced.
"""

from __future__ import annotations

import contextlib
import ctypes
import threading
from functools import partial

from zrt.calls.limits import grace_seconds
from zrt.calls.timers import Timers
from zrt.framework.interrupts import Interrupted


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
        # Taking one back instead makes Python 3.11 hang in any thread that is profiled or traced.
        with contextlib.suppress(Interrupted), self._lock:
            _take_interrupt()

    def _fire(self, threads: set[int]) -> None:
        with self._lock:
            for thread in list(threads):
                exception = ctypes.py_object(Interrupted)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)


def _take_interrupt() -> None:
    """Python raises a pending exception on entering a function."""
