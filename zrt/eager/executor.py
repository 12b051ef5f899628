"""Running one thread's eager ops in order: at once, or from a queue."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from zrt.eager.handle import TensorHandle, copy_of
from zrt.framework import errors, interrupts

MAX_PENDING_OPS = 256
_IDLE_SECONDS = 1.0

Work = Callable[[], Sequence[Any]]


class _Job(NamedTuple):
    work: Work
    outputs: Sequence[TensorHandle]
    ready: threading.Event


class Executor:
    """The first failure of a queued op fails all that follow it, until `clear_error`."""

    def __init__(self, *, asynchronous: bool) -> None:
        self._asynchronous = asynchronous
        self._changed = threading.Condition()
        self._pending: collections.deque[_Job] = collections.deque()
        self._error: errors.OpError | None = None
        self._thread: threading.Thread | None = None

    def wait(self) -> None:
        """Wait for the pending ops. Raises the error that has not been cleared, if there is one."""
        with self._changed:
            self._changed.wait_for(lambda: not self._pending)
            self._raise_error()

    def clear_error(self) -> None:
        """Take new ops again. The handles that failed stay failed."""
        with self._changed:
            self._error = None

    def _submit(self, work: Work, outputs: Sequence[TensorHandle]) -> None:
        if not self._asynchronous:
            _fill(outputs, work())
            return
        ready = threading.Event()
        for handle in outputs:
            handle._ready = ready
        with self._changed:
            self._changed.wait_for(lambda: len(self._pending) < MAX_PENDING_OPS)
            self._raise_error()
            if self._thread is None:
                with interrupts.deferred():
                    self._thread = interrupts.start_thread("zrt-eager", self._serve)
            self._changed.notify_all()
            self._pending.append(_Job(work, outputs, ready))

    def _raise_error(self) -> None:
        if self._error is not None:
            raise copy_of(self._error)

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._pending, _IDLE_SECONDS):
                    self._thread = None
                    return
            self._run_first()

    def _run_first(self) -> None:
        job = self._pending[0]
        failure = None
        try:
            _fill(job.outputs, job.work())
        except errors.OpError as error:
            failure = copy_of(error)
        except Exception as error:  # the threads that wait for the op must still be woken
            failure = errors.InternalError(f"An eager op failed: {error!r}")
        with self._changed:
            self._error = failure
            for _ in range(len(self._pending) if failure else 1):
                ended = self._pending.popleft()
                for handle in ended.outputs:
                    handle._error = failure
                ended.ready.set()
            self._changed.notify_all()


def _fill(outputs: Sequence[TensorHandle], values: Sequence[Any]) -> None:
    for handle, value in zip(outputs, values, strict=False):  # a resource has no value
        handle._value = value
