"""The items of a generator that runs in another process."""

from __future__ import annotations

import collections
from typing import Generic, NoReturn, Self, TypeVar

from zrt.calls.api import calling
from zrt.calls.api.future import unpack
from zrt.calls.owner.base import Owner
from zrt.calls.scheduling.tasks import Task

T = TypeVar("T")


class TaskIterator(Generic[T]):
    """Closing or dropping it closes the generator. It is a context manager too."""

    def __init__(self, owner: Owner, task: Task, executor: object) -> None:
        self._owner = owner
        self._executor = executor  # held, since one that is dropped shuts down
        self._task: Task | None = calling.as_generator(task)
        calling.start(owner, task)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        owner, task = self._owner, self._task
        if task is None or (flow := task.flow) is None:
            raise StopIteration
        if not flow.items:
            if not owner.is_guest:  # an interrupt may have cut the last call short
                owner.took(task)
            owner.wait_until(lambda: flow.items or task.outcome, None, collections.deque([task]))
        if flow.items:
            item = flow.items.popleft()
            flow.taken += 1
            flow.taken_bytes += item.shared_bytes()
            owner.took(task)
        else:
            assert task.outcome is not None
            item, self._task = task.outcome, None
        value, error = unpack(owner, item, None)
        if error is not None:
            self._leave()
            if isinstance(error, StopIteration):  # it would look like the end
                raise RuntimeError(f"'{task.name}' raised StopIteration") from error
            try:
                raise error
            finally:
                del error
        if self._task is None:
            raise StopIteration
        return value  # type: ignore[no-any-return]

    def close(self) -> None:
        """It returns once the generator is closed, or its process has been told to end."""
        if (task := self._leave()) is not None:
            self._owner.wait_for(task, None)

    def _leave(self) -> Task | None:
        task = self._task
        if task is None or task.outcome is not None or self._owner.is_inherited:
            task = None
        else:
            self._owner.close_generator(task)
        self._task = None
        return task

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._leave() if kind is KeyboardInterrupt else self.close()

    def __del__(self) -> None:
        self._leave()

    def __reduce__(self) -> NoReturn:
        raise TypeError("An iterator stays in the process that made it. Call iterate() there.")
