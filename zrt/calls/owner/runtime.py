"""An executor in its client: the lock, the mailbox and the life round its scheduler.

submit -> Scheduler -> Links -> interpreters, which a Launcher starts and supervises
              ^          ^            |
              |          +- Mailbox <-+- outcomes, items, output
              +--- Guests <---+       +- the tasks that they submit, and their waits
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import msgspec

from zrt.calls import internals, output, protocol, surroundings
from zrt.calls.launch.launcher import Launcher
from zrt.calls.mailbox import TAKE_OVER_SECONDS, Mailbox
from zrt.calls.memory.entries import MIN_BYTES
from zrt.calls.memory.readings import Reading, Readings
from zrt.calls.memory.store import Store
from zrt.calls.owner import base, messages
from zrt.calls.owner.base import NO_TASKS, ActorRef, Owner
from zrt.calls.owner.direct import DirectCalls
from zrt.calls.owner.guests import Guests
from zrt.calls.owner.links import Links, Span, Tensors
from zrt.calls.owner.status import REFRESH_SECONDS, ExecutorStatus
from zrt.calls.owner.table import Table, lost_value
from zrt.calls.packer import Packer, noted
from zrt.calls.scheduling.failures import TaskAbortedError
from zrt.calls.scheduling.scheduler import Scheduler
from zrt.calls.scheduling.tasks import Action, Kept, Process, Result, Settings, Task
from zrt.calls.status.file import SUBMITTED
from zrt.framework import errors, interrupts
from zrt.transport.endpoint import Address, Envelope
from zrt.transport.remote import Undelivered
from zrt.values import packing
from zrt.values.program import exporter

_SHUT_DOWN = "cannot schedule new futures after shutdown"
_GENERATOR_STOPPED = "The executor was shut down before the generator had ended."


class Runtime(Owner):
    """It takes the launcher over. Nothing is started before `open`."""

    scheduler: Scheduler
    links: Links
    status: ExecutorStatus
    finishes_at_exit = True  # or its tasks are ended then

    def __init__(
        self,
        launcher: Launcher,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        max_tasks: int | None = None,
        limit: protocol.MemoryLimit = protocol.MemoryLimit(),  # noqa: B008
    ) -> None:
        super().__init__()
        self.id, self.places, self.launcher = launcher.id, launcher.places, launcher
        self.packer = Packer()
        self.new_id = itertools.count(1).__next__
        self.is_started = self.is_shut_down = self.is_closed = False
        self._initializer, self._initargs, self._max_tasks = initializer, initargs, max_tasks
        limit = msgspec.structs.replace(limit, processes=len(self.places))
        self.memory = memory = Store(limit, self._lock, self._on_room_changed)
        self.readings = Readings(limit)
        self._table = Table(self.id, self._notify, memory)
        self._starting = interrupts.RLock()
        self.traces: dict[int, list[Span]] = {}
        self._takes_tasks = self._is_changing = False
        self._cut_off: errors.OpError | None = None  # from its cluster
        self._is_gathering = False  # an outcome or a tick is about to bring new tasks in
        self._incoming: collections.deque[Task] = collections.deque()
        base.owners[self.id] = self
        _finish_at_exit()

    # Its start

    def open(self) -> protocol.Surroundings:
        if not self._takes_tasks:
            with self._starting:
                if not (self.is_started or self.is_shut_down):
                    self._start()
            if self.is_shut_down:
                raise RuntimeError(_SHUT_DOWN)
            if (failure := self.scheduler.failure) is not None:
                raise type(failure)(*failure.args) from failure.__cause__
        self.links.latest = latest = surroundings.current()
        return latest

    def start_and_check(self) -> None:
        """Start now, and raise if no process can be."""
        try:
            self.open()
            scheduler = self.scheduler
            self._sleep_until(lambda: self.links.by_address or scheduler.needs_tasks(), None)
            if not self.links.by_address and (error := scheduler.failure or scheduler.start_error):
                raise error
        except BaseException:
            self.terminate()
            raise

    def places_on_one_host(self) -> tuple[str, ...]:
        return self.launcher.places_on_one_host

    def is_near(self) -> bool:
        """Whether `places_on_one_host` are on this process's."""
        return self.launcher.is_near and set(self.places) == set(self.places_on_one_host())

    def resize(self, size: int) -> None:
        """Processes that are too many end once they have been idle for a moment."""
        with self._starting:
            if size != len(self.places):
                self.places = tuple(itertools.islice(itertools.cycle(self.places), size))
                if self.is_started:
                    self.change(self.scheduler.waits.resize, self.places)

    def _start(self) -> None:
        launcher = self.launcher
        with contextlib.ExitStack() as undo:
            undo.callback(launcher.reset)
            self._endpoint, folder = launcher.open(self.packer, self._initializer, self._initargs)
            first_task = self._initializer and self._pack_initializer(self._initializer)
            inbox = self._endpoint.inbox(f"calls-{self.id:x}", messages.ToRuntime)
            limit = launcher.share_of(self.memory.settings)
            locator = protocol.Locator(self.id, str(folder), inbox.address, self.places, limit)
            links = Links(launcher, self._endpoint, self._table, locator, self.change, self._after)
            self.links, self.memory.on_trim = links, links.trim
            links.latest, links.traces = surroundings.current(), self.traces
            links.scheduler = Scheduler(links, len(self.places), first_task, self._max_tasks)
            self.scheduler = links.scheduler
            self._guests = Guests(self._endpoint, links, self._table, self._new_actor, self._watch)
            self.scheduler.wanted_only_by = self._guests.wanted_only_by
            self.scheduler.ask_stack = links.stacks.ask
            with interrupts.deferred():
                self.scheduler.tally = self.status = ExecutorStatus(
                    launcher, links, self.memory, locator
                )
                undo.callback(self.status.close)
                name = f"direct-{self.id:x}"
                self._direct = DirectCalls(self._endpoint, name, self.scheduler, self.status)
                self._mailbox = Mailbox(inbox, self._on_message, self._on_alarm)
                links.post = self._mailbox.post
                undo.callback(self._mailbox.close)
                self._mailbox.watch_pipe(self.status.requests, self._on_observed)
                self._mailbox.start()
                launcher.listen(self._mailbox, self)
                self.locator, self.is_started = locator, True
                undo.pop_all()
                for place in self.places:
                    self.change(self.scheduler.processes.start, Process(place))
                self.refresh_status()

    def _pack_initializer(self, initializer: Callable[..., object]) -> Callable[[], Task]:
        token = noted.set(refs := list[Any]())
        try:
            function = self.packer.initializer(initializer, self._initargs)
            arguments = self.packer.arguments((), {}, [], [])
        except Exception as error:
            raise errors.InvalidArgumentError(
                f"The initializer and its arguments cannot be pickled: {exporter.describe(error)}"
            ) from error
        finally:
            noted.reset(token)

        def first_task() -> Task:
            given = 0, function.name, function, arguments
            return Task(*given, surroundings=self.links.latest, refs=tuple(refs), role="initialize")

        return first_task

    # Changes

    def change(self, change: Callable[..., Any], *arguments: Any) -> Any:
        """Every change to the scheduler is made through this, which then sends what it can."""
        with interrupts.deferred(), self._lock:
            scheduler, incoming = self.scheduler, self._incoming
            try:
                self._is_changing = True
                self._direct.close()
                for _ in range(len(incoming)):
                    scheduler.add(incoming.popleft())
                answer = change(*arguments)
                scheduler.dispatch(time.monotonic())
                self._is_gathering = False
                self._takes_tasks = not self.is_shut_down and scheduler.failure is None
                # Looked at again after a process was freed, so that `submit` sees that or is seen.
                while incoming and scheduler.needs_tasks():
                    for _ in range(len(incoming)):
                        scheduler.add(incoming.popleft())
                    scheduler.dispatch(time.monotonic())
            finally:
                self._is_changing = False
            self._is_gathering = scheduler.outcome_due_by < math.inf
            self._mailbox.alarm_by(min(scheduler.wake_at, scheduler.outcome_due_by))
            if self._waiters:
                self.wake_waiters()
            if not self.status.is_due:
                self.status.is_due = True
                self._mailbox.after(REFRESH_SECONDS, self._refresh_when_due)
            return answer

    def _on_observed(self) -> None:
        self.status.give_stacks()
        self.refresh_status()

    def _refresh_when_due(self) -> None:
        with self._lock:
            self.status.is_due, self._direct.process = False, None
        self.refresh_status()

    def refresh_status(self) -> None:
        if self.is_started and self._direct.call is not None:
            self.change(tuple)
        with self._lock:
            if self.is_started and not self.is_closed:
                self.status.refresh()

    def submit(self, task: Task, *, has_future: bool = False) -> None:
        """While all processes are busy or tiny tasks are out, this only queues it."""
        counts = self.status.counts[task.name]
        if task.item < 0:
            task.item = counts[SUBMITTED]
        counts[SUBMITTED] += 1
        arguments = task.arguments[0]
        is_small = len(arguments) == 1 and len(arguments[0]) < MIN_BYTES
        if not (is_small and type(task.function.value[0]) is bytes) or self.memory.disk_error:
            try:
                self.memory.add_call(task)
            except errors.OpError as error:
                self.change(self.scheduler.end, task, Result(None, error.with_traceback(None)))
                return
            self._wait_for_room()
        elif has_future and self._direct.process is not None:
            try:
                if self._direct.start(task):
                    return
            except BaseException:
                self.change(tuple)
                raise
        self._incoming.append(task)
        may_start = not self._is_gathering and self.scheduler.needs_tasks()
        if may_start or task.inputs or task.actor:
            self.change(tuple)

    def submit_small(self, tasks: list[Task]) -> None:
        if self.memory.disk_error:
            super().submit_small(tasks)
            return
        self.status.counts[tasks[0].name][SUBMITTED] += len(tasks)
        self._incoming += tasks
        if self.scheduler.needs_tasks():
            self.change(tuple)

    def put(self, task: Task) -> None:
        if task.outcome is not None and task.outcome.error is not None:  # it could not be pickled
            self.status.counts[task.name][SUBMITTED] += 1
            self.status.on_error(task, task.outcome.error)
        if self.memory.disk_error is not None:
            self.memory.make_room()
            self._wait_for_room()
        with self._lock:
            self.links.count_put(task)
        self._wait_for_room()

    def act(self, task: Task, action: Action) -> bool:
        self.expect(task)
        if task.outcome is not None or self.is_inherited:
            return action == "cancel" and task.is_cancelled
        if action == "is running":
            return task.has_begun()
        return bool(self.change(self.scheduler.act, task, action))

    def act_on_all(self, tasks: list[Task], action: Action) -> None:
        """The collector may drop a `map` while this thread is in the middle of a change."""
        if tasks and not self.is_inherited:
            act = self.scheduler.act
            change = functools.partial(self.change, lambda: [act(task, action) for task in tasks])
            self._mailbox.post(change) if self._is_changing else change()

    def stack(self, task: Task) -> str:
        answers: list[str] = []

        def answer(text: str) -> None:
            answers.append(text)
            self.wake_waiters()

        if task.outcome is None and not self.is_inherited:
            self.change(self.links.stacks.ask, task, answer)
            self._sleep_until(lambda: answers or self.is_closed, None)
        return "".join(answers)

    def new_actor(self, settings: Settings) -> ActorRef:
        with self._lock:
            return self._new_actor(settings, self.new_id())

    def _new_actor(self, settings: Settings, id: int) -> ActorRef:
        load = collections.Counter(p.place for p in self.scheduler.processes.all if p.is_actor)
        place = min(sorted(settings.allowed or self.places), key=load.__getitem__)
        actor = self._table.named[id] = ActorRef(id, process := Process(place, is_actor=True))
        close = functools.partial(self.change, setattr, process, "is_closing", True)
        weakref.finalize(actor, self._mailbox.post, close).atexit = False
        return actor

    def close_actor(self, actor: ActorRef, *, wait: bool) -> None:
        self.change(setattr, actor.target, "is_closing", True)
        if wait:
            self._sleep_until(lambda: self.links.has_ended(actor.target) or self.is_closed, None)

    def took(self, task: Task) -> None:
        if task.flow and task.flow.is_paused and task.flow.credit():
            self.change(self.scheduler.resume, task)

    def close_generator(self, task: Task) -> None:
        close = self.scheduler.close_generator
        self._mailbox.post(lambda: self.change(close, task, time.monotonic()))

    # Values

    def export(self, named: Task | ActorRef) -> None:
        super().export(named)
        self._table.named[named.id] = named
        self._table.share([named.id])

    def find(self, id: int, *, is_actor: bool) -> Any:
        if not is_actor:
            return self._table.task(id)
        if (actor := self._table.named.get(id)) is None:
            actor = ActorRef(id, process := Process("", is_actor=True))
            process.failure = Result(None, errors.FailedPreconditionError("The actor is closed."))
        return actor

    def unpack(self, value: list[Any]) -> Any:
        return packing.unpack_compact(value)

    def note_read(self, outcome: Result, reading: Reading) -> None:
        entry = outcome.entry or outcome.value.entry
        if entry is not None:
            entry.reading = weakref.ref(reading)
            self.memory.touch(entry)

    def _wait_for_room(self) -> None:
        if self.memory.is_full:
            self._sleep_until(lambda: not self.memory.is_full, None)

    def _on_room_changed(self) -> None:
        self.scheduler.is_paused = self.memory.is_full
        if not self.memory.is_full:
            self._mailbox.post(functools.partial(self.change, self._guests.on_room))
            self.wake_waiters()

    def fetch(self, kept: Kept, timeout: float | None) -> list[Any]:
        def failure() -> BaseException | None:
            death = self.launcher.death_of(kept.holder)
            closed = self.is_closed and errors.CancelledError("The executor was stopped.")
            return kept.error or (death and lost_value(death)) or self._cut_off or closed or None

        if kept.fetched is None:
            kept.error = None
            if timeout is None:
                self._wait_for_room()
            self._table.push(kept, self._mailbox.address)
            if not self._sleep_until(lambda: kept.fetched or failure(), timeout):
                raise TimeoutError
        if kept.fetched is None:
            raise failure() or lost_value("It could not be fetched.")
        return kept.fetched

    def _notify(self, to: Address, message: Any) -> None:
        if not self.is_closed:
            with contextlib.suppress(errors.OpError):
                self._endpoint.send(to, message)

    # Waiting

    def wait_for(self, task: Task, timeout: float | None) -> bool:
        if self.is_inherited:
            raise errors.FailedPreconditionError("This future was inherited through a fork.")
        may_wait = timeout is None or timeout > 0
        if self._direct.call is not None:
            self.expect(task, TAKE_OVER_SECONDS * may_wait)
        elif may_wait:
            self._read_until(lambda: task.outcome)
            self._open_direct_after(task)
        if task.outcome is None:
            wake = queue.SimpleQueue[Task]()
            try:
                self.watch(task, watcher := wake.put)
                interrupts.take(wake, timeout and max(timeout, 0))
            except queue.Empty:
                with self._lock, contextlib.suppress(ValueError):
                    (task.watchers or []).remove(watcher)
        return task.outcome is not None

    def expect(self, task: Task, seconds: float = 0) -> None:
        if (call := self._direct.call) is not None and call.task is task:
            try:
                self._direct.finish(task, seconds)
            finally:
                if task.outcome is None:
                    self.change(tuple)

    def _open_direct_after(self, task: Task) -> None:
        """If it was quick and its result is small, the next task is likely to be so too."""
        outcome = task.outcome
        is_small = outcome and not (outcome.error or outcome.entry or outcome.refs)
        if is_small and task.future and task.actor is None and not self.scheduler.unfinished:
            with interrupts.deferred(), self._lock:
                is_quiet = not (self._incoming or self.traces or self._is_changing)
                if is_quiet and self._takes_tasks and self.status.is_due:
                    self._direct.open()

    def watch(self, task: Task, watcher: Callable[[Task], object]) -> None:
        if task.future is not None:
            self.expect(task)
        super().watch(task, watcher)

    def wait_until(
        self,
        condition: Callable[[], object],
        timeout: float | None = None,
        tasks: collections.deque[Task] = NO_TASKS,
        *,
        needs_all: bool = False,
    ) -> bool:
        if self.is_inherited:
            raise errors.FailedPreconditionError("This executor was inherited through a fork.")
        self._read_until(condition, drain=True)
        return bool(condition()) or self._sleep_until(condition, timeout)

    def _read_until(self, condition: Callable[[], object], *, drain: bool = False) -> None:
        is_alone = len(self.scheduler.unfinished) == 1 and not self._incoming
        self._mailbox.read_until(condition, spin=is_alone, drain=drain)

    # Events

    def _on_message(self, envelope: Envelope) -> None:
        message = envelope.message
        kind = type(message)
        if kind is protocol.Output:
            output.handle(message, self._endpoint)
        elif kind is protocol.Value:
            self._table.receive(envelope)
            self.wake_waiters()
        elif kind is protocol.Stack:
            self.on_stack(message)
        else:
            tensors: Tensors
            try:
                tensors = envelope.open()
            except errors.OpError as error:
                tensors = error.with_traceback(None)
            if kind is protocol.Finished:
                self.change(self.links.on_finished, message, tensors)
            elif kind is protocol.Item:
                self._on_item(message, tensors)
            else:
                self.change(self._guests.on_message, message, tensors)

    def _on_item(self, item: protocol.Item, tensors: Tensors) -> None:
        """A small one can fail nothing and free no process, so there is nothing to dispatch."""
        if type(item.payload) is not list:
            self.change(self.links.on_item, item, tensors)
            return
        with self._lock:
            self.links.on_item(item, tensors)
        if self._waiters:
            self.wake_waiters()

    def _on_alarm(self) -> None:
        self.change(self.scheduler.on_tick, time.monotonic())

    def _after(self, seconds: float, work: Callable[[], object]) -> None:
        self._mailbox.after(seconds, work)

    def _watch(self, guest: Address) -> None:
        gone = functools.partial(self.change, self._guests.on_gone, guest, "")
        self._endpoint.watch(guest, functools.partial(self._mailbox.post, gone))

    def on_progress(self, progress: protocol.Finished) -> None:
        self.change(self.links.on_finished, progress, [])

    def on_stack(self, stack: protocol.Stack) -> None:
        self.change(self.links.stacks.on_answer, stack)

    def on_gone(self, message: protocol.Gone) -> None:
        self.change(self.links.on_gone, message)
        self.change(self._guests.on_gone, message.address, message.cause)

    def on_undelivered(self, notice: Undelivered) -> None:
        if notice.to == self._direct.address:  # its caller will ask again
            return
        error = notice.failure.as_error()
        for address in (notice.to, notice.sender):
            self.change(self.links.on_unreachable, self._guests.host_of(address), error.message)
        if notice.to == self._mailbox.address:
            self.change(self.links.on_worker_unheard, notice.sender, error.message)

    def on_failure(self, error: errors.OpError) -> None:
        self._cut_off = error
        self.change(self.scheduler.fail_all, error)

    # Its end

    def shutdown(self, *, wait: bool, cancel: bool) -> None:
        if not self._stop_taking_tasks():
            return
        if cancel:
            self.change(self.scheduler.cancel_waiting, True)
        if wait and threading.current_thread() is not self._mailbox.thread:
            self.close()
        elif not self.is_closed:
            interrupts.start_thread("zrt-shutdown", self.close)

    def terminate(self, error: BaseException | None = None, how: protocol.Stop = "abort") -> None:
        """End every task, and close."""
        if self._stop_taking_tasks():
            self.change(self.scheduler.cancel_waiting)
            error = error or TaskAbortedError("The executor was stopped.")
            self.change(self.scheduler.fail_all, error, how)
            self._disconnect()

    def _stop_taking_tasks(self) -> bool:
        """Whether there is anything else to do."""
        if self.is_inherited:
            return False
        with self._starting, self._lock:
            self.is_shut_down, self._takes_tasks = True, False
            if not self.is_started and not self.is_closed:
                self._release()
        return self.is_started

    def finish_work(self) -> None:
        """A generator ends when it next has to wait for its reader, unless that is a task."""

        def is_done() -> bool:
            with self._lock:
                is_idle = self.scheduler.is_idle() and not self._incoming
                return is_idle and not self.has_callbacks_to_wait_for()

        if self.is_started:
            self.change(self.scheduler.stop_pausing, errors.CancelledError(_GENERATOR_STOPPED))
            self._sleep_until(is_done, None)

    def close(self) -> None:
        """Finish the work, and fetch the values that futures still stand for."""
        try:
            self.finish_work()
            for kept in list(self._table.kept.values()):
                with contextlib.suppress(errors.OpError):
                    self.fetch(kept, None)
        except BaseException:
            self.terminate()
            raise
        self._disconnect()

    def _disconnect(self) -> None:
        try:
            self.refresh_status()
            self.change(self.scheduler.fail_all, RuntimeError(_SHUT_DOWN))
            if threading.current_thread() is not self._mailbox.thread:
                self._sleep_until(
                    lambda: not self.links.leaving or self._cut_off or self.is_closed, None
                )
        finally:
            with self._starting:
                self._release()

    def _release(self) -> None:
        if self.is_closed:
            return
        with interrupts.deferred(), contextlib.ExitStack() as last:
            self.is_closed = True
            base.owners.pop(self.id, None)
            last.callback(self.launcher.close)
            last.callback(self.memory.close)
            self.packer.clear()
            self._initargs = ()
            self.wake_waiters()
            if self.is_started:
                last.callback(self.status.close)
                self._mailbox.close()

    def abandon(self) -> None:
        super().abandon()
        self._takes_tasks = False
        if self.is_started:
            self._mailbox.abandon()
            self._direct.abandon()


def _open_runtimes() -> list[Runtime]:
    return [owner for owner in list(base.owners.values()) if isinstance(owner, Runtime)]


@functools.cache
def _finish_at_exit() -> None:
    """Pending work is finished while threads can still be started; closing comes after that."""

    def finish_all() -> None:
        was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        for runtime in _open_runtimes():
            try:
                if was_interrupted:
                    runtime.terminate()
                elif runtime.finishes_at_exit:
                    runtime.finish_work()
            except KeyboardInterrupt:
                was_interrupted = True
                runtime.terminate()

    def close_all() -> None:
        for runtime in _open_runtimes():
            if runtime.finishes_at_exit:
                runtime.shutdown(wait=True, cancel=False)
            else:
                runtime.terminate()

    internals.before_threads_end(finish_all)
    internals.at_exit(close_all)
