"""A session's interpreters, as its client sees them."""

from __future__ import annotations

import contextlib
import functools
import math
import queue
import time
from collections.abc import Iterable

from zrt.calls import protocol
from zrt.connection.connection import Connection
from zrt.framework import errors, interrupts
from zrt.protocol import messages
from zrt.transport.endpoint import Address, Envelope
from zrt.values.program.exporter import Exporter

_VERDICT_SECONDS = 0.25  # a worker says well within this whether an aborted call has ended


class SessionInterpreters:
    """One that is stuck in an aborted call, and has no state, is retired: new steps get another."""

    wake_at = math.inf

    def __init__(self, connection: Connection, session: int) -> None:
        self.is_near = False  # whether the cluster has a worker on this machine
        self.retired: set[Address] = set()
        self.doubts: dict[tuple[Address, int], float] = {}  # aborted calls, and until when
        self.with_state: set[Address] = set()
        self.ordered_steps: set[int] = set()
        self.submitting = interrupts.RLock()  # so that all interpreters see one order
        self.known: dict[Address, protocol.InterpreterInfo] = {}
        self._connection = connection
        self._session = session
        self._waiters: set[queue.SimpleQueue[None]] = set()

    @functools.cached_property
    def exporter(self) -> Exporter:
        """For the objects that are fed."""
        return Exporter(is_owner=True)

    def add(self, used: Iterable[protocol.InterpreterInfo]) -> None:
        self._connection.owners[self._session] = self
        self.known.update((info.address, info) for info in used)

    def interrupt(self, addresses: Iterable[Address], step: int) -> None:
        """The step was aborted on these processes."""
        connection = self._connection
        for info in filter(None, map(self.known.get, addresses)):
            if info.address not in self.with_state:
                self.doubts[info.address, step] = time.monotonic() + _VERDICT_SECONDS
            message = protocol.Interrupt(info.address, step, self._session, connection.address)
            connection.endpoint.send(info.worker, message)

    def settle(self) -> None:
        """Wait to hear which interpreters are stuck, so that no new step queues behind one."""
        wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self._waiters.add(wake)
            while (left := max([0, *self.doubts.values()]) - time.monotonic()) > 0:
                with contextlib.suppress(queue.Empty):
                    wake.get(timeout=left)
            self.doubts.clear()
        finally:
            self._waiters.discard(wake)

    def on_message(self, envelope: Envelope) -> None:
        message = envelope.message
        if isinstance(message, protocol.Retire):
            self.retired.add(message.address)
            return
        if message.stuck and message.address not in self.with_state:
            retire = protocol.Retire(self._session, message.address)
            self._connection.endpoint.send(self._connection.master, retire)
            self.retired.add(message.address)
        self.doubts.pop((message.address, message.call), None)
        for wake in list(self._waiters):
            wake.put(None)

    def on_tick(self) -> None:
        pass

    def on_undelivered(self, notice: object) -> None:
        pass  # its steps are told

    def on_gone(self, message: messages.Gone) -> None:
        self.known.pop(message.address, None)

    def on_failure(self, error: errors.OpError) -> None:
        self.doubts.clear()
