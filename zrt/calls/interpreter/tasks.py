"""An interpreter that runs an executor's tasks, or is one of its actors."""

from __future__ import annotations

import contextvars
import logging
import sys
import time
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, NoReturn

from zrt.calls import journal, packer, protocol
from zrt.calls.interpreter.generators import Generator, Loop
from zrt.calls.interpreter.loading import Loader
from zrt.calls.interpreter.process import UserProcess
from zrt.calls.journal import Journal
from zrt.calls.memory.entries import MIN_BYTES
from zrt.calls.owner import base, directory
from zrt.calls.protocol import Outcome, RunTasks, Task
from zrt.calls.status.file import ITEM, OWNER
from zrt.framework import errors
from zrt.framework.dtypes import Array
from zrt.framework.failure import Failure
from zrt.framework.interrupts import Interrupted
from zrt.transport.endpoint import Address, Endpoint, Envelope
from zrt.transport.shm import memory
from zrt.values import exceptions, packing, payloads
from zrt.values.payloads import Payload

_BATCH_NANOSECONDS = 10_000_000  # then it gives the rest back, for whoever is free
_SLOW_TO_FREE_BYTES = 32 << 20  # glibc gives a block of this size back to the system at once
_SEND_SECONDS = 0.0002
_SPECIAL = frozenset({GeneratorType, AsyncGeneratorType, CoroutineType})


class _Run:
    """A batch that has begun."""

    __slots__ = (
        "batch",
        "doing",
        "is_last",
        "large",
        "outcomes",
        "refs",
        "task",
        "tensors",
    )

    def __init__(self, batch: RunTasks) -> None:
        self.batch = batch
        self.task = batch.tasks[0]
        self.tensors: list[Array] = []
        self.outcomes: list[Outcome] = []
        self.doing = ""
        self.is_last = False  # no other task may begin
        # Of the last result. They are safe only once taken, so no task may risk a crash first.
        self.large: list[Array] = []
        self.refs: list[tuple[int, Any]] = []


