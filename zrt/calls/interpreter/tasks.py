"""An interpreter that runs an executor's tasks, or is one of its actors."""

from __future__ import annotations

import time
from typing import Any, NoReturn

from zrt.calls import journal, protocol
from zrt.calls.interpreter.process import UserProcess
from zrt.calls.journal import Journal
from zrt.calls.protocol import Outcome, RunTasks, Task
from zrt.framework import cpus, errors
from zrt.framework.dtypes import Array
from zrt.framework.failure import Failure
from zrt.framework.interrupts import Interrupted
from zrt.transport.endpoint import Address, Endpoint, Envelope
from zrt.transport.shm import memory
from zrt.values import exceptions, packing, payloads, serialization
from zrt.values.payloads import Payload
from zrt.values.program.parts import Part

_BATCH_NANOSECONDS = 10_000_000  # then it gives the rest back, for whoever is free


class TaskInterpreter:
    def __init__(
        self, endpoint: Endpoint, name: str, worker: Address, process: UserProcess, record: Journal
    ) -> None:
        self._endpoint = endpoint
        self._inbox = endpoint.inbox(name, protocol.ForTasks)
        self._worker = worker
        self._process = process
        self._journal = record
        self._owner: Address = ""
        self._parts: dict[str, Part] = {}
        self._pushed: dict[int, list[Array] | errors.OpError] = {}
        self._actor: Any = None
        self._function: tuple[object, Any, object] | None = None  # its payload, it, its manifest
        self._is_stopping = False

    def serve(self) -> NoReturn:
        while not self._is_stopping:
            try:
                self._receive()
            except KeyboardInterrupt:  # a signal that was meant for a task, which has ended
                continue
        self._process.end(self._drop_objects, self._inbox.close)

    def _drop_objects(self) -> None:
        self._actor = self._function = None

    def _receive(self) -> None:
        envelope = self._inbox.receive(spin=True)
        assert envelope is not None
        message = envelope.message
        if type(message) is RunTasks:
            self._run_batch(message, envelope)
        elif type(message) is protocol.Value:
            try:
                self._pushed[message.value] = _opened(envelope, message.failure)
            except errors.OpError as error:
                self._pushed[message.value] = error
        else:
            self._is_stopping = True

    def _run_batch(self, batch: RunTasks, envelope: Envelope) -> None:
        record, fields, process = self._journal, self._journal.fields, self._process
        record.begin_batch(batch.batch)
        outcomes: list[Outcome] = []
        large: list[Array] = []
        try:
            tensors = self._prepare(batch, envelope)
        except errors.OpError as error:
            outcomes.append(Outcome(None, 0, 0, Failure.of(error)))
        else:
            limit = time.time_ns() + _BATCH_NANOSECONDS
            for task in batch.tasks:
                outcomes.append(outcome := self._run(task, batch, tensors, large))
                # A large result is safe only once it is taken, so no task may risk a crash first.
                is_last = large or outcome.end > limit or task is batch.tasks[-1]
                if is_last or not record.record(outcome) or fields[journal.STOP] == batch.batch:
                    break
            del tensors
        fields[journal.CALLS] += len(outcomes)
        if process.output is not None:
            process.output.finish_call()
        fields[journal.CALL] = 0
        self._reply(batch, outcomes, large)

    def _prepare(self, batch: RunTasks, envelope: Envelope) -> list[Array]:
        process = self._process
        if batch.setup is not None:
            self._owner = batch.setup.owner
            process.adopt(batch.setup)
            if batch.setup.threads is not None:
                cpus.limit_cpus(batch.setup.threads)
        for name in batch.dropped_parts:
            if part := self._parts.pop(name, None):
                process.importer.forget(part)
        tensors = envelope.open()
        if batch.new_parts is not None:
            new = serialization.unpack(
                payloads.as_tensors(payloads.detach(batch.new_parts, tensors))
            )
            self._parts.update((part.id, part) for part in new)
        process.update(batch.surroundings)
        return tensors

    def _reply(self, batch: RunTasks, outcomes: list[Outcome], large: list[Array]) -> None:
        finished = protocol.Finished(batch.owner, self._inbox.address, batch.batch, outcomes)
        last = outcomes[-1]
        try:
            if large and last.failure is None and not self._endpoint.is_local(self._owner):
                value = batch.tasks[len(outcomes) - 1].id
                outcomes[-1] = Outcome(value, last.start, last.end)
                self._endpoint.send(
                    self._worker, protocol.Keep(value, finished, self._owner), large
                )
            else:
                is_quick = last.end - last.start < protocol.QUICK_SECONDS * 1e9
                to = (is_quick and batch.quick_reply_to) or self._owner
                self._endpoint.send(to, finished, large)
        except errors.ResourceExhaustedError as error:
            outcomes[-1] = Outcome(None, last.start, last.end, Failure.of(error))
            self._endpoint.send(self._owner, finished)

    def _run(
        self, task: Task, batch: RunTasks, tensors: list[Array], large: list[Array]
    ) -> Outcome:
        process, start = self._process, time.time_ns()
        doing = "Unpickling the task raised"
        try:
            try:
                process.interruptible = batch.batch
                function, arguments, keywords = self._load(task, batch, tensors)
                doing = "The task raised"
                returned = [function(*arguments, **keywords)]
            finally:
                process.interruptible = 0
                function = arguments = keywords = None
            process.end_if_forked()
            if task.role == "construct":
                self._actor, returned = returned[0], [None]
                self._journal.fields[journal.HAS_STATE] = True
            doing = "Pickling the task's result raised"
            value = packing.plain(returned[0]) or self._pack(returned)
            return Outcome(payloads.attach(value, large), start, time.time_ns())
        except BaseException as error:
            process.interruptible = 0  # again: the signal may have come inside `finally`
            process.end_if_forked(error)
            return self._failure(doing, error, start, large)

    def _pack(self, returned: list[Any]) -> list[Any]:
        draft = packing.Draft(returned.pop(), self._process.exporter, is_result=True)
        return payloads.compact(draft.taken())

    def _failure(self, doing: str, error: BaseException, start: int, large: list[Array]) -> Outcome:
        payload, report = None, exceptions.describe(doing, error)
        if isinstance(error, Interrupted):
            report = errors.CancelledError("The task was interrupted.")
        elif isinstance(error, _LostInput):
            report = error.args[0]
        elif tensors := exceptions.pack(error, self._process.exporter):
            payload = payloads.attach(payloads.compact(tensors), large)
        if isinstance(error, MemoryError) and (refusal := memory.last_refusal()):
            report = report.reworded(f"{refusal}\n{report.message}")
        return Outcome(payload, start, time.time_ns(), Failure.of(report))

    def _load(self, task: Task, batch: RunTasks, tensors: list[Array]) -> tuple[Any, Any, Any]:
        """The function comes last, so that the globals are those that it was sent with."""
        if not task.inputs:
            arguments, keywords = self._unpack(task.arguments, tensors)
            return self._function_of(task, batch, tensors), arguments, keywords
        packed = [self._await(payload, tensors) for payload in task.inputs]
        self._pushed.clear()
        if lost := [value for value in packed if isinstance(value, errors.OpError)]:
            raise _LostInput(lost[0])
        with packing.inputs_being([self._unpack_value(packed.pop(0)) for _ in task.inputs]):
            arguments, keywords = self._unpack(task.arguments, tensors)
            return self._function_of(task, batch, tensors), arguments, keywords

    def _function_of(self, task: Task, batch: RunTasks, tensors: list[Array]) -> Any:
        payload, importer = batch.functions[task.function], self._process.importer
        if (known := self._function) and known[0] == payload and known[2] is importer.active:
            function = known[1]
        else:
            function = self._unpack(payload, tensors)
            if isinstance(payload, list) and packing.is_reusable(function):
                self._function = payload, function, importer.active
        return getattr(self._actor, function) if task.role == "method" else function

    def _await(self, payload: Payload, tensors: list[Array]) -> Any:
        """A value that another host keeps comes in a message of its own."""
        if not isinstance(payload, int):
            return payloads.detach(payload, tensors)
        while payload not in self._pushed:
            self._receive()
            if self._is_stopping:
                raise Interrupted
        return self._pushed[payload]

    def _unpack(self, payload: Payload, tensors: list[Array]) -> Any:
        return self._unpack_value(payloads.detach(payload, tensors))

    def _unpack_value(self, value: list[Any]) -> Any:
        return packing.unpack_compact(value, self._process.importer, self._parts)


class _LostInput(Exception):
    pass


def _opened(envelope: Envelope, failure: Failure | None) -> list[Array]:
    if failure is not None:
        raise failure.as_error()
    return envelope.open()
