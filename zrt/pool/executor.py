"""The executor: a `concurrent.futures.Executor` whose large arrays stay in shared memory."""

from __future__ import annotations

import concurrent.futures
import contextlib
import numbers
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from zrt.calls import protocol
from zrt.calls.api.future import TaskFuture
from zrt.calls.api.submitter import Submitter
from zrt.calls.deadline import Deadline
from zrt.calls.launch.launcher import Launcher
from zrt.calls.launch.local import LocalLauncher
from zrt.calls.limits import MAX_INTERPRETERS
from zrt.calls.owner import directory
from zrt.calls.owner.base import Owner
from zrt.calls.owner.links import Span, running_spans
from zrt.calls.owner.runtime import Runtime
from zrt.calls.scheduling.failures import TaskLostError
from zrt.calls.scheduling.gpus import check_wish
from zrt.calls.scheduling.tasks import Settings
from zrt.framework import interrupts
from zrt.framework.cpus import usable_cpus
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError
from zrt.pool import optional

T = TypeVar("T")


class Executor(Submitter, concurrent.futures.Executor):
    """Runs tasks in `max_workers` processes: its own, or on the workers of the cluster at `target`.

    Past `memory_limit` bytes, by default half of the memory, values go to files in `spill_dir`.
    The other arguments are `ProcessPoolExecutor`'s.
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
        memory_limit: int | None = None,
        spill_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        _check_arguments(max_workers, initializer, max_tasks_per_child, target)
        limit = _memory_limit(memory_limit, spill_dir)
        launcher: Launcher
        if target:
            from zrt.connection.launcher import ClusterLauncher

            launcher = ClusterLauncher(target, max_workers)
        else:
            size = max_workers or min(usable_cpus(), MAX_INTERPRETERS)
            launcher = LocalLauncher(size, _start_method_of(mp_context))
        with interrupts.deferred():
            runtime = Runtime(launcher, initializer, tuple(initargs), max_tasks_per_child, limit)
            super().__init__(runtime)
            weakref.finalize(self, _shut_down_dropped, runtime).atexit = False
        if target:
            runtime.start_and_check()

    def options(
        self,
        *,
        timeout: float | None = None,
        retries: int = 0,
        device: str | None = None,
        gpus: int = 0,
    ) -> Submitter:
        """`submit`, `map`, `iterate` and `actor` with these settings.

        `timeout` counts from a task's start. `retries` is for a task whose process dies.
        `gpus` gives each task or actor that many GPUs of its own, by `CUDA_VISIBLE_DEVICES`.
        """
        for name, count in (("retries", retries), ("gpus", gpus)):
            if not isinstance(count, numbers.Integral) or count < 0:
                raise InvalidArgumentError(f"{name} must be a whole number, not {count!r}.")
        allowed = None if device is None else _places_matching(device, self.owner.places)
        settings = Settings(Deadline.after(timeout).timeout, int(retries), allowed, int(gpus))
        if gpus and isinstance(runtime := self.owner, Runtime):
            check_wish(settings, runtime.launcher.gpus())
        return Submitter(self.owner, settings, self)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> TaskFuture[T]:
        """An argument that is one of this executor's futures stands for its value."""
        is_dasks = getattr(fn, "__module__", None) == "dask.local"
        if is_dasks and (future := optional.dask_adapter().submit_batch(self, fn, *args)):
            return future  # type: ignore[no-any-return]
        return self._submit(fn, args, kwargs)

    def dask_get(self, graph: Any, keys: Any, **options: Any) -> Any:
        """A Dask scheduler: `dask.compute(x, scheduler=executor.dask_get)`."""
        return optional.dask_adapter().compute(self, graph, keys, **options)

    @property
    def _max_workers(self) -> int:
        """Dask and others read this of the standard pool."""
        return len(self.maker.places)

    @contextlib.contextmanager
    def trace(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Write the tasks that run within the block as JSON that Perfetto opens."""
        from zrt.pool.trace import write_spans

        runtime, spans = self._runtime("trace"), list[Span]()

        def finish() -> None:
            del runtime.traces[id(spans)]
            for process in runtime.scheduler.processes.all if runtime.is_started else ():
                spans.extend(running_spans(process, "unfinished"))

        runtime.traces[id(spans)] = spans
        try:
            yield
        finally:
            runtime.change(finish) if runtime.is_started else finish()
            write_spans(spans, path)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Only the process that made the executor can end it. Elsewhere this does nothing."""
        if isinstance(self.maker, Runtime):
            self.maker.shutdown(wait=wait, cancel=cancel_futures)

    def terminate_workers(self) -> None:
        """Send SIGTERM to every process, and shut down."""
        self._end_workers("terminate")

    def kill_workers(self) -> None:
        """Send SIGKILL to every process, and shut down."""
        self._end_workers("kill")

    def _end_workers(self, how: protocol.Stop) -> None:
        error = TaskLostError(f"The task's process was ended by {how}_workers().")
        self._runtime(f"{how}_workers").terminate(error, how)

    def _runtime(self, method: str) -> Runtime:
        if not isinstance(self.maker, Runtime) or self.maker.is_inherited:
            raise FailedPreconditionError(f"Only the process that made an executor can {method}().")
        return self.maker

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            if isinstance(self.maker, Runtime):
                self.maker.terminate()
        else:
            self.shutdown()

    def __reduce__(self) -> Any:
        if self.owner.locator is None:
            self.owner.open()
        return _executor_at, (self.owner.locator,)

    def __repr__(self) -> str:
        return f"<zrt.Executor: {self._summary()}>"

    def _repr_html_(self) -> str:
        from zrt.pool.display import executor_html

        return executor_html(self._summary(), self.maker)

    def _summary(self) -> str:
        runtime, size = self.maker, len(self.maker.places)
        if not isinstance(runtime, Runtime) or runtime.is_inherited:
            return f"{size} processes, seen from another than its client"
        state = "shut down" if runtime.is_shut_down else f"{size} processes"
        if not runtime.is_started:
            return f"{state}; no task yet"
        processes = runtime.change(list, runtime.scheduler.processes.all)
        actors = sum(process.is_actor for process in processes)
        running = sum(len(process.batches) for process in processes)
        waiting = max(len(runtime.scheduler.unfinished) - running, 0)
        tasks = f"{running} tasks running, {waiting} waiting, {runtime.scheduler.finished} ended"
        launcher = runtime.launcher
        kind = f"each is a {launcher.kind}" + (launcher.reason and f", because {launcher.reason}")
        return f"{state}{f', {actors} actors' * bool(actors)}; {tasks}; {kind}"


def current_executor() -> Executor:
    """In a task or an actor: the executor that runs it."""
    if (owner := directory.home()) is None:
        raise FailedPreconditionError("current_executor() works only in a task or an actor.")
    return _view_of(owner)


def runtime_of(executor: Executor) -> Runtime:
    """For the adapters, which make their executors themselves."""
    assert isinstance(executor.maker, Runtime)
    return executor.maker


def is_usable(executor: Executor) -> bool:
    """Whether it takes tasks. One does not after its cluster's end, or in a forked child."""
    runtime = executor.maker
    if not isinstance(runtime, Runtime) or runtime.is_inherited or runtime.is_shut_down:
        return False
    return not runtime.is_started or runtime.scheduler.failure is None


def _start_method_of(context: Any) -> str | None:
    """The module `multiprocessing` may stand for a context, and then may have no method yet."""
    method = getattr(context, "get_start_method", None)
    return None if method is None else method(allow_none=True)


def _shut_down_dropped(runtime: Runtime) -> None:
    """The collector may run on any thread, even one that a shutdown is waiting for."""
    if not runtime.is_shut_down:
        runtime.shutdown(wait=False, cancel=False)


def _executor_at(locator: protocol.Locator) -> Executor:
    return _view_of(directory.owner_at(locator))


def _view_of(owner: Owner) -> Executor:
    executor = Executor.__new__(Executor)
    Submitter.__init__(executor, owner)
    return executor


def _places_matching(device: str, places: tuple[str, ...]) -> frozenset[str]:
    from zrt.framework.devices import parse_device

    spec = parse_device(device)._replace(type=None, number=None)
    if not (matching := frozenset(p for p in places if spec.matches(parse_device(p)))):
        raise InvalidArgumentError(
            f"No process of this executor is on '{device}'. It has some on: "
            f"{', '.join(dict.fromkeys(places))}."
        )
    return matching


def _memory_limit(size: Any, folder: Any) -> protocol.MemoryLimit:
    is_number = isinstance(size, numbers.Real) and not isinstance(size, bool)
    if size is not None and not (is_number and size >= 1):
        raise InvalidArgumentError(
            f"memory_limit must be a positive number of bytes, not {size!r}."
        )
    if folder is not None:
        from zrt.calls.memory.folder import prepared

        try:
            folder = prepared(os.path.abspath(os.fsdecode(folder)))
        except (OSError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{folder!r} cannot be the spill_dir: {error}.") from None
    return protocol.MemoryLimit(size and int(min(size, sys.maxsize)), folder)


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
