"""A bounded queue between steps, which serves waiting steps first come, first served."""

from __future__ import annotations

import bisect
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from zrt.framework.dtypes import DType
from zrt.framework.errors import CancelledError, OutOfRangeError
from zrt.framework.shapes import Shape
from zrt.kernels.context import Context
from zrt.kernels.indexing import scalar
from zrt.kernels.state.philox import Philox

Element: TypeAlias = Sequence[Any]  # one tensor a component
Result = TypeVar("Result")


class QueueSpec(NamedTuple):
    types: tuple[DType, ...]
    shapes: tuple[Shape, ...]  # empty, if any will do
    capacity: int  # negative: unlimited
    pads: bool = False
    seeds: tuple[int, int] | None = None  # only a queue that shuffles has them
    min_after_dequeue: int = 0
    by_priority: bool = False  # the element whose first component is least leaves first


class _Waiter(NamedTuple):
    woken: threading.Condition
    wanted: int  # by a consumer


class Queue:
    """Elements stay in the queue until a dequeue can take all it wants, so an abort loses none.

    To let a batch larger than the capacity gather, the capacity grows while one is awaited.
    """

    def __init__(self, name: str, spec: QueueSpec) -> None:
        self.name = name
        self.spec = spec
        self.is_closed = False
        self._cancels_enqueues = False
        self._is_dropped = False
        self._lock = threading.Lock()
        self._elements: deque[Element] = deque()
        self._producers: deque[_Waiter] = deque()
        self._consumers: deque[_Waiter] = deque()
        self._words = None if spec.seeds is None else Philox.seeded(*spec.seeds).words()

    def __len__(self) -> int:
        return len(self._elements)

    def put(self, elements: Sequence[Element], context: Context) -> None:
        """Add the elements in order, as room appears. Closing lets a put that has begun finish."""
        with self._waiting(self._producers, 0, context) as waiter:
            refused = self.is_closed
            done = 0
            while True:
                context.check()
                if refused or self._cancels_enqueues:
                    raise CancelledError(f"Queue {self.name} is closed.")
                if self._producers[0] is waiter:
                    room = self._room(len(elements) - done)
                    self._add(elements[done : done + room])
                    done += room
                    if done == len(elements):
                        return
                    if room:
                        _wake_first(self._consumers)
                waiter.woken.wait()

    def take(
        self, count: int, least: int, build: Callable[[list[Element]], Result], context: Context
    ) -> Result:
        """Remove `count` elements, or as few as `least` at the end, unless `build` fails."""
        with self._waiting(self._consumers, count, context) as waiter:
            while True:
                context.check()
                if self._is_dropped:
                    raise CancelledError(f"Queue {self.name} was reset, or its session closed.")
                if self._consumers[0] is waiter:
                    if len(self) >= count + (0 if self.is_closed else self.spec.min_after_dequeue):
                        break
                    if self.is_closed and not self._producers:
                        if len(self) >= least:
                            break
                        raise OutOfRangeError(
                            f"Queue {self.name} is closed and has insufficient elements "
                            f"(requested {count}, current size {len(self)})."
                        )
                    _wake_first(self._producers)
                waiter.woken.wait()
            count = min(count, len(self))
            taken = [self._remove_next() for _ in range(count)]
            try:
                return build(taken)
            except BaseException:
                self._elements.extendleft(reversed(taken))
                raise

    def stop_enqueues(self, cancel_pending: bool) -> None:
        with self._lock:
            if self.is_closed and not cancel_pending:
                raise CancelledError(f"Queue {self.name} is already closed.")
            self.is_closed = True
            self._cancels_enqueues |= cancel_pending
            _wake_first(self._producers, self._consumers)

    def close(self) -> None:
        """The store is dropping the queue: cancel all waiting steps."""
        with self._lock:
            self.is_closed = self._cancels_enqueues = self._is_dropped = True
            self._elements.clear()
            _wake_first(self._producers, self._consumers)

    def _add(self, elements: Sequence[Element]) -> None:
        if self.spec.by_priority:
            for element in elements:
                bisect.insort(self._elements, element, key=_priority)
        else:
            self._elements.extend(elements)

    def _room(self, wanted: int) -> int:
        if self.spec.capacity < 0:
            return wanted
        awaited = self._consumers[0].wanted + self.spec.min_after_dequeue if self._consumers else 0
        return max(0, min(wanted, max(self.spec.capacity, awaited) - len(self)))

    def _remove_next(self) -> Element:
        elements = self._elements
        if self._words is None:
            return elements.popleft()
        index = next(self._words) % len(elements)
        elements[index], elements[-1] = elements[-1], elements[index]
        return elements.pop()

    @contextlib.contextmanager
    def _waiting(self, waiters: deque[_Waiter], wanted: int, context: Context) -> Iterator[_Waiter]:
        """Hold the lock and a place in `waiters`. Leaving wakes the first producer and consumer."""
        waiter = _Waiter(threading.Condition(self._lock), wanted)

        def wake() -> None:
            with self._lock:
                waiter.woken.notify()

        with context.on_abort(wake), self._lock:
            waiters.append(waiter)
            try:
                yield waiter
            finally:
                waiters.remove(waiter)
                _wake_first(self._producers, self._consumers)


def _priority(element: Element) -> int:
    priority: int = scalar(element[0], "The priority")
    return priority


def _wake_first(*queues: deque[_Waiter]) -> None:
    for waiters in queues:
        if waiters:
            waiters[0].woken.notify()
