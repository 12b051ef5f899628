"""An inbox: the receiving end of the channels to one address."""

from __future__ import annotations

import itertools
import logging
import math
import os
import select
import time
from collections.abc import Callable
from typing import Any

import zmq

from zrt.framework import interrupts
from zrt.framework.errors import CancelledError
from zrt.transport import wire
from zrt.transport.envelope import Envelope
from zrt.transport.shm import memory

_SPIN_SECONDS = 700e-6
# A yield that takes this long gave the core to a busy process, which a sleeper would preempt.
_SLOW_YIELD_SECONDS = 1e-3
_NO_SPIN_SECONDS = 0.05
_MAX_MISSES = 5
_MAX_POLL_SECONDS = 3600.0
_LEASE_CHECKS = 4
_EVENTS, _READABLE, _NO_WAIT = zmq.EVENTS, int(zmq.POLLIN), int(zmq.DONTWAIT)
_numbers = itertools.count()
_log = logging.getLogger(__name__)


class Inbox:
    """Read by one thread at a time. Any thread may close it."""

    def __init__(
        self,
        address: str,
        socket: zmq.Socket[bytes],
        decoder: wire.Decoder,
        on_close: Callable[[], None],
    ) -> None:
        self.address = address
        self._socket = socket
        self._get: Callable[[int], Any] = socket.get
        self._recv = socket.recv
        self._decode = decoder.decode
        self._on_close = on_close
        self._leases = memory.current().leases
        self._reading = interrupts.RLock()
        self._closing = interrupts.RLock()
        self._closed = False
        self._no_spin_until = 0.0 if len(os.sched_getaffinity(0)) > 1 else math.inf
        self._misses = self._spins_to_skip = 0
        # `close` ends a reader's wait with an empty frame from here.
        self._waker = socket.context.socket(zmq.PUSH)
        socket.bind(url := f"inproc://waker-{next(_numbers)}")
        self._waker.connect(url)
        self._poller = select.poll()
        self._poller.register(socket.fileno(), select.POLLIN)

    def receive(self, timeout: float | None = None, *, spin: bool = False) -> Envelope | None:
        """The next envelope, or None after `timeout` seconds. Raises CancelledError once closed.

        With `spin`, poll for a moment before sleeping: a quick answer then comes much sooner.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        with self._reading:
            while not self._closed:
                # The socket's descriptor signals only changes, so ask the socket before waiting.
                if not self._get(_EVENTS) & _READABLE:
                    if not (spin and self._spin(deadline)) and not self._sleep(deadline):
                        return None
                    spin = False
                    if self._closed:
                        break
                try:
                    frame = self._recv(_NO_WAIT)
                except zmq.Again:  # the change was not a message
                    continue
                if (envelope := self._unpack(frame)) is not None:
                    return envelope
                if timeout and time.monotonic() > deadline:
                    return None
        raise self._refusal()

    def take(self) -> Envelope:
        """`receive` with no timeout, in fewer system calls.

        It waits inside ZeroMQ, so no signal handler on this thread may close the inbox.
        """
        with self._reading:
            while not self._closed:
                if self._leases.by_slot:
                    self._leases.collect(_LEASE_CHECKS)
                if (envelope := self._unpack(self._recv())) is not None:
                    return envelope
        raise self._refusal()

    def has_message(self) -> bool:
        with self._reading:
            return not self._closed and bool(self._get(_EVENTS) & _READABLE)

    def fileno(self) -> int:
        """Becomes readable when an envelope comes, provided that `receive` last gave None."""
        return self._socket.fileno()

    def close(self) -> None:
        with self._closing:
            if self._closed:
                return
            self._closed = True
            self._waker.send(b"", _NO_WAIT)
            with self._reading:
                self._socket.close(linger=0)
                self._waker.close(linger=0)
            self._on_close()

    def abandon(self) -> None:
        """In a forked child: refuse all use, and leave the parent's sockets alone."""
        self._closed = True
        self._reading = self._closing = interrupts.RLock()

    def _unpack(self, frame: bytes) -> Envelope | None:
        if self._leases.by_slot:
            self._leases.collect(_LEASE_CHECKS)
        try:
            return Envelope(*self._decode(frame))
        except wire.MalformedFrameError as error:
            if not self._closed:
                what = f"a message of {len(frame)} bytes to {self.address}"
                _log.warning("Dropped %s: %s", what, error)
            return None

    def _refusal(self) -> CancelledError:
        return CancelledError(f"The inbox {self.address} is closed.")

    def _spin(self, deadline: float) -> bool:
        """Whether something came while polling. After each miss in a row, it sits out longer."""
        if self._spins_to_skip:
            self._spins_to_skip -= 1
            return False
        poll, now = self._poller.poll, time.monotonic()
        if not self._no_spin_until < now < deadline:
            return False
        end = min(now + _SPIN_SECONDS, deadline)
        while now < end:
            if poll(0):
                self._misses = 0
                return True
            os.sched_yield()
            before, now = now, time.monotonic()
            if now > before + _SLOW_YIELD_SECONDS:
                self._no_spin_until = before + _NO_SPIN_SECONDS
        self._spins_to_skip = (1 << self._misses) - 1
        self._misses = min(self._misses + 1, _MAX_MISSES)
        return False

    def _sleep(self, deadline: float) -> bool:
        """False if the deadline had passed already."""
        milliseconds = None
        if deadline != math.inf:
            if (left := deadline - time.monotonic()) <= 0:
                return False
            milliseconds = 1000 * min(left, _MAX_POLL_SECONDS)
        if self._leases.by_slot:
            self._leases.collect(_LEASE_CHECKS)
        self._poller.poll(milliseconds)
        return True
