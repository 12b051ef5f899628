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

from zrt.calls.deadline import NEVER, Deadline
from zrt.client.remote_session import jobs_named
from zrt.cluster.local import LocalCluster
from zrt.cluster.options import DEFAULT_JOB
from zrt.connection.connection import connect
from zrt.formats.signatures import Signature
from zrt.framework.devices import gpus_named
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError
from zrt.master.worker_set import MAX_WORKERS
from zrt.models.calls import CallQueue
from zrt.models.in_flight import InFlight
from zrt.models.placement import place_replicas
from zrt.models.replica import Replica
from zrt.models.replica_set import ReplicaSet
from zrt.models.source import Source


class Deployment:
    """With an empty target it starts a cluster of its own, with a worker for each replica."""

    def __init__(
        self, source: Source, target: str, device: str, count: int, deadline: Deadline = NEVER
    ) -> None:
        if not isinstance(target, str):
            raise InvalidArgumentError(
                f"A target is a string, such as a cluster's `.target`, not {type(target).__name__}."
            )
        if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_WORKERS:
            raise InvalidArgumentError(f"replicas must be from 1 to {MAX_WORKERS}, not {count!r}.")
        self._source = source
        self._in_flight = InFlight()
        self._is_closed = False
        self._owner = os.getpid()
        with contextlib.ExitStack() as undo:
            if not target:
                jobs = jobs_named([device], {})
                job = next(iter(jobs), DEFAULT_JOB)
                jobs[job] = max(jobs[job], int(count))
                cluster = LocalCluster(jobs=jobs, device_count={"GPU": gpus_named([device])})
                target = undo.enter_context(cluster).target
            connection = self._connection = undo.enter_context(connect(target))
            replicas = []
            for placement in place_replicas(connection, device, count):
                replicas.append(replica := Replica(connection, placement, source, deadline))
                undo.callback(replica.close)
            self._replicas = ReplicaSet(connection, replicas)
            undo.callback(self._replicas.close)
            self._only = replicas[0] if count == 1 else None
            self._queue = CallQueue(self._replicas)
            self._undo = undo.pop_all()
        self._abandoned = weakref.finalize(self, _close_later, self._undo, self._owner)
        self._abandoned.atexit = False

    def close(self, *, cancel_calls: bool = False) -> None:
        self._is_closed = True
        if os.getpid() != self._owner:
            self._abandoned.detach()
            return
        try:
            if not cancel_calls:
                self._in_flight.wait(NEVER)
        finally:
            if self._abandoned.detach():
                self._undo.close()

    def replicas(self) -> ReplicaSet:
        if self._is_closed:
            raise FailedPreconditionError("The model is closed.")
        return self._replicas

    def run(self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline) -> Any:
        call = object()
        try:
            self._in_flight.add(call)  # before the check, so that `close` sees it or it sees that
            self.replicas()
            if self._only is not None:
                return self._only.run(signature, feeds, deadline)
            return self._run_queued(signature, feeds, deadline)
        finally:
            self._in_flight.discard(call)
            self._in_flight.notify()

    def submit(
        self,
        signature: Signature,
        feeds: Mapping[str, Any],
        deadline: Deadline,
        *,
        may_keep: bool = False,
    ) -> Future[Any]:
        """With `may_keep`, the caller will not write to the feeds, so they need no copy."""
        call = object()
        try:
            self._in_flight.add(call)
            self.replicas()
            if self._only is not None:
                future = self._only.submit(signature, feeds, deadline)
            else:
                future = self._enqueue(signature, feeds if may_keep else _snapshot(feeds), deadline)
            self._in_flight.track(future)
        finally:
            self._in_flight.discard(call)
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
        self._replicas.refill_if_due()
        return self._queue.submit(signature, feeds, deadline)

    def calls_in_flight(self, signature: Signature) -> int:
        """For `map`. Calls that change the state take turns, so that their order is the items'."""
        count = len(self.replicas().replicas)
        return 1 if self._source.changes_state(signature.name) else 2 * count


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
