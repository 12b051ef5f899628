"""Giving each job to a slot that is free. It does no I/O and takes no lock."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeAlias, TypeVar

Slot = TypeVar("Slot", bound=Hashable)
Job = TypeVar("Job")

# The slots that a job may run on, in the terms of `Dispatcher`'s `kind_of`. None allows all.
Allowed: TypeAlias = frozenset[Hashable] | None


class Dispatcher(Generic[Slot, Job]):
    """Jobs that allow the same slots start in order, and hold up no others."""

    def __init__(
        self,
        kind_of: Callable[[Slot], Hashable] = lambda slot: slot,
        choose: Callable[[Job, list[Slot]], Slot] = lambda job, slots: slots[0],
    ) -> None:
        """`choose` gets the free slots that a job allows, the one that was freed first in front."""
        self.free: dict[Slot, None] = {}
        self.queues: dict[Allowed, collections.deque[Job]] = {}
        self._kind_of = kind_of
        self._choose = choose

    def add(self, job: Job, allowed: Allowed = None) -> None:
        if allowed not in self.queues:
            self.queues[allowed] = collections.deque()
        self.queues[allowed].append(job)

    def put_back(self, jobs: Iterable[Job], allowed: Allowed = None) -> None:
        self.queues.setdefault(allowed, collections.deque()).extendleft(reversed(list(jobs)))

    def release(self, slot: Slot) -> None:
        """The slot is new, or has finished its job."""
        self.free[slot] = None

    def remove(self, slot: Slot) -> None:
        self.free.pop(slot, None)

    def take(self) -> tuple[Slot, Job] | None:
        """The next job that can start, and its slot, which is busy until it is released."""
        for allowed, jobs in list(self.queues.items()) if self.free else ():
            slots = [s for s in self.free if allowed is None or self._kind_of(s) in allowed]
            if jobs and not slots:
                continue
            del self.queues[allowed]
            if jobs:
                self.queues[allowed] = jobs  # now last, so that the queues take turns
                job = jobs.popleft()
                slot = self._choose(job, slots)
                del self.free[slot]
                return slot, job
        return None
