"""The executor: a `concurrent.futures.Executor` whose large arrays stay in shared memory."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import functools
import html
import itertools
import numbers
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from zrt.calls import surroundings
from zrt.calls.deadline import NEVER, Deadline
from zrt.calls.limits import MAX_INTERPRETERS
from zrt.calls.packer import Packer
from zrt.cluster.local import LocalCluster
from zrt.connection.connection import connect
from zrt.connection.status import status_html
from zrt.formats.files import PathLike
from zrt.framework import interrupts
from zrt.framework.cpus import usable_cpus
from zrt.framework.devices import parse_device
from zrt.framework.errors import InvalidArgumentError
from zrt.pool.pool import Pool
from zrt.pool.process import Process
from zrt.pool.submitter import Submitter, finished
from zrt.pool.tasks import Result, Settings, Task, TaskFuture
from zrt.pool.trace import Span, events_of
from zrt.values.program import exporter

T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs tasks in `max_workers` processes: its own, or on the workers of the cluster at `target`.

    The other arguments are `ProcessPoolExecutor`'s. `mp_context` has no effect.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        target: str = "",
    ) -> None:
        _check_arguments(max_workers, initializer, max_tasks_per_child, target)
        self._packer = Packer()
        first_task = initializer and self._pack_initializer(initializer, tuple(initargs))
        with contextlib.ExitStack() as undo:
            cluster, cpus = None, usable_cpus()
            if not target:
                max_workers = max_workers or min(cpus, MAX_INTERPRETERS)
                hosts = -(-max_workers // (MAX_INTERPRETERS // 2))  # the rest is for actors
                cluster = LocalCluster(hosts, threads_per_worker=max(cpus // max_workers, 1))
                target = undo.enter_context(cluster).target
            connection = undo.enter_context(connect(target))
            workers = {worker.task: worker.host for worker in connection.status(NEVER).workers}
            tasks = list(itertools.islice(itertools.cycle(workers), max_workers or len(workers)))
            crowd = max(collections.Counter(map(workers.get, tasks)).values())
            threads = max(cpus // crowd, 1) if connection.access is None else None
            with interrupts.deferred():
                options = threads, first_task, max_tasks_per_child
                pool = self._pool = Pool(connection, cluster, self._packer, *options)
                undo.pop_all()
                undo.callback(pool.terminate)
            with pool.changing() as scheduler:
                for task in tasks:
                    scheduler.start(Process(task))
            pool.wait_until(lambda: scheduler.by_address or not scheduler.is_sound())
            if not scheduler.by_address and (error := scheduler.failure or scheduler.start_error):
                raise error
            self._target, self._workers, self._tasks = target, list(workers), tasks
            self._plain = Submitter(pool, self._packer, Settings(), self._workers, None)
            one_host = frozenset(task for task in tasks if workers[task] == workers[tasks[0]])
            self._one_host = Submitter(pool, self._packer, Settings(allowed=one_host), [], None)
            dropped = functools.partial(pool.shutdown, wait=False, cancel=False)
            weakref.finalize(self, dropped).atexit = False
            undo.pop_all()

    def _pack_initializer(
        self, initializer: Callable[..., object], arguments: tuple[Any, ...]
    ) -> Callable[[], Task]:
        try:
            function = self._packer.function(initializer)
            value, parts = self._packer.arguments(arguments, {}, [])
        except Exception as error:
            raise InvalidArgumentError(
                f"The initializer and its arguments cannot be pickled: {exporter.describe(error)}"
            ) from error

        def first_task(held: object = arguments) -> Task:
            """A lock or a shared array among the arguments lasts only while it is held."""
            return Task(function, value, parts, [], Settings(), surroundings.current())

        return first_task

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> TaskFuture[T]:
        """An argument that is one of this executor's futures stands for its value."""
        return self._plain.start(fn, args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool = False,
    ) -> Iterator[T]:
        """With `buffersize`, only that many tasks are submitted ahead of the results."""
        return self.options().map(
            fn,
            *iterables,
            timeout=timeout,
            chunksize=chunksize,
            buffersize=buffersize,
            progress=progress,
        )

    def put(self, value: T) -> TaskFuture[T]:
        """One shared copy of the value as it is now, for many tasks."""
        self._pool.check()
        return finished(self._pool, Result(self._packer.value(value)))

    def actor(self, cls: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`cls(*args, **kwargs)` in a process of its own. Its methods give futures."""
        return self.options().actor(cls, *args, **kwargs)

    def options(
        self, *, timeout: float | None = None, retries: int = 0, device: str | None = None
    ) -> Submitter:
        """`submit`, `map` and `actor` with these settings.

        `timeout` counts from a task's start. `retries` is for a task whose process dies.
        """
        if not isinstance(retries, numbers.Integral) or retries < 0:
            raise InvalidArgumentError(f"retries must be a whole number, not {retries!r}.")
        workers, allowed = self._workers, None
        if device is not None:
            spec = parse_device(device)._replace(type=None, number=None)
            workers = [
                task for task in dict.fromkeys(self._tasks) if spec.matches(parse_device(task))
            ]
            if not workers:
                raise InvalidArgumentError(
                    f"No process of this executor is on '{device}'. It has some on: "
                    f"{', '.join(dict.fromkeys(self._tasks))}."
                )
            allowed = frozenset(workers)
        settings = Settings(Deadline.after(timeout).timeout, retries, allowed)
        return Submitter(self._pool, self._packer, settings, workers, self)

    def dask_get(self, graph: Any, keys: Any, **_: Any) -> Any:
        """A Dask scheduler: `dask.compute(x, scheduler=executor.dask_get)`."""
        from zrt.pool.dask_adapter import compute

        return compute(self._plain, self._one_host, self._packer, graph, keys)

    @contextlib.contextmanager
    def trace(self, path: PathLike) -> Iterator[None]:
        """Write the tasks that end within the block as JSON that Perfetto opens."""
        from zrt.client.trace import write_events  # it imports protobuf

        spans: list[Span] = []
        with self._pool.changing() as scheduler:
            scheduler.traces[id(spans)] = spans
        try:
            yield
        finally:
            with self._pool.changing():
                del scheduler.traces[id(spans)]
            write_events(events_of(spans), path)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.shutdown(wait=wait, cancel=cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self._pool.terminate()
        else:
            self.shutdown()

    def __reduce__(self) -> Any:
        raise TypeError("An executor cannot be sent to a task. The task may make one of its own.")

    def __repr__(self) -> str:
        return f"<zrt.Executor: {self._summary()}>"

    def _repr_html_(self) -> str:
        table = "" if self._pool.is_shut_down else status_html(self._target)
        return f"<p><b>zrt.Executor</b>: {html.escape(self._summary())}</p>{table}"

    def _summary(self) -> str:
        with self._pool.changing() as scheduler:
            actors = sum(process.is_actor for process in scheduler.processes)
            running = sum(bool(process.running) for process in scheduler.processes)
            waiting = max(len(scheduler.unfinished) - running, 0)
        state = "shut down" if self._pool.is_shut_down else f"{len(self._tasks)} processes"
        tasks = f"{running} tasks running, {waiting} waiting, {scheduler.finished} ended"
        return f"{state}{f', {actors} actors' * bool(actors)}; {tasks}"


def is_usable(executor: Executor) -> bool:
    """Whether it takes tasks. One does not after its cluster's end, or in a forked child."""
    pool = executor._pool
    return not (pool.is_shut_down or pool.scheduler.failure or pool.connection.failure)


def _check_arguments(max_workers: Any, initializer: Any, max_tasks: Any, target: Any) -> None:
    """The errors are those of `ProcessPoolExecutor`."""
    if max_workers is not None and not isinstance(max_workers, numbers.Integral):
        raise TypeError("max_workers must be an integer")
    if max_workers is not None and int(max_workers) <= 0:
        raise ValueError("max_workers must be greater than 0")
    if initializer is not None and not callable(initializer):
        raise TypeError("initializer must be a callable")
    if max_tasks is not None and not isinstance(max_tasks, int):
        raise TypeError("max_tasks_per_child must be an integer")
    if max_tasks is not None and max_tasks <= 0:
        raise ValueError("max_tasks_per_child must be >= 1")
    if not isinstance(target, str):
        raise InvalidArgumentError(
            f"A target is a string, such as a cluster's `.target`, not {type(target).__name__}."
        )
