"""Reading a stream ahead of its consumer, on other threads.

A thread never waits for the consumer. It ends when the buffer is full or the run is paused, and
the consumer starts another when it has made room. So an iterator at rest has no threads.
"""

from __future__ import annotations

import collections
import contextvars
import threading
from dataclasses import dataclass

from zrt.framework.errors import OpError
from zrt.kernels.data.dataset import PAUSED, Item, Run, Stream
from zrt.kernels.data.ops import Function


def read_ahead(
    run: Run, stream: Stream, capacity: int, function: Function | None = None, threads: int = 1
) -> Stream:
    """`stream` in its own order, with `function` applied to each element."""
    buffer = _Buffer(run, stream, capacity, function, threads)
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
    is_unapplied: bool = False  # a pause interrupted the function
    failure: Exception | None = None


class _Buffer:
    def __init__(
        self, run: Run, stream: Stream, capacity: int, function: Function | None, threads: int
    ) -> None:
        self._run = run
        self._stream = stream
        self._capacity = capacity
        self._function = function
        self._max_threads = threads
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
                # Waiting until it is half empty makes a thread's start pay for several elements.
                if not self._ended and len(slots) <= self._capacity // 2:
                    self._start_threads()
                if slot is not None:
                    return slot
                run.changed.wait()
        return None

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
                    if self._ended or run.paused or len(self._slots) >= self._capacity:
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
