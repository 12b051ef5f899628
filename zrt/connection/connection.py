"""A client's connection to one cluster: requests, answers, workers' deaths and steps' reports."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import math
import os
import queue
import re
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, Self

from zrt.calls import internals, output, protocol
from zrt.calls.deadline import Deadline
from zrt.connection.access import Access
from zrt.connection.targets import open_route
from zrt.framework import errors, interrupts
from zrt.framework.failure import Failure
from zrt.protocol import messages
from zrt.transport.endpoint import Address, Envelope
from zrt.transport.remote import Undelivered

_DESCRIBE_SECONDS = 30.0
_DYING_SECONDS, _DYING_POLL_SECONDS = 2.0, 0.005
_SAME_EVENT_SECONDS = 1.0
_log = logging.getLogger(__name__)


class Listener(Protocol):
    """A step in flight. Any thread may call it."""

    session: int

    @property
    def wake_at(self) -> float: ...
    def on_report(self, envelope: Envelope) -> None:
        """Take the envelope over. This must not block: the thread also keeps deadlines."""

    def on_death(self, worker: Address, cause: str) -> None: ...
    def on_tick(self) -> None: ...
    def abandon(self, error: errors.OpError) -> None: ...


class Owner(Protocol):
    """A session or an executor that has interpreters. Its methods must not block."""

    wake_at: float

    def on_tick(self) -> None: ...
    def on_message(self, envelope: Envelope) -> None: ...
    def on_gone(self, message: messages.Gone) -> None: ...
    def on_undelivered(self, notice: Undelivered) -> None: ...
    def on_failure(self, error: errors.OpError) -> None: ...


class Call:
    """The answers to one request."""

    def __init__(self, connection: Connection) -> None:
        self.id = connection.new_id()
        self.arrivals: queue.SimpleQueue[Envelope | None] = queue.SimpleQueue()  # None: look again
        self.envelopes: dict[Address, Envelope] = {}
        self.undelivered: dict[Address, Failure] = {}  # by the address that was not reached
        self._connection = connection

    def wait(self, senders: Mapping[Address, str], deadline: Deadline) -> list[Envelope]:
        """An answer from each sender; errors use the names given. Raises the first failure."""
        while missing := [sender for sender in senders if sender not in self.envelopes]:
            self._connection.check(missing)
            for address in (self._connection.address, *missing):
                if address in self.undelivered:
                    raise self.undelivered[address].as_error()
            try:
                envelope = interrupts.take(self.arrivals, deadline.remaining())
            except queue.Empty:
                raise deadline.missed(", ".join(senders[sender] for sender in missing)) from None
            if envelope is not None:
                if envelope.message.failure is not None:
                    raise envelope.message.failure.as_error()
                self.envelopes[envelope.message.sender] = envelope
        return [self.envelopes[sender] for sender in senders]

    def ask_master(self, request: messages.Request, deadline: Deadline) -> Envelope:
        self._connection.endpoint.send(self._connection.master, request)
        return self.wait_for_master(deadline)

    def wait_for_master(self, deadline: Deadline) -> Envelope:
        return self.wait({self._connection.master: "the master"}, deadline)[0]


class Connection:
    """Shared by a process's sessions on one target. Get it with `connect`, and `release` it."""

    def __init__(self, target: str, access: Access | None) -> None:
        self.target = target
        self._route = open_route(target, access)
        self.access = self._route.access  # None unless it goes over TCP
        self.endpoint, self.master = self._route.endpoint, self._route.master
        self.deaths: dict[Address, str] = {}
        self.death_listeners: set[Callable[[], None]] = set()  # they must not block
        self.failure: errors.OpError | None = None
        self.steps: dict[int, Listener] = {}
        self.owners: dict[int, Owner] = {}
        self.on_answer: dict[int, Callable[[messages.Answer], None]] = {}  # where nobody waits
        self.new_id = itertools.count(secrets.randbits(62) + 1).__next__
        self._calls: dict[int, Call] = {}
        self._wake_at = math.inf
        self._timers = interrupts.RLock()
        self._users = 0
        self._master_failure: tuple[Failure | None, float] = None, 0.0
        with contextlib.ExitStack() as undo:
            undo.callback(self._route.close)
            name = f"client-{secrets.token_hex(6)}"
            self._inbox = self.endpoint.inbox(name, messages.ToClient)
            # One waiting caller at a time reads its own reports, sparing them a thread hand-off.
            self.direct_inbox = self.endpoint.inbox(f"{name}-direct", messages.ToClient)
            # Reentrant, so that an interrupt just after `acquire` cannot lock its own thread out.
            self.direct_inbox_lock = interrupts.RLock()
            self.address = self._inbox.address
            self.endpoint.on_undelivered(self._on_undelivered)
            self.endpoint.watch(self.master, self._master_gone)
            undo.pop_all()
        self.thread = interrupts.start_thread("zrt-client", self._listen)

    @contextlib.contextmanager
    def call(self) -> Iterator[Call]:
        self.check()
        call = Call(self)
        try:
            self._calls[call.id] = call
            yield call
        finally:
            self._calls.pop(call.id, None)

    def check(self, workers: list[Address] | None = None) -> None:
        if (failure := self.failure) is not None:
            raise type(failure)(failure.message)
        for worker in workers or ():
            if worker in self.deaths:
                raise errors.UnavailableError(self.deaths[worker])

    def status(self, deadline: Deadline) -> messages.ClusterStatus:
        with self.call() as call:
            answer = call.ask_master(messages.Describe(call.id, self.address), deadline)
        status: messages.ClusterStatus = answer.message.body
        return status

    def may_be_cut(self) -> bool:
        """Whether `is_cut` is worth asking. It does not wait."""
        return self.access is not None and (self.failure is not None or self._route.was_paused())

    def is_cut(self, deadline: Deadline) -> bool:
        """Whether its TCP link has ended, so that a new connection may work."""
        if self.failure is None and self._route.was_paused():
            with contextlib.suppress(errors.UnavailableError):
                self.status(deadline)
                self._route.forget_pause()
        return self.access is not None and isinstance(self.failure, errors.UnavailableError)

    def pids(self) -> dict[str, int]:
        """A worker of this host that has just been killed is waited for, and not listed."""
        deadline = Deadline.after(_DESCRIBE_SECONDS)
        patience = time.monotonic() + _DYING_SECONDS
        while True:
            status = self.status(deadline)
            found = {worker.task: worker for worker in status.workers if worker.pid}
            processes: dict[str, Any] = {**found, **{i.name: i for i in status.interpreters}}
            near = (p for p in processes.values() if self.endpoint.is_local(p.address))
            if time.monotonic() > patience or not any(_is_dying(p.pid) for p in near):
                return {"master": status.master_pid} | {n: p.pid for n, p in processes.items()}
            time.sleep(_DYING_POLL_SECONDS)

    def is_near(self, deadline: Deadline) -> bool:
        """Whether the cluster has a worker on this machine."""
        if self.access is None:
            return True
        return socket.gethostname() in {worker.host for worker in self.status(deadline).workers}

    def wait_for_ends(self, addresses: Iterable[Address]) -> None:
        """Wait until these interpreters, which were told to stop, have written all or are gone."""
        ended: queue.SimpleQueue[None] = queue.SimpleQueue()
        waiting = set(addresses)

        def note_end(address: Address) -> None:
            waiting.discard(address)
            ended.put(None)

        with contextlib.suppress(errors.OpError):
            for address in list(waiting):
                self.endpoint.watch(address, functools.partial(note_end, address))
            while (
                waiting and self.failure is None and threading.current_thread() is not self.thread
            ):
                with contextlib.suppress(queue.Empty):
                    ended.get(timeout=interrupts.SIGNAL_CHECK_SECONDS)

    def wake_by(self, moment: float) -> None:
        """See that the steps' `on_tick` is called at `moment`."""
        with self._timers:
            if moment >= self._wake_at:
                return
            self._wake_at = moment
        self.endpoint.send(self.address, messages.Wake())

    def dispatch(self, envelope: Envelope) -> None:
        message = envelope.message
        if isinstance(message, messages.Report):
            if step := self.steps.get(message.step):
                step.on_report(envelope)
                return
        elif isinstance(message, protocol.ForOwner):
            if owner := self.owners.get(message.owner):
                owner.on_message(envelope)
        elif isinstance(message, protocol.Output):
            output.handle(message, self.endpoint)
        elif isinstance(message, messages.Answer):
            if call := self._calls.get(message.call):
                call.arrivals.put(envelope)
                return
            if callback := self.on_answer.pop(message.call, None):
                callback(message)
        elif isinstance(message, messages.Gone):
            self.deaths[message.address] = message.cause
            for step in list(self.steps.values()):
                step.on_death(message.address, message.cause)
            for owner in list(self.owners.values()):
                owner.on_gone(message)
            for listener in list(self.death_listeners):
                listener()
            self._wake_calls()
        envelope.discard()

    def _listen(self) -> None:
        while True:
            wait = None if self._wake_at == math.inf else max(self._wake_at - time.monotonic(), 0)
            try:
                self._poll(wait)
            except Exception:
                if self.failure is not None:
                    return
                _log.exception("A message to %s could not be handled", self.address)

    def _poll(self, wait: float | None) -> None:
        envelope = self._inbox.take() if wait is None else self._inbox.receive(wait)
        if envelope is not None:
            self.dispatch(envelope)
        if (now := time.monotonic()) >= self._wake_at:
            with self._timers:
                self._wake_at = math.inf
            for timed in self._timed():
                if timed.wake_at <= now:
                    timed.on_tick()
            soonest = min((timed.wake_at for timed in self._timed()), default=math.inf)
            with self._timers:
                self._wake_at = min(self._wake_at, soonest)

    def _timed(self) -> list[Listener | Owner]:
        return [*self.steps.values(), *self.owners.values()]

    def _wake_calls(self) -> None:
        for call in list(self._calls.values()):
            call.arrivals.put(None)

    def _on_undelivered(self, notice: Undelivered) -> None:
        """Fail the steps and calls that may be waiting for the message."""
        steps = [self.steps.get(notice.tag or 0)]
        if notice.tag is None:
            if notice.to in (self.address, self.direct_inbox.address):
                steps = list(self.steps.values())
            elif notice.to == self.master:
                self._master_failure = notice.failure, time.monotonic()
            for call in list(self._calls.values()):
                call.undelivered[notice.to] = notice.failure
            for owner in list(self.owners.values()):
                owner.on_undelivered(notice)
            self._wake_calls()
        for step in filter(None, steps):
            step.abandon(notice.failure.as_error())

    def _master_gone(self) -> None:
        failure, moment = self._master_failure
        is_cause = time.monotonic() < moment + _SAME_EVENT_SECONDS
        self._fail(failure.as_error() if failure and is_cause else self._route.why_gone())

    def _fail(self, error: errors.OpError) -> None:
        self.failure = self.failure or error
        for step in list(self.steps.values()):
            step.abandon(type(error)(error.message))
        for owner in list(self.owners.values()):
            owner.on_failure(error)
        self._wake_calls()

    def release(self) -> None:
        with interrupts.deferred():
            with _registry_lock:
                self._users -= 1
                if self._users or self not in _open:
                    return
                _open.remove(self)
            self._close()

    def _close(self) -> None:
        self._fail(errors.CancelledError("The connection to the cluster was closed."))
        self._route.close()
        if threading.current_thread() is not self.thread:
            self.thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _is_dying(pid: int | None) -> bool:
    """Whether the process has ended, or has a signal pending that will end it."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return Path("/proc/self").exists()
    masks = re.findall(r"^(?:Sig|Shd)Pnd:\s+(\w+)", status, re.MULTILINE)
    fatal = 1 << signal.SIGKILL - 1 | 1 << signal.SIGTERM - 1
    return "(zombie)" in status or any(int(mask, 16) & fatal for mask in masks)


_open: set[Connection] = set()
_registry_lock = interrupts.RLock()


def connect(target: str, access: Access | None = None) -> Connection:
    """With `access`, only to the server that it is for, whatever the target's file says now."""
    with contextlib.ExitStack() as undo:
        with interrupts.deferred():
            connection = undo.enter_context(_share_connection(target, access))
        undo.pop_all()
    return connection


def _share_connection(target: str, access: Access | None) -> Connection:
    with _registry_lock:
        alive = [c for c in _open if c.target == target and c.failure is None]
        connection = next((c for c in alive if access in (None, c.access)), None)
        if connection is None:
            _open.add(connection := Connection(target, access))
        connection._users += 1
        return connection


def _close_all() -> None:
    while _open:
        _open.pop()._close()


def _disown_in_child() -> None:
    global _registry_lock
    _registry_lock = interrupts.RLock()
    while _open:
        _open.pop().failure = errors.FailedPreconditionError(
            "This session was inherited through a fork. Open a new one in this process."
        )


internals.at_exit(_close_all)
os.register_at_fork(after_in_child=_disown_in_child)
