"""A model's replicas on a cluster, and the choice of one for each call."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from zrt.client.remote_session import jobs_named
from zrt.cluster.local import LocalCluster
from zrt.cluster.options import DEFAULT_JOB
from zrt.connection.connection import connect
from zrt.connection.deadline import Deadline
from zrt.formats.signatures import Signature
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError
from zrt.models.placement import place_replicas
from zrt.models.replica import Replica
from zrt.models.source import Source


class Deployment:
    """With an empty target it starts a cluster of its own, with a worker for each replica."""

    def __init__(self, source: Source, target: str, device: str, count: int) -> None:
        if not isinstance(target, str):
            raise InvalidArgumentError(
                f"A target is a string, such as a cluster's `.target`, not {type(target).__name__}."
            )
        self._source = source
        self._replicas: list[Replica] = []
        self._owner = os.getpid()
        with contextlib.ExitStack() as undo:
            if not target:
                jobs = jobs_named([device], {})
                job = next(iter(jobs), DEFAULT_JOB)
                jobs[job] = max(jobs[job], count)
                target = undo.enter_context(LocalCluster(jobs=jobs)).target
            connection = undo.enter_context(connect(target))
            for placement in place_replicas(connection, device, count):
                self._replicas.append(replica := Replica(connection, placement, source))
                undo.callback(replica.close)
            self._undo = undo.pop_all()
        self._abandoned = weakref.finalize(self, _close_later, self._undo, self._owner)
        self._abandoned.atexit = False

    def close(self) -> None:
        self._replicas = []
        if self._abandoned.detach() and os.getpid() == self._owner:
            self._undo.close()

    def replicas(self) -> list[Replica]:
        if not (replicas := self._replicas):
            raise FailedPreconditionError("The model is closed.")
        return replicas

    def run(self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline) -> Any:
        return self.replicas()[0].run(signature, feeds, deadline)

    def submit(
        self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline
    ) -> Future[Any]:
        future = self.replicas()[0].submit(signature, feeds, deadline)
        future.add_done_callback(lambda _: self)  # so that the model outlives the call
        return future

    def calls_in_flight(self, signature: Signature) -> int:
        """For `map`. Calls that change the state take turns, so that their order is the items'."""
        return 1 if self._source.changes_state(signature.name) else 2 * len(self.replicas())


def _close_later(undo: contextlib.ExitStack, owner: int) -> None:
    """The collector may run on any thread, holding any lock, so a new thread does the closing."""
    if os.getpid() == owner:
        threading.Thread(target=undo.close, name="zrt-close").start()
