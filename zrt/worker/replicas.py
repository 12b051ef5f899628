"""The calls of a `py_func` that has replicas. The node's worker gives each to one that is free.

Each call is a step of its own on the replica, with the worker as its client.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import secrets
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from zrt.calls import protocol
from zrt.calls.scheduling.dispatch import Dispatcher
from zrt.framework import errors
from zrt.framework.graph import Node
from zrt.protocol import messages
from zrt.transport.endpoint import Address, Endpoint, Envelope
from zrt.values import payloads
from zrt.worker.execution import Execution


class _Slot(NamedTuple):
    """Room for one call on a replica."""

    replica: Address
    number: int


@dataclasses.dataclass(eq=False, slots=True)
class _Call:
    execution: Execution
    node: Node
    inputs: list[Any]
    then: Callable[[list[Any]], None]
    slot: _Slot = _Slot("", 0)  # noqa: RUF009

    @property
    def replica(self) -> Address:
        return self.slot.replica

    @property
    def token(self) -> str:
        return str(self.node.attrs["token"])


class ReplicaCalls:
    """Those of one session. Any thread may use it."""

    def __init__(self, endpoint: Endpoint, address: Address, session: int) -> None:
        self._endpoint = endpoint
        self._address = address
        self._session = session
        self._new_id = itertools.count(secrets.randbits(62) + 1).__next__
        self._lock = threading.RLock()
        self._dispatcher: Dispatcher[_Slot, _Call] = Dispatcher(_replica_of, _least_busy)
        self._known: set[Address] = set()
        self._deaths: dict[Address, str] = {}
        self._running: dict[int, _Call] = {}

    def add(
        self, execution: Execution, node: Node, inputs: list[Any], then: Callable[[list[Any]], None]
    ) -> None:
        call = _Call(execution, node, inputs, then)
        replicas = frozenset(execution.assignment.replicas[call.token])
        execution.begin_call(node)
        with self._lock:
            for address in sorted(replicas - self._known - self._deaths.keys()):
                self._known.add(address)
                for number in range(execution.assignment.concurrency[call.token]):
                    self._dispatcher.release(_Slot(address, number))
            self._dispatcher.add(call, replicas)
        self._dispatch()

    def on_report(self, step: int, envelope: Envelope) -> None:
        if (call := self._running.get(step)) is None:
            return
        report, execution = envelope.message, call.execution
        try:
            if isinstance(report, messages.Failed):
                raise report.failure.as_error()
            outputs = envelope.open()
        except errors.OpError as error:
            execution.fail(error)
        else:
            outputs = payloads.unflatten(outputs, report.counts) if report.counts else outputs
            execution.end_call(call.node)
            execution.schedule(call.node, partial(call.then, outputs))
        self.finish(step)

    def finish(self, step: int) -> None:
        """The replica is done with the call."""
        with self._lock:
            if (call := self._running.pop(step, None)) and call.replica not in self._deaths:
                self._dispatcher.release(call.slot)
        self._dispatch()

    def abort(self, execution: Execution) -> None:
        """A replica stays busy until its worker says that the call has ended."""
        for step, call in list(self._running.items()):
            if call.execution is execution:
                worker = execution.assignment.replicas[call.token][call.replica]
                self._endpoint.send(call.replica, messages.Abort(step, None))
                interrupt = protocol.Interrupt(call.replica, step, self._session, self._address)
                self._endpoint.send(worker, interrupt)

    def on_death(self, address: Address, cause: str) -> None:
        with self._lock:
            self._deaths[address] = cause
            for slot in [slot for slot in self._dispatcher.free if slot.replica == address]:
                self._dispatcher.remove(slot)
            steps = [step for step, call in self._running.items() if call.replica == address]
            lost = list(map(self._running.pop, steps))
        for call in lost:
            call.execution.fail(errors.UnavailableError(cause), is_root=True)
        self._dispatch()

    def _dispatch(self) -> None:
        failures: list[tuple[_Call, errors.OpError]] = []
        with self._lock:
            for replicas in list(self._dispatcher.queues) if self._deaths else ():
                if replicas and replicas <= self._deaths.keys():
                    cause = self._deaths[min(map(str, replicas))]
                    calls = self._dispatcher.queues.pop(replicas)
                    failures += [(call, errors.UnavailableError(cause)) for call in calls]
            while (taken := self._dispatcher.take()) is not None:
                slot, call = taken
                try:
                    call.execution.context.check()
                    self._send(slot, call)
                except errors.OpError as error:
                    self._dispatcher.release(slot)
                    failures.append((call, error))
        for call, failure in failures:
            if not call.execution.context.aborted:
                call.execution.fail(failure, is_root=True)

    def _send(self, slot: _Slot, call: _Call) -> None:
        execution, step = call.execution, self._new_id()
        plan, surroundings = execution.header.plan, execution.surroundings
        header = messages.Header(step, plan, self._address, surroundings=surroundings)
        tensors, counts = payloads.flatten(call.inputs)
        start = messages.Start(header, tuple(range(len(counts))), counts)
        self._endpoint.send(slot.replica, start, tensors, tag=step)
        call.slot, call.inputs, self._running[step] = slot, [], call
        if execution.context.aborted:
            self.abort(execution)


def _replica_of(slot: _Slot) -> Address:
    return slot.replica


def _least_busy(_: _Call, free: list[_Slot]) -> _Slot:
    counts = collections.Counter(map(_replica_of, free))
    return max(free, key=lambda slot: counts[slot.replica])
