"""How many tasks go to an interpreter at once: a few milliseconds' worth."""

from __future__ import annotations

import collections

from zrt.pool.tasks import Task

_BATCH_SECONDS = 0.004
_TINY_SECONDS = 50e-6  # less than it costs to send a task by itself
_MAX_BATCH_TASKS = 1024
_FUNCTIONS_REMEMBERED = 4096


class Batcher:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}  # by the function's name

    def extend(self, batch: list[Task], waiting: collections.deque[Task], most: float) -> None:
        """Add to a batch of one from the front of the queue, up to `most` tasks in all."""
        first, seconds = batch[0], self._seconds
        left = _BATCH_SECONDS - seconds.get(first.function.name, _BATCH_SECONDS)
        most = min(most, _MAX_BATCH_TASKS) if _may_share(first) else 1
        while waiting and len(batch) < most:
            task = waiting[0]
            if task.future is not None:
                left -= seconds.get(task.function.name, _BATCH_SECONDS)
                if left < 0 or task.surroundings is not first.surroundings or not _may_share(task):
                    return
                batch.append(task)
            waiting.popleft()

    def is_tiny(self, task: Task) -> bool:
        return self._seconds.get(task.function.name, _TINY_SECONDS) < _TINY_SECONDS

    def note(self, task: Task, seconds: float) -> None:
        """It follows a slow task at once, and quick ones gradually."""
        name = task.function.name
        before = self._seconds.get(name)
        if before is None and len(self._seconds) >= _FUNCTIONS_REMEMBERED:
            self._seconds.clear()
        self._seconds[name] = seconds if before is None else max(seconds, (before + seconds) / 2)


def _may_share(task: Task) -> bool:
    """A timeout needs a known start, and a task with large inputs is not worth saving a hop."""
    if task.settings.timeout is not None or task.missing or task.role == "construct":
        return False
    outcomes = (future.outcome for future in task.inputs)
    return not task.inputs or all(
        o and type(o.value) is list and _is_small(o.value) for o in outcomes
    )


def _is_small(value: list[object]) -> bool:
    return type(value[0]) is bytes
