"""The errors of tasks that did not run to their end. Each is also the standard pool's."""

from __future__ import annotations

import concurrent.futures
from concurrent.futures import process
from typing import Any

from zrt.framework import errors


class TaskTimeoutError(errors.DeadlineExceededError, TimeoutError):
    pass


class TaskAbortedError(errors.CancelledError, concurrent.futures.CancelledError):
    pass


class TaskLostError(errors.UnavailableError, process.BrokenProcessPool):
    step = 0  # what the task had last written to its journal

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,), vars(self)


class TaskUnpicklingError(errors.UnknownError, process.BrokenProcessPool):
    """Of a task or of its result."""


def remote_traceback(text: str) -> Exception:
    return process._RemoteTraceback(f'\n"""\n{text}\n"""')  # type: ignore[arg-type]


def broken_pool_error(reason: str) -> Exception:
    error = process.BrokenProcessPool(reason.partition("\n")[0])
    error.__cause__ = remote_traceback(reason)
    return error
