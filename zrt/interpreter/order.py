"""Keeping calls in the order in which their steps were submitted, however their inputs arrive."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Hashable, Mapping

Call = Callable[[], None]


class CallOrder:
    """Each key, such as an object that functions share, sees one step after the other.

    Nothing blocks: a call that must wait is kept, and given to `start` when its step is the first.
    """

    def __init__(self, start: Callable[[Call], None]) -> None:
        self._start = start
        self._lock = threading.RLock()
        # By key, the steps in order, each with the number of calls that it has yet to make.
        self._queues: dict[Hashable, collections.OrderedDict[int, float]] = {}
        self._keys: dict[int, list[Hashable]] = {}
        self._waiting: dict[tuple[Hashable, int], list[Call]] = {}

    def announce(self, step: int, calls: Mapping[Hashable, float]) -> None:
        """A count is infinite if it is not known, as in a loop."""
        with self._lock:
            self._keys[step] = list(calls)
            for key, count in calls.items():
                self._queues.setdefault(key, collections.OrderedDict())[step] = count

    def add(self, step: int, key: Hashable, call: Call) -> None:
        """A step that was not announced waits for nothing."""
        with self._lock:
            steps = self._queues.get(key)
            if steps is None or step not in steps:
                self._start(call)
            else:
                self._waiting.setdefault((key, step), []).append(call)
                self._advance(key)

    def retire(self, step: int) -> None:
        if step in self._keys:
            with self._lock:
                for key in self._keys.pop(step, ()):
                    self._waiting.pop((key, step), None)
                    if step in self._queues.get(key, ()):
                        del self._queues[key][step]
                        self._advance(key)

    def _advance(self, key: Hashable) -> None:
        steps = self._queues[key]
        while steps:
            first = next(iter(steps))
            for call in self._waiting.pop((key, first), ()):
                steps[first] -= 1
                self._start(call)
            if steps[first] > 0:
                return
            del steps[first]
        del self._queues[key]
