"""An executor in its client: what its futures, maps and handles ask of it."""

from __future__ import annotations

import collections
import contextlib
import functools
import queue
import time
import weakref
from collections.abc import Callable
from typing import Any

from zrt.calls.mailbox import TAKE_OVER_SECONDS
from zrt.calls.memory.entries import MIN_BYTES
from zrt.calls.memory.readings import Reading
from zrt.calls.owner.base import NO_TASKS, ActorRef
from zrt.calls.owner.life import RuntimeLife
from zrt.calls.owner.table import lost_value
from zrt.calls.scheduling.tasks import Action, Kept, Result, Settings, Task
from zrt.calls.status.file import SUBMITTED
from zrt.framework import errors, interrupts
from zrt.values import packing


class Runtime(RuntimeLife):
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
        with self.lock:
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
        with self.lock:
            return self.links.new_actor(settings, self.new_id())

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
        return self._table.actor(id) if is_actor else self._table.task(id)

    unpack = staticmethod(packing.unpack_compact)

    def note_read(self, outcome: Result, reading: Reading) -> None:
        entry = outcome.entry or outcome.value.entry
        if entry is not None:
            entry.reading = weakref.ref(reading)
            self.memory.touch(entry)

    def _wait_for_room(self) -> None:
        if self.memory.is_full:
            self._sleep_until(lambda: not self.memory.is_full, None)

    def fetch(self, kept: Kept, timeout: float | None) -> list[Any]:
        def failure() -> BaseException | None:
            death = self.launcher.death_of(kept.holder)
            closed = self.is_closed and errors.CancelledError("The executor was stopped.")
            return (
                kept.error
                or (death and lost_value(death))
                or self._events.cut_off
                or closed
                or None
            )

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
                with self.lock, contextlib.suppress(ValueError):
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
            with interrupts.deferred(), self.lock:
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
