"""An executor's queue: which task goes to which interpreter, and what its outcome means.

    submit -> waits for its inputs -> waits for a free interpreter -> in a batch -> ended
                                               ^                          |
                                               +-- taken back, or retried +

An interpreter has one batch at a time. If that takes long, its worker is asked to take back the
tasks that have not started. If it dies, its journal tells which task it was running.

Events come in as method calls, messages go out through `send`, and time is an argument. The caller
holds the executor's lock.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from zrt.calls import protocol
from zrt.calls.protocol import InterpreterInfo, Outcome, Setup
from zrt.calls.scheduling.dispatch import Dispatcher
from zrt.framework import errors
from zrt.framework.dtypes import Array
from zrt.pool.batching import Batcher
from zrt.pool.locality import nearest
from zrt.pool.process import Process
from zrt.pool.tasks import Kept, Result, Task, TaskFuture, TaskTimeoutError, broken_pool_error
from zrt.pool.trace import Span
from zrt.transport.endpoint import Address, host_of
from zrt.values import buffers, payloads

_RECALL_SECONDS = 0.02
_DUE_SECONDS = 0.005
_MAX_FAILED_STARTS = 3


class Cluster(Protocol):
    """What a scheduler needs done."""

    owner: int
    address: Address
    setup: Setup

    def send(self, to: Address, message: Any, tensors: list[Array]) -> None: ...
    def start(self, process: Process) -> None: ...
    def stop(self, info: InterpreterInfo) -> None: ...
    def keep(self, worker: Address, value: int) -> Kept: ...
    def quick_reply_to(self, task: Task) -> Address | None: ...
    def death_of(self, worker: Address) -> str | None: ...


class Scheduler:
    def __init__(
        self, cluster: Cluster, initializer: Callable[[], Task] | None, max_tasks: int | None
    ) -> None:
        self.unfinished: dict[int, Task] = {}
        self.finished = 0
        self.failure: BaseException | None = None
        self.processes: set[Process] = set()
        self.by_address: dict[Address, Process] = {}
        self.traces: dict[int, list[Span]] = {}
        self.dispatcher: Dispatcher[Process, Task] = Dispatcher(lambda p: p.task, nearest)
        self._cluster = cluster
        self._initializer = initializer
        self._max_tasks = max_tasks or math.inf
        self._batcher = Batcher()
        self._ids = itertools.count(1)
        self._process_numbers = itertools.count()
        self._size = 0  # the processes that are not actors
        self.start_error: BaseException | None = None  # why some worker has none any more

    def is_sound(self) -> bool:
        """Whether a task that is added later is sure to be noticed."""
        return self.failure is None and self.start_error is None

    def is_idle(self) -> bool:
        """Whether every task has ended, and every initializer."""
        busy = (p for p in list(self.processes) if not p.is_actor and (p.queue or p.running))
        return not self.unfinished and (self.failure is not None or not any(busy))

    # Tasks

    def add(self, task: Task) -> None:
        if task.future is None:  # it was cancelled on the way
            return
        task.id = next(self._ids)
        self.unfinished[task.id] = task
        outcome = Result(None, self.failure) if self.failure else task.actor and task.actor.failure
        for future in task.inputs:
            if future.outcome is None:
                task.missing += 1
                future.dependents = future.dependents or []
                future.dependents.append(task)
            elif future.outcome.error is not None:
                outcome = outcome or future.outcome
        if outcome is not None:
            self.end(task, outcome)
        elif task.actor is not None:
            task.actor.queue.append(task)
        elif not task.missing:
            self.dispatcher.add(task, task.settings.allowed)

    def end(self, task: Task, outcome: Result) -> None:
        """Resolve its future, and release or fail its dependents."""
        ending = [task]
        while ending:
            task = ending.pop()
            if (future := task.future) is None:
                continue
            self.unfinished.pop(task.id, None)
            self.finished += 1
            if task.process is None:  # or its batch may still need them
                task.arguments, task.inputs, task.parts = [], [], ()
            task.future = None
            future.finish(outcome)
            if task.role == "construct" and outcome.error is not None:
                self._lose_actor(task.actor, outcome)
            if future.dependents:
                ending += self._release(future)

    def _release(self, future: TaskFuture[Any]) -> list[Task]:
        """Gives the dependents that fail with it. The others go first, while their data is warm."""
        dependents, future.dependents = future.dependents or [], None
        if future.outcome is None or future.outcome.error is not None:
            return dependents
        for task in reversed(dependents):
            task.missing -= 1
            if not task.missing and task.actor is None and task.future is not None:
                self.dispatcher.put_back([task], task.settings.allowed)
        return []

    def abort(self, task: Task, error: BaseException) -> None:
        process = task.process
        self.end(task, Result(None, error))
        if process is not None and len(process.running) == 1:
            self._interrupt(process)
        elif process is not None:
            self._recall(process)

    def fail_all(self, error: BaseException) -> None:
        self.failure = self.failure or error
        for task in list(self.unfinished.values()):
            self.end(task, Result(None, error))
        self.dispatcher.queues.clear()
        for process in self.by_address.values():
            if process.running:
                self._interrupt(process)

    # Sending batches

    def dispatch(self, now: float) -> None:
        for process in list(self.by_address.values()):
            if not process.batch and (process.queue or process.is_closing):
                self._serve_own_queue(process, now)
        dispatcher = self.dispatcher
        while (taken := dispatcher.take()) is not None:
            process, task = taken
            if task.future is None:
                dispatcher.release(process)
            elif process.has_old_modules(task):
                dispatcher.put_back([task], task.settings.allowed)
                self._replace(process)
            else:
                batch, waiting = [task], dispatcher.queues[task.settings.allowed]
                if waiting:
                    most = min(1 + len(waiting) / self._size, self._max_tasks - process.tasks_run)
                    self._batcher.extend(batch, waiting, int(most))
                self._send(process, batch, now)
        if self.start_error is not None:
            self._fail_stranded(self.start_error)

    def _serve_own_queue(self, process: Process, now: float) -> None:
        queue = process.queue
        while not process.batch and queue and not (queue[0].missing and queue[0].future):
            task = queue.popleft()
            if task.future is not None or task.actor is None:
                batch = [task]
                self._batcher.extend(batch, queue, math.inf if task.actor else 1)
                self._send(process, batch, now)
        if process.is_closing and not queue and not process.batch:
            self._remove(process)

    def _send(self, process: Process, batch: list[Task], now: float) -> None:
        cluster, first, number = self._cluster, batch[0], next(self._ids)
        assert process.info is not None
        try:
            for future in first.inputs:  # a task with a kept input is alone in its batch
                self._recover(future)
            message, tensors, kept = process.message_for(
                batch, cluster.owner, number, cluster.setup, cluster.quick_reply_to(first)
            )
            cluster.send(process.info.address, message, tensors)
            for value in kept:
                push = protocol.Push(cluster.owner, value.id, process.info.address)
                cluster.send(value.worker, push, [])
        except errors.OpError as error:
            process.forget_what_it_has()
            self._take_back(process, batch[1:])
            self._on_outcome(process, first, Result(None, error.with_traceback(None)))
            self._after_batch(process)
            return
        for task in batch:
            task.process = process
        process.batch, process.reported = number, 0
        process.running.extend(batch)
        process.due_by = now + _DUE_SECONDS if self._batcher.is_tiny(first) else 0
        if len(batch) > 1:
            process.recall_at = now + _RECALL_SECONDS
        elif first.settings.timeout is not None:
            process.deadline = now + first.settings.timeout

    def _recover(self, future: TaskFuture[Any]) -> None:
        """If the worker that kept its value has died, the client may have fetched a copy."""
        kept = future.outcome and future.outcome.value
        if isinstance(kept, Kept) and (death := self._cluster.death_of(kept.worker)):
            if kept.fetched is None:
                raise errors.UnavailableError(f"The value of a future was lost. {death}")
            future.outcome = Result(kept.fetched)

    def _take_back(self, process: Process, tasks: Iterable[Task]) -> None:
        for task in reversed(list(tasks)):
            task.process = None
            if task.actor is not None:
                process.queue.appendleft(task)
            elif task.future is not None:
                self.dispatcher.put_back([task], task.settings.allowed)

    # Time

    def wake_at(self) -> float:
        return min([min(p.recall_at, p.deadline) for p in self.by_address.values()] or [math.inf])

    def outcome_due_by(self, now: float) -> float:
        """By when a batch of tiny tasks that is out now should have ended; or infinity."""
        times = [p.due_by for p in self.by_address.values() if p.batch and p.due_by > now]
        return min(times) if times else math.inf

    def on_tick(self, now: float) -> None:
        for process in list(self.by_address.values()):
            if process.recall_at <= now:
                self._recall(process)
            if process.deadline <= now:
                process.deadline, task = math.inf, process.running[0]
                late = f"did not finish within {task.settings.timeout:g} s."
                self.abort(task, TaskTimeoutError(f"The task '{task.function.name}' {late}"))

    def _recall(self, process: Process) -> None:
        cluster, process.recall_at = self._cluster, math.inf
        if info := process.info:
            recall = protocol.Recall(cluster.owner, info.address, process.batch, cluster.address)
            cluster.send(info.worker, recall, [])

    def _interrupt(self, process: Process) -> None:
        cluster = self._cluster
        if info := process.info:
            where = info.address, process.batch, cluster.owner, cluster.address
            cluster.send(info.worker, protocol.Interrupt(*where, urgent=True), [])

    # Outcomes

    def on_finished(
        self, message: protocol.Finished, tensors: list[Array] | errors.OpError
    ) -> None:
        process = self.by_address.get(message.address)
        if process is None or process.batch != message.batch:
            return
        self._take_outcomes(process, message.outcomes, tensors)
        if not message.running:
            self._take_back(process, process.running)
            self._after_batch(process)
        elif process.running:
            current = process.running.popleft()
            self._take_back(process, process.running)
            process.running = collections.deque([current])
            self._batcher.note(current, _RECALL_SECONDS)
            if current.future is None:
                self._interrupt(process)

    def _take_outcomes(
        self, process: Process, outcomes: list[Outcome], tensors: list[Array] | errors.OpError
    ) -> None:
        info, new = process.info, outcomes[process.reported :]
        assert info is not None
        host = host_of(info.address)
        process.reported += len(new)
        for outcome in new:
            task = process.running.popleft()
            task.process = None
            error = outcome.failure.as_error() if outcome.failure else None
            value: Any = outcome.payload
            if isinstance(value, int):
                value = self._cluster.keep(info.worker, value)
            elif isinstance(value, dict) and isinstance(tensors, errors.OpError):
                value, error = None, error or tensors
                if isinstance(error, errors.UnavailableError) and self._retry(task):
                    continue
            elif isinstance(value, dict):
                value = self._own(payloads.detach(outcome.payload, tensors))  # type: ignore[arg-type]
            if not outcome.start:
                process.forget_what_it_has()
            for trace in self.traces.values() if outcome.start else ():
                trace.append(Span(task.function.name, info, outcome.start, outcome.end))
            self._on_outcome(process, task, Result(value, error, host))
        if new:
            self._batcher.note(task, (new[-1].end - new[0].start) / len(new) / 1e9)

    def _own(self, tensors: list[Array]) -> list[Array]:
        """Holding the memory of each process that has gone would take a descriptor for each."""
        return tensors if self._max_tasks == math.inf else list(map(buffers.copy_of, tensors))

    def _on_outcome(self, process: Process, task: Task, outcome: Result) -> None:
        if task.id:
            process.tasks_run += 1
            self.end(task, outcome)
        elif outcome.error is not None:
            self.fail_all(broken_pool_error(f"The initializer failed. {outcome.error}"))
        else:
            process.failed_starts = 0

    def _after_batch(self, process: Process) -> None:
        process.running.clear()
        process.batch, process.recall_at, process.deadline = 0, math.inf, math.inf
        if process.is_actor or process not in self.processes:
            return
        if process.tasks_run >= self._max_tasks:
            self._replace(process)
        else:
            self.dispatcher.release(process)

    def _retry(self, task: Task) -> bool:
        task.attempts += 1
        may_retry = task.actor is None and task.attempts <= task.settings.retries
        if may_retry:
            self.dispatcher.put_back([task], task.settings.allowed)
        return may_retry

    # Processes

    def start(self, process: Process) -> None:
        process.number = next(self._process_numbers)
        self.processes.add(process)
        if not process.is_actor:
            self._size += 1
            if self._initializer is not None:
                process.queue.append(self._initializer())
        self._cluster.start(process)

    def on_started(self, process: Process, info: InterpreterInfo) -> None:
        process.info = info
        if process not in self.processes:
            self._cluster.stop(info)
            return
        self.by_address[info.address] = process
        if not process.is_actor and not process.queue:
            process.failed_starts = 0
            self.dispatcher.release(process)

    def on_start_failed(self, process: Process, error: errors.OpError) -> None:
        process.failed_starts += 1
        may_pass = isinstance(error, errors.UnavailableError)
        if may_pass and process.failed_starts < _MAX_FAILED_STARTS and self.failure is None:
            self._cluster.start(process)
        elif process.is_actor:
            self._lose_actor(process, Result(None, error))
        else:
            self._remove(process)
            self.start_error = error

    def on_gone(self, address: Address, cause: str, progress: protocol.Finished | None) -> None:
        """Without `progress`, its worker died too, and any task of its batch may have run."""
        if (process := self.by_address.get(address)) is None:
            self._fail_receivers(address, cause)
            return
        self._remove(process, is_alive=False)
        suspects = len(process.running)
        if progress is not None:
            has_begun = progress.batch == process.batch
            self._take_outcomes(process, progress.outcomes if has_begun else [], [])
            suspects = min(len(process.running), has_begun)
        lost = [process.running.popleft() for _ in range(suspects)]
        self._take_back(process, process.running)
        for task in lost:
            task.process = None
            if not task.id:
                process.failed_starts += 1
            elif task.future is not None and not self._retry(task):
                error = errors.UnavailableError(
                    f"The task '{task.function.name}' was lost. {cause}"
                )
                self.end(task, Result(None, error))
        if process.is_actor:
            state = errors.FailedPreconditionError(f"The actor's state was lost. {cause}")
            self._lose_actor(process, Result(None, state))
        elif process.failed_starts >= _MAX_FAILED_STARTS:
            reason = f"The initializer failed {_MAX_FAILED_STARTS} times. {cause}"
            self.fail_all(broken_pool_error(reason))
        else:
            self._start_after(process)

    def on_unreachable(self, address: Address, cause: str) -> None:
        """A message to or from it was lost, so nothing is known of its batch."""
        if (process := self.by_address.get(address)) and (info := process.info):
            self.on_gone(address, cause, None)
            self._cluster.stop(info)

    def _fail_receivers(self, worker: Address, cause: str) -> None:
        """Tasks that wait for a value from this worker would wait for ever."""
        for process in list(self.by_address.values()):
            for task in list(process.running)[:1]:
                values = (future.outcome and future.outcome.value for future in task.inputs)
                if any(isinstance(value, Kept) and value.worker == worker for value in values):
                    lost = errors.UnavailableError(f"The value of a future was lost. {cause}")
                    self.abort(task, lost)

    def _lose_actor(self, actor: Process, outcome: Result) -> None:
        if actor.failure is None:
            actor.failure = outcome
            self._remove(actor)
            while actor.queue:
                self.end(actor.queue.popleft(), outcome)

    def _fail_stranded(self, error: BaseException) -> None:
        tasks = {process.task for process in self.processes if not process.is_actor}
        for allowed in list(self.dispatcher.queues):
            if not (tasks if allowed is None else tasks & allowed):
                for task in self.dispatcher.queues.pop(allowed):
                    self.end(task, Result(None, error))

    def _replace(self, process: Process) -> None:
        self._remove(process)
        self._start_after(process)

    def _start_after(self, old: Process) -> None:
        if self.failure is None:
            new = Process(old.task)
            new.failed_starts = old.failed_starts
            self.start(new)

    def _remove(self, process: Process, *, is_alive: bool = True) -> None:
        if process not in self.processes:
            return
        self.processes.remove(process)
        self._size -= not process.is_actor
        self.dispatcher.remove(process)
        if process.info is not None:
            del self.by_address[process.info.address]
            if is_alive:
                self._cluster.stop(process.info)
