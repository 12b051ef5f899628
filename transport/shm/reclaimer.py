"""The thread that gives unused memory back, and how long lists are checked."""

from __future__ import annotations

import contextlib
import enum
import errno
import itertools
import logging
import queue
import threading
from collections.abc import Callable
from typing import Any

from zrt.framework import interrupts

_TICK_SECONDS = 1.0
_log = logging.getLogger(__name__)


class ReclaimState(enum.IntEnum):
    """What a round of reclaiming left."""

    EMPTY = 0  # Nothing: the thread ends.
    QUIET = 1  # Only things whose end calls `notify`: the thread sleeps with no timer.
    PENDING = 2  # Things that time or another process will end: look again in a second.


class SpotChecks:
    """Picks a few keys of a dict to look at. Looking at all, each time, would be quadratic."""

    def __init__(self, items: dict[int, Any]) -> None:
        self._items = items
        self._unseen: list[int] = []

    def pick(self, count: int | None) -> list[int]:
        """About `count` keys: the newest, and the next of a round through all. None means all."""
        items = self._items
        if count is None or len(items) <= count:
            return list(items)
        half = count // 2
        if not self._unseen:
            self._unseen = list(reversed(items))
        picked = {*itertools.islice(reversed(items), half), *self._unseen[-half:]}
        del self._unseen[-half:]
        return [key for key in picked if key in items]


class Reclaimer:
    def __init__(self, reclaim: Callable[[], ReclaimState]) -> None:
        self._reclaim = reclaim
        self._wakeups: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._urgent: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._lock = interrupts.RLock()
        self._running: threading.Lock | None = None  # Locked until the thread ends.
        # Runs no Python code and never blocks, so it is safe inside the garbage collector.
        self.notify: Callable[[object], None] = self._wakeups.put

    def start(self) -> None:
        """There is something new to look after."""
        self.notify(None)  # First: the thread clears `_running` before its last look at the queue.
        if self._running is not None:
            return
        with self._lock:
            if self._running is None:
                running = threading.Lock()
                running.acquire()
                # With no thread to be had, the next call tries again.
                with interrupts.deferred(), contextlib.suppress(RuntimeError):
                    interrupts.start_thread("zrt-reclaimer", self._run, running)
                    self._running = running

    def expedite(self, *, wait_for_end: bool = False) -> None:
        if (running := self._running) is not None:
            self.notify(None)
            self._urgent.put(None)
            if wait_for_end and running.acquire(timeout=_TICK_SECONDS):
                running.release()

    def _run(self, running: threading.Lock) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                self._urgent.get(timeout=_TICK_SECONDS)
            for _ in range(self._wakeups.qsize()):
                self._wakeups.get()
            try:
                state = self._reclaim()
            except OSError as error:
                state = ReclaimState.PENDING  # Descriptors may be free again soon.
                if error.errno != errno.EMFILE:
                    _log.warning("Could not give shared memory back: %s", error)
                    state = ReclaimState.QUIET
            if state is ReclaimState.QUIET:
                self._wakeups.get()
            elif state is ReclaimState.EMPTY:
                with self._lock:
                    self._running = None
                    if self._wakeups.empty():
                        running.release()
                        return
                    self._running = running
