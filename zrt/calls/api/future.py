"""The future of a task."""

from __future__ import annotations

import concurrent.futures
import logging
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from zrt.calls import futures, packer, protocol
from zrt.calls.api.waiters import Waitable
from zrt.calls.memory.entries import size_of
from zrt.calls.memory.readings import Reading
from zrt.calls.owner import directory
from zrt.calls.owner.base import Owner
from zrt.calls.scheduling.failures import TaskUnpicklingError, remote_traceback
from zrt.calls.scheduling.tasks import Kept, Result, Task
from zrt.framework import errors

T = TypeVar("T")

_log = logging.getLogger("concurrent.futures")


class TaskFuture(Waitable[T]):
    """A view of its task. The value stays packed until it is asked for, on the caller's thread."""

    _unpacked: tuple[Any, BaseException | None] | None = None
    _callbacks: list[Callable[[Any], object]] | None = None
    _is_cancelling = False

    def __init__(self, owner: Owner, task: Task) -> None:
        self.owner = owner
        self.task = task
        task.future = weakref.ref(self)

    def done(self) -> bool:
        if self.task.outcome is None:
            self.owner.expect(self.task)
        return self.task.outcome is not None

    def cancelled(self) -> bool:
        return self.task.outcome is not None and self.task.is_cancelled

    def running(self) -> bool:
        return self.owner.act(self.task, "is running")

    def cancel(self) -> bool:
        return self._end("cancel")

    def abort(self) -> bool:
        """End the task, even if it is running. Returns False if it had ended already."""
        return self.cancelled() or self._end("abort")

    def stack(self) -> str:
        """Where its task is now, as in a traceback. Empty if it is not running."""
        return self.owner.stack(self.task)

    def _end(self, action: Any) -> bool:
        """As in the standard, a cancelled future's callbacks have run when this returns."""
        self._is_cancelling = True
        try:
            return self.owner.act(self.task, action)
        finally:
            self._is_cancelling = False
            if self.cancelled():
                self._run_callbacks()

    def result(self, timeout: float | None = None) -> T:
        value, error = self._unpacked or self._unpack(timeout)
        if error is None:
            return value  # type: ignore[no-any-return]
        try:
            raise error
        finally:
            del self, error  # or the error's traceback would form a cycle with this future

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._unpacked is None:
            outcome = self._wait(timeout)
            if type(outcome.value) is Kept and outcome.error is None:
                return None  # `wait` asks this with its locks held, and needs no value
        return (self._unpacked or self._unpack(timeout))[1]

    def _wait(self, timeout: float | None) -> Result:
        task = self.task
        if task.outcome is None and not self.owner.wait_for(task, timeout):
            raise TimeoutError
        if task.is_cancelled:
            raise concurrent.futures.CancelledError
        assert task.outcome is not None
        return task.outcome

    def _unpack(self, timeout: float | None) -> tuple[Any, BaseException | None]:
        outcome = self._wait(timeout)
        if (outcome.entry or type(outcome.value) is Kept) and not (outcome.error or outcome.refs):
            return self._read(outcome, timeout)
        unpacked = unpack(self.owner, outcome, timeout)
        self._unpacked = self._unpacked or unpacked  # another thread may have been first
        return self._unpacked

    def _read(self, outcome: Result, timeout: float | None) -> tuple[Any, BaseException | None]:
        """A value that is large enough to be worth forgetting again."""
        reading = vars(self).setdefault("_reading", Reading())
        if known := reading.get():
            return known[0], None
        packed = outcome.value
        if type(packed) is Kept:
            packed = packed.fetched or self.owner.fetch(packed, timeout)
        *holder, error = unpack(self.owner, Result(packed), timeout)
        if error is not None:
            return vars(self).setdefault("_unpacked", (None, error))  # type: ignore[no-any-return]
        self.owner.note_read(outcome, reading)
        return self.owner.readings.keep(reading, holder, size_of(packed)), None

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[T]], object]) -> None:
        if self.done():
            _call(fn, self)
            return
        futures.callbacks.start()
        vars(self).setdefault("_callbacks", []).append(self.owner.track(fn))
        self.owner.watch(self.task, self._on_end)

    def _on_end(self, task: Task) -> None:
        if not (self._is_cancelling and task.is_cancelled):
            futures.callbacks.put(self._run_callbacks)

    def _run_callbacks(self) -> None:
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:  # another thread has taken it
                return
            _call(callback, self)

    def set_result(self, result: object = None) -> NoReturn:
        raise concurrent.futures.InvalidStateError("Only its task can finish this future.")

    set_exception = set_running_or_notify_cancel = set_result  # type: ignore[assignment]

    def _get_snapshot(self) -> tuple[bool, bool, Any, BaseException | None]:
        """Since Python 3.14, asyncio reads a future with this."""
        if not self.done() or self.cancelled():
            return self.done(), self.cancelled(), None, None
        try:
            return True, False, *(self._unpacked or self._unpack(None))
        except errors.OpError as error:
            return True, False, None, error

    def __reduce__(self) -> Any:
        if (reduced := packer.reduce_future(self)) is not None:
            return reduced
        if packer.noted.get() is None:
            raise TypeError("A future can be pickled only by its executor, for or from a task.")
        self.owner.export(self.task)
        return _future_at, (self.owner.locator, self.task.id)

    def __repr__(self) -> str:
        if not self.owner.is_guest:
            self.owner.expect(self.task)
        if (outcome := self.task.outcome) is None:
            state = "running" if self.task.has_begun() else "pending"
        else:
            state = "cancelled" if self.cancelled() else "failed" if outcome.error else "finished"
        return f"<zrt future at {id(self):#x}: {state}>"


def unpack(
    owner: Owner, outcome: Result, timeout: float | None
) -> tuple[Any, BaseException | None]:
    """The value, or the user's own exception."""
    packed, error, value = outcome.value, outcome.error, None
    if type(packed) is Kept:
        packed = packed.fetched or owner.fetch(packed, timeout)
    try:
        if packed is not None:
            value = owner.unpack(packed)
    except (Exception, SystemExit) as failure:
        if error is None and not isinstance(failure, errors.OpError):
            error = _unpickling_error(f"Unpickling the result raised {failure!r}", failure)
            error.__cause__ = failure
        return None, failure if error is None else error
    if error is None or packed is None:
        return value, error
    if str(error).startswith(protocol.UNPICKLING_TASK) and not isinstance(value, errors.OpError):
        value = _unpickling_error(str(error).partition("\n")[0], value)
    object.__setattr__(value, "__cause__", remote_traceback(str(error)))  # it may be frozen
    return None, value


def _unpickling_error(message: str, cause: Any) -> BaseException:
    from zrt.values.exceptions import with_class_of

    return with_class_of(cause, TaskUnpicklingError(message))


def _call(callback: Callable[[Any], object], future: TaskFuture[Any]) -> None:
    try:
        callback(future)
    except Exception:
        _log.exception("exception calling callback for %r", future)


def _future_at(locator: protocol.Locator, id: int) -> TaskFuture[Any]:
    owner = directory.owner_at(locator)
    task = owner.find(id, is_actor=False)
    return (task.future and task.future()) or TaskFuture(owner, task)
