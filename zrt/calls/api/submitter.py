"""`submit`, `map`, `iterate` and `actor`, under one set of options."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from typing import Any, TypeVar

from zrt.calls import protocol
from zrt.calls.api import calling
from zrt.calls.api.actor import new_actor
from zrt.calls.api.future import TaskFuture
from zrt.calls.api.iterator import TaskIterator
from zrt.calls.api.mapping import Map, length_of
from zrt.calls.owner import directory
from zrt.calls.owner.base import Owner
from zrt.calls.scheduling.tasks import DEFAULTS, Settings

T = TypeVar("T")


class Submitter:
    """What `Executor.options` gives."""

    def __init__(
        self, owner: Owner, settings: Settings = DEFAULTS, executor: object = None
    ) -> None:
        self.maker = owner  # the executor as the process that made this saw it
        self.settings = settings
        self._executor = executor  # held, since an executor that is dropped shuts down

    @property
    def owner(self) -> Owner:
        """The executor as this process sees it."""
        return directory.usable(self.maker) if self.maker.is_inherited else self.maker

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> TaskFuture[T]:
        """An argument that is one of this executor's futures stands for its value."""
        return self._submit(fn, args, kwargs)

    def _submit(
        self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> TaskFuture[T]:
        owner = self.owner if self.maker.is_inherited else self.maker
        task = calling.new_task(owner, owner.open(), self.settings, fn, args, kwargs)
        future: TaskFuture[T] = TaskFuture(owner, task)
        owner.put(task) if task.is_refused else owner.submit(task, has_future=True)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool = False,
        ordered: bool = True,
        return_exceptions: bool = False,
    ) -> Iterator[T]:
        """With `buffersize`, only that many tasks are submitted ahead of the results."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        mapping = Map(
            self.owner,
            self.settings,
            timeout,
            self,
            ordered=ordered,
            return_exceptions=return_exceptions,
        )
        results = mapping.begin(fn, iterables, chunksize, buffersize)
        if not progress:
            return results
        from tqdm.auto import tqdm

        return iter(tqdm(results, total=length_of(iterables)))

    def iterate(
        self, fn: Callable[..., Iterable[T] | AsyncIterable[T]], /, *args: Any, **kwargs: Any
    ) -> TaskIterator[T]:
        """The items of a generator function, as they are made."""
        owner = self.owner
        return TaskIterator(
            owner, calling.new_task(owner, owner.open(), self.settings, fn, args, kwargs), self
        )

    def actor(self, cls: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`cls(*args, **kwargs)` in a process of its own. Its methods give futures."""
        return new_actor(self.owner, self.settings, cls, args, kwargs, self)

    def put(self, value: T) -> TaskFuture[T]:
        """One shared copy of the value as it is now, for many tasks."""
        owner = self.owner
        owner.open()
        owner.put(task := calling.new_value(owner, value))
        return TaskFuture(owner, task)

    def __reduce__(self) -> Any:
        if self.owner.locator is None:
            self.owner.open()
        return _submitter_at, (self.owner.locator, self.settings)


def _submitter_at(locator: protocol.Locator, settings: Settings) -> Submitter:
    return Submitter(directory.owner_at(locator), settings)
