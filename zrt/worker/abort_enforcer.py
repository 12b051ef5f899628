"""Ending user code that runs on after its step was aborted.

It would burn a core, and keep its function from every later step. Code that also holds the GIL
silences the whole worker, which the master then replaces.
"""

from __future__ import annotations

import ctypes
import queue
import threading
import time

from zrt.protocol.limits import grace_seconds


class StepInterrupted(BaseException):
    """Not an Exception, so that a retry loop does not swallow it."""


class AbortEnforcer:
    def __init__(self) -> None:
        self._grace = grace_seconds()
        self._due: queue.SimpleQueue[tuple[float, set[int]]] = queue.SimpleQueue()
        self._started = threading.Lock()

    def watch(self, threads: set[int]) -> None:
        """Interrupt the threads that are still in this set after the grace period."""
        self._due.put((time.monotonic() + self._grace, threads))
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._run, name="zrt-abort-enforcer", daemon=True).start()

    def _run(self) -> None:
        never = threading.Event()
        while True:
            moment, threads = self._due.get()
            if threads:
                never.wait(min(moment - time.monotonic(), threading.TIMEOUT_MAX))
            for thread in list(threads):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(StepInterrupted)
                )
