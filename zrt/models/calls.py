"""The calls of a model that has several replicas: a driver for the scheduler of calls.

Each replica is one of its processes. One that has lost its state counts as starting until it may
serve again.
"""

from __future__ import annotations

import concurrent.futures
import dataclasses
import itertools
import math
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from zrt.calls import futures
from zrt.calls.deadline import Deadline
from zrt.calls.scheduling.failures import TaskLostError
from zrt.calls.scheduling.scheduler import Scheduler
from zrt.calls.scheduling.tasks import Batch, Process, Result, Settings, Task
from zrt.calls.timers import Timers
from zrt.calls.work_queue import WorkQueue
from zrt.client.run import MAX_STEPS_IN_FLIGHT
from zrt.formats.signatures import Signature
from zrt.framework.errors import ResourceExhaustedError
from zrt.models.replica import Replica
from zrt.models.replica_set import ReplicaSet

_ONCE_MORE = Settings(retries=1)  # these calls only read
_MIN_CHECK_SECONDS = 0.005
# All the work is done here, out of reach of Ctrl-C. A reload may hold one thread up for long.
_work = WorkQueue("zrt-models", max_delay=0.02)


@dataclasses.dataclass(eq=False)
class _Call:
    signature: Signature
    feeds: Mapping[str, Any]
    deadline: Deadline
    step: concurrent.futures.Future[Any] | None = None


class CallQueue:
    def __init__(self, replicas: ReplicaSet) -> None:
        self._replicas = replicas
        self._lock = threading.Lock()
        self._scheduler = Scheduler(self, choose=lambda _, free: free[0])
        self._ids = itertools.count(1)
        self._starting: list[Process] = []
        self._timers = Timers()
        self._check_at = math.inf
        for number in range(len(replicas.replicas)):
            self._scheduler.processes.start(Process(str(number)))
        replicas.on_change = partial(_work.put, partial(self._change, tuple))

    def submit(
        self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline
    ) -> futures.Future[Any]:
        """The caller must not change `feeds` until the future is done."""
        call = _Call(signature, feeds, deadline)
        task = Task(next(self._ids), signature.name, call, settings=_ONCE_MORE)
        cancel = partial(self._change, self._scheduler.act, task, "abort")
        future: futures.Future[Any] = futures.Future(partial(_work.put, cancel))
        task.watchers = [lambda _: _work.put(partial(future.resolve, partial(_result_of, task)))]
        _work.put(partial(self._change, self._add, task))
        return future

    def _change(self, change: Callable[..., object], *arguments: Any) -> None:
        with self._lock:
            change(*arguments)
            while True:
                self._scheduler.dispatch(0)
                if not (able := [p for p in self._starting if self.fits(p)]):
                    return
                for process in able:
                    self._starting.remove(process)
                    self._scheduler.on_started(process)

    def _add(self, task: Task) -> None:
        if (count := len(self._scheduler.unfinished)) >= MAX_STEPS_IN_FLIGHT:
            message = f"{count:,} calls wait already. Wait for some, or use map()."
            self._scheduler.end(task, Result(None, ResourceExhaustedError(message)))
        elif task.outcome is None:
            self._scheduler.add(task)
            self._check_by(task.function.deadline.at)

    def _check_by(self, moment: float | None) -> None:
        if moment is not None and moment < self._check_at:
            self._check_at, wait = moment, max(moment - time.monotonic(), _MIN_CHECK_SECONDS)
            self._timers.after(wait, partial(self._change, self._expire))

    def _expire(self) -> None:
        """A step keeps its own deadline."""
        self._check_at, now = math.inf, time.monotonic()
        timed = [t for t in self._scheduler.unfinished.values() if t.function.deadline.at]
        self._check_by(
            min((at for t in timed if (at := t.function.deadline.at) > now), default=None)
        )
        for task in timed:
            if task.is_waiting() and (deadline := task.function.deadline).at <= now:
                late = deadline.missed("the model, whose replicas are all busy,")
                self._scheduler.end(task, Result(None, late))

    def _replica(self, process: Process) -> Replica:
        return self._replicas.replicas[int(process.place)]

    def _begin(self, process: Process, task: Task, call: _Call) -> None:
        try:
            step = self._replica(process).submit(call.signature, call.feeds, call.deadline)
        except Exception as error:
            step = futures.failed(error)
        call.step = step
        finish = partial(self._change, self._finish, process, step)
        step.add_done_callback(lambda _: _work.put(finish))
        if task.outcome is not None:
            step.cancel()

    def _finish(self, process: Process, step: concurrent.futures.Future[Any]) -> None:
        error = None if step.cancelled() else step.exception()
        is_lost = self._replica(process).failed_by_death(error)
        self._scheduler.on_outcomes(process, [Result(step, TaskLostError("") if is_lost else None)])
        self._scheduler.on_batch_end(process, 0)
        if is_lost:
            self._expire()

    # For the scheduler

    def start(self, process: Process) -> None:
        self._starting.append(process)

    def stop(self, process: Process, how: object) -> None:
        pass

    def fits(self, process: Process, task: Task | None = None) -> bool:
        return self._replicas.can_serve(self._replica(process))

    def send(self, process: Process, batch: Batch) -> None:
        _work.put(partial(self._begin, process, batch.tasks[0], batch.tasks[0].function))

    def recall(self, process: Process, batch: Batch) -> None:
        pass

    def interrupt(self, process: Process, batch: Batch) -> bool:
        if (step := batch.tasks[0].function.step) is not None:
            _work.put(step.cancel)
        return True


def _result_of(task: Task) -> Any:
    assert task.outcome is not None
    if (step := task.outcome.value) is None:
        raise task.outcome.error or AssertionError
    return step.result()