class TaskInterpreter:
    def __init__(
        self, endpoint: Endpoint, name: str, worker: Address, process: UserProcess, record: Journal
    ) -> None:
        self._endpoint = endpoint
        self._inbox = endpoint.inbox(name, protocol.ForTasks)
        self.address = self._inbox.address
        self._worker = worker
        self._process = process
        self._journal = journal.own = record
        self._loader = Loader(process)
        self.unpack = self._loader.unpack
        self._owner = protocol.Locator(0, "", "", ())
        self._runs: list[_Run] = []  # each after the first is in the place of a task that waits
        self._context = contextvars.Context()  # as it was before the outermost task
        self._pushed: dict[int, list[Array] | errors.OpError] = {}
        self._generators: dict[int, Generator] = {}
        self._loop = Loop()
        self._actor: Any = None
        self._is_stopping = False
        self._sent_directly: protocol.Finished | None = None

    def serve(self) -> NoReturn:
        while not self._is_stopping:
            try:
                self._receive()
            except KeyboardInterrupt:  # a signal that was meant for a task, which has ended
                continue
        self._process.end(self._drop_objects, self._inbox.close)

    def _drop_objects(self) -> None:
        self._generators.clear()
        self._actor = None
        self._loader.clear()

    def _receive(self) -> None:
        envelope = self._inbox.take()
        message = envelope.message
        if type(message) is RunTasks:
            if message.batch > self._journal.fields[journal.BATCH]:
                self._journal.begin_batch(message.batch)
                self._run_batch(message, envelope)
            elif (sent := self._sent_directly) and sent.batch == message.batch:
                self._endpoint.send(self._owner.address, sent)
        elif type(message) is protocol.Value:
            try:
                if message.failure is not None:
                    raise message.failure.as_error()
                self._pushed[message.value] = envelope.open()
            except errors.OpError as error:
                self._pushed[message.value] = error
        elif type(message) is protocol.Forget:
            self._loader.forget(message.value)
        elif type(message) is protocol.Trim:
            memory.current().trim_unused()
        else:
            self._is_stopping = True

    # For this process's guest, through which tasks use their executor

    @property
    def packer(self) -> packer.Packer:
        return self._loader.packer

    def current_task(self) -> int:
        for run in self._runs[-1:]:
            if run.task.role == "initialize":
                raise errors.FailedPreconditionError("An initializer cannot submit tasks.")
            return run.task.id
        return 0

    def begin_wait(self) -> int:
        for run in self._runs[-1:]:
            if not run.is_last and len(run.batch.tasks) > 1:
                run.is_last = True  # first, so that the batch's loop sees this or is seen
                progress = protocol.Finished(
                    self.address, run.batch.batch, list(run.outcomes), True
                )
                self._endpoint.send(self._owner.address, progress)
            return run.batch.batch
        return 0

    def can_run_in_place(self) -> bool:
        return bool(self._runs) and not self._loop.is_running()

    def run_in_place(self, batch: RunTasks, envelope: Envelope) -> None:
        """With as much stack as any task has, and none of the waiting task's context."""
        limit, depth = sys.getrecursionlimit(), 0
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code is not self._run_batch.__code__:
            frame, depth = frame.f_back, depth + 1
        sys.setrecursionlimit(limit + depth)
        try:
            with self._process.importer.restoring():
                self._context.copy().run(self._run_batch, batch, envelope)
        finally:
            sys.setrecursionlimit(limit)
            self._process.interruptible = self._runs[0].batch.batch
        if self._journal.fields[journal.INTERRUPT] == self._process.interruptible:
            raise Interrupted

    # Batches

    def _run_batch(self, batch: RunTasks, envelope: Envelope) -> None:
        record, fields, process = self._journal, self._journal.fields, self._process
        self._runs.append(run := _Run(batch))
        status, function, begun = process.status, 0, 0
        status.begin(run, batch.names[0], run.task.item)
        try:
            self._prepare(run, envelope)
        except errors.OpError as error:
            run.outcomes.append(Outcome(None, 0, 0, Failure.of(error)))
        else:
            limit, last = time.time_ns() + _BATCH_NANOSECONDS, batch.tasks[-1]
            shown = status.fields
            for task in batch.tasks:
                if task.function != function:
                    status.end(run, len(run.outcomes) - begun)
                    function, begun = task.function, len(run.outcomes)
                    status.begin(run, batch.names[function], task.item)
                run.task, shown[ITEM] = task, task.item
                run.outcomes.append(outcome := self._run(run, task))
                if task is last or run.large or run.refs or outcome.end > limit:
                    break
                if not record.record(outcome) or fields[journal.STOP] == batch.batch or run.is_last:
                    break
        status.end(run, len(run.outcomes) - begun)
        run.tensors = []
        self._runs.pop()
        fields[journal.CALLS] += len(run.outcomes)
        if process.output is not None:
            process.output.finish_call()
        if not self._runs:
            fields[journal.CALL] = 0
        self._reply(run)
        if self._loader.spent:
            if sum([tensor.nbytes for tensor in run.large]) >= _SLOW_TO_FREE_BYTES:
                time.sleep(_SEND_SECONDS)  # unmapping it would hold up ZeroMQ's thread
            self._loader.spent = []

    def _prepare(self, run: _Run, envelope: Envelope) -> None:
        process, batch = self._process, run.batch
        if batch.setup is not None and batch.locator is not None:
            self._owner = batch.locator
            process.status.fields[OWNER] = batch.locator.owner
            directory.set_home(batch.locator, self._endpoint, self)
            process.adopt(batch.setup)
        run.tensors = envelope.open()
        if batch.new_parts is not None or batch.dropped_parts:
            self._loader.take_news(batch, run.tensors)
        process.update(batch.surroundings)
        if len(self._runs) == 1:
            self._context = contextvars.copy_context()

    def _reply(self, run: _Run) -> None:
        outcomes, owner = run.outcomes, self._owner.address
        finished, last = protocol.Finished(self.address, run.batch.batch, outcomes), outcomes[-1]
        if reply_to := run.batch.reply_to:
            is_small = type(last.payload) is list and len(last.payload[0]) < MIN_BYTES
            # What a task has told its executor must get there before its outcome.
            if is_small and not (last.failure or base.owners):
                self._endpoint.send(reply_to, finished)
                self._sent_directly = finished
                self._journal.record(last)
                return
            self._endpoint.send(reply_to, protocol.Finished(self.address, run.batch.batch, []))
        try:
            if run.large and not (last.failure or run.refs or self._endpoint.is_local(owner)):
                outcomes[-1] = Outcome(run.task.id, last.start, last.end)
                keep = protocol.Keep(
                    self._owner.owner, run.task.id, finished, owner, self._owner.limit
                )
                self._endpoint.send(self._worker, keep, run.large)
            else:
                self._endpoint.send(owner, finished, run.large)
        except errors.ResourceExhaustedError as error:
            outcomes[-1] = Outcome(None, last.start, last.end, Failure.of(error))
            self._endpoint.send(owner, finished)

    # Tasks

    def _run(self, run: _Run, task: Task) -> Outcome:
        process, start = self._process, time.time_ns()
        try:
            try:
                process.interruptible = self._runs[0].batch.batch
                returned = [None] if task.role == "resume" else self._call(run, task)
                if task.credit is not None and not self._yield_items(run, task, returned):
                    return Outcome(None, start, time.time_ns())
            finally:
                process.interruptible = 0
            process.end_if_forked()
            if task.role == "construct" or task.role == "initialize":
                self._journal.fields[journal.HAS_STATE] = is_actor = task.role == "construct"
                self._actor, returned = returned[0] if is_actor else None, [None]
            if (value := packing.plain(returned[0])) is not None:
                return Outcome(value, start, time.time_ns())
            run.doing = protocol.PICKLING_RESULT
            payload = self._pack(returned, run.large, run.refs)
            return Outcome(payload, start, time.time_ns(), None, self._own_ids(run.refs))
        except BaseException as error:
            process.interruptible = 0  # again: the signal may have come inside `finally`
            process.end_if_forked(error)
            return self._failure(run, error, start)

    def _call(self, run: _Run, task: Task) -> list[Any]:
        """The arguments are unpacked last, since they were packed last."""
        run.doing, loader = protocol.UNPICKLING_TASK, self._loader
        packed = run.batch.functions[task.function], task.arguments, run.tensors
        if task.inputs:
            with packing.inputs_being(self._inputs(run, task)):
                function, (arguments, keywords) = loader.call(*packed)
        else:
            function, (arguments, keywords) = loader.call(*packed)
        run.doing = "The task raised"
        if task.role == "method":
            function = getattr(self._actor, function if type(function) is str else function[0])
        returned = [function(*arguments, **keywords)]
        if type(returned[0]) in _SPECIAL and task.role != "construct":
            if type(returned[0]) is CoroutineType:
                returned = [self._loop.run(returned.pop())]
            elif task.credit is None and task.role != "initialize":
                raise TypeError(
                    f"'{returned[0].__qualname__}' is a generator. Use iterate() to get its items."
                )
        return returned

    def _inputs(self, run: _Run, task: Task) -> list[Any]:
        packed = [self._await(payload, run.tensors) for payload in task.inputs]
        self._pushed.clear()
        if lost := [value for value in packed if isinstance(value, errors.OpError)]:
            raise _LostInput(lost[0])
        puts = task.puts or [0] * len(packed)
        return [self._loader.input(packed.pop(0), put) for put in puts]

    def _await(self, payload: Payload, tensors: list[Array]) -> Any:
        """A value that another host keeps comes in a message of its own."""
        if not isinstance(payload, int):
            return payloads.detach(payload, tensors)
        while payload not in self._pushed:
            self._receive()
            if self._is_stopping:
                raise Interrupted
        return self._pushed[payload]

    def _pack(
        self, returned: list[Any], large: list[Array], refs: list[tuple[int, Any]]
    ) -> Payload:
        token = packer.noted.set(refs)
        try:
            return payloads.attach(self._loader.pack(returned), large)
        finally:
            packer.noted.reset(token)

    def _own_ids(self, refs: list[tuple[int, Any]]) -> tuple[int, ...]:
        return tuple([named.id for owner, named in refs if owner == self._owner.owner])

    def _yield_items(self, run: _Run, task: Task, returned: list[Any]) -> bool:
        """Until its credit is used. True if the generator has ended."""
        if task.role != "resume":
            self._generators[task.id] = Generator(returned.pop(), self._loop)
            returned.append(None)
        generator, limit = self._generators.pop(task.id), time.time_ns() + _BATCH_NANOSECONDS
        for _ in range(task.credit or 0):
            run.doing = "The generator raised"
            if not (made := generator.next()):
                return True
            self._process.end_if_forked()
            run.doing = "Pickling the generator's item raised"
            if not self._send_item(task, generator, made) or time.time_ns() > limit:
                break
        if task.credit:
            self._generators[task.id] = generator
        else:
            generator.close()
        return not task.credit

    def _send_item(self, task: Task, generator: Generator, made: list[Any]) -> bool:
        """Whether a crash cannot lose it now, so that the generator may go on."""
        large: list[Array] = []
        refs: list[tuple[int, Any]] = []
        payload = packing.plain(made[0]) or self._pack(made, large, refs)
        item = protocol.Item(self.address, task.id, generator.made, payload, self._own_ids(refs))
        generator.made += 1
        if self._process.output is not None:
            self._process.output.finish_call()
        self._endpoint.send(self._owner.address, item, large)
        return not large and not refs and self._journal.record(item)

    def _failure(self, run: _Run, error: BaseException, start: int) -> Outcome:
        payload, report = None, exceptions.describe(run.doing, error)
        run.large.clear()
        self._process.status.failed += 1
        if isinstance(error, Interrupted):
            report = errors.CancelledError("The task was interrupted.")
        elif isinstance(error, _LostInput):
            report = error.args[0]
        elif tensors := exceptions.pack(error, self._process.exporter):
            payload = payloads.attach(payloads.compact(tensors), run.large)
        if isinstance(error, MemoryError) and (refusal := memory.last_refusal()):
            report = report.reworded(f"{refusal}\n{report.message}")
        if run.task.role == "initialize" and not isinstance(error, Interrupted):
            # As the standard pool does.
            logging.getLogger("concurrent.futures").critical("Exception in initializer: %s", report)
        return Outcome(payload, start, time.time_ns(), Failure.of(report))


class _LostInput(Exception):
    pass
