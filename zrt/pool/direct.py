"""Letting a caller that waits for a lone quick task read the reply itself.

That saves waking the connection's thread, which would then have to wake the caller. Nobody can know
at `submit` whether the caller will wait, so it goes by the last time, and a timer makes up for a
wrong guess.
"""

from __future__ import annotations

import math
import time

from zrt.calls.protocol import QUICK_SECONDS
from zrt.connection.connection import Connection
from zrt.framework import interrupts
from zrt.transport.endpoint import Address

_FIRST_CHECK_SECONDS = 4 * QUICK_SECONDS
_MAX_CHECK_SECONDS = 0.25


class DirectReplies:
    def __init__(self, connection: Connection) -> None:
        self.check_at = math.inf
        self._connection = connection
        self._caller_waits = False
        self._pause = _FIRST_CHECK_SECONDS

    def expect(self) -> Address | None:
        """Where a quick reply to the task that is being sent should go, if not the usual way."""
        if not self._caller_waits:
            return None
        self._caller_waits, self._pause = False, _FIRST_CHECK_SECONDS
        self.check_at = time.monotonic() + self._pause
        return self._connection.direct_inbox.address

    def expect_none(self) -> None:
        self.check_at = math.inf

    def wait(self) -> None:
        """The caller is about to wait for the only task."""
        if self.check_at < math.inf:
            self._read(2 * QUICK_SECONDS)
        self._caller_waits = True

    def check(self, is_busy: bool) -> None:
        if self.check_at <= (now := time.monotonic()):
            self._pause = min(2 * self._pause, _MAX_CHECK_SECONDS)
            self.check_at = now + self._pause if is_busy else math.inf
            while self._read(0):
                pass

    def _read(self, timeout: float) -> bool:
        """Whoever else holds the inbox hands on all that it reads."""
        connection = self._connection
        with interrupts.deferred():  # or a reply could be read and lost
            if connection.failure is None and connection.direct_inbox_lock.acquire(blocking=False):
                try:
                    if envelope := connection.direct_inbox.receive(timeout, spin=True):
                        connection.dispatch(envelope)
                        return True
                finally:
                    connection.direct_inbox_lock.release()
        return False
