"""Running work that may be slow off the connection's thread, which keeps the deadlines."""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import time
from collections.abc import Callable

from zrt.framework import interrupts

_log = logging.getLogger(__name__)


class WorkQueue:
    """Runs work in order on one thread, which is started at first use.

    With `max_delay`, a new thread takes over when work waits that many seconds behind one item.
    """

    def __init__(self, name: str, max_delay: float | None = None) -> None:
        self._name = name
        self._max_delay = max_delay
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._wake_monitor: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._starting = interrupts.RLock()
        self._started = False
        self._monitor_is_idle = False
        self._generation = self._taken = 0

    def put(self, work: Callable[[], object]) -> None:
        if not self._started:
            self.start()
        self._work.put(work)
        if self._monitor_is_idle:
            self._monitor_is_idle = False
            self._wake_monitor.put(None)

    def start(self) -> None:
        """Start the threads now, so that the caller gets the error if there are none to be had."""
        if self._started:
            return
        with interrupts.deferred(), self._starting:
            if not self._started:
                interrupts.start_thread(self._name, self._run)
                if self._max_delay is not None:
                    interrupts.start_thread(f"{self._name}-monitor", self._monitor, self._max_delay)
                self._started = True

    def _run(self) -> None:
        generation = self._generation = self._generation + 1
        while generation == self._generation:
            work = self._work.get()
            self._taken += 1
            try:
                work()
            except BaseException:
                _log.exception("Work on the thread %s failed", self._name)
            del work

    def _monitor(self, max_delay: float) -> None:
        while True:
            taken, was_waiting = self._taken, not self._work.empty()
            time.sleep(max_delay)
            if taken != self._taken:
                continue
            if was_waiting:
                with contextlib.suppress(RuntimeError):  # out of threads: try again
                    interrupts.start_thread(self._name, self._run)
                continue
            # Set before the check, so that `put` either is seen here or sees the flag.
            self._monitor_is_idle = True
            if self._work.empty():
                self._wake_monitor.get()
