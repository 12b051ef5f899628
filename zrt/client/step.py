"""The life of one step, as a state machine: events in, instructions out, time as an argument.

The process that starts a step drives this machine, so that a step takes no hop through the master.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from zrt.framework import errors
from zrt.framework.errors import OpError
from zrt.protocol.messages import LINGER_SECONDS

# A peer may miss a dead worker before the master has said how it died. That news gets this long.
DEATH_NEWS_SECONDS = 2.0
_MAX_LISTED_ROOT = 8192

Task: TypeAlias = str


class Succeeded(NamedTuple):
    worker: Task


class Failed(NamedTuple):
    """A root error; or with UNAVAILABLE, the first sign that some process is gone."""

    worker: Task
    error: OpError


class Died(NamedTuple):
    worker: Task
    error: OpError


class Halted(NamedTuple):
    """A derived error: the worker stopped because it was told to."""

    worker: Task
    pending: tuple[str, ...] = ()


class Abandoned(NamedTuple):
    """The caller no longer waits: it was cancelled or interrupted, or its cluster is gone."""

    error: OpError


class Tick(NamedTuple):
    """Time has reached `wake_at`."""


class Abort(NamedTuple):
    workers: frozenset[Task]
    wants_answer: bool = True


class Suspect(NamedTuple):
    """Have the master see to it that these workers are not stuck."""

    workers: frozenset[Task]


class Reply(NamedTuple):
    error: OpError | None = None


Event: TypeAlias = Succeeded | Failed | Died | Halted | Abandoned | Tick
Instruction: TypeAlias = Abort | Suspect | Reply


class Step:
    def __init__(
        self,
        workers: Iterable[Task],
        reporters: Iterable[Task],
        deadline: float | None = None,
        timeout: float | None = None,
    ) -> None:
        """The step has succeeded once all `reporters` have; any of `workers` can fail it."""
        self._silent = set(workers)
        self._awaited = set(reporters)
        self._timeout = timeout
        self._roots: dict[Task, OpError] = {}
        self._symptom: OpError | None = None
        self._pending: dict[Task, tuple[str, ...]] = {}
        self._aborted = False
        self.over = False
        self.wake_at = math.inf if deadline is None else deadline

    def handle(self, event: Event, now: float) -> list[Instruction]:
        if self.over:
            return []
        if isinstance(event, Abandoned):
            silent = frozenset(self._silent)
            return [Abort(silent, wants_answer=False), *self._end(event.error)]
        if isinstance(event, Tick):
            if now < self.wake_at:
                return []
            return self._end(self._verdict()) if self._aborted else self._abort(now)

        self._silent.discard(event.worker)
        if isinstance(event, Succeeded):
            self._awaited.discard(event.worker)
        elif isinstance(event, Halted):
            self._pending[event.worker] = event.pending
        elif isinstance(event, Failed) and event.error.code == errors.Code.UNAVAILABLE:
            self._symptom = self._symptom or event.error
        else:
            self._roots.setdefault(event.worker, event.error)
        if self._symptom and not self._roots:
            return [] if self._aborted else self._abort(now, DEATH_NEWS_SECONDS)
        # Even past the deadline: the step has had its effects, so its results must not be lost.
        if not self._awaited and not self._roots:
            self._silent.clear()
            return self._end(None)
        # With a symptom, the others were told to stop a while ago.
        if not self._silent or self._symptom:
            return self._end(self._verdict())
        return self._abort(now) if self._roots and not self._aborted else []

    def _abort(self, now: float, patience: float = LINGER_SECONDS) -> list[Instruction]:
        self._aborted = True
        self.wake_at = min(now + patience, max(self.wake_at, now) + LINGER_SECONDS)
        return [Abort(frozenset(self._silent))]

    def _end(self, error: OpError | None) -> list[Instruction]:
        self.over = True
        self.wake_at = math.inf
        return [Suspect(frozenset(self._silent)), Reply(error)] if self._silent else [Reply(error)]

    def _verdict(self) -> OpError:
        if self._roots:
            return _combine([self._roots[worker] for worker in sorted(self._roots)])
        if self._symptom:
            return self._symptom
        lines = {worker: "; ".join(nodes) for worker, nodes in self._pending.items() if nodes}
        lines |= dict.fromkeys(self._silent, "does not answer (stopped, or stuck holding the GIL)")
        listing = "".join(f"\n  {worker}: {lines[worker]}" for worker in sorted(lines))
        if not listing:
            listing = "".join(f"\n  {worker}" for worker in sorted(self._awaited))
        limit = "in time" if self._timeout is None else f"within {self._timeout:g} s"
        return errors.DeadlineExceededError(f"The run did not finish {limit}. Pending:{listing}")


def _combine(roots: list[OpError]) -> OpError:
    """One error for several. A death explains the most, and a cancellation the least."""
    distinct = list({(root.code, root.message): root for root in roots}.values())
    if len(distinct) == 1:
        return distinct[0]
    distinct.sort(
        key=lambda root: (root.code != errors.Code.UNAVAILABLE, root.code == errors.Code.CANCELLED)
    )
    listing = "".join(
        f"\n({number}) {root.code.name}: {_shorten(root.message)}"
        for number, root in enumerate(distinct, 1)
    )
    first = distinct[0]
    return first.reworded(f"{len(distinct)} root errors:{listing}")


def _shorten(message: str) -> str:
    half = _MAX_LISTED_ROOT // 2
    return message if len(message) <= 2 * half else f"{message[:half]} [...] {message[-half:]}"
