"""Futures for work that runs in other processes.

Two threads serve all of a process's futures. One makes results, which may mean copying or
unpickling them, and the other runs done-callbacks. So a callback may wait for other futures in any
way, and neither holds up a connection's thread. If one gets stuck, a new thread takes over.
"""

from __future__ import annotations

import concurrent.futures
import logging
import os
import queue
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from zrt.calls.work_queue import WorkQueue
from zrt.framework import interrupts
from zrt.framework.errors import FailedPreconditionError, OpError

T = TypeVar("T")

PENDING, RUNNING, CANCELLED, FINISHED = range(4)
results = WorkQueue("zrt-results", max_delay=0.02)
_errors = WorkQueue("zrt-errors", max_delay=0.02)
callbacks = WorkQueue("zrt-callbacks", max_delay=0.1)
_log = logging.getLogger(__name__)
_pid = os.getpid()


class Future(concurrent.futures.Future[T]):
    """A standard future that Ctrl-C cannot leave locked, and whose setters run no callbacks.

    The base class's lock is not safe from interrupts, so the methods that users call read a copy
    of its state. `on_cancel` is called once if `cancel()` succeeds, and must be quick.
    """

    def __init__(self, on_cancel: Callable[[], object] | None = None) -> None:
        super().__init__()
        self._pid = _pid
        self._lock = interrupts.RLock()  # taken before the base class's
        self._phase = PENDING
        self._value: Any = None
        self._error: BaseException | None = None
        self._on_cancel = on_cancel
        self._blocked: tuple[queue.SimpleQueue[None], ...] = ()
        self._callbacks: list[Callable[[Any], object]] = []

    def done(self) -> bool:
        with self._lock:
            return self._phase >= CANCELLED

    def cancelled(self) -> bool:
        with self._lock:
            return self._phase == CANCELLED

    def running(self) -> bool:
        with self._lock:
            return self._phase == RUNNING

    def result(self, timeout: float | None = None) -> T:
        self._wait(timeout)
        if self._error is None:
            return self._value  # type: ignore[no-any-return]
        try:
            raise self._error
        finally:
            del self  # or the error's traceback would form a cycle with this future

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return self._error

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[T]], object]) -> None:
        callbacks.start()
        with self._lock:
            if self._phase < CANCELLED:
                self._callbacks.append(fn)
                return
        self._call([fn])

    def cancel(self) -> bool:
        if self._phase != PENDING:
            return self.cancelled()
        with interrupts.deferred():
            with self._lock:
                if self._phase != PENDING:
                    return self._phase == CANCELLED
                super().cancel()
                super().set_running_or_notify_cancel()  # or `wait` would not count it as done
                on_cancel, callbacks = self._on_cancel, self._end(CANCELLED)
            if on_cancel is not None:
                on_cancel()
        self._call(callbacks)
        return True

    # The producer's side. On the main thread, call these inside `interrupts.deferred()`.

    def set_running_or_notify_cancel(self) -> bool:
        """Refuse `cancel()` from now on. False if it came first. It may be called again."""
        with self._lock:
            if self._phase == PENDING:
                self._phase = RUNNING
                super().set_running_or_notify_cancel()
            return self._phase != CANCELLED

    def set_result(self, result: T) -> None:
        with self._lock:
            super().set_result(result)
            self._value = result
            if due := self._end(FINISHED):
                callbacks.put(partial(self._call, due))

    def set_exception(self, exception: BaseException | None) -> None:
        with self._lock:
            super().set_exception(exception)
            self._error = exception
            if due := self._end(FINISHED):
                callbacks.put(partial(self._call, due))

    def resolve(self, produce: Callable[[], T]) -> None:
        """Finish with what `produce` returns or raises, unless the future was cancelled."""
        if not self.set_running_or_notify_cancel():
            return
        try:
            result = produce()
        except OpError as error:
            self.set_exception(error.with_traceback(None))
        except BaseException as error:
            self.set_exception(error)
        else:
            self.set_result(result)

    def resolve_soon(self, produce: Callable[[], T], *, failed: bool = False) -> None:
        """`resolve` on another thread. A `failed` one does not queue behind results."""
        (_errors if failed else results).put(partial(self.resolve, produce))

    def resolve_now(self, produce: Callable[[], T]) -> None:
        """`resolve` with a quick `produce`, on a thread that must not wait and is not the main one.

        The locks of `concurrent.futures.wait` may have been left held by Ctrl-C, so where one of
        them would be needed, this is `resolve_soon`.
        """
        with self._lock:
            if self._condition.acquire(blocking=False):
                try:
                    if not self._waiters:
                        return self.resolve(produce)
                finally:
                    self._condition.release()
        return self.resolve_soon(produce)

    def _end(self, phase: int) -> list[Callable[[Any], object]]:
        self._phase, self._on_cancel = phase, None
        for wake in self._blocked:
            wake.put(None)
        callbacks, self._callbacks = self._callbacks, []
        return callbacks

    def _wait(self, timeout: float | None) -> None:
        if self._phase < CANCELLED:
            if self._pid != _pid:
                raise FailedPreconditionError("This future was inherited through a fork.")
            wake: queue.SimpleQueue[None] = queue.SimpleQueue()
            try:
                with self._lock:
                    self._blocked += (wake,)
                if self._phase < CANCELLED:
                    interrupts.take(wake, timeout)
            except queue.Empty:
                if not self.done():
                    raise TimeoutError from None
            finally:
                if self._phase < CANCELLED:
                    with self._lock:
                        self._blocked = tuple([one for one in self._blocked if one is not wake])
        if self._phase == CANCELLED:
            raise concurrent.futures.CancelledError

    def _call(self, callbacks: list[Callable[[Any], object]]) -> None:
        for callback in callbacks:
            try:
                callback(self)
            except Exception:
                _log.exception("A future's callback failed")


def failed(error: Exception) -> concurrent.futures.Future[Any]:
    """The future of work that could not start."""
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_exception(error)
    return future


def _note_fork() -> None:
    global _pid
    _pid = os.getpid()


os.register_at_fork(after_in_child=_note_fork)
