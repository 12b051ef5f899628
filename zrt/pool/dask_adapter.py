"""A Dask scheduler. Dask's own loop picks the tasks and calls the callbacks.

A task runs in a process, and its value stays in a future, unless it needs this process: see
`dask_placement`. Then it runs on a thread here, as under the threaded scheduler.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import contextvars
import functools
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import dask
from dask._task_spec import Alias, convert_legacy_graph
from dask.callbacks import Callback
from dask.core import flatten
from dask.local import batch_execute_tasks, get_async
from dask.order import order
from dask.utils import key_split

from zrt.calls import protocol
from zrt.calls.api.future import TaskFuture
from zrt.calls.api.submitter import Submitter
from zrt.calls.scheduling.tasks import Settings
from zrt.framework.errors import FailedPreconditionError, OpError
from zrt.pool import dask_placement, remote
from zrt.values.pickler import Captured

# These tasks make a folder that a shuffle goes through. Rows written on another host would be lost.
# The exit handler that would remove the folder does not run in a process.
_DISK_SHUFFLES = ("partd", "zpartd")
_CLIENTS_OWN_CONFIG = ("pool", "cache", "num_workers", "chunksize")
_POSTTASK = 3  # in a callback's tuple


class _Remote:
    """A value that a process made."""

    def __init__(self, future: TaskFuture[Any]) -> None:
        self.future = future


def _value_of(value: Any) -> Any:
    return value.future.result() if type(value) is _Remote else value


class _Run:
    """`holds_values` is for a caller that looks at them, as a cache does."""

    def __init__(
        self, submitter: Submitter, nodes: Mapping[Any, Any], size: int, *, holds_values: bool
    ) -> None:
        owner = submitter.owner
        self._is_near = owner.is_near()
        self._one_host = Submitter(owner, Settings(allowed=frozenset(owner.places_on_one_host())))
        self._folders: list[TaskFuture[Any]] = []
        self._placement = dask_placement.Placement(nodes)
        self._shared: dict[Any, TaskFuture[Any]] = {}
        self._submitter = submitter
        self._holds_values = holds_values
        self._config = _pickled_config()
        self._functions: dict[str, Any] = {}
        self._running: set[TaskFuture[Any]] = set()
        self._is_stopped = False
        self._threads = concurrent.futures.ThreadPoolExecutor(size, "dask")

    def submit(self, _: object, batch: list[tuple[Any, ...]]) -> concurrent.futures.Future[Any]:
        """As `get_async` calls it."""
        [(key, (node, inputs), *_rest)] = batch
        done: concurrent.futures.Future[Any] = concurrent.futures.Future()
        finish = functools.partial(self._finish, done, key)
        here = functools.partial(
            self._on_thread, contextvars.copy_context(), finish, key, node, inputs
        )
        if type(node) is Alias or dask_placement.is_data(node):
            finish(lambda: node(inputs))
        elif self._placement.needs_client(key, node, _own(inputs)):
            here()
        else:

            def on_end(future: Any) -> None:
                if _failed_to_travel(future):
                    here(is_whole=True)
                else:
                    finish(lambda: _checked(future))

            self._start(key, node, inputs).add_done_callback(on_end)
        return done

    def _finish(self, done: Any, key: Any, make: Callable[[], Any]) -> None:
        result: tuple[object, bool]
        try:
            value = make()
            outcome = value.future.task.outcome if type(value) is _Remote else None
            where = outcome.host if outcome else "client"
            given = _value_of(value) if self._holds_values else value
            if outcome and key_split(key) in _DISK_SHUFFLES:
                self._folders.append(value.future)
                if self._holds_values:  # which made the folder here too
                    weakref.finalize(given, remote.remove_folder, remote.folder_of(given))
            result = (given, where), False
        except BaseException as error:
            result = (error, error.__traceback__), True
        done.set_result([(key, *result)])

    def _start(self, key: Any, node: Any, inputs: Mapping[Any, Any]) -> TaskFuture[Any]:
        name = key_split(key)
        if name not in self._functions:
            owner = self._submitter.owner
            owner.open()
            self._functions[name] = owner.packer.function(remote.run_dask_node, name)
        given = {name: self._argument(name, value) for name, value in inputs.items()}
        submitter = self._one_host if self._uses_far_folder(key, node) else self._submitter
        future = submitter.submit(self._functions[name], self._config, Captured((node, given)))
        self._running.add(future)
        future.add_done_callback(self._running.discard)
        if self._is_stopped:
            future.abort()
        return future

    def _uses_far_folder(self, key: Any, node: Any) -> bool:
        names = () if self._is_near else (key, *node.dependencies)
        return any(key_split(name) in _DISK_SHUFFLES for name in names)

    def _argument(self, key: Any, value: Any) -> Any:
        if type(value) is _Remote:
            return value.future
        if key in self._placement.shared_data and key not in self._shared:
            with contextlib.suppress(Exception):  # its task then fails to travel too
                self._shared[key] = self._submitter.put(Captured(value))
        return self._shared.get(key, value)

    def _on_thread(
        self, context: Any, finish: Any, key: Any, node: Any, inputs: Any, is_whole: bool = False
    ) -> None:
        self._submitter.owner.open()  # A fork is safe only before there are threads.
        work = functools.partial(self._run_here, key, node, inputs, is_whole=is_whole)
        with contextlib.suppress(RuntimeError):  # the run is over
            self._threads.submit(context.run, finish, work)

    def _run_here(self, key: Any, node: Any, inputs: Mapping[Any, Any], *, is_whole: bool) -> Any:
        if self._uses_far_folder(key, node):
            raise FailedPreconditionError(
                f"The task {key} must run in the client, but shuffles through the disk of another "
                "host. Use Dask's 'tasks' shuffle."
            )
        is_whole = is_whole or key in self._placement.targets
        if is_whole or (parts := dask_placement.parts_of(node, inputs)) is None:
            return node({name: _value_of(value) for name, value in inputs.items()})
        graph, last, values = parts
        for name in sorted(graph, key=order(graph).__getitem__):
            part = graph[name]
            values[name] = self._run_part(name, part, {n: values[n] for n in part.dependencies})
        return values[last]

    def _run_part(self, key: Any, node: Any, inputs: Mapping[Any, Any]) -> Any:
        """Of a fused task, only those parts run here that have to."""
        if type(node) is Alias or dask_placement.is_data(node):
            return node(inputs)
        if self._placement.needs_client(key, node, _own(inputs)):
            return self._run_here(key, node, inputs, is_whole=False)
        future = self._start(key, node, inputs)
        concurrent.futures.wait([future])
        if _failed_to_travel(future):
            return self._run_here(key, node, inputs, is_whole=True)
        return _checked(future)

    def stop(self, *, wait: bool = False) -> None:
        self._is_stopped = True
        for future in list(self._running):
            future.abort()
        self._threads.shutdown(wait=wait, cancel_futures=True)

    def remove_folders(self) -> None:
        with contextlib.suppress(RuntimeError):  # the executor is shut down
            for folder in self._folders:
                self._one_host.submit(remote.remove_folder_of, folder)


def _own(inputs: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in inputs.items() if type(value) is not _Remote}


def _checked(future: TaskFuture[Any]) -> _Remote:
    if future.task.outcome and future.task.outcome.error is not None:
        future.result()
    return _Remote(future)


def _failed_to_travel(future: TaskFuture[Any]) -> bool:
    """Whether the task or its result could not be pickled, or the task unpickled."""
    assert future.task.outcome is not None
    error = future.task.outcome.error
    if isinstance(error, OpError):
        return error.message.startswith((protocol.PICKLING_RESULT, protocol.UNPICKLING_TASK))
    return future.task.is_refused


def _pickled_config() -> bytes:
    own = {k: v for k, v in dask.config.config.items() if k not in _CLIENTS_OWN_CONFIG}
    own["scheduler"] = "synchronous"  # every core has a task already
    with contextlib.suppress(Exception):
        return cloudpickle.dumps(own)  # type: ignore[no-any-return]
    return cloudpickle.dumps({k: v for k, v in own.items() if dask_placement.can_travel(v)})  # type: ignore[no-any-return]


def compute(executor: Submitter, graph: Any, keys: Any, **options: Any) -> Any:
    nodes = convert_legacy_graph(graph if isinstance(graph, Mapping) else graph.__dask_graph__())
    needed = dask_placement.with_ancestors(list(flatten([keys])), nodes)
    nodes = {key: node for key, node in nodes.items() if key in needed}
    callbacks = options.get("callbacks") or Callback.active
    holds_values = any(callback[_POSTTASK] for callback in callbacks) or any(
        options.get(name, dask.config.get(name, None)) not in (None, False)
        for name in ("cache", "rerun_exceptions_locally")
    )
    limit = options.pop("num_workers", None) or dask.config.get("num_workers", None)
    size = limit or len(executor.owner.places)
    run = _Run(executor, nodes, size, holds_values=holds_values)
    # A second task waits for each process, unless that would break a limit or a profiler's times.
    width = size if limit or holds_values else 2 * size
    options.pop("pool", None)
    try:
        values = get_async(run.submit, width, nodes, keys, **options | {"chunksize": 1})
    except BaseException:
        run.stop()
        raise
    finally:
        run.remove_folders()
    run.stop(wait=True)  # or a later fork would find its threads
    return _resolved(keys, values)


def _resolved(keys: Any, values: Any) -> Any:
    return tuple(map(_resolved, keys, values)) if isinstance(keys, list) else _value_of(values)


def submit_batch(
    executor: Submitter, function: Any, batch: Any = None, *_: object
) -> concurrent.futures.Future[Any] | None:
    """For Dask's own schedulers, when they are given the executor: tasks are placed as ever.

    None for other work, and for tasks that Dask has pickled itself.
    """
    if function is not batch_execute_tasks or type(batch[0][1]) is not tuple:
        return None
    run, done = _Run(executor, {}, 1, holds_values=True), concurrent.futures.Future[Any]()
    parts, lock = [run.submit(None, [task]) for task in batch], threading.Lock()

    def on_end(_: object) -> None:
        with lock:
            if all(part.done() for part in parts) and not done.done():
                run.stop()
                done.set_result([result for part in parts for result in part.result()])

    for part in parts:
        part.add_done_callback(on_end)
    return done
