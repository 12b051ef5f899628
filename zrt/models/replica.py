"""One copy of a model on one worker, which is loaded again if that worker dies."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from zrt.calls.deadline import NEVER, Deadline
from zrt.client import checkpoint
from zrt.client.session import Session
from zrt.connection.connection import Connection
from zrt.formats.checkpoints.writer import Saved
from zrt.formats.signatures import Signature
from zrt.framework import interrupts
from zrt.framework.errors import CancelledError, FailedPreconditionError, UnavailableError
from zrt.models.loading import Runner, initialize_state, run_init_ops
from zrt.models.placement import Placement
from zrt.models.source import Source
from zrt.proto.config_pb2 import ConfigProto
from zrt.transport.endpoint import Address

_RESTORE = "Call model.restore(checkpoint), or load the model again."


class _Instance(NamedTuple):
    session: Session
    runner: Runner
    worker: Address  # the process that holds its state


class Replica:
    """A session whose state is its own and lies on one device. A new worker gets a new session."""

    def __init__(self, connection: Connection, placement: Placement, source: Source) -> None:
        self._connection = connection
        self._placement = placement
        self._source = source
        self._lock = interrupts.RLock()
        self._called: set[str] = set()
        self._was_restored = self._is_closed = False
        with self._new_instance(NEVER) as self._instance:
            self._fill(self._instance, NEVER)

    def close(self) -> None:
        self._is_closed = True
        self._placement.release()
        self._instance.session.close()

    def run(self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline) -> Any:
        """A call that only reads is made once more if the worker dies under it."""
        session, _, worker = self._before_call(signature.name, deadline)
        try:
            return session.run(signature.fetches(), feeds, timeout=_timeout(deadline))
        except (UnavailableError, FailedPreconditionError, CancelledError):
            if worker not in self._connection.deaths or self._source.changes_state(signature.name):
                raise
        session = self._before_call(signature.name, deadline).session
        return session.run(signature.fetches(), feeds, timeout=_timeout(deadline))

    def submit(
        self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline
    ) -> Future[Any]:
        session = self._before_call(signature.name, deadline).session
        return session.submit(signature.fetches(), feeds, timeout=_timeout(deadline))

    def fetch_state(self) -> list[Saved]:
        with self._locked(NEVER):
            self._reload_if_lost(NEVER)
            return checkpoint.fetch_entries(self._source.layout, self._instance.runner)

    def restore(self, update: checkpoint.Update) -> None:
        with self._locked(NEVER):
            self._was_restored = True
            if self._instance.worker not in self._connection.deaths:
                try:
                    self._instance.runner(*update)
                except UnavailableError:
                    if self._instance.worker not in self._connection.deaths:
                        raise
                if self._instance.worker not in self._connection.deaths:
                    return
            # A checkpoint leaves out what the init ops make, and those may read variables.
            self._source.check_assets()
            with self._new_instance(NEVER) as instance:
                if self._source.has_same_variables():
                    self._fill(instance, NEVER)
                else:
                    instance.runner(*update)
                    run_init_ops(instance.runner, self._source.stored, NEVER)
                instance.runner(*update)
            self._switch_to(instance)

    def _before_call(self, name: str, deadline: Deadline) -> _Instance:
        # One lock for both, or a reload could overlook this call and undo its update.
        with self._locked(deadline):
            self._reload_if_lost(deadline)
            self._called.add(name)
            return self._instance

    def _reload_if_lost(self, deadline: Deadline) -> None:
        death = self._connection.deaths.get(self._instance.worker)
        if death is None:
            return
        lost = f"The model's state was lost: {death.splitlines()[0].rstrip('.')}."
        if self._was_restored or any(map(self._source.changes_state, self._called)):
            raise FailedPreconditionError(f"{lost} It had changed since it was loaded. {_RESTORE}")
        self._check_files(lost)
        with self._new_instance(deadline) as instance:
            self._fill(instance, deadline)
            self._check_files(lost)  # they may have been replaced meanwhile
        self._switch_to(instance)

    def _check_files(self, lost: str) -> None:
        self._source.check_assets()
        if not self._source.has_same_variables():
            raise FailedPreconditionError(
                f"{lost} The variables in '{self._source.bounds.folder}' are no longer those that "
                f"it was loaded with. {_RESTORE}"
            )

    @contextlib.contextmanager
    def _new_instance(self, deadline: Deadline) -> Iterator[_Instance]:
        """A session with the graph and no state, which is closed if the block fails."""
        config = ConfigProto(isolate_session_state=True, device_filters=[self._placement.device])
        with contextlib.ExitStack() as undo:
            session = undo.enter_context(Session(self._connection.target, config=config))
            session.create(self._source.take_graph_def())
            workers = self._connection.status(deadline).workers
            [worker] = [each.address for each in workers if each.task == self._placement.task]
            yield _Instance(session, Runner(session, self._source.bounds), worker)
            undo.pop_all()

    def _fill(self, instance: _Instance, deadline: Deadline) -> None:
        source = self._source
        initialize_state(instance.runner, source.stored, lambda: source.layouts, deadline)

    def _switch_to(self, instance: _Instance) -> None:
        old, self._instance = self._instance, instance
        old.session.close()
        if self._is_closed:
            self.close()

    def _locked(self, deadline: Deadline) -> contextlib.AbstractContextManager[None]:
        self._connection.check()  # after a fork, the lock may belong to a thread that is not there
        return deadline.holding(self._lock, "the model, which is being saved or loaded,")


def _timeout(deadline: Deadline) -> float | None:
    """Rounded, so that an error quotes the user's own figure unless a reload took some of it."""
    remaining = deadline.remaining()
    return remaining and round(remaining, 3)
