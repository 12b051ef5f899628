"""How many tasks go to a process at once: a few milliseconds' worth."""

from __future__ import annotations

import collections

from zrt.calls.scheduling.tasks import Task

_BATCH_SECONDS = 0.004
_TINY_SECONDS = 50e-6  # less than it costs to send a task by itself
_MAX_BATCH_TASKS = 1024
_FUNCTIONS_REMEMBERED = 4096


class Batcher:
    """Until it is told how long a function takes, that function's tasks go one by one."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}  # by the function's name

    def extend(
        self, batch: collections.deque[Task], waiting: collections.deque[Task], most: float
    ) -> None:
        """Add to a batch of one from the front of the queue, up to `most` tasks in all."""
        first, seconds = batch[0], self._seconds
        left = _BATCH_SECONDS - seconds.get(first.name, _BATCH_SECONDS)
        most = min(most, _MAX_BATCH_TASKS) if _may_share(first) else 1
        while waiting and len(batch) < most:
            task = waiting[0]
            if task.outcome is None and task.process is None:
                left -= seconds.get(task.name, _BATCH_SECONDS)
                if left < 0 or task.surroundings is not first.surroundings or not _may_share(task):
                    return
                task.process = first.process
                batch.append(task)
            waiting.popleft()

    def is_tiny(self, task: Task) -> bool:
        return self._seconds.get(task.name, _TINY_SECONDS) < _TINY_SECONDS

    def note(self, task: Task, seconds: float) -> None:
        """It follows a slow task at once, and quick ones gradually."""
        before = self._seconds.get(task.name)
        if before is None and len(self._seconds) >= _FUNCTIONS_REMEMBERED:
            self._seconds.clear()
        self._seconds[task.name] = max(seconds, (before + seconds) / 2) if before else seconds


def _may_share(task: Task) -> bool:
    """A timeout needs a known start, and a task with large inputs is not worth saving a hop."""
    if task.settings.timeout is not None or task.missing or task.flow or task.role == "construct":
        return False
    return not task.inputs or all(map(has_small_value, task.inputs))


def has_small_value(task: Task) -> bool:
    value = task.outcome and task.outcome.value
    return type(value) is list and type(value[0]) is bytes
