"""Calling functions later, on one thread."""

from __future__ import annotations

import heapq
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable

_log = logging.getLogger(__name__)


class Timers:
    """The thread is there only while something is due."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count()
        self._is_running = False

    def after(self, seconds: float, work: Callable[[], None]) -> None:
        if seconds == math.inf:
            return
        with self._changed:
            heapq.heappush(self._due, (time.monotonic() + seconds, next(self._numbers), work))
            self._changed.notify()
            if not self._is_running:
                threading.Thread(target=self._run, name="zrt-timers", daemon=True).start()
                self._is_running = True

    def _run(self) -> None:
        while True:
            with self._changed:
                while self._due and (left := self._due[0][0] - time.monotonic()) > 0:
                    self._changed.wait(min(left, threading.TIMEOUT_MAX))
                if not self._due:
                    self._is_running = False
                    return
                work = heapq.heappop(self._due)[2]
            try:
                work()
            except Exception:
                _log.exception("A timer failed")
            del work
