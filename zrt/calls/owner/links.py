"""A runtime's side of the protocol with its interpreters. It is its scheduler's driver."""

from __future__ import annotations

import collections
import contextlib
import math
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from zrt.calls import protocol, surroundings
from zrt.calls.launch.launcher import Launcher
from zrt.calls.memory.entries import MIN_BYTES
from zrt.calls.owner import messages
from zrt.calls.owner.base import ActorRef
from zrt.calls.owner.stacks import StackRequests
from zrt.calls.owner.table import Table, lost_value
from zrt.calls.packer import PackedFunction, Packer, SentParts, noted
from zrt.calls.protocol import InterpreterInfo, Surroundings
from zrt.calls.scheduling.failures import TaskLostError
from zrt.calls.scheduling.scheduler import Scheduler
from zrt.calls.scheduling.tasks import PAUSED, Batch, Kept, Process, Result, Settings, Task
from zrt.framework import errors, interrupts
from zrt.framework.dtypes import Array
from zrt.transport.endpoint import Address, Endpoint, host_of
from zrt.values import payloads
from zrt.values.payloads import Payload
from zrt.values.program import exporter

Tensors = list[Array] | errors.OpError  # a message's, or why they could not be taken in


class Span(NamedTuple):
    name: str
    process: InterpreterInfo
    start: int
    end: int
    state: str = ""  # unless the task ran to its end


class Link:
    """What one interpreter has been told."""

    def __init__(self, known: Surroundings) -> None:
        self.info: InterpreterInfo | None = None
        self.sent = SentParts()
        self.is_told = False
        self.reported_until = 0  # when the last task with an outcome ended
        self.surroundings = self.first_surroundings = known
        self.constructor: object = None  # an actor's, held so that it keeps its parts
        self._runnable: PackedFunction | None = None

    def forget(self) -> None:
        """A batch did not reach it whole."""
        self.sent.clear()
        self.is_told, self._runnable = False, None

    def can_run(self, function: PackedFunction) -> bool:
        """With no tensors and no news."""
        if function is not self._runnable:
            is_small = type(function.value[0]) is bytes
            if not (is_small and self.is_told and self.sent.has_all(function.parts)):
                return False
            self._runnable = function
        return True

    def news(self, wanted: Surroundings | None) -> Surroundings | None:
        if wanted is not None and wanted is not self.surroundings:
            self.surroundings = wanted
            return wanted
        return None if self.is_told else self.surroundings


