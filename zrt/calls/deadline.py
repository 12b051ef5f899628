"""How long a call may take."""

from __future__ import annotations

import _thread
import contextlib
import math
import numbers
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from zrt.framework.errors import DeadlineExceededError, InvalidArgumentError


class Deadline(NamedTuple):
    at: float | None = None  # on the monotonic clock
    timeout: float | None = None

    @classmethod
    def after(cls, timeout: float | None) -> Deadline:
        if timeout is None or timeout == math.inf:
            return NEVER
        if not isinstance(timeout, numbers.Real) or not float(timeout) >= 0:
            raise InvalidArgumentError(f"A timeout is a number of seconds, not {timeout!r}.")
        return cls(time.monotonic() + float(timeout), float(timeout))

    def remaining(self) -> float | None:
        if self.at is None:
            return None
        return min(max(self.at - time.monotonic(), 0), threading.TIMEOUT_MAX)

    @contextlib.contextmanager
    def holding(self, lock: _thread.RLock, waiting_for: str) -> Iterator[None]:
        remaining = self.remaining()
        try:
            if not lock.acquire(timeout=-1 if remaining is None else remaining):
                raise self.missed(waiting_for)
            yield
        finally:
            with contextlib.suppress(RuntimeError):  # not held: timed out, or interrupted
                lock.release()

    def missed(self, waiting_for: str) -> DeadlineExceededError:
        return DeadlineExceededError(f"No answer from {waiting_for} within {self.timeout:g} s.")


NEVER = Deadline()
