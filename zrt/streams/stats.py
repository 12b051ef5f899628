"""Where a pass spends its time. Any thread may read the figures of the passes that are running."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

_numbers = itertools.count(1)


class StageFigures(NamedTuple):
    number: int
    name: str  # which its tasks' names have in them
    items: int  # that it has made
    workers: int  # its processes, or 0 if it runs in the client
    busy: float  # seconds in its code, summed over its processes
    waiting: float  # seconds for which the reader has waited for its processes
    bytes_held: int
    is_slowest: bool


class Stats(tuple[StageFigures, ...]):
    """The figures of each stage. It prints as a table."""

    @property
    def slowest(self) -> StageFigures | None:
        """The stage that is busy longest for each of its processes."""
        return next((stage for stage in self if stage.is_slowest), None)

    def __repr__(self) -> str:
        rows = [("stage", "items", "workers", "busy", "waiting", "held", "")]
        rows += [
            (
                f"{stage.number} {stage.name}",
                f"{stage.items:,}",
                str(stage.workers or "client"),
                f"{stage.busy:.2f} s",
                f"{stage.waiting:.2f} s",
                f"{stage.bytes_held / (1 << 20):,.1f} MiB",
                "<- slowest" * stage.is_slowest,
            )
            for stage in self
        ]
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ([row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in rows)
        return "\n".join("  ".join(line).rstrip() for line in lines)


class StageStats:
    """One stage's counters. Only the reader's thread writes them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.made = self.workers = self.bytes_held = 0
        self.busy = self.waiting = 0.0
        self._counted: Iterator[object] = iter(())

    def count_from(self, iterator: Iterator[object], length: int) -> None:
        """Count what is taken from it, at no cost for each item."""
        self.made += length - operator.length_hint(self._counted)
        self._counted = iterator

    def items(self) -> int:
        return self.made - operator.length_hint(self._counted)


class PassStats:
    def __init__(self, names: list[str]) -> None:
        self.stages = [StageStats(name) for name in names]
        self.id, self.limit, self.has_ended = next(_numbers), 0, False

    def read(self) -> Stats:
        loads = [stage.busy / max(stage.workers, 1) for stage in self.stages]
        slowest = loads.index(max(loads)) if any(loads) else None
        return Stats(
            StageFigures(
                n, s.name, s.items(), s.workers, s.busy, s.waiting, s.bytes_held, n == slowest
            )
            for n, s in enumerate(self.stages)
        )

    def for_status(self) -> dict[str, Any]:
        stages = [
            {
                "name": stage.name,
                "items": stage.items,
                "workers": stage.workers,
                "busy_seconds": stage.busy,
                "waiting_seconds": stage.waiting,
                "held_bytes": stage.bytes_held,
                "is_slowest": stage.is_slowest,
            }
            for stage in self.read()
        ]
        about = {"id": self.id, "has_ended": self.has_ended, "limit_bytes": self.limit}
        return {**about, "stages": stages}
