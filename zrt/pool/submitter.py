"""`submit`, `map` and `actor`, under one set of options."""

from __future__ import annotations

import collections
import functools
import itertools
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Self, TypeVar

from zrt.calls import surroundings
from zrt.calls.packer import PackedFunction, Packer, name_of
from zrt.calls.protocol import Role
from zrt.framework import interrupts
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError
from zrt.pool import remote
from zrt.pool.pool import Pool
from zrt.pool.process import Process
from zrt.pool.tasks import Result, Settings, Task, TaskFuture

T = TypeVar("T")


class Submitter:
    """What `Executor.options` gives. `workers` are the tasks that an actor may be on."""

    def __init__(
        self, pool: Pool, packer: Packer, settings: Settings, workers: list[str], executor: object
    ) -> None:
        self._pool = pool
        self._packer = packer
        self._settings = settings
        self._workers = workers
        self._executor = executor  # held, since an executor that is dropped shuts down

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> TaskFuture[T]:
        return self.start(fn, args, kwargs)

    def start(
        self,
        function: Any,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        role: Role = "call",
        actor: Process | None = None,
    ) -> TaskFuture[Any]:
        """As in the standard pool, what cannot be pickled fails the future."""
        pool, packer = self._pool, self._packer
        pool.check()
        future: TaskFuture[Any] = TaskFuture(pool)
        try:
            packed = function if type(function) is PackedFunction else packer.function(function)
            inputs = list(packed.inputs)
            value, parts = packer.arguments(arguments, keywords, inputs)
            if inputs and any(other.owner is not pool for other in inputs):
                raise InvalidArgumentError(
                    "An argument is a future of another executor. Pass its result() instead."
                )
        except Exception as error:
            if role == "construct":
                raise
            return finished(pool, Result(None, error))
        where = surroundings.current(), role, actor, future
        future.task = Task(packed, value, parts, inputs, self._settings, *where)
        pool.submit(future.task)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool = False,
    ) -> Iterator[T]:
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        self._pool.check()
        end = None if timeout is None else time.monotonic() + timeout
        calls: Iterator[tuple[Any, ...]] = zip(*iterables, strict=False)
        function: Any = fn
        if chunksize > 1:
            items, function = calls, functools.partial(remote.run_chunk, fn)
            calls = zip(iter(lambda: tuple(itertools.islice(items, chunksize)), ()))
        try:
            function = self._packer.function(function, name_of(fn) + " (chunks)" * (chunksize > 1))
        except Exception:  # each future gets the error
            function = fn
        futures = (self.start(function, arguments, {}) for arguments in calls)
        started = collections.deque(itertools.islice(futures, buffersize))
        results = _in_order(started, futures, end, chunksize > 1)
        if not progress:
            return results
        from tqdm.auto import tqdm

        lengths = [len(items) if isinstance(items, Sized) else -1 for items in iterables]
        return iter(tqdm(results, total=None if -1 in lengths else min(lengths, default=0)))

    def actor(self, cls: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        pool = self._pool
        pool.check()
        with interrupts.deferred():
            load = collections.Counter(p.task for p in list(pool.scheduler.processes) if p.is_actor)
            process = Process(min(self._workers, key=load.__getitem__), is_actor=True)
            handle = Actor(self, pool, process, cls)
        packed = self._packer.function(cls)
        process.class_parts = packed.parts
        self.start(packed, args, kwargs, "construct", process)
        with pool.changing() as scheduler:
            if process.failure is None:
                scheduler.start(process)
        return handle


class Actor:
    """`handle.method(...)` gives a future. It ends with a `with` block, or with its handle."""

    def __init__(self, submitter: Submitter, pool: Pool, process: Process, kind: object) -> None:
        self.__submitter = submitter
        self.__pool = pool
        self.__process = process
        self.__kind = kind
        self.__dropped = weakref.finalize(self, _close_later, pool, process)
        self.__dropped.atexit = False

    def __getattr__(self, name: str) -> Callable[..., TaskFuture[Any]]:
        kind = self.__kind
        is_known = not isinstance(kind, type) or hasattr(kind, "__getattr__")
        if name.startswith("__") or not (is_known or callable(getattr(kind, name, None))):
            raise AttributeError(f"The actor's class {name_of(kind)} has no method '{name}'.")
        return functools.partial(self.__call, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> TaskFuture[Any]:
        return self.__call("__call__", *args, **kwargs)

    def __call(self, name: str, /, *args: Any, **kwargs: Any) -> TaskFuture[Any]:
        if self.__process.is_closing:
            raise FailedPreconditionError("The actor is closed.")
        return self.__submitter.start(name, args, kwargs, "method", self.__process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__dropped.detach()
        self.__pool.close_actor(self.__process, wait=kind is not KeyboardInterrupt)

    def __reduce__(self) -> Any:
        raise TypeError("An actor can be called only from the process that made it.")

    def __repr__(self) -> str:
        return f"<zrt actor {name_of(self.__kind)} on {self.__process.task}>"


def _close_later(pool: Pool, process: Process) -> None:
    """The collector may run on any thread, holding any lock, so a new thread does the closing."""
    if not pool.is_shut_down:
        interrupts.start_thread(
            "zrt-close", functools.partial(pool.close_actor, process, wait=False)
        )


def finished(pool: Pool, outcome: Result) -> TaskFuture[Any]:
    future: TaskFuture[Any] = TaskFuture(pool)
    future.finish(outcome)
    return future


def _in_order(
    started: collections.deque[TaskFuture[Any]],
    more: Iterator[TaskFuture[Any]],
    end: float | None,
    in_chunks: bool,
) -> Iterator[Any]:
    """It holds no result after yielding it."""
    late: Exception | None = None
    try:
        while started:
            results = [started[0].result(None if end is None else max(end - time.monotonic(), 0))]
            started.popleft()
            if in_chunks:
                results = results.pop()[::-1]
            try:
                started.extend(itertools.islice(more, 1))
            except Exception as error:  # it belongs after the results of the earlier items
                late = error
            while results:
                yield results.pop()
        if late is not None:
            raise late
    except KeyboardInterrupt:  # nobody can get these results, so running tasks end too
        while started:
            started.pop().abort()
        raise
    finally:
        while started:
            started.pop().cancel()
