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
from zrt.models.in_flight import InFlight
from zrt.models.loading import Runner, initialize_state, run_init_ops
from zrt.models.placement import Placement
from zrt.models.source import Source
from zrt.proto.config_pb2 import ConfigProto
from zrt.transport.endpoint import Address

_ERRORS_OF_A_DEATH = (UnavailableError, FailedPreconditionError, CancelledError)
_RESTORE = "Call model.restore(checkpoint), or load the model again."


class _Instance(NamedTuple):
    session: Session
    runner: Runner
    worker: Address  # the process that holds its state


class Replica:
    """A session whose state is its own and lies on one device. A new worker gets a new session."""

    def __init__(
        self, connection: Connection, placement: Placement, source: Source, deadline: Deadline
    ) -> None:
        self._connection = connection
        self._placement = placement
        self._source = source
        self._lock = interrupts.RLock()
        self._scheduling = interrupts.RLock()  # never held for long, unlike `_lock`
        self._update: checkpoint.Update | None = None
        self._in_flight = InFlight()
        self._called: set[str] = set()
        self._was_restored = self._is_closed = False
        with self._new_instance(deadline) as self._instance:
            self._fill(self._instance, deadline)

    def close(self) -> None:
        self._is_closed = True
        self._placement.release()
        self._instance.session.close()

    def is_lost(self) -> bool:
        return self._instance.worker in self._connection.deaths

    def failed_by_death(self, error: BaseException | None) -> bool:
        """Whether another replica, or this one later, may succeed where a call has just failed."""
        is_lost = isinstance(error, _ERRORS_OF_A_DEATH) and self.is_lost()
        return is_lost or isinstance(error, UnavailableError)

    def run(
        self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline, tries: int = 2
    ) -> Any:
        """A call that only reads is made once more if the worker dies under it."""
        call, instance = object(), None
        try:
            # One lock for both, or a reload or a restore could overlook this call.
            with self._locked(deadline):
                instance = self._before_call(signature.name, deadline)
                self._in_flight.add(call)
            return instance.session.run(signature.fetches(), feeds, timeout=_timeout(deadline))
        except _ERRORS_OF_A_DEATH:
            died = instance is not None and instance.worker in self._connection.deaths
            if tries == 1 or not died or self._source.changes_state(signature.name):
                raise
        finally:
            self._in_flight.discard(call)
            self._in_flight.notify()
        return self.run(signature, feeds, deadline, tries - 1)

    def submit(
        self, signature: Signature, feeds: Mapping[str, Any], deadline: Deadline
    ) -> Future[Any]:
        call = object()
        try:
            with self._locked(deadline):
                session = self._before_call(signature.name, deadline).session
                self._in_flight.add(call)
            future = session.submit(signature.fetches(), feeds, timeout=_timeout(deadline))
            self._in_flight.track(future)
            return future
        finally:
            self._in_flight.discard(call)

    def fetch_state(self) -> list[Saved]:
        with self._locked(NEVER):
            self._make_current(NEVER)
            return checkpoint.fetch_entries(self._source.layout, self._instance.runner)

    def schedule(self, update: checkpoint.Update) -> None:
        """No call starts until all of `update` is in place."""
        with self._scheduling:
            self._update = update

    def catch_up(self) -> None:
        with self._locked(NEVER):
            self._make_current(NEVER)

    def refill_from(self, healthy: Replica) -> None:
        """The caller sees to it that no restore is scheduled meanwhile."""
        is_as_loaded = not (self._was_restored or healthy._was_restored or healthy._update)
        if is_as_loaded and self._source.has_same_variables():
            self.catch_up()
            return
        update = self._source.update_from(healthy.fetch_state())
        with self._locked(NEVER):
            if self.is_lost():
                self._rebuild(update, NEVER)
                self._was_restored, self._update = healthy._was_restored, None

    def _before_call(self, name: str, deadline: Deadline) -> _Instance:
        self._make_current(deadline)
        self._called.add(name)
        return self._instance

    def _make_current(self, deadline: Deadline) -> None:
        while (update := self._update) is not None:
            self._apply(update, deadline)
            with interrupts.deferred(), self._scheduling:
                if self._update is update:
                    self._update = None
        self._reload_if_lost(deadline)

    def _apply(self, update: checkpoint.Update, deadline: Deadline) -> None:
        self._in_flight.wait(deadline)  # or a call could read some old variables and some new
        self._was_restored = True
        if not self.is_lost():
            try:
                self._instance.runner(*update, deadline)
            except UnavailableError:
                if not self.is_lost():
                    raise
        if self.is_lost():
            self._rebuild(update, deadline)

    def _rebuild(self, update: checkpoint.Update, deadline: Deadline) -> None:
        # A checkpoint leaves out what the init ops make, and those may read variables.
        self._source.check_assets()
        with self._new_instance(deadline) as instance:
            if self._source.has_same_variables():
                self._fill(instance, deadline)
            else:
                instance.runner(*update, deadline)
                run_init_ops(instance.runner, self._source.stored, deadline)
            instance.runner(*update, deadline)
            self._source.check_assets()  # they may have been replaced meanwhile
        self._switch_to(instance)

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
                f"{lost} The variables in '{self._source.folder}' are no longer those that "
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
        for op, feeds in source.setup_steps:
            instance.runner((), [op], feeds, deadline)

    def _switch_to(self, instance: _Instance) -> None:
        old, self._instance = self._instance, instance
        old.session.close()
        if self._is_closed:
            self.close()

    def _locked(self, deadline: Deadline) -> contextlib.AbstractContextManager[None]:
        self._connection.check()  # after a fork, the lock may belong to a thread that is not there
        return deadline.holding(self._lock, "the model, which is being saved, restored or loaded,")


def _timeout(deadline: Deadline) -> float | None:
    """Rounded, so that an error quotes the user's own figure unless a reload took some of it."""
    remaining = deadline.remaining()
    return remaining and round(remaining, 3)
