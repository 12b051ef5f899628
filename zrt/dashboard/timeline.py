"""One process's work over time. What is too fine to draw is merged, so its size is bounded."""

from __future__ import annotations

import collections

import msgspec

WINDOWS = (10, 60, 900)  # the seconds that a page can show
_PARTS = 300  # of a window: the narrowest bar that is worth keeping apart
_RUN_PARTS = 10  # so many of them may be one bar, if they are of one function


class Bar(msgspec.Struct, array_like=True):
    start: float  # seconds since the epoch
    end: float
    busy: float
    function: str  # the one that took the most time
    item: int  # the last
    calls: int
    failed: int = 0
    is_mixed: bool = False


class Timeline:
    def __init__(self) -> None:
        self._bars = {window: collections.deque[Bar](maxlen=2 * _PARTS + 2) for window in WINDOWS}
        self._last: tuple[int, Bar] | None = None  # it may still grow

    def add(self, number: int, bar: Bar) -> None:
        """A bar with the number of the last takes its place."""
        if self._last is not None and self._last[0] != number:
            for window, bars in self._bars.items():
                _append(bars, self._last[1], window / _PARTS)
        self._last = number, bar

    def bars(self, window: int, until: float) -> list[Bar]:
        last = [] if self._last is None else [self._last[1]]
        return [bar for bar in (*self._bars[window], *last) if bar.end > until - window]


def _append(bars: collections.deque[Bar], new: Bar, part: float) -> None:
    if bars:
        old = bars[-1]
        start, end = min(old.start, new.start), max(old.end, new.end)
        is_same = old.function == new.function
        is_run = (
            is_same
            and not (old.failed or new.failed)
            and max(new.start - old.end, old.busy / old.calls, new.busy / new.calls) < part
        )
        if end - start < (_RUN_PARTS * part if is_run else part):
            function = old.function if old.busy >= new.busy else new.function
            counts = old.calls + new.calls, old.failed + new.failed
            is_mixed = old.is_mixed or not is_same
            bars[-1] = Bar(start, end, old.busy + new.busy, function, new.item, *counts, is_mixed)
            return
    bars.append(new)
