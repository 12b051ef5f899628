"""The two ways in which `zrt run` runs a model: in one session, or as a replica on each worker."""

from __future__ import annotations

import concurrent.futures
import contextlib
import copy
import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from zrt.analysis.optimize.prune import prune
from zrt.calls.deadline import Deadline
from zrt.cli.model import Model, step_of
from zrt.client.session import Session
from zrt.cluster.local import LocalCluster
from zrt.cluster.options import local_gpus
from zrt.formats.model import without_devices
from zrt.formats.signatures import Port, Signature
from zrt.framework import dtypes
from zrt.framework.cpus import usable_cpus
from zrt.framework.devices import gpus_named
from zrt.framework.errors import OpError
from zrt.framework.graph import Output
from zrt.framework.shapes import ANY_SHAPE
from zrt.kernels import OPS
from zrt.models.deployment import Deployment
from zrt.models.loading import initialize
from zrt.models.source import Source, may_change_state
from zrt.proto.config_pb2 import ConfigProto, RunMetadata, RunOptions

_MOST_DEFAULT_WORKERS = 4  # each holds the model, and large ops use all the cores anyway


class Job(NamedTuple):
    model: Model
    fetches: Mapping[str, str]  # by the name under which each is shown
    constants: Mapping[Output, Any]  # fed to every step
    fed: Collection[Output]  # those, and the inputs of the records
    init_ops: Sequence[str]
    workers: int | None
    timeout: float
    soft_placement: bool

    def feed_dict(self, values: Mapping[str, Any]) -> dict[str, Any]:
        feeds = {**self.constants, **{self.model.feed(k): value for k, value in values.items()}}
        return {str(tensor): value for tensor, value in feeds.items()}

    def changes_state(self) -> bool:
        return may_change_state(prune(self.model.graph, step_of(self.fed, self.fetches.values())))


class OneSession:
    calls_in_flight = 1

    def __init__(self, job: Job, session: Session, metadata: RunMetadata | None) -> None:
        self._job = job
        self._session = session
        self._metadata = metadata
        level = RunOptions.NO_TRACE if metadata is None else RunOptions.FULL_TRACE
        self._options = RunOptions(trace_level=level)

    @property
    def is_repeatable(self) -> bool:
        return not self._job.changes_state()

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        fetches, feed_dict = dict(self._job.fetches), self._job.feed_dict(feeds)
        return dict(self._session.run(fetches, feed_dict, self._options, self._metadata))

    def submit(self, feeds: Mapping[str, Any]) -> concurrent.futures.Future[dict[str, Any]]:
        future: concurrent.futures.Future[dict[str, Any]] = concurrent.futures.Future()
        try:
            future.set_result(self.run(feeds))
        except OpError as error:
            future.set_exception(error)
        return future


@contextlib.contextmanager
def one_session(job: Job, metadata: RunMetadata | None) -> Iterator[OneSession]:
    config = ConfigProto(
        operation_timeout_in_ms=math.ceil(job.timeout * 1000),
        allow_soft_placement=job.soft_placement,
    )
    with (
        LocalCluster(
            jobs=job.model.jobs(job.workers), device_count={"GPU": job.model.gpus}
        ) as cluster,
        Session(cluster.target, config=config) as session,
    ):
        initialize(session, job.model.stored)
        for op in job.init_ops:
            session.run(op, job.feed_dict({}))
        yield OneSession(job, session, metadata)


class Replicas:
    def __init__(self, job: Job, source: _JobSource, deployment: Deployment) -> None:
        self._job = job
        self._deployment = deployment
        ports = {key: Port(name, dtypes.INVALID, ANY_SHAPE) for key, name in job.fetches.items()}
        self._signature = Signature("the run", {}, ports, {})
        self.is_repeatable = source.is_repeatable
        self.calls_in_flight = deployment.calls_in_flight(self._signature)

    def submit(self, feeds: Mapping[str, Any]) -> concurrent.futures.Future[dict[str, Any]]:
        deadline, feed_dict = Deadline.after(self._job.timeout or None), self._job.feed_dict(feeds)
        future = self._deployment.submit(self._signature, feed_dict, deadline, may_keep=True)
        if not self.is_repeatable:
            future.exception()  # its steps take turns, in the records' order
        return future


@contextlib.contextmanager
def replicas(job: Job) -> Iterator[Replicas]:
    source = _JobSource(job)
    device, gpus = job.model.device, gpus_named([job.model.device])
    if job.soft_placement and len(local_gpus(gpus)) < gpus:
        device, gpus = "", 0
    count = job.workers or (1 if gpus else min(usable_cpus(), _MOST_DEFAULT_WORKERS))
    deadline = Deadline.after(job.timeout or None)
    deployment = Deployment(source, "", device, count if source.is_repeatable else 1, deadline)
    try:
        yield Replicas(job, source, deployment)
    finally:
        deployment.close(cancel_calls=True)


class _JobSource(Source):
    def __init__(self, job: Job) -> None:
        stored = job.model.stored
        graph_def = without_devices(stored.graph_def)
        super().__init__(
            dataclasses.replace(stored, graph_def=copy.copy(graph_def)),
            lambda: copy.copy(graph_def),
        )
        self.graph = job.model.graph
        self.setup_steps = [(op, job.feed_dict({})) for op in job.init_ops]
        # Two copies that drew their weights at random would be two models.
        self.is_repeatable = not job.changes_state() and not _starts_at_random(job)

    def changes_state(self, name: str) -> bool:
        return not self.is_repeatable


def _starts_at_random(job: Job) -> bool:
    if not job.init_ops:
        return False
    needed = prune(job.model.graph, step_of(job.constants, job.init_ops))
    bodies = [needed.main, *needed.functions.values()]
    ops = {node.op for body in bodies for node in body.nodes.values()}
    return any("seed2" in OPS[op].keywords for op in ops if op in OPS)
