"""The calls of a model that has several replicas. Each waits here until a replica is free."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import heapq
import itertools
import threading
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from zrt.calls import futures
from zrt.calls.deadline import Deadline
from zrt.calls.scheduling.dispatch import Dispatcher
from zrt.calls.work_queue import WorkQueue
from zrt.client.run import MAX_STEPS_IN_FLIGHT
from zrt.formats.signatures import Signature
from zrt.framework.errors import ResourceExhaustedError
from zrt.models.replica import Replica
from zrt.models.replica_set import ReplicaSet

# All the work is done here, out of reach of Ctrl-C. A reload may hold one thread up for long.
_work = WorkQueue("zrt-models", max_delay=0.02)


@dataclasses.dataclass(eq=False)
class _Call:
    signature: Signature
    feeds: Mapping[str, Any]
    deadline: Deadline
    future: futures.Future[Any] = dataclasses.field(init=False)
    step: concurrent.futures.Future[Any] | None = None
    may_retry: bool = True  # it only reads, so it may be made once more


class CallQueue:
    def __init__(self, replicas: ReplicaSet) -> None:
        self._replicas = replicas
        self._unready: list[Replica] = []
        self._lock = threading.Lock()
        self._dispatcher: Dispatcher[Replica, int] = Dispatcher()
        self._waiting: dict[int, _Call] = {}
        self._numbers = itertools.count()
        self._deadlines: list[tuple[float, int]] = []  # a heap
        self._timer: threading.Timer | None = None
        for replica in replicas.replicas:
            self._dispatcher.release(replica)
        replicas.on_change = partial(_work.put, self._recheck)

    def submit(
        self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline
    ) -> futures.Future[Any]:
        """The caller must not change `feeds` until the future is done."""
        number, call = next(self._numbers), _Call(signature, feeds, deadline)
        future = call.future = futures.Future(
            partial(_work.put, partial(self._cancel, number, call))
        )
        _work.put(partial(self._add, number, call))
        return future

    def _add(self, number: int, call: _Call) -> None:
        with self._lock:
            if len(self._waiting) >= MAX_STEPS_IN_FLIGHT:
                message = f"{len(self._waiting):,} calls wait already. Wait for some, or use map()."
                _fail(call, ResourceExhaustedError(message))
                return
            self._note_waiting(number, call)
            self._dispatcher.add(number)
        self._start_next()

    def _note_waiting(self, number: int, call: _Call) -> None:
        self._waiting[number] = call
        if call.deadline.at is not None:
            heapq.heappush(self._deadlines, (call.deadline.at, number))
            if self._deadlines[0][1] == number:
                self._set_timer()

    def _recheck(self) -> None:
        with self._lock:
            count = len(self._unready)
            while self._unready:
                self._dispatcher.release(self._unready.pop())
        for _ in range(count):
            self._start_next()

    def _cancel(self, number: int, call: _Call) -> None:
        with self._lock:
            self._waiting.pop(number, None)
        if (step := call.step) is not None:
            step.cancel()

    def _start_next(self) -> None:
        with self._lock:
            while (taken := self._dispatcher.take()) is not None:
                replica, number = taken
                if not self._replicas.can_serve(replica):
                    self._unready.append(replica)
                    self._dispatcher.put_back([number])
                elif (call := self._waiting.pop(number, None)) is not None:
                    break
                else:
                    self._dispatcher.release(replica)  # its call was cancelled, or timed out
            else:
                return
        try:
            step = replica.submit(call.signature, call.feeds, call.deadline)
        except Exception as error:
            step = futures.failed(error)
        call.step = step
        step.add_done_callback(lambda _: _work.put(partial(self._finish, replica, number, call)))
        if call.future.cancelled():
            step.cancel()

    def _finish(self, replica: Replica, number: int, call: _Call) -> None:
        step, call.step = call.step, None
        assert step is not None
        error = None if step.cancelled() else step.exception()
        with self._lock:
            self._dispatcher.release(replica)
            if is_retried := (
                call.may_retry and replica.failed_by_death(error) and not call.future.cancelled()
            ):
                call.may_retry = False
                self._note_waiting(number, call)
                self._dispatcher.put_back([number])
            elif not self._waiting and self._deadlines:
                self._deadlines.clear()
                self._set_timer()
        if not is_retried:
            call.feeds = {}
            call.future.resolve(step.result)
        self._start_next()

    def _set_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._deadlines:
            wait = min(self._deadlines[0][0] - time.monotonic(), threading.TIMEOUT_MAX)
            self._timer = threading.Timer(wait, self._expire)
            self._timer.daemon = True
            self._timer.start()

    def _expire(self) -> None:
        with self._lock:
            now = time.monotonic()
            while self._deadlines and (
                self._deadlines[0][0] <= now or self._deadlines[0][1] not in self._waiting
            ):
                if (call := self._waiting.pop(heapq.heappop(self._deadlines)[1], None)) is not None:
                    _fail(call, call.deadline.missed("the model, whose replicas are all busy,"))
            self._set_timer()


def _fail(call: _Call, error: Exception) -> None:
    if call.future.set_running_or_notify_cancel():
        call.future.set_exception(error)
