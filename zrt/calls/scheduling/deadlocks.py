"""Finding work that waits, through any number of other tasks, for what cannot come.

Only a wait with no way out counts: one on a task's main thread, with no timeout.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator

from zrt.calls.scheduling.tasks import Process, Task
from zrt.calls.scheduling.waits import Wait, Waits
from zrt.framework import errors


class Needs:
    """What these tasks need first, and what those need. `of` has the ones that may be stuck."""

    def __init__(self, waits: Waits, tasks: Iterable[Task]) -> None:
        self.of: dict[Task, list[Task]] = {}
        self._waits = endless_waits(waits)
        reached = list(tasks)
        for task in reached:
            if task not in self.of and task.outcome is None:
                self.of[task] = self._needed_first(task)
                reached += self.of[task]

    def remove_unstuck(self, lacks_more: Callable[[Task], bool] = lambda _: False) -> None:
        """Those that need only what will end, unless they lack something else."""
        count = None
        while count != (count := len(self.of)):
            for task in reversed(list(self.of)):
                needs_all = task not in self._waits or self._waits[task].needs_all
                will_end = (other not in self.of for other in self.of[task])
                if (all if needs_all else any)(will_end) and not lacks_more(task):
                    del self.of[task]

    def reached_from(self, task: Task) -> Iterator[Task]:
        seen, reached = {task}, [task]
        for one in reached:
            if one in self.of:
                yield one
                reached += [other for other in self.of[one] if other not in seen]
                seen.update(self.of[one])

    def _needed_first(self, task: Task) -> list[Task]:
        if wait := self._waits.get(task):
            return wait.tasks
        if task.flow and task.flow.is_paused and task.parent is not None:
            return [task.parent]  # its reader
        before = itertools.islice(work_of(task.actor), 1) if task.actor and not task.process else ()
        return [*task.inputs, *(other for other in before if other is not task)]


def endless_waits(waits: Waits) -> dict[Task, Wait]:
    """Not one for a generator whose items may be on their way."""
    return {
        wait.batch.tasks[0]: wait
        for wait in waits.open.values()
        if wait.is_endless and wait.batch.tasks
        if not any(task.flow and task.flow.made > task.flow.taken for task in wait.tasks)
    }


def work_of(process: Process) -> Iterator[Task]:
    yield from (task for batch in process.batches for task in batch.tasks)
    yield from process.queue
    yield from process.generators


def call_behind_its_caller(waits: Waits) -> tuple[Task, errors.OpError] | None:
    """A call of an actor whose running call waits for it, with the error that it should get."""
    busy = (wait for wait in waits.open.values() if wait.process.is_actor and wait.process.queue)
    if not (running := [wait.batch.tasks[0] for wait in busy if wait.batch.tasks]):
        return None
    needs = Needs(waits, running)
    needs.remove_unstuck()
    for first in running:
        for task in needs.reached_from(first):
            if task.actor is first.actor and task.process is None:
                return task, errors.FailedPreconditionError(
                    f"The actor's call '{task.name}' can never start: its call '{first.name}' is "
                    "waiting for it, and an actor runs one call at a time."
                )
    return None
