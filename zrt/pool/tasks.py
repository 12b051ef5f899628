"""A task, and the future that stands for its value."""

from __future__ import annotations

import concurrent.futures
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from zrt.calls import futures, packer
from zrt.calls.packer import PackedFunction
from zrt.calls.protocol import Role, Surroundings
from zrt.calls.scheduling.dispatch import Allowed
from zrt.framework import errors
from zrt.transport.endpoint import Address
from zrt.values import packing
from zrt.values.program.parts import Part

T = TypeVar("T")


class TaskTimeoutError(errors.DeadlineExceededError, TimeoutError):
    pass


class TaskAbortedError(errors.CancelledError, concurrent.futures.CancelledError):
    pass


class Settings(NamedTuple):
    timeout: float | None = None
    retries: int = 0
    allowed: Allowed = None  # the tasks of the workers that it may run on


@dataclasses.dataclass(slots=True, eq=False, weakref_slot=True)
class Kept:
    """A value that a worker on another host has, for as long as this object lives."""

    worker: Address
    id: int
    fetched: list[Any] | None = None


class Result(NamedTuple):
    """How a task ended. The value is compact, and is the exception if there is an error."""

    value: list[Any] | Kept | None
    error: BaseException | None = None
    host: str = ""


@dataclasses.dataclass(slots=True, eq=False)
class Task:
    function: PackedFunction
    arguments: list[Any]
    parts: tuple[Part, ...]
    inputs: list[TaskFuture[Any]]
    settings: Settings
    surroundings: Surroundings
    role: Role = "call"
    actor: Any = None
    future: TaskFuture[Any] | None = None  # None once it has ended, and for an initializer
    # The scheduler's:
    id: int = 0
    missing: int = 0  # the inputs that are not there yet
    attempts: int = 0
    process: Any = None  # where it has been sent


class Owner(Protocol):
    """What a future needs of its executor."""

    def withdraw(self, future: TaskFuture[Any]) -> bool: ...
    def abort(self, future: TaskFuture[Any]) -> bool: ...
    def await_directly(self) -> None: ...
    def fetch(self, kept: Kept, timeout: float | None) -> list[Any]: ...
    def track(self, callback: Callable[[Any], object]) -> Callable[[Any], object]: ...


class TaskFuture(futures.Future[T]):
    """Its value stays packed until it is asked for, and is then unpacked on the caller's thread."""

    def __init__(self, owner: Owner) -> None:
        super().__init__()
        self.owner = owner
        self.task: Task | None = None
        self.outcome: Result | None = None
        self.is_withdrawn = False  # its task will never run, and `cancel` is about to say so
        self.dependents: list[Task] | None = None
        self._unpacked: tuple[Any, BaseException | None] | None = None

    def abort(self) -> bool:
        """End the task, even if it is running. Returns False if it had ended already."""
        return self.cancel() or self.owner.abort(self)

    def cancel(self) -> bool:
        return self.owner.withdraw(self) and super().cancel()

    def running(self) -> bool:
        task = self.task
        return task is not None and task.process is not None

    def result(self, timeout: float | None = None) -> T:
        if self.task is not None:
            self.owner.await_directly()
        if self._phase != futures.FINISHED:
            super().exception(timeout)
        value, error = self._unpacked or self._unpack(timeout)
        if error is None:
            return value  # type: ignore[no-any-return]
        try:
            raise error
        finally:
            del self, error  # or the error's traceback would form a cycle with this future

    def exception(self, timeout: float | None = None) -> BaseException | None:
        super().exception(timeout)
        if self._unpacked is None and self.outcome and type(self.outcome.value) is Kept:
            return None  # `wait` asks this with its locks held, and needs no value
        return (self._unpacked or self._unpack(timeout))[1]

    def finish(self, outcome: Result) -> None:
        self.outcome, self.task = outcome, None
        if not self.is_withdrawn:
            self.resolve_now(self._raise_error)

    def _raise_error(self) -> Any:
        if self.outcome and self.outcome.error is not None:
            raise errors.UnknownError("The task failed.")  # `exception` gives the real one

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[T]], object]) -> None:
        super().add_done_callback(self.owner.track(fn))

    def _unpack(self, timeout: float | None) -> tuple[Any, BaseException | None]:
        assert self.outcome is not None
        packed, error, _ = self.outcome
        if isinstance(packed, Kept):
            packed = packed.fetched or self.owner.fetch(packed, timeout)
        value: Any = None
        try:
            if packed is not None:
                value = packing.unpack_compact(packed)
        except (Exception, SystemExit) as failure:
            error = error or failure
        else:
            if error is not None and packed is not None:
                value.__cause__ = remote_traceback(str(error))
                value, error = None, value
        with self._lock:
            self._unpacked = self._unpacked or (value, error)
            return self._unpacked

    def _get_snapshot(self) -> tuple[bool, bool, Any, BaseException | None]:
        """Since Python 3.14, asyncio reads a future with this."""
        if not self.done() or self.cancelled():
            return self.done(), self.cancelled(), None, None
        try:
            return True, False, *(self._unpacked or self._unpack(None))
        except errors.OpError as error:
            return True, False, None, error

    def __reduce__(self) -> Any:
        return packer.reduce_future(self)

    def __repr__(self) -> str:
        if self.outcome is None or self.cancelled():
            state = "cancelled" if self.cancelled() else "running" if self.running() else "pending"
        else:
            state = "finished" if self.outcome.error is None else "failed"
        return f"<zrt future at {id(self):#x}: {state}>"


# These are the standard pool's. They are imported late, since they bring `multiprocessing`.


def remote_traceback(text: str) -> Exception:
    from concurrent.futures import process

    return process._RemoteTraceback(f'\n"""\n{text}\n"""')  # type: ignore[arg-type]


def broken_pool_error(reason: str) -> Exception:
    from concurrent.futures import process

    error = process.BrokenProcessPool(reason.partition("\n")[0])
    error.__cause__ = remote_traceback(reason)
    return error
