"""A created session's side of the cluster: its graph's version there, and its plans."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from zrt.analysis.facts.savers import Layouts
from zrt.analysis.optimize.prune import Signature
from zrt.client.graph_source import Addition, GraphSource
from zrt.client.plan import Plan
from zrt.cluster.local import LocalCluster
from zrt.cluster.options import DEFAULT_JOB
from zrt.connection.connection import Connection, connect
from zrt.connection.deadline import Deadline
from zrt.framework import errors, interrupts
from zrt.framework.devices import parse_device
from zrt.master.worker_set import MAX_WORKERS
from zrt.proto.config_pb2 import OptimizerOptions
from zrt.protocol import messages, serialization

MAX_CACHED_PLANS = 128


class RemoteSession:
    """With an empty target it starts a cluster of its own, which grows with the graph."""

    def __init__(self, target: str, config: Any, first: Addition) -> None:
        self._owner = os.getpid()
        self._cluster: LocalCluster | None = None
        self._jobs = {}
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
        )
        self._version = 0
        self._extending = threading.RLock()
        self._plans: collections.OrderedDict[Signature, Plan] = collections.OrderedDict()
        self.closed = False

    @contextlib.contextmanager
    def exclusive(self, deadline: Deadline) -> Iterator[None]:
        """Extensions take turns."""
        self.connection.check()  # after a fork, the lock may belong to a thread that is not there
        remaining = deadline.remaining()
        try:
            if not self._extending.acquire(timeout=-1 if remaining is None else remaining):
                raise deadline.missed("the master, which is busy with this session's graph,")
            yield
        finally:
            with contextlib.suppress(RuntimeError):  # not held: timed out, or interrupted
                self._extending.release()

    def extend(
        self, addition: Addition, deadline: Deadline, mark_sent: Callable[[], None] | None = None
    ) -> None:
        """`mark_sent` comes with a live graph's growth, which its user cannot take back."""
        connection, lenient = self.connection, mark_sent is not None
        pickles = map(serialization.as_tensor, addition.functions.values())
        tensors = [
            serialization.as_tensor(addition.serialize()),
            *addition.constants.values(),
            *pickles,
        ]
        with self.exclusive(deadline), connection.call() as call:
            if self._cluster is not None:
                self._grow(addition, deadline)
            names = tuple(addition.constants), tuple(addition.functions)
            request = messages.Extend(
                call.id,
                connection.address,
                self.number,
                self._version,
                self._settings,
                *names,
                lenient,
            )
            compress = self._settings.compress
            connection.endpoint.send(connection.master, request, tensors, compress=compress)
            call.wait_for_master(deadline)
            with interrupts.deferred():
                self._version = call.id
                if mark_sent is not None:
                    mark_sent()

    def catch_up(self, source: GraphSource, deadline: Deadline) -> None:
        """Send the nodes that the graph has gained."""
        with self.exclusive(deadline):
            if source.has_grown():
                addition, version = source.read()
                self.extend(addition, deadline, partial(source.mark_sent, addition, version))

    def _grow(self, addition: Addition, deadline: Deadline) -> None:
        jobs = jobs_named(addition.device_names(), self._jobs)
        if jobs != self._jobs:
            with self.connection.call() as call:
                call.ask_master(messages.Grow(call.id, self.connection.address, jobs), deadline)
            self._jobs = jobs

    def plan(self, signature: Signature, deadline: Deadline) -> Plan:
        """A plan stays registered while the cache, a callable or a step refers to it."""
        plan = self._plans.get(signature)  # left in place, where other threads look for it
        if plan is None or plan.is_stale():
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

    def forget(self, signature: Signature) -> None:
        self._plans.pop(signature, None)

    def _make_plan(self, signature: Signature, deadline: Deadline) -> Plan:
        connection = self.connection
        with connection.call() as call:
            release = messages.ReleasePlan(self.number, call.id)
            workers: dict[str, str] = {}
            try:
                where = call.id, connection.address, self.number, self._version
                info = call.ask_master(messages.MakePlan(*where, *signature), deadline).message.body
                workers = {role.address: f"worker {role.task}" for role in info.roles}
                call.wait(workers, deadline)
            except BaseException:
                _notify(connection, release)
                _notify(connection, messages.Suspect(tuple(workers.keys() - call.envelopes.keys())))
                raise
        plan = Plan(
            connection, self.number, call.id, signature, info, compress=self._settings.compress
        )
        weakref.finalize(plan, _notify, connection, release).atexit = False
        return plan

    def checkpoint_layouts(self, deadline: Deadline) -> Layouts:
        connection = self.connection
        with connection.call() as call:
            request = messages.ListVariables(
                call.id, connection.address, self.number, self._version
            )
            layouts: Layouts = serialization.unpack(call.ask_master(request, deadline).open())
        return layouts

    def close(self) -> None:
        if self.closed or os.getpid() != self._owner:
            return
        self.closed = True
        try:
            for run in list(self.connection.steps.values()):
                if run.session == self.number:
                    run.abandon(errors.CancelledError("The session was closed."))
            _notify(self.connection, messages.CloseSession(self.number))
            self._plans.clear()
            self.connection.release()
        finally:
            if self._cluster is not None:
                self._cluster.close()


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
