"""An inbox with a thread that reads it, runs posted work and keeps time.

A caller that is waiting anyway may take the reading over for a moment. That saves waking the
thread, which would then have to wake the caller.
"""

from __future__ import annotations

import collections
import contextlib
import heapq
import itertools
import logging
import math
import os
import select
import threading
import time
from collections.abc import Callable

from zrt.calls.launch import descriptors
from zrt.framework import interrupts
from zrt.framework.errors import CancelledError
from zrt.transport.endpoint import Envelope, Inbox

TAKE_OVER_SECONDS = 0.002  # signal handlers wait this long at most
_MAX_READS_IN_A_ROW = 256  # then the timers get their turn
_MAX_SLEEP_SECONDS = 3600.0
_log = logging.getLogger(__name__)


class Mailbox:
    def __init__(
        self, inbox: Inbox, on_message: Callable[[Envelope], None], on_alarm: Callable[[], None]
    ) -> None:
        self.address = inbox.address
        self._inbox = inbox
        self._on_message = on_message
        self._on_alarm = on_alarm
        self._alarm_at = math.inf
        self._posted: collections.deque[Callable[[], object]] = collections.deque()
        self._timers: list[tuple[float, int, Callable[[], object]]] = []  # a heap
        self._pipes: dict[int, Callable[[], object]] = {}
        self._numbers = itertools.count()
        self._reading = threading.Lock()
        self._waking = interrupts.RLock()
        self._is_closed = False
        self._socket = inbox.fileno()
        self._wake = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        descriptors.keep_from_forks(self._wake)
        self._epoll = select.epoll()
        self._epoll.register(self._wake, select.EPOLLIN)
        self._epoll.register(self._socket, select.EPOLLIN)

    def start(self) -> None:
        self.thread = interrupts.start_thread("zrt-calls", self._run)

    def watch_pipe(self, pipe: int, work: Callable[[], object]) -> None:
        """Run it on the thread whenever something has been written."""
        self._pipes[pipe] = work
        self._epoll.register(pipe, select.EPOLLIN)

    def post(self, work: Callable[[], object]) -> None:
        """Run it on the thread. Any thread may post, with any lock held, and so may a finalizer."""
        self._posted.append(work)
        self._wake_thread()

    def after(self, seconds: float, work: Callable[[], object]) -> None:
        timer = time.monotonic() + seconds, next(self._numbers), work
        self.post(lambda: heapq.heappush(self._timers, timer))

    def alarm_by(self, moment: float) -> None:
        """See that `on_alarm` is called then, or sooner. One thread at a time may call this."""
        if moment < self._alarm_at:
            self._alarm_at = moment
            if threading.current_thread() is not self.thread:
                self._wake_thread()

    def read_until(
        self, condition: Callable[[], object], *, spin: bool, drain: bool = False
    ) -> None:
        """Read on this thread, for a moment at most. `drain` also takes what else has come."""
        with interrupts.deferred():  # or a message could be read and lost
            if not self._reading.acquire(blocking=False):
                return
            try:
                if self._is_closed:
                    return
                self._epoll.modify(self._socket, 0)
                try:
                    end = time.monotonic() + TAKE_OVER_SECONDS
                    while not condition() and (left := end - time.monotonic()) > 0:
                        if (envelope := self._inbox.receive(left, spin=spin)) is not None:
                            self._on_message(envelope)
                    while drain and time.monotonic() < end and (envelope := self._inbox.receive(0)):
                        self._on_message(envelope)
                finally:
                    self._epoll.modify(self._socket, select.EPOLLIN)
                    if self._inbox.has_message():  # its descriptor tells only of changes
                        self._wake_thread()
            except (CancelledError, FileNotFoundError):  # the inbox is closed
                pass
            finally:
                self._reading.release()

    def close(self) -> None:
        with self._waking:
            if not self._is_closed:
                self._is_closed = True
                os.eventfd_write(self._wake, 1)
        if threading.current_thread() is not self.thread:
            self.thread.join()

    def abandon(self) -> None:
        """In a forked child, which shares the selector with its parent."""
        self._is_closed = True
        self._waking = interrupts.RLock()
        self._epoll.close()

    def _wake_thread(self) -> None:
        with self._waking:
            if not self._is_closed:
                os.eventfd_write(self._wake, 1)

    def _run(self) -> None:
        while not self._is_closed:
            try:
                self._serve()
            except Exception:
                _log.exception("A message to %s could not be handled", self.address)
        with self._reading, self._waking:
            self._inbox.close()
            self._epoll.close()
            descriptors.close(self._wake)
            self._posted.clear()
            self._timers.clear()
            self._pipes.clear()

    def _serve(self) -> None:
        # Messages come first, so that a process's last words precede the news of its death.
        posted = len(self._posted)
        is_empty = self._read_some()
        for _ in range(posted):
            self._posted.popleft()()
        now, timers = time.monotonic(), self._timers
        while timers and timers[0][0] <= now:
            heapq.heappop(timers)[2]()
        if self._alarm_at <= now:
            self._alarm_at = math.inf
            self._on_alarm()
        if is_empty and not self._posted:
            due = min(self._alarm_at, timers[0][0] if timers else math.inf)
            wait = min(max(due - time.monotonic(), 0), _MAX_SLEEP_SECONDS)
            for ready, _ in self._epoll.poll(None if due == math.inf else wait):
                if ready == self._wake:
                    os.eventfd_read(self._wake)
                elif ready in self._pipes and not self._is_closed:
                    os.read(ready, select.PIPE_BUF)
                    self._pipes[ready]()

    def _read_some(self) -> bool:
        """Whether it has read all."""
        with self._reading, contextlib.suppress(CancelledError):
            for _ in range(_MAX_READS_IN_A_ROW):
                if (envelope := self._inbox.receive(0)) is None:
                    return True
                self._on_message(envelope)
            return False
        return True
