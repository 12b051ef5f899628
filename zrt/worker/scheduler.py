"""The threads of a worker.

The thread that receives a message goes on to run the work that it makes ready, since a hand-off
costs more than a small step does. If that work turns out to be slow, a watchdog wakes another
thread to take over the inbox and the queue. Work that may wait says so and is replaced at once, so
waiting takes up no bounded pool.

In an interpreter, the main thread is one of these threads, and some work may run only on it. It
reads the inbox whenever it is free, so that a call too needs no hand-off.
"""

from __future__ import annotations

import collections
import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from zrt.framework.errors import CancelledError
from zrt.framework.interrupts import Interrupted

_TICK_SECONDS = 0.002
_QUIET_TICKS = 10
_IDLE_THREAD_SECONDS = 10.0
_log = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self,
        receive: Callable[[float | None, bool], None],
        prepare_thread: Callable[[], None],
        max_running: int,
    ) -> None:
        """`receive(timeout, spin)` waits for one message and handles it."""
        self._receive = receive
        self._prepare_thread = prepare_thread
        self._max_running = max_running
        self._ready: collections.deque[Callable[[], None]] = collections.deque()
        self._running: set[int] = set()  # threads that compute, rather than wait
        self._inbox = threading.Lock()
        self._tasks_begun = self._messages_read = 0
        self._watched = threading.Event()
        self._parking = threading.Lock()
        self._parked: list[queue.SimpleQueue[None]] = []
        self._for_main: collections.deque[Callable[[], None]] = collections.deque()
        self._main_wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._main_thread: int | None = None
        self._main_is_reading = self._main_is_parked = self._main_was_woken = False
        self._interrupt_reading: Callable[[], object] = lambda: None

    def submit(self, task: Callable[[], None]) -> None:
        self._ready.append(task)
        if not self._watched.is_set():
            self._watched.set()

    def submit_to_main(self, task: Callable[[], None]) -> None:
        self._for_main.append(task)
        if threading.get_ident() != self._main_thread:
            if self._main_is_parked:
                self._main_was_woken = True
                self._main_wakeups.put(None)
            elif self._main_is_reading:
                self._interrupt_reading()

    def run_on_main(self, interrupt_reading: Callable[[], object]) -> NoReturn:
        """Work on this thread. `interrupt_reading` must make `receive` return."""
        self._main_thread, self._interrupt_reading = threading.get_ident(), interrupt_reading
        self._prepare_thread()
        threading.Thread(target=self._watch, name="zrt-watchdog", daemon=True).start()
        while True:
            try:
                self._work_on_main()
            except BaseException:  # such as from a signal handler that user code left behind
                _log.exception("The main thread was interrupted between calls")

    def _work_on_main(self) -> None:
        ready, for_main = self._ready, self._for_main
        while True:
            if ready or for_main:
                try:
                    task = (ready or for_main).popleft()  # results leave before the next call
                except IndexError:
                    continue
                self._tasks_begun += 1
                if not self._watched.is_set():
                    self._watched.set()
                task()
                del task
            # Each flag is set before the last look, so `submit_to_main` is seen or sees the flag.
            elif self._inbox.acquire(blocking=False):
                self._main_is_reading = True
                try:
                    self._read(timeout=0 if for_main else None, spin=self._watched.is_set())
                finally:
                    self._main_is_reading = False
            else:
                self._main_is_parked = True
                if not for_main:
                    self._main_wakeups.get()
                self._main_is_parked = False

    def enter_blocking(self) -> None:
        """Called by a task that may wait: let another thread do this one's share."""
        self._running.discard(threading.get_ident())
        if self._ready or not self._inbox.locked():
            self._wake()

    def run(self) -> NoReturn:
        self._wake()
        self._watch()

    def _watch(self) -> NoReturn:
        """Be the watchdog. It sleeps while the inbox is attended and nothing is queued."""
        while True:
            self._watched.wait()
            quiet = 0
            while quiet < _QUIET_TICKS:
                begun, read = self._tasks_begun, self._messages_read
                time.sleep(_TICK_SECONDS)
                stalled = bool(self._ready) and begun == self._tasks_begun
                deaf = not self._inbox.locked() and read == self._messages_read
                if deaf or (stalled and len(self._running) < self._max_running):
                    self._wake()
                quiet = quiet + 1 if begun == self._tasks_begun and self._at_rest() else 0
            self._watched.clear()
            if not self._at_rest():
                self._watched.set()

    def _at_rest(self) -> bool:
        return self._inbox.locked() and not self._ready

    def _wake(self) -> None:
        with self._parking:
            if self._parked:
                self._parked.pop().put(None)
                return
        try:
            threading.Thread(target=self._serve, name="zrt-runner", daemon=True).start()
        except RuntimeError as error:
            _log.warning("Cannot start a thread: %s", error)

    def _serve(self) -> None:
        self._prepare_thread()
        wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        while True:
            try:
                self._work()
            except Interrupted:  # it came just as its step was leaving this thread
                continue
            except CancelledError:  # the inbox is closed, as the process ends
                return
            except Exception:
                _log.exception("A worker thread failed")
                continue
            if not self._park(wakeups):
                return

    def _work(self) -> None:
        """Run tasks and read messages, until other threads do all that there is to do."""
        me, ready, running = threading.get_ident(), self._ready, self._running
        # A thread that was just woken looks at the inbox first, which a long loop could starve.
        if self._inbox.acquire(blocking=False):
            self._read(timeout=0 if ready else None, spin=False)
        while True:
            while ready and len(running) < self._max_running:
                try:
                    task = ready.popleft()
                except IndexError:
                    break
                self._tasks_begun += 1
                running.add(me)
                try:
                    task()
                finally:
                    running.discard(me)
                    del task
            if self._main_was_woken:  # leave the inbox to it
                self._main_was_woken = False
                self._watched.set()
                return
            if not self._inbox.acquire(blocking=False):
                return
            self._read(timeout=None, spin=self._watched.is_set())

    def _read(self, *, timeout: float | None, spin: bool) -> None:
        try:
            self._receive(timeout, spin)
        finally:
            self._messages_read += 1
            self._inbox.release()

    def _park(self, wakeups: queue.SimpleQueue[None]) -> bool:
        """Sleep until needed. False if that took so long that the thread should end."""
        with self._parking:
            self._parked.append(wakeups)
        try:
            wakeups.get(timeout=_IDLE_THREAD_SECONDS)
        except queue.Empty:
            with self._parking:
                if wakeups in self._parked:
                    self._parked.remove(wakeups)
                    return False
            wakeups.get()
        return True
