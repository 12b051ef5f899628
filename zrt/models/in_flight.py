"""Waiting for the calls that have started."""

from __future__ import annotations

import contextlib
import queue
from concurrent.futures import Future
from typing import Any

from zrt.calls.deadline import Deadline
from zrt.framework import interrupts


class InFlight:
    """It takes no lock, so Ctrl-C cannot leave one held. A plain call does this:

    try:
        in_flight.add(call := object())
        ...
    finally:
        in_flight.discard(call)
        in_flight.notify()
    """

    def __init__(self) -> None:
        self._calls: set[object] = set()
        self._waiters: set[queue.SimpleQueue[None]] = set()
        # The set's own methods: no interrupt comes between the start of a `finally` and a C call.
        self.add, self.discard = self._calls.add, self._calls.discard

    def notify(self) -> None:
        if self._waiters:
            for waiter in list(self._waiters):
                waiter.put(None)

    def track(self, future: Future[Any]) -> None:
        self.add(future)
        future.add_done_callback(self._end)

    def wait(self, deadline: Deadline) -> None:
        """The caller sees to it that no more calls start."""
        waiter: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self._waiters.add(waiter)
            while any(not (isinstance(c, Future) and c.done()) for c in list(self._calls)):
                if deadline.remaining() == 0:
                    raise deadline.missed("the model's earlier calls")
                with contextlib.suppress(queue.Empty):  # Ctrl-C may have prevented a `notify`
                    waiter.get(timeout=interrupts.SIGNAL_CHECK_SECONDS)
        finally:
            self._waiters.discard(waiter)

    def _end(self, future: Future[Any]) -> None:
        self.discard(future)
        self.notify()
