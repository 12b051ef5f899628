"""A chunk of inputs on its way through a chain, and the bytes that it holds."""

from __future__ import annotations

import dataclasses
from typing import Any

from zrt.calls.scheduling.tasks import Flow, Kept, Result, Task
from zrt.streams.chain import Step
from zrt.streams.stages import Key, Mark

_MAX_PIECES_AHEAD = 64
_INLINE_BYTES = 64 << 10  # a process sends smaller pieces one after the other


def packed_size(value: Any) -> int:
    """Of a packed value that this process has."""
    if type(value) is Kept:
        value = value.fetched
    if type(value) is not list:
        return 0
    return sum([len(part) if type(part) is bytes else part.nbytes for part in value])


class LimitedFlow(Flow):
    """A flat_map's pieces. It may always have one."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def size(self) -> int:
        return sum([packed_size(item.value) for item in self.items.copy()])

    def credit(self) -> int:
        ahead, room = self.made - self.taken, self.limit - self.size()
        if ahead and (2 * room < self.limit or 2 * ahead > _MAX_PIECES_AHEAD):
            return 0
        return max(min(_MAX_PIECES_AHEAD - ahead, room // _INLINE_BYTES), 1)


@dataclasses.dataclass(eq=False, slots=True)
class Job:
    values: list[Any]
    keys: list[Key]
    marks: list[Mark]
    skip: int = 0  # the outputs of the first unfinished input that have been given
    done: int = 0  # the inputs that are finished
    task: Task | None = None
    input_size: int = 0
    # Only for a job of one input:
    stop: int | None = None  # how many of its outputs to make
    fault: tuple[Step, BaseException] | None = None  # to report after those
    crashes: int = 0
    reruns: int = 0

    def slice(self, start: int, end: int | None = None) -> Job:
        """A job for some of its unfinished inputs."""
        cut = slice(start, end)
        skip = self.skip if start == self.done else 0
        job = Job(self.values[cut], self.keys[cut], self.marks[cut], skip)
        if len(self.keys) == 1:
            job.stop, job.fault = self.stop, self.fault
            job.crashes, job.reruns = self.crashes, self.reruns
        return job

    def needs_task(self) -> bool:
        return self.task is None and (self.stop is None or self.skip < self.stop)

    def is_ready(self) -> bool:
        if (task := self.task) is None:
            return not self.needs_task()
        return task.outcome is not None or bool(task.flow and task.flow.items)

    def is_running(self) -> bool:
        return self.task is not None and self.task.outcome is None

    def size(self, expected: int) -> int:
        """What it holds, or is `expected` to once it has run."""
        if (task := self.task) is None:
            return 0
        outcome: Result | None = task.outcome
        if isinstance(task.flow, LimitedFlow):
            return self.input_size + max(task.flow.size(), 0 if outcome else expected)
        is_here = outcome is not None and type(outcome.value) is not Kept
        return self.input_size + (packed_size(outcome.value) if outcome and is_here else expected)
