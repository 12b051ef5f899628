"""The life of an executor in its client: its start, the changes to its scheduler, and its end.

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
import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec

from zrt.calls import protocol, surroundings
from zrt.calls.launch.launcher import Launcher
from zrt.calls.mailbox import Mailbox
from zrt.calls.memory.readings import Readings
from zrt.calls.memory.store import Store
from zrt.calls.owner import at_exit, base, messages
from zrt.calls.owner.base import Owner
from zrt.calls.owner.direct import DirectCalls
from zrt.calls.owner.events import RuntimeEvents
from zrt.calls.owner.links import Links, Span
from zrt.calls.owner.status import REFRESH_SECONDS, ExecutorStatus
from zrt.calls.owner.table import Table
from zrt.calls.packer import Packer
from zrt.calls.scheduling.failures import TaskAbortedError
from zrt.calls.scheduling.scheduler import Scheduler
from zrt.calls.scheduling.tasks import Process, Task
from zrt.framework import errors, interrupts
from zrt.transport.endpoint import Address

_SHUT_DOWN = "cannot schedule new futures after shutdown"
_GENERATOR_STOPPED = "The executor was shut down before the generator had ended."


class RuntimeLife(Owner):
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
        self.memory = memory = Store(limit, self.lock, self._on_room_changed)
        self.readings = Readings(limit)
        self._table = Table(self.id, self._notify, memory)
        self._starting = interrupts.RLock()
        self.traces: dict[int, list[Span]] = {}
        self._takes_tasks = self._is_changing = False
        self._is_gathering = False  # an outcome or a tick is about to bring new tasks in
        self._incoming: collections.deque[Task] = collections.deque()
        base.owners[self.id] = self
        at_exit.register()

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
            endpoint, table, change = self._endpoint, self._table, self.change
            inbox = endpoint.inbox(f"calls-{self.id:x}", messages.ToRuntime)
            undo.callback(inbox.close)
            limit = launcher.share_of(self.memory.settings)
            locator = protocol.Locator(self.id, str(folder), inbox.address, self.places, limit)
            links = self.links = Links(launcher, endpoint, table, locator, change, self._after)
            links.latest, links.traces = surroundings.current(), self.traces
            first_task = self._initializer and links.initializer(
                self.packer, self._initializer, self._initargs
            )
            scheduler = Scheduler(links, len(self.places), first_task, self._max_tasks)
            self.scheduler = links.scheduler = scheduler
            self.memory.on_trim, scheduler.ask_stack = links.trim, links.stacks.ask
            with interrupts.deferred():
                status = ExecutorStatus(launcher, links, self.memory, locator)
                undo.callback(status.close)
                scheduler.tally = self.status = status
                self._direct = DirectCalls(endpoint, f"direct-{self.id:x}", scheduler, status)
                events = RuntimeEvents(self, change, endpoint, links, table, self._direct.address)
                self._events, scheduler.wanted_only_by = events, events.guests.wanted_only_by
                self._mailbox = Mailbox(inbox, events.on_message, events.on_alarm)
                links.post = self._mailbox.post
                undo.callback(self._mailbox.close)
                self._mailbox.watch_pipe(status.requests, self._on_observed)
                self._mailbox.start()
                launcher.listen(self._mailbox, events)
                self.locator, self.is_started = locator, True
                undo.pop_all()
                for place in self.places:
                    self.change(self.scheduler.processes.start, Process(place))
                self.refresh_status()

    # Changes

    def change(self, change: Callable[..., Any], *arguments: Any) -> Any:
        """Every change to the scheduler is made through this, which then sends what it can."""
        with interrupts.deferred(), self.lock:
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

    def _after(self, seconds: float, work: Callable[[], object]) -> None:
        self._mailbox.after(seconds, work)

    def _on_observed(self) -> None:
        self.status.give_stacks()
        self.refresh_status()

    def _refresh_when_due(self) -> None:
        with self.lock:
            self.status.is_due, self._direct.process = False, None
        self.refresh_status()

    def refresh_status(self) -> None:
        if self.is_started and self._direct.call is not None:
            self.change(tuple)
        with self.lock:
            if self.is_started and not self.is_closed:
                self.status.refresh()

    def _notify(self, to: Address, message: Any) -> None:
        if not self.is_closed:
            with contextlib.suppress(errors.OpError):
                self._endpoint.send(to, message)

    def _on_room_changed(self) -> None:
        self.scheduler.is_paused = self.memory.is_full
        if not self.memory.is_full:
            self._mailbox.post(functools.partial(self.change, self._events.guests.on_room))
            self.wake_waiters()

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
        with self._starting, self.lock:
            self.is_shut_down, self._takes_tasks = True, False
            if not self.is_started and not self.is_closed:
                self._release()
        return self.is_started

    def finish_work(self) -> None:
        """A generator ends when it next has to wait for its reader, unless that is a task."""

        def is_done() -> bool:
            with self.lock:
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
                    lambda: not self.links.leaving or self._events.cut_off or self.is_closed, None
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
