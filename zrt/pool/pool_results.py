"""What a `Pool`'s methods give. Its tasks have no futures, which cost more than a tiny task."""

from __future__ import annotations

import collections
import logging
import multiprocessing
import multiprocessing.pool
import queue
import threading
from collections.abc import Callable, Iterable
from types import GenericAlias
from typing import Any, Self, TypeAlias

from zrt.calls import packer, protocol
from zrt.calls.api import calling
from zrt.calls.api.future import unpack
from zrt.calls.owner.runtime import Runtime
from zrt.calls.scheduling.tasks import DEFAULTS, Result, Task
from zrt.framework import interrupts
from zrt.values import packing

Callback: TypeAlias = Callable[[Any], object] | None
Watchers: TypeAlias = list[Callable[[Task], object]] | None
Start: TypeAlias = Callable[[Any, Watchers], Task]

# How far `imap` reads ahead of the results that were taken.
_AHEAD_TASKS = 4096
_AHEAD_BYTES = 256 << 20
_LEAST_AHEAD_FOR_EACH_PROCESS = 2
_log = logging.getLogger(__name__)


class Calls:
    """Starts a pool's tasks, and runs its callbacks one at a time."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.is_terminated = False
        self._callbacks: collections.deque[Callable[[], None]] = collections.deque()
        self._lock = interrupts.RLock()
        self._thread: threading.Thread | None = None

    def start(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Task:
        runtime = self.runtime
        task = calling.new_task(runtime, runtime.open(), DEFAULTS, function, arguments, keywords)
        calling.start(runtime, task)
        return task

    def starter(self, function: Any, name: str) -> Start:
        """For many calls of a function, as it is now, with one argument."""
        runtime, no_keywords = self.runtime, dict[str, Any]()
        context = DEFAULTS, runtime.open()
        function, refs = calling.pack_once(runtime, function, name)
        is_simple = type(function) is packer.PackedFunction and not function.inputs

        def start(item: Any, watchers: Watchers) -> Task:
            if is_simple and packing.is_plain(item):  # the same, in a third of the time
                arguments = packing.plain_unchecked(((item,), no_keywords)), ()
                task = Task(runtime.new_id(), name, function, arguments, (), *context)
                task.code, task.refs = function.classes, refs
            else:
                task = calling.new_task(runtime, *context[::-1], function, (item,), no_keywords)
                task.refs += refs
            if task.outcome is None:
                task.watchers = watchers
                runtime.submit(task)
            return task

        return start

    def failed(self, error: BaseException) -> Task:
        return Task(
            self.runtime.new_id(),
            packer.name_of(error),
            outcome=Result(None, error),
            is_refused=True,
        )

    def value_of(self, task: Task) -> tuple[Any, BaseException | None]:
        """The errors are as the standard pool's."""
        assert task.outcome is not None
        value, error = unpack(self.runtime, task.outcome, None)
        if error is None or task.outcome.value is None:
            return value, error
        if str(task.outcome.error).startswith(protocol.PICKLING_RESULT):
            return None, multiprocessing.pool.MaybeEncodingError(error, task.name)  # type: ignore[attr-defined]
        if text := getattr(error.__cause__, "tb", None):
            cause = multiprocessing.pool.RemoteTraceback(text)  # type: ignore[attr-defined]
            object.__setattr__(error, "__cause__", cause)
        return None, error

    def call_soon(self, callback: Callable[[], None]) -> None:
        with self._lock:
            self._callbacks.append(callback)
            if self._thread is None:
                self._thread = interrupts.start_thread("zrt-pool", self._run_callbacks)

    def _run_callbacks(self) -> None:
        while True:
            with self._lock:
                if not self._callbacks:
                    self._thread = None
                    return
            self._callbacks.popleft()()

    def finish_callbacks(self) -> None:
        if (thread := self._thread) is not None and thread is not threading.current_thread():
            thread.join()


class AsyncResult:
    """As `multiprocessing.pool.AsyncResult`. It is ready once its callback has run."""

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init__(
        self,
        pool: object,
        calls: Calls,
        tasks: list[Task],
        callback: Callback,
        error_callback: Callback,
        *,
        is_map: bool,
    ) -> None:
        self._pool = pool  # held until the end, since a pool that is dropped ends
        self._calls = calls
        self._tasks = tasks
        self._callbacks = callback, error_callback
        self._is_map = is_map
        self._left = len(tasks)
        self._is_ready = not tasks
        self._first_failed: list[Task] = []
        self._outcome: tuple[Any, BaseException | None] | None = None
        self._lock = interrupts.RLock()
        for task in tasks:
            calls.runtime.watch(task, self._on_end)

    def _on_end(self, task: Task) -> None:
        if task.outcome and task.outcome.error is not None and not self._first_failed:
            self._first_failed.append(task)
        self._left -= 1
        if not self._left:
            if self._callbacks == (None, None) or self._calls.is_terminated:
                self._is_ready = True
            else:
                self._calls.call_soon(self._call_back)

    def _call_back(self) -> None:
        try:
            value, error = self._unpacked()
            if (callback := self._callbacks[error is not None]) is not None:
                callback(value if error is None else error)
        except BaseException:
            _log.exception("A pool's callback failed")
        self._is_ready = True
        self._calls.runtime.wake_waiters()

    def _unpacked(self) -> tuple[Any, BaseException | None]:
        with self._lock:
            if self._outcome is None:
                self._outcome = self._unpack()
                self._tasks, self._first_failed, self._pool = [], [], None
            return self._outcome

    def _unpack(self) -> tuple[Any, BaseException | None]:
        values: list[Any] = []
        for task in self._first_failed or self._tasks:
            value, error = self._calls.value_of(task)
            if error is not None:
                return None, error
            values += value if self._is_map else [value]
        return values if self._is_map else values[0], None

    def ready(self) -> bool:
        return self._is_ready

    def successful(self) -> bool:
        if not self._is_ready:
            raise ValueError(f"{self!r} not ready")
        return self._unpacked()[1] is None

    def wait(self, timeout: float | None = None) -> None:
        if not self._is_ready:
            self._calls.runtime.wait_until(self.ready, timeout)

    def get(self, timeout: float | None = None) -> Any:
        self.wait(timeout)
        if not self._is_ready:
            raise multiprocessing.TimeoutError
        value, error = self._unpacked()
        if error is not None:
            raise error
        return value


