"""The values that futures have given out.

A future gives the same object every time, so it keeps that object, and with it the memory. But
nobody can tell it from a new one if it is unchanged and nobody else has any part of it. Then it is
forgotten, and is unpacked again if it is asked for. Watching for that has a cost, so it begins only
once the readings take a fair share of the limit.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import sys
import weakref
from typing import TYPE_CHECKING, Any

from zrt.calls.memory.store import bytes_allowed
from zrt.calls.protocol import MemoryLimit
from zrt.framework import interrupts

if TYPE_CHECKING:
    from zrt.values.unchanged import Watch

_SHARE = 32  # a part of the limit for those that are not watched, and another for those that are
_MAX_IN_USE = 3  # then the search for some to forget ends

_lock = interrupts.RLock()


class Reading:
    __slots__ = ("__weakref__", "_references", "charge", "holder", "watch")

    def __init__(self) -> None:
        self.holder: list[Any] = []  # of the value
        self.watch: Watch | None = None
        self.charge: _Charge | None = None

    def get(self) -> list[Any]:
        """A list of the value, or an empty one."""
        with _lock:
            return self.holder[:]

    def begin_watch(self) -> None:
        from zrt.values.unchanged import Watch

        with contextlib.suppress(Exception):  # then it is kept
            if not (watch := Watch(self.holder)).has_finalizers():
                self.watch, self._references = watch, self._count_references(watch)

    def _count_references(self, watch: Watch) -> tuple[int, int]:
        return sys.getrefcount(self.holder[0]), watch.weak_references()

    def forget(self) -> bool:
        """Whether it has no value now."""
        with _lock:
            watch = self.watch
            if watch and self._count_references(watch) == self._references and watch.is_as_new():
                self.holder, self.watch = [], None
            return not self.holder


class _Charge(weakref.ref[Reading]):
    __slots__ = ("is_watched", "size")
    size: int
    is_watched: bool


class Readings:
    def __init__(self, limit: MemoryLimit) -> None:
        self._limit = limit
        self._bytes = {False: 0, True: 0}  # by whether they are watched
        self._charges: dict[int, _Charge] = {}
        self._watched: collections.OrderedDict[int, _Charge] = collections.OrderedDict()
        self._dead: collections.deque[_Charge] = collections.deque()

    @functools.cached_property
    def _share(self) -> int:
        return bytes_allowed(self._limit) // _SHARE

    def keep(self, reading: Reading, holder: list[Any], size: int) -> Any:
        """`holder` has the only reference to the value. Gives the future's value."""
        share = self._share
        with _lock:
            if not reading.holder:  # or another thread came first
                while self._dead:
                    self._release(self._dead.popleft())
                self._release(reading.charge)
                reading.holder = holder
                if is_watched := self._bytes[False] + size > share:
                    reading.begin_watch()
                    self._forget_down_to(share - size)
                if reading.watch or not is_watched:
                    reading.charge = charge = _Charge(reading, self._dead.append)
                    charge.size, charge.is_watched = size, is_watched
                    self._bytes[is_watched] += size
                    (self._watched if is_watched else self._charges)[id(charge)] = charge
            return reading.holder[0]

    def _forget_down_to(self, size: int) -> None:
        """The oldest first. Those in use go to the back, which keeps the cost of each call low."""
        for _ in range(min(_MAX_IN_USE, len(self._watched))):
            while self._watched and self._bytes[True] > size:
                key, charge = next(iter(self._watched.items()))
                if (reading := charge()) is not None and not reading.forget():
                    self._watched.move_to_end(key)
                    break
                self._release(charge)

    def _release(self, charge: _Charge | None) -> None:
        if charge and (self._watched if charge.is_watched else self._charges).pop(id(charge), None):
            self._bytes[charge.is_watched] -= charge.size


def _renew_in_child() -> None:
    global _lock
    _lock = interrupts.RLock()


os.register_at_fork(after_in_child=_renew_in_child)
