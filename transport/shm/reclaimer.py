"""The thread that gives unused memory back, and the way that long lists are checked."""

from __future__ import annotations

import contextlib
import enum
import logging
import queue
import random
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from zrt.framework import interrupts

T = TypeVar("T")

_TICK_SECONDS = 1.0
_log = logging.getLogger(__name__)
_random = random.Random(0)


class ReclaimState(enum.IntEnum):
    """What a round of reclaiming left."""

    EMPTY = 0  # Nothing: the thread ends.
    QUIET = 1  # Only things whose end calls `notify`: the thread sleeps with no timer.
    PENDING = 2  # Things that time or another process will end: look again in a second.


def spot_check(items: Iterable[T], budget: int | None) -> list[T]:
    """About `budget` items to look at: the newest, and a random stretch of the others.

    Each look is a system call, so looking at all of them every time would be quadratic.
    """
    listed = list(items)
    if budget is None or len(listed) <= budget:
        return listed
    half = budget // 2
    older = listed[:-half]
    start = _random.randrange(len(older))
    return listed[-half:] + older[start : start + half]


class Reclaimer:
    def __init__(self, reclaim: Callable[[], ReclaimState]) -> None:
        self._reclaim = reclaim
        self._wakeups: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._urgent: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._running: threading.Lock | None = None  # Locked until the thread ends.
        # Runs no Python code and never blocks, so it is safe inside the garbage collector.
        self.notify: Callable[[object], None] = self._wakeups.put

    def start(self) -> None:
        """There is something new to look after."""
        with self._lock:
            self.notify(None)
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
                _log.warning("Could not give shared memory back: %s", error)
                state = ReclaimState.QUIET
            if state is ReclaimState.QUIET:
                self._wakeups.get()
            elif state is ReclaimState.EMPTY:
                with self._lock:
                    if self._wakeups.empty():
                        self._running = None
                        running.release()
                        return
