"""The session: a graph on a cluster."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Self

from zrt.analysis.facts.savers import Layouts
from zrt.analysis.graphdef.exporting import export_nodes
from zrt.analysis.optimize.prune import Signature
from zrt.calls import futures
from zrt.calls.deadline import NEVER, Deadline
from zrt.client import checkpoint, trace
from zrt.client.callable import SessionCallable
from zrt.client.fetches import Fetches, name_of
from zrt.client.graph_source import Addition, GraphSource
from zrt.client.remote_session import RemoteSession
from zrt.client.run import Run
from zrt.connection.connection import connect
from zrt.formats.files import PathLike
from zrt.formats.saver_hints import SaverHints
from zrt.framework import interrupts
from zrt.framework.devices import filter_devices, gpu_of
from zrt.framework.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    UnimplementedError,
)
from zrt.framework.graph import Node
from zrt.proto.config_pb2 import ConfigProto
from zrt.proto.graph_pb2 import GraphDef
from zrt.protocol import messages

_RESET_SECONDS = 60.0


class DeviceAttributes(NamedTuple):
    name: str
    device_type: str
    memory_limit_bytes: int


class Session:
    """Runs a graph on the cluster at `target`, or on a private one. Any thread may use it.

    `graph` is a `zrt.Graph`, a GraphDef, or anything with `as_graph_def()`. Without one, nothing
    happens until `create`.
    """

    def __init__(self, target: str = "", graph: Any = None, config: Any = None) -> None:
        if not isinstance(target, str):
            raise InvalidArgumentError(
                f"A target is a string, such as a cluster's `.target`, not {type(target).__name__}."
                " Pass a graph as graph=."
            )
        if config is not None and not hasattr(config, "operation_timeout_in_ms"):
            raise InvalidArgumentError(
                f"config must be a ConfigProto, not {type(config).__name__}."
            )
        self._target = target
        self._config = ConfigProto.FromString(config.SerializeToString() if config else b"")
        self._timeout = _seconds(self._config.operation_timeout_in_ms)
        self._life = interrupts.RLock()
        self._remote: RemoteSession | None = None
        self._source: GraphSource | None = None
        self._hidden: set[str] = set()
        self._was_closed = False
        if graph is not None:
            self.create(graph)

    # Life cycle

    def create(self, graph: Any, options: Any = None) -> None:
        """Register the first graph. Allowed again after `close`."""
        with self._life:
            if self._remote is not None:
                raise InvalidArgumentError(
                    "The session is created already. Extend it, or close it."
                )
            source = GraphSource(graph, self._target)
            addition, version = source.read()
            with contextlib.ExitStack() as undo:
                remote = RemoteSession(
                    self._target,
                    self._config,
                    addition,
                    source.graph,
                    recovers=isinstance(self, RecoveringSession),
                )
                undo.callback(remote.close)
                remote.extend(addition, self._graph_deadline(options))
                with interrupts.deferred():
                    source.mark_sent(addition, version)
                    self._abandoned = weakref.finalize(self, _close_later, remote)
                    self._abandoned.atexit = False
                    self._source, self._hidden, self._remote = source, set(), remote
                    undo.pop_all()

    def extend(self, graph: Any, options: Any = None) -> None:
        """Add nodes: all of them or, after an error, none."""
        with self._life:
            if self._remote is None:
                self.create(graph, options)
                return
        deadline = self._graph_deadline(options)
        remote = self._open(deadline)
        if graph is not self._graph():
            remote.extend(GraphSource(graph).read()[0], deadline)

    def close(self) -> None:
        """Cancel the steps in flight, and free the plans. Variables stay on a shared cluster."""
        with self._life, contextlib.ExitStack() as last, interrupts.deferred():
            remote, self._remote, self._source = self._remote, None, None
            self._was_closed = True
            if remote is not None:
                self._abandoned.detach()
                last.callback(remote.close)  # it may wait, so Ctrl-C must reach it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    def reset(target: str) -> None:
        """Drop the variables and queues of the cluster at `target`."""
        if not target:
            raise InvalidArgumentError(
                "reset needs a cluster's `.target`: a private cluster's state ends when it closes."
            )
        deadline = Deadline.after(_RESET_SECONDS)
        with connect(target) as connection, connection.call() as call:
            answer = call.ask_master(messages.Reset(call.id, connection.address), deadline)
            workers = answer.message.body.workers
            call.wait({w.address: f"worker {w.task}" for w in workers if w.ready}, deadline)

    # Running

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
        *,
        timeout: float | None = None,
    ) -> Any:
        """Run one step. A tensor ("y:0") gives an array, and an op ("y") gives None.

        Lists, tuples and dicts of them give the same structure. `timeout` is in seconds.
        """
        run, finish = self._prepare(fetches, feed_dict, options, run_metadata, timeout)
        return finish(run, run.wait())

    def submit(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
        *,
        timeout: float | None = None,
    ) -> Future[Any]:
        """Like `run`, but give a future, whose `cancel()` stops the step."""
        try:
            run, finish = self._prepare(fetches, feed_dict, options, run_metadata, timeout)
        except OpError as error:
            return futures.failed(error)
        return run.submit(lambda ended: finish(ended, ended.outcome()), self)

    def make_callable(
        self, fetches: Any, feed_list: Sequence[Any] | None = None
    ) -> SessionCallable:
        """Plan a run once, to call it many times. `fetches` may also be a `CallableOptions`."""
        if hasattr(fetches, "fetch_devices"):
            return self._callable_from_options(fetches)
        remote, graph = self._open(Deadline.after(self._timeout)), self._graph()
        flat = Fetches(fetches, graph)
        if isinstance(feed_list, str) or not isinstance(feed_list, Sequence | None):
            raise InvalidArgumentError("feed_list must be a list of tensors or names.")
        feeds = tuple(name_of(feed, graph, "feed") for feed in feed_list or ())
        signature = Signature(feeds, tuple(flat.tensors), tuple(flat.targets))
        return SessionCallable(self, remote, signature, flat.build, self._timeout)

    def _callable_from_options(self, options: Any) -> SessionCallable:
        for field in ("feed_devices", "fetch_devices", "tensor_connection"):
            if getattr(options, field):
                raise UnimplementedError(f"CallableOptions.{field} is not supported.")
        timeout = _seconds(options.run_options.timeout_in_ms) or self._timeout
        signature = Signature(tuple(options.feed), tuple(options.fetch), tuple(options.target))
        return SessionCallable(self, self._open(Deadline.after(timeout)), signature, list, timeout)

    def _prepare(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None,
        options: Any,
        run_metadata: Any,
        timeout: float | None,
    ) -> tuple[Run, Callable[[Run, list[Any]], Any]]:
        _check_options(options)
        if run_metadata is not None and not hasattr(run_metadata, "step_stats"):
            raise InvalidArgumentError(
                f"run_metadata must be a RunMetadata, not {type(run_metadata).__name__}."
            )
        if timeout is None:
            timeout = (options and _seconds(options.timeout_in_ms)) or self._timeout
        deadline = Deadline.after(timeout)
        remote, graph = self._open(deadline), self._graph()
        flat = Fetches(fetches, graph)
        feed_dict = {} if feed_dict is None else feed_dict
        if not hasattr(feed_dict, "values"):
            raise InvalidArgumentError(f"feed_dict must be a dict, not {type(feed_dict).__name__}.")
        feeds = tuple([name_of(feed, graph, "feed") for feed in feed_dict])
        plan = remote.plan(Signature(feeds, tuple(flat.tensors), tuple(flat.targets)), deadline)
        traced = run_metadata is not None and options is not None and bool(options.trace_level)

        def finish(run: Run, results: list[Any]) -> Any:
            if traced:
                trace.fill_metadata(run_metadata, run.spans)
            return flat.build(results)

        return Run(plan, list(feed_dict.values()), deadline, traced=traced), finish

    # The cluster and its state

    def list_devices(self) -> list[DeviceAttributes]:
        deadline = Deadline.after(self._timeout)
        if self._remote is not None:
            workers = self._open(deadline).connection.status(deadline).workers
        else:
            with Session(self._target, GraphDef(), self._config) as empty:
                return empty.list_devices()
        return [
            DeviceAttributes(name, "CPU", worker.memory_limit)
            if (gpu := gpu_of(name)) is None
            else DeviceAttributes(name, "GPU", worker.gpu_memory[gpu])
            for worker in workers
            for name in filter_devices(worker.devices, self._config.device_filters)
        ]

    def save(self, prefix: PathLike) -> None:
        """Write a TensorFlow checkpoint: what the graph's Saver would, or else all of its state."""
        checkpoint.save(prefix, self._layouts(), self._saver_hints(), self._run_with_helpers)

    def restore(self, prefix: PathLike) -> None:
        """Read a TensorFlow checkpoint, or the newest one in a folder."""
        checkpoint.restore(prefix, self._layouts(), self._saver_hints(), self._run_with_helpers)

    def _layouts(self) -> Layouts:
        deadline = Deadline.after(self._timeout)
        return self._open(deadline).checkpoint_layouts(deadline)

    def _saver_hints(self) -> SaverHints:
        return SaverHints.of_graph(self._graph())

    def _run_with_helpers(
        self, helpers: Sequence[Node], fetches: list[str], feeds: Mapping[str, Any]
    ) -> Any:
        deadline = Deadline.after(self._timeout)
        remote = self._open(deadline)
        with remote.exclusive(deadline):
            if new := [node for node in helpers if node.name not in self._hidden]:
                export_nodes(new, graph_def := GraphDef())
                remote.extend(Addition(graph_def, {}, {}), deadline)
                self._hidden.update(node.name for node in new)
        return self.run(fetches, feeds)

    def _graph(self) -> object:
        source = self._source
        return source and source.graph

    def _open(self, deadline: Deadline) -> RemoteSession:
        """The remote, once the master has every node of the graph."""
        remote, source = self._remote, self._source
        if remote is None or source is None:
            raise FailedPreconditionError(
                "The session is closed."
                if self._was_closed
                else "The session has no graph. Pass graph= to Session, or call create(graph)."
            )
        if remote.connection.access is not None:
            remote.reconnect_if_cut(deadline)
        if source.has_grown():
            remote.catch_up(source, deadline)
        return remote

    def _graph_deadline(self, options: Any) -> Deadline:
        _check_options(options)
        return Deadline.after(self._timeout if options is None else _seconds(options.timeout_in_ms))


class RecoveringSession(Session):
    """To this one, state that was lost before it first used it never existed, as in TensorFlow.

    It is for a caller that goes back to a checkpoint, and expects new queues and accumulators.
    """


def target_of(session: Session) -> str:
    """The target by which another session joins this one's cluster, even a private one."""
    return session._open(NEVER).connection.target


def _check_options(options: Any) -> None:
    if options is not None and not hasattr(options, "timeout_in_ms"):
        raise InvalidArgumentError(f"options must be a RunOptions, not {type(options).__name__}.")


def _seconds(milliseconds: int) -> float | None:
    return milliseconds / 1000 if milliseconds > 0 else None


def _close_later(remote: RemoteSession) -> None:
    """The collector may run on any thread, holding any lock, so a new thread does the closing."""
    threading.Thread(target=remote.close, name="zrt-close").start()
