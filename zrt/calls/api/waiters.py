"""What `concurrent.futures.wait` and `as_completed` need of a future. It is all private API.

They lock a future's `_condition`, read its `_state` and add to its `_waiters`. A task's future
makes those only if it is asked for them, and updates them whenever the lock is taken.
"""

from __future__ import annotations

import collections
import concurrent.futures
import threading
import weakref
from concurrent.futures import _base
from typing import Any, TypeVar

from zrt.calls import futures
from zrt.calls.owner.base import Owner
from zrt.calls.scheduling.tasks import Task
from zrt.framework import interrupts

T = TypeVar("T")


class Waitable(concurrent.futures.Future[T]):
    owner: Owner
    task: Task

    def _gate(self) -> _Gate:
        known = vars(self).get("_known_gate")
        return known or vars(self).setdefault("_known_gate", _Gate(self))  # type: ignore[no-any-return]

    _condition = _waiters = property(_gate)
    _state = property(lambda self: self._gate().state)


class _Gate:
    """Both the lock and the list of waiters."""

    def __init__(self, future: Waitable[Any]) -> None:
        self.state = _base.PENDING
        self._future = weakref.ref(future)
        self._lock = interrupts.RLock()
        self._waiters: list[Any] = []
        self._is_watching = False

    def acquire(self) -> None:
        self._lock.acquire()
        future = self._future()
        if future is not None and not future.owner.is_guest:
            future.owner.expect(future.task)
        if future is not None and self.state == _base.PENDING and future.task.outcome is not None:
            self.state = _base.CANCELLED_AND_NOTIFIED if future.cancelled() else _base.FINISHED
            for waiter in self._waiters:
                if future.cancelled():
                    waiter.add_cancelled(future)
                # Only unpickling tells whether a value is sound.
                elif getattr(waiter, "stop_on_exception", False) and future.exception() is not None:
                    waiter.add_exception(future)
                else:
                    waiter.add_result(future)

    def release(self, *_: object) -> None:
        self._lock.release()

    __enter__, __exit__ = acquire, release

    def append(self, waiter: Any) -> None:
        self._waiters.append(waiter)
        if (future := self._future()) is None or self.state != _base.PENDING:
            return
        if future.owner.is_guest:
            if not isinstance(waiter.event, _GuestEvent):
                waiter.event = _GuestEvent(future.owner, waiter)
            waiter.event.tasks.append(future.task)
        if not self._is_watching:
            self._is_watching = True
            futures.results.start()
            future.owner.watch(future.task, self._on_end)

    def remove(self, waiter: Any) -> None:
        self._waiters.remove(waiter)

    def __len__(self) -> int:
        return len(self._waiters)

    def __bool__(self) -> bool:
        return True

    def _on_end(self, _: Task) -> None:
        """On another thread, since Ctrl-C may have left the lock held."""
        futures.results.put(lambda: (self.acquire(), self.release()))  # type: ignore[func-returns-value]


class _GuestEvent(threading.Event):
    """In a task, a wait must give up the task's place."""

    def __init__(self, owner: Owner, waiter: Any) -> None:
        super().__init__()
        self.tasks: collections.deque[Task] = collections.deque()
        self._owner = owner
        self._needs_all = not getattr(waiter, "stop_on_exception", True)

    def set(self) -> None:
        super().set()
        self._owner.wake_waiters()

    def wait(self, timeout: float | None = None) -> bool:
        return self._owner.wait_until(self.is_set, timeout, self.tasks, needs_all=self._needs_all)
