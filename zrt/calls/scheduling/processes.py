"""A scheduler's processes: starting, replacing and removing them."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable
from typing import Protocol

from zrt.calls.protocol import Stop
from zrt.calls.scheduling.batching import has_small_value
from zrt.calls.scheduling.dispatch import Dispatcher
from zrt.calls.scheduling.tasks import Batch, Process, Task


class Driver(Protocol):
    """What a scheduler needs done. No method waits, or calls back before it has returned."""

    def start(self, process: Process) -> None: ...
    def stop(self, process: Process, how: Stop) -> None: ...
    def fits(self, process: Process, task: Task) -> bool:
        """False if the task needs a newer process."""

    def send(self, process: Process, batch: Batch) -> None:
        """It may raise an `OpError`, which fails the first task."""

    def recall(self, process: Process, batch: Batch) -> None:
        """Have it start no more of the batch's tasks, and report on the others."""

    def interrupt(self, process: Process, batch: Batch) -> bool:
        """Nobody wants the running task. False if the way to end it is to replace the process."""


class Processes:
    def __init__(
        self,
        driver: Driver,
        initializer: Callable[[], Task] | None,
        choose: Callable[[Task, list[Process]], Process],
    ) -> None:
        self.all: set[Process] = set()
        self.pool: set[Process] = set()  # those that are not actors, and have no GPUs
        self.dispatcher: Dispatcher[Process, Task] = Dispatcher(_place_of, choose)
        self._driver = driver
        self._initializer = initializer
        self._numbers = itertools.count()

    def start(self, process: Process) -> None:
        process.number = next(self._numbers)
        self.all.add(process)
        if not process.is_actor:
            if not process.gpus:
                self.pool.add(process)
            if self._initializer is not None:
                process.queue.appendleft(self._initializer())
        self._driver.start(process)

    def start_after(self, old: Process) -> None:
        if not old.is_extra and not old.gpus:
            new = Process(old.place)
            new.failed_starts = old.failed_starts
            self.start(new)

    def remove(self, process: Process, how: Stop | None = "close") -> None:
        """With None, it has ended already."""
        if process in self.all:
            self.all.remove(process)
            self.pool.discard(process)
            self.dispatcher.remove(process)
            if how is not None:
                self._driver.stop(process, how)


def _place_of(process: Process) -> str:
    return process.place


def nearest(task: Task, free: list[Process]) -> Process:
    """One on the host that has most of the task's large inputs."""
    if not task.inputs or len(free) == 1:
        return free[-1]  # the one that was used last is still polling
    large = (other.outcome for other in task.inputs if not has_small_value(other))
    hosts = collections.Counter(outcome.host for outcome in large if outcome)
    return max(reversed(free), key=lambda process: hosts[process.host])