class Links:
    scheduler: Scheduler
    post: Callable[[Callable[[], object]], None]  # to the mailbox's thread

    def __init__(
        self,
        launcher: Launcher,
        endpoint: Endpoint,
        table: Table,
        locator: protocol.Locator,
        change: Callable[..., object],
        after: Callable[[float, Callable[[], object]], None],
    ) -> None:
        self.by_address: dict[Address, Process] = {}
        self.leaving: set[Address] = set()  # told to stop, and not yet gone
        self.traces: dict[int, list[Span]] = {}
        self.latest: Any = None  # the surroundings of the latest task
        self.stacks = StackRequests(launcher, locator.address, after, change)
        self._launcher = launcher
        self._endpoint = endpoint
        self._table = table
        self.locator = locator
        self._change = change
        self._put_in: dict[int, weakref.WeakSet[Process]] = {}  # those that may keep it unpacked
        setup = surroundings.setup_for(
            locator.address, is_near=launcher.is_near, threads=launcher.threads
        )
        self._setup = surroundings.for_executor(setup, imports_script=launcher.imports_script)

    def initializer(
        self, packer: Packer, initializer: Callable[..., object], initargs: tuple[Any, ...]
    ) -> Callable[[], Task]:
        """Gives what makes each process's first task."""
        token = noted.set(refs := list[Any]())
        try:
            function = packer.initializer(initializer, initargs)
        except Exception as error:
            raise errors.InvalidArgumentError(
                f"The initializer and its arguments cannot be pickled: {exporter.describe(error)}"
            ) from error
        finally:
            noted.reset(token)
        given = 0, function.name, function, packer.arguments((), {}, [], [])
        return lambda: Task(*given, surroundings=self.latest, refs=tuple(refs), role="initialize")

    def new_actor(self, settings: Settings, id: int) -> ActorRef:
        """It goes where there are fewest, and closes when the reference is dropped."""
        load = collections.Counter(p.place for p in self.scheduler.processes.all if p.is_actor)
        place = min(sorted(settings.allowed or self.locator.places), key=load.__getitem__)
        actor = self._table.named[id] = ActorRef(id, process := Process(place, is_actor=True))
        close = partial(self._change, setattr, process, "is_closing", True)
        weakref.finalize(actor, self.post, close).atexit = False
        return actor

    # For the scheduler

    def start(self, process: Process) -> None:
        process.link = Link(self.latest)
        then = partial(self._change, self._on_started, process)
        self._launcher.start(process.place, self._setup, then)

    def find_gpus(self) -> None:
        def find() -> None:
            try:
                self._change(self.scheduler.gpus.on_found, self._launcher.gpus())
            except errors.OpError as error:
                self._change(self.scheduler.gpus.on_found, error)

        interrupts.start_thread("zrt-gpus", find)  # since it may ask other hosts

    def stop(self, process: Process, how: protocol.Stop) -> None:
        if (info := process.link.info) is not None:
            self._trace_ended_early(process)
            self.by_address.pop(info.address, None)
            self.leaving.add(info.address)
            self._launcher.tell(info, protocol.StopInterpreter(info.address, how))

    def fits(self, process: Process, task: Task) -> bool:
        """Not if the client has reloaded a module since it started."""
        first, wanted = process.link.first_surroundings, task.surroundings
        return bool(wanted.version <= first.version or wanted.reloaded == first.reloaded)

    def recall(self, process: Process, batch: Batch) -> None:
        info = process.link.info
        self._launcher.tell(info, protocol.Recall(info.address, batch.number, self.locator.address))

    def interrupt(self, process: Process, batch: Batch) -> bool:
        if stays := process.is_actor and not batch.tasks[0].settings.ends_actor:
            info, owner = process.link.info, self.locator
            message = protocol.Interrupt(info.address, batch.number, owner.owner, owner.address)
            self._launcher.tell(info, message)
        return stays

    def send(self, process: Process, batch: Batch) -> None:
        link: Link = process.link
        assert link.info is not None
        tensors: list[Array] = []
        kept: dict[int, Kept] = {}
        try:
            message = self._message_for(process, batch, tensors, kept)
            if len(process.batches) == 1:
                self._endpoint.send(link.info.address, message, tensors)
            else:
                guest, wait = process.batches[-2].hosting
                self._endpoint.send(guest, messages.InPlace(wait, message), tensors)
        except errors.OpError:
            link.forget()
            raise
        for value in kept.values():
            self._table.push(value, link.info.address)

    def _message_for(
        self, process: Process, batch: Batch, tensors: list[Array], kept: dict[int, Kept]
    ) -> protocol.RunTasks:
        link, first = process.link, batch.tasks[0]
        flow, credit = first.flow, None
        if flow is not None:
            credit = 0 if flow.is_closing else max(flow.credit(), 1)
            if flow.home is not None:
                resume = protocol.Task(first.id, 0, [], first.item, "resume", credit)
                return protocol.RunTasks(batch.number, [], [resume], [first.name])
        if first.role == "construct":
            link.constructor = first.function
        functions: dict[PackedFunction, int] = {}
        parts: list[Any] = []
        specs, function = [], None
        for task in batch.tasks:
            if task.function is not function:
                index = functions.setdefault(function := task.function, len(functions))
            arguments, own_parts = task.arguments
            if task.inputs:
                inputs = tuple([self._input(one, task, tensors, kept) for one in task.inputs])
                puts = tuple([self._put_id(process, one) for one in task.inputs])
            else:
                inputs = puts = ()
            if type(arguments[0]) is not bytes:
                arguments = payloads.attach(arguments, tensors)
            specs.append(
                protocol.Task(task.id, index, arguments, task.item, task.role, credit, inputs, puts)
            )
            parts += own_parts
        packed = [payloads.attach(function.value, tensors) for function in functions]
        for function in functions:
            parts += function.parts
        new, dropped = link.sent.news(parts, tensors)
        if (news := link.news(first.surroundings)) and not self._setup.is_near:
            news = surroundings.without_environment(news)
        setup = locator = None
        if not link.is_told:
            gpus = [name for _, name in process.gpus]
            setup = surroundings.for_process(self._setup, process.number, gpus)
            locator, link.is_told = self.locator, True
        names = [function.name for function in functions] if len(functions) > 1 else [first.name]
        return protocol.RunTasks(
            batch.number, packed, specs, names, "", setup, locator, news, new, dropped
        )

    def _input(
        self, task: Task, user: Task, tensors: list[Array], kept: dict[int, Kept]
    ) -> Payload:
        assert task.outcome is not None
        if isinstance(value := self.value_of(task.outcome), Kept):
            kept[value.id] = value
            return value.id
        if (entry := task.outcome.entry) is not None:
            entry.used_by(user)
            self._table.memory.touch(entry)
        return payloads.attach(value, tensors)

    def count_put(self, task: Task) -> None:
        """It may raise. Once the value is on disk, processes must not keep its memory."""
        assert task.outcome is not None
        if (entry := self._table.memory.add_result(task.outcome).entry) is not None:
            entry.on_spill = partial(self._forget, task.id)

    def trim(self) -> None:
        for address in self.by_address:
            with contextlib.suppress(errors.OpError):
                self._endpoint.send(address, protocol.Trim())

    def _put_id(self, process: Process, task: Task) -> int:
        if task.name != "put" or len(process.batches) > 1:
            return 0
        if task.id not in self._put_in:
            self._put_in[task.id] = weakref.WeakSet()
            weakref.finalize(
                task, self.post, partial(self._change, self._forget, task.id)
            ).atexit = False
        self._put_in[task.id].add(process)
        return task.id

    def _forget(self, put: int) -> None:
        for process in self._put_in.pop(put, ()):
            if process.link.info.address in self.by_address:
                with contextlib.suppress(errors.OpError):
                    self._endpoint.send(process.link.info.address, protocol.Forget(put))

    def value_of(self, outcome: Result) -> list[Any] | Kept:
        """If the worker that kept it has died, this process may have fetched a copy."""
        value: list[Any] | Kept = outcome.value
        if isinstance(value, Kept) and (death := self._launcher.death_of(value.holder)):
            if value.fetched is None:
                raise lost_value(death)
            return value.fetched
        return value

    # From interpreters and their launcher

    def _on_started(self, process: Process, info: InterpreterInfo | errors.OpError) -> None:
        is_wanted = process in self.scheduler.processes.all
        if isinstance(info, errors.OpError):
            if is_wanted:
                self.scheduler.on_start_failed(process, info)
            return
        process.link.info, process.host = info, host_of(info.address)
        if is_wanted:
            self.by_address[info.address] = process
            self.scheduler.on_started(process)
        else:
            self.stop(process, "close")

    def has_ended(self, process: Process) -> bool:
        info = process.link and process.link.info
        is_leaving = info is not None and info.address in self.leaving
        return not is_leaving and process not in self.scheduler.processes.all

    def on_finished(self, message: protocol.Finished, tensors: Tensors) -> None:
        process = self.by_address.get(message.address)
        if process and process.batches and process.batches[-1].number == message.batch:
            self._take_outcomes(process, message.outcomes, tensors)
            if message.running:
                self.scheduler.on_last_task(process)
            else:
                self.scheduler.on_batch_end(process, time.monotonic())

    def _take_outcomes(
        self, process: Process, outcomes: list[protocol.Outcome], tensors: Tensors
    ) -> None:
        batch, host = process.batches[-1], process.host
        if not (new := outcomes[batch.reported :]):
            return
        results = [
            Result(one.payload, None, host)
            if type(payload := one.payload) is list
            and len(payload[0]) < MIN_BYTES
            and one.failure is None
            and not one.refs
            else self._result_of(process, one, tensors)
            for one in new
        ]
        for trace in list(self.traces.values()) if self.traces else ():
            spans = zip(batch.tasks, new, strict=False)
            trace += [Span(t.name, process.link.info, o.start, o.end) for t, o in spans if o.start]
        process.link.reported_until = new[-1].end
        self.scheduler.on_outcomes(process, results, (new[-1].end - new[0].start) / len(new) / 1e9)

    def _result_of(self, process: Process, outcome: protocol.Outcome, tensors: Tensors) -> Result:
        if not outcome.start:  # it could not take the batch in
            process.link.forget()
        error = outcome.failure.as_error() if outcome.failure else None
        if outcome.payload is None:
            return PAUSED if error is None else Result(None, error)
        result = self._received(process, outcome.payload, outcome.refs, tensors)
        result.error = error or result.error
        try:
            return result if type(result.value) is Kept else self._table.memory.add_result(result)
        except errors.OpError as refusal:
            return Result(None, error or refusal.with_traceback(None))

    def _received(
        self, process: Process, payload: Payload, refs: tuple[int, ...], tensors: Tensors
    ) -> Result:
        value: Any = payload
        if isinstance(payload, int):
            value = self._table.keep(process.link.info.worker, payload)
        elif isinstance(payload, dict):
            if isinstance(tensors, errors.UnavailableError):
                return Result(None, TaskLostError(tensors.message))
            if isinstance(tensors, errors.OpError):
                return Result(None, tensors)
            value = payloads.detach(payload, tensors)
        return Result(value, None, process.host, self._table.share(refs) if refs else ())

    def on_item(self, item: protocol.Item, tensors: Tensors) -> None:
        process, task = self.by_address.get(item.address), self.scheduler.unfinished.get(item.task)
        if process and task and task.flow and task.flow.made == item.number:
            result = self._received(process, item.payload, item.refs, tensors)
            try:
                if result.error is not None:
                    raise result.error
                task.flow.add(result)
            except errors.OpError as error:
                self.scheduler.abort(task, error.with_traceback(None))

    def on_gone(self, message: protocol.Gone) -> None:
        """Without `progress`, its worker died too, and any task of its batch may have run."""
        self.leaving.discard(message.address)
        if (process := self.by_address.get(message.address)) is None:
            self._fail_receivers(message.address, message.cause)
            return
        begun, progress = math.inf, message.progress
        if progress is not None and process.batches:
            begun = progress.batch == process.batches[0].number
            if begun and len(process.batches) == 1:
                for item in progress.items:
                    self.on_item(item, [])
                self._take_outcomes(process, progress.outcomes, [])
        self.by_address.pop(message.address, None)
        self.leaving.discard(message.address)
        if process in self.scheduler.processes.all:
            if begun:
                self._trace_ended_early(process)
            step = progress.step if progress and begun and len(process.batches) == 1 else 0
            self.scheduler.on_gone(process, message.cause, begun, step=step)

    def _trace_ended_early(self, process: Process) -> None:
        for trace in list(self.traces.values()):
            trace += running_spans(process, "ended early")

    def on_unreachable(self, address: Address, cause: str) -> None:
        """A message to or from it was lost, so nothing is known of its batch."""
        if process := self.by_address.get(address):
            self.scheduler.on_gone(process, cause, math.inf, "kill")
        elif address in self.leaving:
            info = InterpreterInfo(address, "", "", 0)
            self._launcher.tell(info, protocol.StopInterpreter(address, "kill"))

    def on_worker_unheard(self, worker: Address, cause: str) -> None:
        """It reports on its interpreters' batches, and passes their large results on."""
        for address, process in list(self.by_address.items()):
            if process.link.info.worker == worker:
                self.on_unreachable(address, cause)

    def _fail_receivers(self, worker: Address, cause: str) -> None:
        """Tasks that wait for a value from this worker would wait for ever."""
        running = [b.tasks[0] for p in self.by_address.values() for b in p.batches if b.tasks]
        for task in running:
            values = (other.outcome and other.outcome.value for other in task.inputs)
            if any(isinstance(value, Kept) and value.holder == worker for value in values):
                self.scheduler.abort(task, lost_value(cause))


def running_spans(process: Process, state: str) -> list[Span]:
    """Its running tasks, up to now."""
    now, link, spans = time.time_ns(), process.link, []
    for batch in process.batches:
        if batch.tasks:
            sent = now - int((time.monotonic() - batch.started_at) * 1e9)
            start = link.reported_until if batch.reported else sent
            spans.append(Span(batch.tasks[0].name, link.info, min(start, now), now, state))
    return spans