class Feed:
    """The tasks of one `imap`. A thread starts them, since its input may wait for its results."""

    def __init__(self, calls: Calls, processes: int, *, ordered: bool) -> None:
        self.calls = calls
        self.tasks: collections.deque[Task] = collections.deque()  # in the order of the results
        self.started = self.taken = 0  # each count has one writer
        self.is_exhausted = False
        self._ordered = ordered
        self._ended = 0
        self._least = self._limit = _LEAST_AHEAD_FOR_EACH_PROCESS * processes
        self._largest = 0  # bytes of a task's arguments or result
        self._keeps_results = self._has_limit = True
        self.is_waiting = False
        self._wake = queue.SimpleQueue[None]()

    def run(self, start: Start, items: Iterable[Any]) -> None:
        watchers: Watchers = [self._on_end]
        try:
            for item in items:
                if self.calls.is_terminated:
                    raise ValueError("Pool not running")
                self._add(start(item, watchers))
                del item
                if self.started - self.taken >= self._limit and self._ahead() >= self._limit:
                    self._wait()
        except BaseException as error:
            self._add(self.calls.failed(error))
        finally:
            self.is_exhausted = True
            self.calls.runtime.wake_waiters()

    def _add(self, task: Task) -> None:
        self.started += 1
        if (arguments := task.arguments) and type(arguments[0][0]) is not bytes:
            self._note_size(Result(arguments[0]).shared_bytes())
        if self._ordered and self._keeps_results:
            self.tasks.append(task)
        if task.outcome is not None:
            if task.is_refused:
                self.calls.runtime.watch(task, self._on_end)
            self.calls.runtime.wake_waiters()

    def _on_end(self, task: Task) -> None:
        """Under the runtime's lock."""
        assert task.outcome is not None
        if not self._ordered and self._keeps_results:
            self.tasks.append(task)
        self._ended += 1
        if (size := task.outcome.shared_bytes()) > self._largest or self._ended == 1:
            self._note_size(size)
            self._wake.put(None)
        elif self.is_waiting and not (self._keeps_results and self._has_limit):
            self.wake_if_behind()

    def _note_size(self, size: int) -> None:
        """The limit stays at its least until the size of a result is known."""
        self._largest = max(self._largest, size, 1)
        if self._ended:
            self._limit = max(min(_AHEAD_BYTES // self._largest, _AHEAD_TASKS), self._least)

    def _ahead(self) -> int:
        return self.started - (
            self.taken if self._keeps_results and self._has_limit else self._ended
        )

    def _has_room(self) -> bool:
        """For a quarter of the limit, so that the threads do not take turns for each item."""
        return self._ahead() < self._limit - self._limit // 4 or self.calls.is_terminated

    def _wait(self) -> None:
        self.is_waiting = True  # first, so that the others see this or are seen
        while not self._has_room():
            self._wake.get()
            self.is_waiting = True
        self.is_waiting = False

    def wake_if_behind(self) -> None:
        if self.is_waiting and self._has_room():
            self.is_waiting = False
            self._wake.put(None)

    def lift_limit(self) -> None:
        """All of the input is wanted, whether or not the results are taken."""
        self._has_limit = False
        self._wake.put(None)

    def drop_results(self) -> None:
        """A finalizer may call this."""
        self._keeps_results = False
        self.tasks.clear()
        self._wake.put(None)

    def has_next(self) -> bool:
        """Whether a result is there, or the end."""
        if self.tasks:
            return self.tasks[0].outcome is not None
        return self.is_exhausted and self.taken == self.started


class ImapIterator:
    def __init__(self, pool: object, feed: Feed, *, is_chunked: bool) -> None:
        self._pool = pool  # held, since a pool that is dropped ends
        self._feed = feed
        self._is_chunked = is_chunked
        self._values: collections.deque[Any] = collections.deque()
        self._lock = threading.RLock()  # The standard's may be read by several threads.

    def __iter__(self) -> Self:
        return self

    def next(self, timeout: float | None = None) -> Any:
        feed = self._feed
        with self._lock:
            if self._values:
                return self._values.popleft()
            if not (feed.has_next() or feed.calls.runtime.wait_until(feed.has_next, timeout)):
                raise multiprocessing.TimeoutError
            if not feed.tasks:
                raise StopIteration
            task = feed.tasks.popleft()
            feed.taken += 1
            if feed.is_waiting:
                feed.wake_if_behind()
            value, error = feed.calls.value_of(task)
            if isinstance(error, StopIteration):  # it would look like the end
                raise RuntimeError(f"'{task.name}' raised StopIteration") from error
            if error is not None:
                raise error
            if not self._is_chunked:
                return value
            self._values += value
            return self._values.popleft()

    __next__ = next

    def __del__(self) -> None:
        self._feed.drop_results()
