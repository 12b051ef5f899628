"""A created session's side of the cluster: its graph's version there, and its plans."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from zrt.analysis.facts.savers import Layouts
from zrt.analysis.optimize.prune import Signature
from zrt.calls import internals, surroundings
from zrt.calls.deadline import Deadline
from zrt.calls.protocol import Setup
from zrt.client.graph_source import Addition, GraphSource
from zrt.client.interpreters import SessionInterpreters
from zrt.client.plan import Plan
from zrt.cluster.local import LocalCluster
from zrt.cluster.options import DEFAULT_JOB, local_gpus
from zrt.connection.connection import Connection, connect
from zrt.framework import errors, interrupts
from zrt.framework.devices import gpus_named, parse_device
from zrt.framework.dtypes import Array
from zrt.framework.shapes import Shape
from zrt.graph.graph import Graph
from zrt.graph.increments import static_dims
from zrt.master.worker_set import MAX_WORKERS
from zrt.proto.config_pb2 import OptimizerOptions
from zrt.protocol import messages
from zrt.values import serialization

MAX_CACHED_PLANS = 128
_BUSY = "the master, which is busy with this session's graph,"


class _Extension(NamedTuple):
    tensors: list[Array]
    constants: tuple[str, ...]
    lenient: bool


class RemoteSession:
    """With an empty target it starts a cluster of its own, which grows with the graph."""

    def __init__(
        self, target: str, config: Any, first: Addition, graph: object, *, recovers: bool = False
    ) -> None:
        self._graph = weakref.ref(graph) if isinstance(graph, Graph) else None
        self._owner = os.getpid()
        self._cluster: LocalCluster | None = None
        self._jobs = {}
        self._gpus = 0
        self._takes_named_gpus = "GPU" not in map(str.upper, config.device_count)
        with contextlib.ExitStack() as undo:
            if not target:
                self._jobs = jobs_named(first.device_names(), {})
                cluster = LocalCluster(jobs=self._jobs, device_count=config.device_count)
                self._cluster, target = undo.enter_context(cluster), cluster.target
            self.connection = connect(target)
            undo.pop_all()
        self.number = self.connection.new_id()
        self._settings = messages.Settings(
            tuple(config.device_filters),
            config.allow_soft_placement,
            config.graph_options.optimizer_options.opt_level != OptimizerOptions.L0,
            config.isolate_session_state,
            bool(config.rpc_options.compression_algorithm or config.rpc_options.compression_level),
            recovers,
        )
        self._version = 0
        self._has_functions = False
        self._interpreters = SessionInterpreters(self.connection, self.number)
        _close_at_exit()
        self._history: list[_Extension] = []  # kept only over TCP, to connect again
        self._has_state = False
        self._extending = interrupts.RLock()
        self._plans: collections.OrderedDict[Signature, Plan] = collections.OrderedDict()
        self.closed = False

    def exclusive(self, deadline: Deadline) -> contextlib.AbstractContextManager[None]:
        """Extensions take turns."""
        self.connection.check()  # after a fork, the lock may belong to a thread that is not there
        return deadline.holding(self._extending, _BUSY)

    def extend(
        self, addition: Addition, deadline: Deadline, mark_sent: Callable[[], None] | None = None
    ) -> None:
        """`mark_sent` comes with a live graph's growth, which its user cannot take back."""
        tensors = [serialization.as_tensor(addition.serialize()), *addition.constants.values()]
        if addition.functions:
            self._has_functions = True
            tensors += serialization.pack(addition.functions)
        extension = _Extension(tensors, tuple(addition.constants), lenient=mark_sent is not None)
        with self.exclusive(deadline):
            if self._cluster is not None:
                self._grow(addition, deadline)
            version = self._send(extension, self.connection, self.number, self._version, deadline)
            with interrupts.deferred():
                self._version = version
                if self.connection.access is not None:
                    self._history.append(extension)
                if mark_sent is not None:
                    mark_sent()

    def _send(
        self, extension: _Extension, to: Connection, session: int, version: int, deadline: Deadline
    ) -> int:
        """Gives the graph's new version."""
        tensors, settings = extension.tensors, self._settings
        with to.call() as call:
            request = messages.Extend(
                call.id, to.address, session, version, settings, *extension[1:]
            )
            to.endpoint.send(to.master, request, tensors, compress=settings.compress)
            call.wait_for_master(deadline)
        return call.id

    def reconnect_if_cut(self, deadline: Deadline) -> None:
        """After its TCP link has ended, make the session anew on the same server."""
        old = self.connection
        if self.closed or not (old.may_be_cut() and old.is_cut(deadline)):
            return
        with deadline.holding(self._extending, _BUSY), contextlib.ExitStack() as undo:
            if self.connection is not old:
                return
            new = undo.enter_context(connect(old.target, old.access))
            new.status(deadline)
            if self._has_state or self._interpreters.with_state:
                raise errors.FailedPreconditionError(
                    "The link to the server was cut, and this session's own state was lost: a "
                    "queue, table or iterator with no shared_name, a seeded random op, a "
                    "function's state, or isolated variables. Open a new session."
                )
            number, version = new.new_id(), 0
            undo.callback(_notify, new, messages.CloseSession(number))
            for extension in self._history:
                version = self._send(extension, new, number, version, deadline)
            with interrupts.deferred():
                if not self.closed:
                    self.connection, self.number, self._version = new, number, version
                    self._interpreters = SessionInterpreters(new, number)
                    self._plans.clear()
                    undo.pop_all()
                    old.release()

    def catch_up(self, source: GraphSource, deadline: Deadline) -> None:
        """Send the nodes that the graph has gained."""
        with self.exclusive(deadline):
            if source.has_grown():
                addition, version = source.read()
                self.extend(addition, deadline, partial(source.mark_sent, addition, version))

    def _grow(self, addition: Addition, deadline: Deadline) -> None:
        names = addition.device_names()
        jobs = jobs_named(names, self._jobs)
        gpus = max(self._gpus, gpus_named(names) if self._takes_named_gpus else 0)
        if (jobs, gpus) != (self._jobs, self._gpus):
            memory = local_gpus(gpus)
            with self.connection.call() as call:
                request = messages.Grow(call.id, self.connection.address, jobs, memory)
                call.ask_master(request, deadline)
            self._jobs, self._gpus = jobs, gpus

    def plan(self, signature: Signature, deadline: Deadline) -> Plan:
        """A plan stays registered while the cache, a callable or a step refers to it."""
        plan = self._plans.get(signature)  # left in place, where other threads look for it
        if plan is None or plan.is_stale():
            self.reconnect_if_cut(deadline)
            self._drop_stale_plans()
            plan = self._make_plan(signature, deadline)
            while len(self._plans) >= MAX_CACHED_PLANS:
                with contextlib.suppress(KeyError):
                    self._plans.popitem(last=False)
            self._plans[signature] = plan
        try:
            self._plans.move_to_end(signature)
        except KeyError:  # another thread has just evicted it
            self._plans[signature] = plan
        return plan

    def _drop_stale_plans(self) -> None:
        """A retired interpreter lasts for as long as its plans do."""
        self._interpreters.settle()
        for signature, plan in list(self._plans.items()) if self._interpreters.retired else ():
            if plan.is_stale():
                self.forget(signature)

    def forget(self, signature: Signature) -> None:
        self._plans.pop(signature, None)

    def _make_plan(self, signature: Signature, deadline: Deadline) -> Plan:
        connection = self.connection
        with connection.call() as call:
            release = messages.ReleasePlan(self.number, call.id)
            workers: dict[str, str] = {}
            try:
                where = call.id, connection.address, self.number, self._version
                request = messages.MakePlan(*where, *signature, self._setup(deadline))
                info = call.ask_master(request, deadline).message.body
                used = info.functions.interpreters if info.functions else ()
                if used:
                    self._interpreters.add(used)
                    _with_interpreters.add(self)
                workers = {role.address: f"worker {role.task}" for role in info.roles}
                workers |= {one.address: f"an interpreter of worker {one.task}" for one in used}
                call.wait(workers, deadline)
            except BaseException:
                _notify(connection, release)
                _notify(connection, messages.Suspect(tuple(workers.keys() - call.envelopes.keys())))
                raise
        plan = Plan(
            connection,
            self.number,
            call.id,
            signature,
            self._with_static_shapes(info, signature),
            self._interpreters,
            compress=self._settings.compress,
        )
        isolated = self._settings.isolated
        if any(r.has_session_state or (isolated and r.has_shared_state) for r in info.roles):
            self._has_state = True
        weakref.finalize(plan, _notify, connection, release).atexit = False
        return plan

    def _with_static_shapes(
        self, info: messages.PlanInfo, signature: Signature
    ) -> messages.PlanInfo:
        """The master knows only the shapes of placeholders, but any tensor may be fed."""
        if self._graph is None or (graph := self._graph()) is None:
            return info
        feeds = []
        for name, feed in zip(signature.feeds, info.feeds, strict=True):
            dims = static_dims(graph, name)
            feeds.append(feed if dims is None else replace(feed, shape=Shape.of(dims).dims))
        return replace(info, feeds=tuple(feeds))

    def _setup(self, deadline: Deadline) -> Setup | None:
        if not self._has_functions:
            return None
        is_near = self._interpreters.is_near = self.connection.is_near(deadline)
        return surroundings.setup_for(self.connection.address, is_near=is_near)

    def checkpoint_layouts(self, deadline: Deadline) -> Layouts:
        connection = self.connection
        with connection.call() as call:
            request = messages.FindLayouts(call.id, connection.address, self.number, self._version)
            layouts: Layouts = serialization.unpack(call.ask_master(request, deadline).open())
        return layouts

    def close(self) -> None:
        if self.closed or os.getpid() != self._owner:
            return
        connection = self.connection
        with contextlib.ExitStack() as last:
            with interrupts.deferred():
                self.closed = True
                last.callback(self._disconnect)
                for run in list(connection.steps.values()):
                    if run.session == self.number:
                        run.abandon(errors.CancelledError("The session was closed."))
                _notify(connection, messages.CloseSession(self.number))
                self._plans.clear()
            connection.wait_for_ends(list(self._interpreters.known))

    def _disconnect(self) -> None:
        with interrupts.deferred():
            try:
                self.connection.owners.pop(self.number, None)
                self.connection.release()
            finally:
                if self._cluster is not None:
                    self._cluster.close()


_with_interpreters: weakref.WeakSet[RemoteSession] = weakref.WeakSet()


@functools.cache
def _close_at_exit() -> None:
    """Before the connections and clusters close, so that what functions wrote is not lost."""

    @internals.at_exit
    def close_all() -> None:
        for session in list(_with_interpreters):
            session.close()


def _notify(connection: Connection, message: messages.Message) -> None:
    if connection.failure is None:
        connection.endpoint.send(connection.master, message)


def jobs_named(devices: Iterable[str], jobs: dict[str, int]) -> dict[str, int]:
    """`jobs`, grown until each of these devices has a task. What cannot be, placement reports."""
    specs = []
    for name in sorted(devices):
        with contextlib.suppress(errors.InvalidArgumentError):
            specs.append(parse_device(name))
    grown = dict(jobs)
    for spec in sorted(specs, key=lambda spec: spec.job is None):
        job = spec.job or max(grown, key=grown.__getitem__, default=DEFAULT_JOB)
        count = max(grown.get(job, 0), (spec.task or 0) + 1)
        if sum(grown.values()) - grown.get(job, 0) + count <= MAX_WORKERS:
            grown[job] = count
    return grown or {DEFAULT_JOB: 1}
