"""A model's replicas on a cluster, and the choice of one for each call."""

from __future__ import annotations

import contextlib
import copy
import os
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np

from zrt.calls.deadline import Deadline
from zrt.client.remote_session import jobs_named
from zrt.cluster.local import LocalCluster
from zrt.cluster.options import DEFAULT_JOB
from zrt.connection.connection import connect
from zrt.formats.signatures import Signature
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError, UnavailableError
from zrt.master.worker_set import MAX_WORKERS
from zrt.models.calls import CallQueue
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
        if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_WORKERS:
            raise InvalidArgumentError(f"replicas must be from 1 to {MAX_WORKERS}, not {count!r}.")
        self._source = source
        self._replicas: list[Replica] = []
        self._owner = os.getpid()
        with contextlib.ExitStack() as undo:
            if not target:
                jobs = jobs_named([device], {})
                job = next(iter(jobs), DEFAULT_JOB)
                jobs[job] = max(jobs[job], int(count))
                target = undo.enter_context(LocalCluster(jobs=jobs)).target
            connection = self._connection = undo.enter_context(connect(target))
            for placement in place_replicas(connection, device, count):
                self._replicas.append(replica := Replica(connection, placement, source))
                undo.callback(replica.close)
            self._queue = CallQueue(self._replicas)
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
        if len(replicas := self.replicas()) == 1:
            return replicas[0].run(signature, feeds, deadline)
        with contextlib.suppress(UnavailableError):  # it only reads, so it may be made once more
            return self._run_queued(signature, feeds, deadline)
        return self._run_queued(signature, feeds, deadline)

    def submit(
        self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline
    ) -> Future[Any]:
        if len(replicas := self.replicas()) == 1:
            future = replicas[0].submit(signature, feeds, deadline)
        else:
            future = self._enqueue(signature, _snapshot(feeds), deadline)
        future.add_done_callback(lambda _: self)  # so that the model outlives the call
        return future

    def _run_queued(
        self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline
    ) -> Any:
        future = self._enqueue(signature, feeds, deadline)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C
            del future  # or an error's traceback would form a cycle with it

    def _enqueue(
        self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline
    ) -> Future[Any]:
        self._connection.check()
        if self._source.changes_state(signature.name):
            raise FailedPreconditionError(
                f"Signature '{signature.name}' changes the model's state, so its replicas would "
                "come to differ. Load the model with replicas=1 to call it."
            )
        return self._queue.submit(signature, feeds, deadline)

    def calls_in_flight(self, signature: Signature) -> int:
        """For `map`. Calls that change the state take turns, so that their order is the items'."""
        return 1 if self._source.changes_state(signature.name) else 2 * len(self.replicas())


def _close_later(undo: contextlib.ExitStack, owner: int) -> None:
    """The collector may run on any thread, holding any lock, so a new thread does the closing."""
    if os.getpid() == owner:
        threading.Thread(target=undo.close, name="zrt-close").start()


def _snapshot(feeds: Mapping[str, Any]) -> dict[str, Any]:
    """A waiting call must not see what its caller writes to an input afterwards."""
    try:
        return {
            name: copy.deepcopy(np.asarray(value) if isinstance(value, memoryview) else value)
            for name, value in feeds.items()
        }
    except TypeError as error:
        raise InvalidArgumentError(f"An input is not an array: {error}.") from None
