"""Reading a stream ahead of its consumer, on other threads.

A thread never waits for the consumer. It ends when the buffer is full or the run is paused, and
the consumer starts another when it has made room. So an iterator at rest has no threads.
"""

from __future__ import annotations

import collections
import contextvars
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from zrt.framework.errors import OpError
from zrt.kernels.data.dataset import PAUSED, Item, Run, Stream
from zrt.kernels.data.ops import Function

Result = TypeVar("Result")

_WORTH_A_THREAD_SECONDS = 250e-6
_SLOW_CALLS_IN_A_ROW = 3
_NEWEST_WEIGHT = 1 / 8


class Cost:
    """A running estimate of whether a call takes longer than handing it to another thread."""

    def __init__(self) -> None:
        self._seconds = 2 * _WORTH_A_THREAD_SECONDS
        self._slow_calls = 0

    @property
    def is_small(self) -> bool:
        return self._seconds < _WORTH_A_THREAD_SECONDS

    def timed(self, function: Callable[..., Result]) -> Callable[..., Result]:
        def call(*args: Any) -> Result:
            wall, cpu = time.perf_counter(), time.thread_time()
            try:
                return function(*args)
            finally:
                wall, cpu = time.perf_counter() - wall, time.thread_time() - cpu
                # One slow call may have waited for the GIL. Several in a row wait for a file.
                self._slow_calls = self._slow_calls + 1 if wall > _WORTH_A_THREAD_SECONDS else 0
                took = wall if self._slow_calls >= _SLOW_CALLS_IN_A_ROW else cpu
                self._seconds += _NEWEST_WEIGHT * (took - self._seconds)

        return call


def read_ahead(
    run: Run,
    stream: Stream,
    capacity: int,
    function: Function | None = None,
    threads: int = 1,
    cost: Cost | None = None,
) -> Stream:
    """`stream` in its own order, with `function` applied to each element.

    While the `cost` of an element is small, the consumer does the work itself.
    """
    buffer = _Buffer(run, stream, capacity, function, threads, cost)
    while True:
        slot = buffer.take()
        if slot is None:
            yield PAUSED
        elif slot.failure is not None:
            raise slot.failure
        elif slot.item is None:
            return
        elif slot.is_unapplied and function is not None and not isinstance(slot.item, OpError):
            yield (yield from run.call(function, slot.item))
        else:
            yield slot.item


@dataclass(slots=True)
class _Slot:
    item: Item | None = None  # None is the end of the stream
    is_ready: bool = False
    is_unapplied: bool = False  # the function is left to the consumer
    failure: Exception | None = None


class _Buffer:
    def __init__(
        self,
        run: Run,
        stream: Stream,
        capacity: int,
        function: Function | None,
        threads: int,
        cost: Cost | None,
    ) -> None:
        self._run = run
        self._stream = stream
        self._capacity = capacity
        self._function = function
        self._max_threads = threads
        self._cost = cost
        self._threads = 0
        self._slots: collections.deque[_Slot] = collections.deque()
        self._ended = False
        self._reading = threading.Lock()

    def take(self) -> _Slot | None:
        """The next slot, once it is ready; or None if the run is paused."""
        run, slots = self._run, self._slots
        with run.changed:
            while not run.paused:
                slot = slots.popleft() if slots and slots[0].is_ready else None
                if self._wants_threads():
                    # Waiting until it is half empty makes a start pay for several elements.
                    if len(slots) <= self._capacity // 2:
                        self._start_threads()
                elif slot is None and not slots and not self._threads:
                    break
                if slot is not None:
                    return slot
                run.changed.wait()
            else:
                return None
        return _Slot(next(self._stream, None), is_ready=True, is_unapplied=True)

    def _wants_threads(self) -> bool:
        return not self._ended and not (self._cost and self._cost.is_small)

    def _start_threads(self) -> None:
        while self._threads < self._max_threads:
            # numpy keeps its allocator and its error settings in context variables.
            settings = contextvars.copy_context()
            threading.Thread(None, settings.run, "zrt-data", [self._fill], daemon=True).start()
            self._threads += 1

    def _fill(self) -> None:
        while (slot := self._read()) is not None:
            if not slot.is_ready:
                self._apply(slot)

    def _read(self) -> _Slot | None:
        run = self._run
        with self._reading:
            slot = _Slot(PAUSED)
            while slot.item is PAUSED:
                with run.changed:
                    if (
                        run.paused
                        or len(self._slots) >= self._capacity
                        or not self._wants_threads()
                    ):
                        self._threads -= 1
                        run.changed.notify_all()
                        return None
                try:
                    slot.item = next(self._stream, None)
                except Exception as error:
                    slot.item, slot.failure = None, error
            with run.changed:
                self._slots.append(slot)
                self._ended = slot.item is None
                if self._function is None or not isinstance(slot.item, tuple):
                    slot.is_ready = True
                    run.changed.notify_all()
        return slot

    def _apply(self, slot: _Slot) -> None:
        assert self._function is not None and isinstance(slot.item, tuple)
        try:
            result = self._run.attempt(self._function, slot.item)
            slot.is_unapplied = result is PAUSED
            slot.item = slot.item if slot.is_unapplied else result
        except Exception as error:
            slot.failure = error
        with self._run.changed:
            slot.is_ready = True
            if slot is self._slots[0]:
                self._run.changed.notify_all()
