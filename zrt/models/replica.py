"""One copy of a model on one worker, and what becomes of it when that worker dies."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from zrt.client import checkpoint
from zrt.client.session import Session
from zrt.connection.connection import Connection
from zrt.connection.deadline import NEVER, Deadline
from zrt.formats.checkpoints.writer import Saved
from zrt.formats.signatures import Signature
from zrt.framework.errors import FailedPreconditionError, UnavailableError
from zrt.models.loading import Runner, initialize_state, run_init_ops
from zrt.models.placement import Placement
from zrt.models.source import Source
from zrt.proto.config_pb2 import ConfigProto
from zrt.proto.graph_pb2 import GraphDef
from zrt.transport.endpoint import Address

_RESTORE = "Call model.restore(checkpoint), or load the model again."


class Replica:
    """A session whose state is its own, and lies on one device."""

    def __init__(self, connection: Connection, placement: Placement, source: Source) -> None:
        config = ConfigProto(isolate_session_state=True, device_filters=[placement.device])
        self._session = Session(connection.target, config=config)
        self._runner = Runner(self._session, source.bounds)
        self._connection = connection
        self._placement = placement
        self._source = source
        self._lock = threading.RLock()
        self._worker: Address = ""  # the process that holds the state
        self._called: set[str] = set()
        self._was_restored = False

    def load(self, graph_def: GraphDef) -> None:
        self._session.create(graph_def)
        self._worker = self._current_worker(NEVER)
        self._fill(NEVER)

    def close(self) -> None:
        self._placement.release()
        self._session.close()

    def run(self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline) -> Any:
        """A call that only reads is made once more if the worker dies under it."""
        worker = self._before_call(signature.name, deadline)
        try:
            return self._session.run(signature.fetches(), feeds, timeout=_timeout(deadline))
        except (UnavailableError, FailedPreconditionError):
            if worker not in self._connection.deaths or self._source.changes_state(signature.name):
                raise
        self._before_call(signature.name, deadline)
        return self._session.run(signature.fetches(), feeds, timeout=_timeout(deadline))

    def submit(
        self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline
    ) -> Future[Any]:
        self._before_call(signature.name, deadline)
        return self._session.submit(signature.fetches(), feeds, timeout=_timeout(deadline))

    def fetch_state(self) -> list[Saved]:
        with self._locked(NEVER):
            self._reload_if_lost(NEVER)
            return checkpoint.fetch_entries(self._source.layout, self._runner)

    def restore(self, update: checkpoint.Update) -> None:
        with self._locked(NEVER):
            self._was_restored = True
            worker = self._current_worker(NEVER)
            if worker != self._worker:
                # A checkpoint leaves out what the init ops make, and those may read variables.
                self._source.check_assets()
                if self._source.has_same_variables():
                    self._fill(NEVER)
                else:
                    self._runner(*update)
                    run_init_ops(self._runner, self._source.stored, NEVER)
            self._runner(*update)
            self._worker = worker

    def _before_call(self, name: str, deadline: Deadline) -> Address:
        # One lock for both, or a reload could overlook this call and undo its update.
        with self._locked(deadline):
            self._reload_if_lost(deadline)
            self._called.add(name)
            return self._worker

    def _reload_if_lost(self, deadline: Deadline) -> None:
        death = self._connection.deaths.get(self._worker)
        if death is None:
            return
        lost = f"The model's state was lost: {death.splitlines()[0].rstrip('.')}."
        if self._has_changed():
            raise FailedPreconditionError(f"{lost} It had changed since it was loaded. {_RESTORE}")
        self._check_files(lost)
        worker = self._current_worker(deadline)
        self._fill(deadline)
        self._check_files(lost)  # they may have been replaced meanwhile
        self._worker = worker

    def _check_files(self, lost: str) -> None:
        self._source.check_assets()
        if not self._source.has_same_variables():
            raise FailedPreconditionError(
                f"{lost} The variables in '{self._source.bounds.folder}' are no longer those that "
                f"it was loaded with. {_RESTORE}"
            )

    def _has_changed(self) -> bool:
        return self._was_restored or any(map(self._source.changes_state, list(self._called)))

    def _fill(self, deadline: Deadline) -> None:
        initialize_state(self._runner, self._source.stored, lambda: self._source.layouts, deadline)

    def _current_worker(self, deadline: Deadline) -> Address:
        workers = self._connection.status(deadline).workers
        return next(worker.address for worker in workers if worker.task == self._placement.task)

    @contextlib.contextmanager
    def _locked(self, deadline: Deadline) -> Iterator[None]:
        self._connection.check()  # after a fork, the lock may belong to a thread that is not there
        remaining = deadline.remaining()
        try:
            if not self._lock.acquire(timeout=-1 if remaining is None else remaining):
                raise deadline.missed("the model, which is being saved or loaded,")
            yield
        finally:
            with contextlib.suppress(RuntimeError):  # not held: timed out, or interrupted
                self._lock.release()


def _timeout(deadline: Deadline) -> float | None:
    """Rounded, so that an error quotes the user's own figure unless a reload took some of it."""
    remaining = deadline.remaining()
    return remaining and round(remaining, 3)
