"""A step as a `concurrent.futures.Future`."""

from __future__ import annotations

import _thread
import logging
import os
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from zrt.client.run import Run
from zrt.framework.errors import CancelledError, FailedPreconditionError, OpError, UnavailableError

_log = logging.getLogger(__name__)


class _Finisher:
    """Users' callbacks run on its thread, where a slow one cannot hold up reports and deadlines."""

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread: int | None = None
        self._started = False
        self.put = self._work.put

    def start(self) -> None:
        if not self._started:
            _thread.start_new_thread(self._run, ())
            self._started = True  # if it is started twice, one of the two soon ends

    def enter_blocking(self) -> None:
        """If the caller is a callback that is about to wait, have a new thread take over."""
        if self._thread == threading.get_ident():
            self._thread = None
            _thread.start_new_thread(self._run, ())

    def _run(self) -> None:
        me = self._thread = threading.get_ident()
        while self._thread == me:
            try:
                self._work.get()()
            except BaseException:
                _log.exception("A future's callback failed")


_finisher = _Finisher()


def _renew_in_child() -> None:
    global _finisher
    _finisher = _Finisher()


os.register_at_fork(after_in_child=_renew_in_child)


class _Condition(_thread.RLock):  # type: ignore[misc]
    """What a Future needs of a Condition. Ctrl-C can leave the standard one locked for good."""

    def __init__(self) -> None:
        self._bells: set[queue.SimpleQueue[None]] = set()

    def wait(self, timeout: float | None) -> None:
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._bells.add(bell)
        try:
            self.release()
            bell.get(timeout=timeout and max(timeout, 0))
        except queue.Empty:
            pass
        finally:
            self.acquire()
            self._bells.discard(bell)

    def notify_all(self) -> None:
        for bell in self._bells:
            bell.put(None)


class _StepFuture(Future[Any]):
    def __init__(self) -> None:
        super().__init__()
        self._condition = _Condition()  # type: ignore[assignment]
        self._finisher = _finisher

    def result(self, timeout: float | None = None) -> Any:
        self._before_waiting()
        try:
            return super().result(timeout)
        finally:
            del self  # or the error's traceback would form a cycle with this future

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._before_waiting()
        return super().exception(timeout)

    def _before_waiting(self) -> None:
        if not self.done():
            if self._finisher is not _finisher:
                raise FailedPreconditionError("This future was inherited through a fork.")
            _finisher.enter_blocking()


def failed(error: Exception) -> Future[Any]:
    """The future of a step that could not start."""
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def submit(run: Run, finish: Callable[[Run], Any], owner: object) -> Future[Any]:
    """Start a run. The future stays pending until the end, so that `cancel()` can stop the step."""
    future = _StepFuture()

    def resolve(owner: object = owner) -> None:
        """`owner` is only held, so that the session outlives the step."""
        if future.set_running_or_notify_cancel():
            try:
                result = finish(run)
            except OpError as error:
                future.set_exception(error.with_traceback(None))
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)

    running = weakref.ref(run)

    def stop_if_cancelled(done: Future[Any]) -> None:
        if done.cancelled() and (live := running()) is not None:
            live.abandon(CancelledError("The run was cancelled."))

    future.add_done_callback(stop_if_cancelled)
    _finisher.start()
    try:
        run.start(partial(_finisher.put, resolve))
    except UnavailableError as error:  # a death goes to the future, however early the news came
        return failed(error)
    return future
