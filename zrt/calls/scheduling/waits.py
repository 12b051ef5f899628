"""Tasks that wait for other tasks. They give up their places, so that recursion cannot deadlock.

A waiting task's process runs, in its place, the descendants without which it cannot go on. That
holds it up no longer than its wait would. Any other work that is stuck behind waiting tasks gets an
extra process: at once if nothing is running, and otherwise ever more reluctantly.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator

import msgspec

from zrt.calls.limits import MAX_INTERPRETERS
from zrt.calls.scheduling.processes import Processes
from zrt.calls.scheduling.tasks import DEFAULTS, Batch, Process, Task

_PATIENCE_SECONDS = 0.01  # before the first extra process; it doubles for each
_MAX_DOUBLINGS = 7
_IDLE_SECONDS = 2.0  # then the extra ones end
_FEW_EXTRAS = 6
_MAX_SEARCHED = 256


class Wait(msgspec.Struct, eq=False):
    process: Process
    batch: Batch
    tasks: list[Task]
    needs_all: bool
    may_host: bool  # it has no timeout, and its thread can run a task
    is_endless: bool = False  # it holds up the task's main thread, with no timeout

    def is_over(self) -> bool:
        has_ended = [task.outcome is not None for task in self.tasks]
        return not self.batch.tasks or (all if self.needs_all else any)(has_ended)


class Waits:
    def __init__(self, processes: Processes, size: int) -> None:
        self.open: dict[Hashable, Wait] = {}
        self.size = size  # how many tasks may run at once
        self.wake_at = math.inf
        self._processes = processes
        self._short_since = self._idle_since = math.inf

    def resize(self, places: tuple[str, ...]) -> None:
        self.size = len(places)
        pool = sorted(self._processes.pool, key=lambda process: process.number)
        for index, process in enumerate(pool):
            process.is_extra = index >= self.size
        for place in places[len(pool) :]:
            self._processes.start(Process(place))

    def drop_ended(self) -> None:
        for key in [key for key, wait in self.open.items() if wait.is_over()]:
            del self.open[key]

    def waiting_anywhere(self) -> set[Process]:
        return {w.process for w in self.open.values() if w.process.batches[-1:] == [w.batch]}

    def waiting(self) -> set[Process]:
        """The processes of the pool that hold a task and are not running one."""
        found, pool = self.waiting_anywhere(), self._processes.pool
        return (found & pool) | {p for p in pool if p.generators and not (p.batches or p.queue)}

    def room(self) -> int:
        """How many more tasks may start."""
        busy = {process for process in self._processes.pool if process.batches}
        return self.size - len(busy - self.waiting())

    def to_run_in_place(self) -> Iterator[tuple[Process, Task]]:
        has_many_extras = len(self._processes.pool) >= self.size + _FEW_EXTRAS
        for wait in list(self.open.values()):
            process = wait.process
            is_innermost = process.batches[-1:] == [wait.batch] and process in self._processes.pool
            # Where any one will do, the one that is run here might not be the first to end.
            may_host = wait.may_host and (wait.needs_all or has_many_extras)
            if is_innermost and may_host and (task := self._needed_by(wait)) is not None:
                yield process, task

    def _needed_by(self, wait: Wait) -> Task | None:
        host, pending = wait.batch.tasks[0], list(wait.tasks)
        needs = {w.batch.tasks[0]: w.tasks for w in self.open.values() if w.needs_all}
        for task in pending:
            if task.outcome is not None:
                continue
            is_plain = task.settings == DEFAULTS and task.actor is None and task.flow is None
            if is_plain and task.process is None and not task.missing and host in task.ancestors():
                return task
            if len(pending) < _MAX_SEARCHED:
                pending += task.inputs[:_MAX_SEARCHED] if task.missing else needs.pop(task, ())
        return None

    def adjust(self, now: float) -> bool:
        """Start or end extra processes. False if nothing can run, and no more may be started."""
        processes, waiting = self._processes, self.waiting()
        extras = len(processes.pool) - self.size
        running = len(processes.pool - waiting - processes.dispatcher.free.keys())
        place = self._place_in_need(waiting) if running < self.size else None
        self._short_since = math.inf if place is None else min(self._short_since, now)
        self._idle_since = math.inf if waiting or extras <= 0 else min(self._idle_since, now)
        patience = _PATIENCE_SECONDS * 2 ** min(extras, _MAX_DOUBLINGS) if running else 0
        if place is not None and now >= self._short_since + patience:
            self._short_since = math.inf
            if extras >= MAX_INTERPRETERS:
                self.wake_at = math.inf
                return running > 0
            processes.start(Process(place, is_extra=True))
        if now >= self._idle_since + _IDLE_SECONDS:
            self._idle_since = now
            for process in [p for p in processes.dispatcher.free if p.is_extra]:
                processes.remove(process)
        self.wake_at = min(self._short_since + patience, self._idle_since + _IDLE_SECONDS)
        return True

    def _place_in_need(self, waiting: set[Process]) -> str | None:
        places = {process.place for process in waiting}
        for allowed, tasks in self._processes.dispatcher.queues.items():
            while tasks and not tasks[-1].is_waiting():  # it was run in place
                tasks.pop()
            if tasks and (fitting := [p for p in places if allowed is None or p in allowed]):
                return min(fitting)
        return None
