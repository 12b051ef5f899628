"""The calls of a `py_func` that has replicas: a driver for the scheduler of calls.

The node's worker has the scheduler. Each of its processes is room for one call on a replica, and
each call is a step of its own there, with the worker as its client.
"""

from __future__ import annotations

import collections
import itertools
import os
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from zrt.calls import protocol
from zrt.calls.scheduling.scheduler import Scheduler
from zrt.calls.scheduling.tasks import Batch, Process, Result, Settings, Task
from zrt.framework import errors
from zrt.framework.graph import Node
from zrt.protocol import messages
from zrt.transport.endpoint import Address, Endpoint, Envelope
from zrt.values import payloads
from zrt.worker.execution import Execution

_ABORTED = errors.CancelledError("The step was aborted.")


class _Call(NamedTuple):
    execution: Execution
    node: Node
    then: Callable[[list[Any]], None]


class ReplicaCalls:
    """Those of one session. Any thread may use it. A task's id is that of its step."""

    def __init__(self, endpoint: Endpoint, address: Address, session: int) -> None:
        self._endpoint = endpoint
        self._address = address
        self._session = session
        self._new_id = itertools.count(int.from_bytes(os.urandom(7)) + 1).__next__
        self._lock = threading.RLock()
        self._scheduler = Scheduler(self, choose=_least_busy)
        self._workers: dict[Address, Address] = {}  # by replica
        self._deaths: dict[Address, str] = {}
        self._running: dict[int, Process] = {}
        self._unfinished: dict[Execution, set[Task]] = {}
        self._ended: list[tuple[_Call, Result]] = []

    def add(
        self, execution: Execution, node: Node, inputs: list[Any], then: Callable[[list[Any]], None]
    ) -> None:
        replicas = execution.assignment.replicas[node.attrs["token"]]
        call, settings = _Call(execution, node, then), Settings(allowed=frozenset(replicas))
        task = Task(self._new_id(), node.name, call, inputs, settings=settings)
        task.watchers = [partial(self._on_end, call)]
        execution.begin_call(node)
        self._change(self._add, task, execution, replicas)

    def on_report(self, step: int, envelope: Envelope) -> None:
        if step in self._running:
            report = envelope.message
            try:
                if isinstance(report, messages.Failed):
                    raise report.failure.as_error()
                outputs = envelope.open()
                outputs = payloads.unflatten(outputs, report.counts) if report.counts else outputs
            except errors.OpError as error:
                self.finish(step, Result(report, error))
            else:
                self.finish(step, Result(outputs))

    def finish(self, step: int, outcome: Result | None = None) -> None:
        """The replica is done with the call."""
        self._change(self._finish, step, outcome or Result(None, _ABORTED))

    def abort(self, execution: Execution) -> None:
        """A replica stays busy until its worker says that the call has ended."""
        if execution in self._unfinished:
            self._change(self._abort, execution)

    def on_death(self, address: Address, cause: str) -> None:
        self._change(self._lose, address, cause)

    def _change(self, change: Callable[..., None], *arguments: Any) -> None:
        with self._lock:
            change(*arguments)
            self._scheduler.dispatch(0)
            ended, self._ended = self._ended, []
        for (execution, node, then), outcome in ended:
            if not isinstance(outcome.error, errors.OpError):
                execution.end_call(node)
                execution.schedule(node, partial(then, outcome.value))
            elif not execution.context.aborted:  # an error that no replica reported begins here
                execution.fail(outcome.error, is_root=outcome.value is None)

    def _add(self, task: Task, execution: Execution, replicas: Mapping[Address, Address]) -> None:
        for address in sorted(replicas.keys() - self._workers.keys()):
            self._workers[address] = replicas[address]
            for _ in range(execution.assignment.concurrency[task.function.node.attrs["token"]]):
                self._scheduler.processes.start(slot := Process(address, is_replaced=False))
                self._scheduler.on_started(slot)
            if address in self._deaths:
                self._lose(address, self._deaths[address])
        self._unfinished.setdefault(execution, set()).add(task)
        self._scheduler.add(task)
        if execution.context.aborted:
            self._abort(execution)

    def _finish(self, step: int, outcome: Result) -> None:
        if (slot := self._running.pop(step, None)) is not None and slot.batches:
            self._scheduler.on_outcomes(slot, [outcome])
            self._scheduler.on_batch_end(slot, 0)

    def _abort(self, execution: Execution) -> None:
        for task in list(self._unfinished.get(execution, ())):
            self._scheduler.abort(task, _ABORTED)

    def _lose(self, address: Address, cause: str) -> None:
        self._deaths[address] = cause
        self._running = {step: one for step, one in self._running.items() if one.place != address}
        for slot in [one for one in self._scheduler.processes.all if one.place == address]:
            self._scheduler.on_gone(slot, cause, 1)

    def _on_end(self, call: _Call, task: Task) -> None:
        assert task.outcome is not None
        self._ended.append((call, task.outcome))
        (others := self._unfinished[call.execution]).discard(task)
        if not others:
            del self._unfinished[call.execution]

    # For the scheduler. The master starts and stops the replicas.

    def start(self, process: Process) -> None:
        pass

    def stop(self, process: Process, how: object) -> None:
        pass

    def fits(self, process: Process, task: Task) -> bool:
        return True

    def send(self, process: Process, batch: Batch) -> None:
        task = batch.tasks[0]
        execution: Execution = task.function.execution
        execution.context.check()
        plan, surroundings = execution.header.plan, execution.surroundings
        header = messages.Header(task.id, plan, self._address, surroundings=surroundings)
        tensors, counts = payloads.flatten(task.arguments)
        start = messages.Start(header, tuple(range(len(counts))), counts)
        self._endpoint.send(process.place, start, tensors, tag=task.id)
        task.arguments, self._running[task.id] = None, process

    def recall(self, process: Process, batch: Batch) -> None:
        pass

    def interrupt(self, process: Process, batch: Batch) -> bool:
        replica, step = process.place, batch.tasks[0].id
        self._endpoint.send(replica, messages.Abort(step, None))
        interrupt = protocol.Interrupt(replica, step, self._session, self._address)
        self._endpoint.send(self._workers[replica], interrupt)
        return True


def _least_busy(_: Task, free: list[Process]) -> Process:
    counts = collections.Counter(slot.place for slot in free)
    return max(free, key=lambda slot: counts[slot.place])
