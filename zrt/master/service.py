"""The master's loop. It keeps sessions, and watches workers and clients. Steps bypass it.

`serve` is the only part that reads the inbox or the clock. The rest takes time as an argument.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from zrt.calls import protocol
from zrt.calls.limits import INTERPRETERS_STOP_SECONDS, grace_seconds
from zrt.calls.status.file import StatusFile
from zrt.framework import errors
from zrt.framework.collector import collector_paused
from zrt.framework.dtypes import Array
from zrt.framework.failure import Failure
from zrt.master.containers import ContainerOwners
from zrt.master.interpreter_set import InterpreterSet
from zrt.master.session import MasterSession
from zrt.master.worker_set import START_TIMEOUT_SECONDS, WorkerSet, WorkerState
from zrt.protocol import messages
from zrt.transport.endpoint import Address, Endpoint, Envelope
from zrt.transport.remote import Undelivered
from zrt.transport.shm.meminfo import resident_memory
from zrt.values import serialization

MAX_SESSIONS = 4096
_STOP_SECONDS = 1.0
_MAX_STARTERS = 8
_log = logging.getLogger(__name__)


class Master:
    def __init__(self, endpoint: Endpoint, worker_set: WorkerSet) -> None:
        self._endpoint = endpoint
        self._worker_set = worker_set
        self._inbox = endpoint.inbox(messages.MASTER_INBOX, messages.ToMaster)
        self._status_file = StatusFile("master", str(endpoint.folder), "")
        self._grace = grace_seconds()
        self._interpreters = InterpreterSet(worker_set, self._inbox.address, endpoint.send)
        endpoint.on_undelivered(self._on_undelivered)
        self._starters = ThreadPoolExecutor(_MAX_STARTERS, "zrt-starter")
        self._clients: set[Address] = set()
        self._sessions: dict[int, MasterSession] = {}
        self._left_behind: dict[str, frozenset[messages.Key]] = {}  # by closed sessions, by task
        self._owners = ContainerOwners(partial(endpoint.send, self._inbox.address))
        self._suspects: dict[Address, float] = {}  # when each is killed, unless it answers
        self._killed: set[Address] = set()
        self._started = False
        self._now = 0.0  # of the event that is being handled
        self._handlers: dict[type, Callable[[Any], None]] = {
            messages.MakePlan: self._make_plan,
            messages.FindLayouts: self._find_layouts,
            messages.ReleasePlan: self._release_plan,
            messages.CloseSession: lambda message: self._close_session(message.session),
            messages.UsePlan: self._use_plan,
            messages.StartInterpreters: self._start_interpreters,
            protocol.Launched: self._interpreters.on_launched,
            protocol.StopInterpreter: lambda m: self._interpreters.stop([m.address], m.how),
            protocol.Retire: self._retire,
            messages.Grow: self._grow,
            messages.Describe: self._describe,
            messages.Reset: self._reset,
            messages.DropContainer: self._drop_container,
            messages.OwnContainer: self._owners.add,
            messages.OwnerEnded: self._owner_ended,
            messages.Suspect: self._suspect,
            messages.Answer: self._clear_suspect,
            messages.Ready: self._worker_ready,
            messages.Gone: self._gone,
            messages.Stop: lambda _: sys.exit(),
        }

    def serve(self, on_started: Callable[[], None]) -> None:
        """Run until interrupted, then stop the workers. Raises if one fails in its first start."""
        try:
            self.start(time.monotonic())
            while not self._started:
                self._poll()
            on_started()
            while True:
                try:
                    self._poll()
                except errors.CancelledError:  # the inbox is closed
                    raise
                except Exception:
                    _log.exception("The master could not handle a message")
        finally:
            self._stop_workers()

    def _poll(self) -> None:
        self.tick(now := time.monotonic())
        wait = min(self._suspects.values()) - now if self._suspects else None
        if (envelope := self._inbox.receive(wait)) is not None:
            self.handle(envelope, time.monotonic())

    def start(self, now: float) -> None:
        self._now = now
        for worker in self._worker_set.workers.values():
            self._follow(worker)

    def tick(self, now: float) -> None:
        for address, limit in list(self._suspects.items()):
            if limit <= now:
                self._kill(address)

    def handle(self, envelope: Envelope, now: float) -> None:
        self._now = now
        message = envelope.message
        if isinstance(message, messages.Request):
            with self._answering_errors(message):
                self._watch_client(message.reply_to)
                self._dispatch(envelope)
        else:
            self._dispatch(envelope)
        envelope.discard()

    def _dispatch(self, envelope: Envelope) -> None:
        if isinstance(envelope.message, messages.Extend):
            self._extend(envelope.message, envelope.open())
        else:
            self._handlers[type(envelope.message)](envelope.message)

    def _answer(
        self,
        request: messages.Request,
        body: messages.PlanInfo | messages.ClusterStatus | messages.Started | None = None,
        tensors: Sequence[Array] = (),
    ) -> None:
        answer = messages.Answer(request.call, self._inbox.address, body)
        self._endpoint.send(request.reply_to, answer, tensors)

    @contextlib.contextmanager
    def _answering_errors(self, request: messages.Request) -> Iterator[None]:
        try:
            yield
            return
        except errors.OpError as error:
            failure = Failure.of(error)
        except MemoryError:
            failure = Failure.of(errors.ResourceExhaustedError("The master is out of memory."))
        except Exception:
            failure = Failure.of(errors.InternalError(traceback.format_exc()))
        try:
            answer = messages.Answer(request.call, self._inbox.address, failure=failure)
            self._endpoint.send(request.reply_to, answer)
        except errors.OpError as error:
            _log.warning("Cannot answer %s: %s", request.reply_to, error)

    # Sessions

    def _watch_client(self, client: Address) -> None:
        if client not in self._clients:
            self._endpoint.watch(client, partial(self._tell_self, messages.Gone(client)))
            self._clients.add(client)

    def _tell_self(self, message: messages.Ready | messages.Gone | messages.Answer) -> None:
        self._endpoint.send(self._inbox.address, message)

    def _queue(
        self,
        request: messages.Extend | messages.MakePlan | messages.FindLayouts,
        work: Callable[[MasterSession], None],
    ) -> None:
        session = self._sessions.get(request.session)
        if session is None:
            raise errors.FailedPreconditionError("The session is closed.")

        def run() -> None:
            with self._answering_errors(request), collector_paused():
                work(session)

        session.queue.submit(run)

    def _extend(self, request: messages.Extend, tensors: list[Array]) -> None:
        if request.version == 0 and request.session not in self._sessions:
            if len(self._sessions) >= MAX_SESSIONS:
                raise errors.ResourceExhaustedError(
                    f"A cluster may have at most {MAX_SESSIONS} open sessions. Close some."
                )
            self._interpreters.owners[request.session] = request.reply_to
            self._sessions[request.session] = MasterSession(
                request.session,
                request.reply_to,
                request.settings,
                self._worker_set,
                self._interpreters,
                self._endpoint,
            )

        def extend(session: MasterSession) -> None:
            session.extend(request, tensors)
            self._answer(request)

        self._queue(request, extend)

    def _make_plan(self, request: messages.MakePlan) -> None:
        self._queue(request, lambda session: self._answer(request, session.make_plan(request)))

    def _find_layouts(self, request: messages.FindLayouts) -> None:
        self._queue(
            request,
            lambda session: self._answer(
                request, None, serialization.pack(session.checkpoint_layouts(request))
            ),
        )

    def _release_plan(self, message: messages.ReleasePlan) -> None:
        if session := self._sessions.get(message.session):
            session.queue.submit(session.release_plan, message)

    def _use_plan(self, message: messages.UsePlan) -> None:
        if session := self._sessions.get(message.session):
            session.queue.submit(session.interpreters.mark_used, message.plan)

    def _retire(self, message: protocol.Retire) -> None:
        if session := self._sessions.get(message.owner):
            session.queue.submit(session.interpreters.retire, message.address)

    def _start_interpreters(self, request: messages.StartInterpreters) -> None:
        def start() -> None:
            with self._answering_errors(request):
                started = self._interpreters.start(
                    request.owner, request.tasks, request.setup, runs_tasks=True
                )
                self._answer(request, messages.Started(tuple(new.info() for new in started)))

        self._interpreters.owners[request.owner] = request.reply_to
        self._starters.submit(start)

    def _close_session(self, number: int) -> None:
        """Or an executor, whose workers may keep values."""
        was_open = number in self._interpreters.owners
        self._interpreters.close_owner(number)
        if (session := self._sessions.pop(number, None)) is None:
            if was_open:
                self._endpoint.send(
                    self._worker_set.ready_addresses(), messages.CloseSession(number)
                )
            return
        for task, keys in {} if session.settings.isolated else session.resources.items():
            self._left_behind[task] = self._left_behind.get(task, frozenset()) | keys
        session.queue.submit(session.close)
        session.queue.shutdown(wait=False)

    # The cluster

    def _status(self) -> messages.ClusterStatus:
        workers = self._worker_set.describe()
        return messages.ClusterStatus(
            os.getpid(),
            len(self._sessions),
            workers,
            resident_memory(),
            self._interpreters.describe(),
        )

    def _describe(self, request: messages.Describe) -> None:
        self._answer(request, self._status())

    def _grow(self, request: messages.Grow) -> None:
        for worker in self._worker_set.grow(request.jobs, request.gpus):
            self._follow(worker)
        self._answer(request)

    def _reset(self, request: messages.Reset) -> None:
        self._left_behind.clear()
        for number, session in self._sessions.items():
            session.queue.submit(session.interpreters.retire_all)
            for address in self._interpreters.owned_by(number):
                self._endpoint.send(session.client, protocol.Retire(number, address))
        for worker in self._worker_set.workers.values():
            if not worker.ready:
                worker.forget_losses = True
        self._endpoint.send(self._worker_set.ready_addresses(), request)
        self._answer(request, self._status())

    def _drop_container(self, request: messages.DropContainer) -> None:
        self._owners.discard(request.container)
        self._drop(request)
        self._answer(request)

    def _owner_ended(self, message: messages.OwnerEnded) -> None:
        for container in self._owners.pop(message.pid):
            self._drop(messages.DropContainer(0, self._inbox.address, container))
            for session in self._sessions.values():
                if any(key[1] == container for keys in session.resources.values() for key in keys):
                    session.orphaned.add(container)

    def _drop(self, request: messages.DropContainer) -> None:
        for task, keys in self._left_behind.items():
            self._left_behind[task] = frozenset(k for k in keys if k[1] != request.container)
        self._endpoint.send(self._worker_set.ready_addresses(), request)

    # Workers

    def _follow(self, worker: WorkerState) -> None:
        process = worker.process
        if not self._worker_set.queued:
            self._suspects[process.address] = self._now + START_TIMEOUT_SECONDS
        process.follow(
            lambda: self._tell_self(messages.Ready(process.address)),
            lambda cause: self._tell_self(messages.Gone(process.address, cause)),
        )

    def _worker_ready(self, message: messages.Ready) -> None:
        if (worker := self._worker_set.worker_at(message.worker)) is None:
            return
        self._suspects.pop(message.worker, None)
        if worker.restarts and not worker.forget_losses:
            self._endpoint.send(message.worker, self._losses(worker))
        self._worker_set.mark_ready(worker)
        self._started = self._started or all(w.ready for w in self._worker_set.workers.values())

    def _losses(self, worker: WorkerState) -> messages.MarkLost:
        shared = set(self._left_behind.get(worker.task, ()))
        private = {}
        for number, session in self._sessions.items():
            private[number] = keys = tuple(session.resources.get(worker.task, ()))
            shared.update(() if session.settings.isolated else keys)
        return messages.MarkLost(worker.last_death.partition("\n")[0], tuple(shared), private)

    def _gone(self, message: messages.Gone) -> None:
        address, cause = message.address, message.cause
        if address in self._clients:
            self._clients.remove(address)
            for number, client in list(self._interpreters.owners.items()):
                if client == address:
                    self._close_session(number)
        elif address in self._interpreters:
            self._interpreters.on_gone(message)
        elif (worker := self._worker_set.worker_at(address)) is not None and not worker.given_up:
            if address in self._killed:
                offence = (
                    f"ignored an abort for {self._grace:g} s"
                    if worker.ready
                    else f"did not start within {START_TIMEOUT_SECONDS:g} s"
                )
                cause = f"{offence}, so it {cause}"
            death = f"Worker {worker.task} on {worker.process.host} {cause}"
            if not self._started:
                raise errors.UnavailableError(death)
            self._killed.discard(address)
            self._suspects.pop(address, None)
            self._worker_set.replace(worker, death, self._now)
            if not worker.given_up:
                self._follow(worker)
            self._endpoint.send(list(self._clients), messages.Gone(address, worker.last_death))
            self._interpreters.on_worker_gone(address, worker.last_death)

    def _suspect(self, message: messages.Suspect) -> None:
        for address in message.workers:
            worker = self._worker_set.worker_at(address)
            if worker and worker.ready and address not in self._suspects:
                self._suspects[address] = self._now + self._grace
                self._endpoint.send(address, messages.Describe(0, self._inbox.address))

    def _clear_suspect(self, answer: messages.Answer) -> None:
        self._suspects.pop(answer.sender, None)

    def _on_undelivered(self, notice: Undelivered) -> None:
        """A suspect that could not be asked, or could not send its answer, is not stuck."""
        own = self._inbox.address
        if (notice.sender == own) != (notice.to == own):
            other = notice.sender if notice.to == own else notice.to
            self._tell_self(messages.Answer(0, other))
            self._interpreters.on_unreachable(other, notice.failure)

    def _kill(self, address: Address) -> None:
        del self._suspects[address]
        if worker := self._worker_set.worker_at(address):
            self._killed.add(address)
            worker.process.kill()

    def _stop_workers(self) -> None:
        self._endpoint.send(self._worker_set.ready_addresses(), messages.Stop())
        workers = self._worker_set.workers.values()
        limit = time.monotonic() + _STOP_SECONDS
        if self._interpreters:
            limit += INTERPRETERS_STOP_SECONDS - _STOP_SECONDS / 2
        for worker in workers:
            if not (worker.ready and worker.process.wait(max(limit - time.monotonic(), 0))):
                worker.process.kill()
        for worker in workers:
            worker.process.wait(_STOP_SECONDS)
