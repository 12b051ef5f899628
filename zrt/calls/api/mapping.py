"""`map`. Its tasks have no futures, which would cost more than a tiny task does."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any

from zrt.calls import packer
from zrt.calls.api import calling
from zrt.calls.api.future import unpack
from zrt.calls.owner.base import Owner
from zrt.calls.scheduling.tasks import Result, Settings, Task

_GROUP = 2048  # of items that are packed and queued at once
_AHEAD_FOR_EACH_PROCESS = 64  # of an unordered map over an input of unknown length


class Map:
    def __init__(
        self,
        owner: Owner,
        settings: Settings,
        timeout: float | None,
        executor: object,
        *,
        ordered: bool,
        return_exceptions: bool,
    ) -> None:
        self._owner = owner
        self._settings = settings
        self._executor = executor  # held, since one that is dropped shuts down
        self._end = None if timeout is None else time.monotonic() + timeout
        self._ordered = ordered
        self._return_exceptions = return_exceptions
        self._chunk = 1
        self._started: collections.deque[Task] = collections.deque()
        self._unordered: dict[Task, None] = {}  # those that are not yet given
        self._ready: collections.deque[Task] = collections.deque()

    def begin(
        self,
        function: Callable[..., Any],
        iterables: Sequence[Iterable[Any]],
        chunksize: int,
        buffersize: int | None,
    ) -> Iterator[Any]:
        if buffersize is None and not self._ordered and length_of(iterables) is None:
            buffersize = _AHEAD_FOR_EACH_PROCESS * len(self._owner.places)
        calls: Iterator[tuple[Any, ...]] = zip(*iterables, strict=False)
        name = packer.name_of(function)
        if chunksize > 1 and not self._return_exceptions:  # where each item has its own fate
            items, self._chunk, name = calls, chunksize, f"{name} (chunks)"
            function = functools.partial(run_chunk, function)
            chunks = iter(lambda: tuple(itertools.islice(items, chunksize)), ())
            calls = zip(chunks, itertools.count(0, chunksize))
        # Only the items of a plain container can be read ahead without delaying any.
        is_at_hand = all(type(items) in (list, tuple, range) for items in iterables)
        group = _GROUP if is_at_hand and buffersize is None and self._chunk == 1 else 1
        starts = self._starts(function, name, calls, group, is_lazy=buffersize is not None)
        try:
            collections.deque(itertools.islice(starts, buffersize), maxlen=0)
        except KeyboardInterrupt:
            self._stop("abort")
            raise
        if buffersize is None:
            self._executor = None
        return self._results(starts if buffersize else None)

    def _starts(
        self,
        function: Any,
        name: str,
        calls: Iterator[tuple[Any, ...]],
        size: int,
        *,
        is_lazy: bool,
    ) -> Iterator[None]:
        """Each step submits `size` tasks. The function is taken as it is at the first."""
        owner, settings, no_keywords = self._owner, self._settings, dict[str, Any]()
        surroundings, index = owner.open(), 0
        function, refs = calling.pack_once(owner, function, name)
        while group := list(itertools.islice(calls, size)):
            call = owner, owner.open() if is_lazy else surroundings, settings, function
            if size > 1 and not refs and (tasks := calling.new_small_tasks(*call, group, index)):
                self._expect(tasks)
                owner.submit_small(tasks)
            else:
                for at, arguments in enumerate(group, index):
                    task = calling.new_task(*call, arguments, no_keywords)
                    task.item, task.refs = at * self._chunk, task.refs + refs
                    self._expect([task])
                    calling.start(owner, task)
            index += size
            yield

    def _expect(self, tasks: list[Task]) -> None:
        if self._ordered or self._owner.is_guest:
            self._started += tasks
        for task in () if self._ordered else tasks:
            self._unordered[task] = None
            self._owner.watch(task, self._ready.append)

    def _results(self, starts: Iterator[None] | None) -> Iterator[Any]:
        """It holds no result after yielding it."""
        owner, started, is_ordered = self._owner, self._started, self._ordered
        late: Exception | None = None
        try:
            while started if is_ordered else self._unordered:
                if is_ordered:
                    outcome = started[0].outcome or self._wait_for(started[0])
                    index = started.popleft().item
                else:
                    index, outcome = self._next_ready()
                value, error = unpack(owner, outcome, None)
                if error is not None:
                    value = self._failed(
                        _own_copy(error) if error is outcome.error else error, index
                    )
                results = value[::-1] if self._chunk > 1 else [value]
                del outcome, value, error
                try:
                    if starts is not None:
                        next(starts, None)
                except Exception as failure:  # it belongs after the results of the earlier items
                    late = failure
                while results:
                    yield results.pop()
            if late is not None:
                raise late
        except KeyboardInterrupt:  # nobody can get these results, so running tasks end too
            self._stop("abort")
            raise
        finally:
            self._stop("cancel")

    def _remaining(self) -> float | None:
        return None if self._end is None else max(self._end - time.monotonic(), 0)

    def _wait_for(self, task: Task) -> Result:
        self._owner.wait_for(task, self._remaining())
        if task.outcome is None:
            raise TimeoutError
        return task.outcome

    def _next_ready(self) -> tuple[int, Result]:
        ready = self._ready
        if not (ready or self._owner.wait_until(lambda: ready, self._remaining(), self._started)):
            raise TimeoutError
        while self._started and self._started[0].outcome is not None:
            self._started.popleft()
        task = ready.popleft()
        assert task.outcome is not None
        del self._unordered[task]
        return task.item, task.outcome

    def _failed(self, error: BaseException, index: int) -> BaseException:
        if self._chunk == 1:
            _name_item(error, index)
        elif not hasattr(error, "item_index"):
            error.add_note(f"It came from the map's chunk that starts at item {index}.")
        if not self._return_exceptions:
            raise error
        return error

    def _stop(self, action: Any) -> None:
        tasks = list(self._started if self._ordered else self._unordered)
        self._started.clear()
        self._unordered.clear()
        self._owner.act_on_all([task for task in reversed(tasks) if not task.outcome], action)


def length_of(iterables: Sequence[Iterable[Any]]) -> int | None:
    lengths = [len(items) if isinstance(items, Sized) else -1 for items in iterables]
    return None if -1 in lengths else min(lengths, default=0)


def run_chunk(
    function: Callable[..., Any], chunk: Sequence[tuple[Any, ...]], first: int
) -> list[Any]:
    results: list[Any] = []
    try:
        for arguments in chunk:
            results.append(function(*arguments))
    except Exception as error:
        _name_item(error, first + len(results))
        raise
    return results


def _own_copy(error: BaseException) -> BaseException:
    """One cause, such as a failed initializer, may fail many items."""
    with contextlib.suppress(Exception):
        cause, error = error.__cause__, copy.copy(error)
        error.__cause__, error.__notes__ = cause, list(getattr(error, "__notes__", ()))
    return error


def _name_item(error: BaseException, index: int) -> None:
    with contextlib.suppress(Exception):  # its class may be frozen
        error.item_index = index  # type: ignore[attr-defined]
        error.add_note(f"It came from the map's item {index}.")
