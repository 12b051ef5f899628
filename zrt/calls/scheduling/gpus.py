"""Tasks and actors that have GPUs of their own.

A process can be given GPUs only before it runs user code, and may use them until it has gone. So
these tasks run in processes of their own, outside the pool. One that is idle takes the next task
with the same wish, and is ended when another wish needs its GPUs.

The oldest wish goes first, so small ones cannot starve a large one. It holds up the others only
while the GPUs that it lacks are sure to come free.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, cast

from zrt.calls.scheduling.deadlocks import Needs, work_of
from zrt.calls.scheduling.processes import Driver, Processes
from zrt.calls.scheduling.tasks import Gpu, GpusByPlace, Process, Settings, Task
from zrt.calls.scheduling.waits import Waits
from zrt.framework import errors


class GpuDriver(Driver, Protocol):
    """Only a scheduler that gets tasks with GPUs needs one."""

    def has_ended(self, process: Process) -> bool: ...
    def find_gpus(self) -> None:
        """Answered with `Gpus.on_found`."""


class _Wish(NamedTuple):
    gpus: int
    allowed: frozenset[str] | None
    actor: Process | None


def check_wish(settings: Settings, known: GpusByPlace) -> None:
    places = known.keys() & (settings.allowed or known.keys())
    if settings.gpus > (most := max((len(known[place]) for place in places), default=0)):
        raise errors.InvalidArgumentError(
            f"gpus={settings.gpus} asks for more GPUs than there are: this executor's processes "
            f"can see {most} on one host. CUDA_VISIBLE_DEVICES chooses which."
        )


class Gpus:
    def __init__(
        self,
        driver: Driver,
        processes: Processes,
        waits: Waits,
        fail: Callable[[Task, BaseException], None],
    ) -> None:
        self.known: GpusByPlace | None = None
        self.holders: list[Process] = []  # until they have gone
        self.queues: dict[_Wish, collections.deque[tuple[int, Task]]] = {}
        self.is_ending = False  # so no actor will be closed before the last task has ended
        self._driver = cast(GpuDriver, driver)
        self._processes, self._waits, self._fail = processes, waits, fail
        self._turns = itertools.count()
        self._failed_starts = 0

    def add(self, task: Task) -> None:
        """For an actor, the task that constructs it."""
        if self.known is None and not self.queues:
            self._driver.find_gpus()
        wish = _Wish(task.settings.gpus, task.settings.allowed, task.actor)
        self.queues.setdefault(wish, collections.deque()).append((next(self._turns), task))

    def on_found(self, found: GpusByPlace | errors.OpError) -> None:
        if isinstance(found, errors.OpError):
            for task in self._queued():
                self._fail(task, found)
            self.queues.clear()
        else:
            self.known = found

    def running(self) -> int:
        """How many of the executor's places its tasks take."""
        waiting = self._waits.waiting_anywhere()
        return sum(bool(p.batches) and not p.is_actor and p not in waiting for p in self.holders)

    def dispatch(
        self, room: float, start_error: BaseException | None
    ) -> Iterator[tuple[Process, Task]]:
        """Start and end processes, and give the tasks to send now."""
        for process in [p for p in self.holders if self._driver.has_ended(p)]:
            self.holders.remove(process)
            self._failed_starts = process.failed_starts
            if not process.is_ready and not process.is_actor and start_error is not None:
                for task in [t for t in self._queued() if _serves(process, t.settings)][:1]:
                    self._fail(task, start_error)
        if self.known is None:
            return
        is_blocked = False
        for wish in sorted(self.queues, key=lambda wish: self.queues[wish][0][0]):
            queue = self.queues[wish]
            while self._has_next(queue) and room > 0 and (idle := self._idle_for(queue[0][1])):
                room -= 1
                yield idle, queue.popleft()[1]
            if queue and not self._provide(wish, queue):
                is_blocked = True
                if self._will_be_met(wish):
                    break
            if not queue:
                del self.queues[wish]
        if is_blocked and (hopeless := self._find_hopeless()) is not None:
            self._fail(hopeless, self._never_free(hopeless))
            yield from self.dispatch(room, start_error)

    def _queued(self) -> list[Task]:
        tasks = sorted(pair for queue in self.queues.values() for pair in queue)
        return [task for _, task in tasks if task.outcome is None]

    def _has_next(self, queue: collections.deque[tuple[int, Task]]) -> bool:
        """It drops the tasks in front that need no GPU any more, or can have none."""
        while queue:
            task = queue[0][1]
            try:
                check_wish(task.settings, self.known or {})
                if task.actor and task.actor.is_closing and len(task.actor.queue) == 1:
                    raise errors.FailedPreconditionError("The actor is closed.")
            except errors.OpError as error:
                self._fail(task, error.with_traceback(None))
            if task.outcome is None:
                return True
            queue.popleft()
        return False

    def _is_idle(self, process: Process) -> bool:
        is_busy = process.batches or process.queue or process.generators or process.is_actor
        return process.is_ready and not is_busy and process in self._processes.all

    def _idle_for(self, task: Task) -> Process | None:
        for process in self.holders if task.actor is None else ():
            if self._is_idle(process) and _serves(process, task.settings):
                if self._driver.fits(process, task):
                    return process
                self._processes.remove(process)
        return None

    def _provide(self, wish: _Wish, queue: collections.deque[tuple[int, Task]]) -> bool:
        """Start the processes that these tasks lack. False if there are too few free GPUs."""
        settings = queue[0][1].settings
        if wish.actor is not None:
            if has_started := self._start(wish, wish.actor):
                queue.clear()
            return has_started
        alive = [p for p in self.holders if p in self._processes.all and _serves(p, settings)]
        coming = sum(not self._is_taken(process) for process in alive)
        lacking = min(len(queue), self._waits.size - self.running()) - coming
        return all(self._start(wish, Process("")) for _ in range(lacking))

    def _is_taken(self, process: Process) -> bool:
        running = (task for batch in process.batches for task in batch.tasks)
        return bool(process.generators) or any(task.role != "initialize" for task in running)

    def _start(self, wish: _Wish, process: Process) -> bool:
        if found := self._free(wish, self.holders):
            process.place, process.gpus = found
            process.failed_starts = self._failed_starts
            self.holders.append(process)
            self._processes.start(process)
            return True
        staying = [p for p in self.holders if p in self._processes.all]
        settings = Settings(allowed=wish.allowed, gpus=wish.gpus)
        spare = [
            p for p in staying if self._is_idle(p) and (wish.actor or not _serves(p, settings))
        ]
        if not self._free(wish, staying):
            found = self._free(wish, [p for p in staying if p not in spare])
            for other in spare:
                if found and set(other.gpus) & set(found[1]):
                    self._processes.remove(other)
        return False

    def _free(self, wish: _Wish, holders: Iterable[Process]) -> tuple[str, tuple[Gpu, ...]] | None:
        """A place with enough GPUs that none of these has."""
        taken = {gpu for process in holders for gpu in process.gpus}
        for place, gpus in (self.known or {}).items():
            free = tuple(gpu for gpu in gpus if gpu not in taken)
            if len(free) >= wish.gpus and (wish.allowed is None or place in wish.allowed):
                return place, free[: wish.gpus]
        return None

    def _will_be_met(self, wish: _Wish) -> bool:
        """Whether tasks that wait for nothing are all that it has to wait for."""
        waiting = self._waits.waiting_anywhere()
        lasting = [p for p in self.holders if p.is_actor or p.generators or p in waiting]
        return self._free(wish, [p for p in lasting if p in self._processes.all]) is not None

    def _find_hopeless(self) -> Task | None:
        """The newest task whose GPUs are held by work that cannot end before it does."""
        stuck = {p: list(work_of(p)) for p in self.holders if p in self._processes.all}
        kept = [p for p in stuck if p.is_actor and not p.is_closing and self.is_ending]
        waiting = self._waits.waiting_anywhere()
        if not kept and not any(p.generators or p in waiting for p in stuck):
            return None
        queued = dict.fromkeys(self._queued())
        needs = Needs(self._waits, itertools.chain(*stuck.values(), queued if kept else ()))

        def lacks_gpus(task: Task) -> bool:
            wish = _Wish(task.settings.gpus, task.settings.allowed, None)
            return task in queued and self._free(wish, stuck) is None

        count = None
        while count != (count := len(stuck)):
            needs.remove_unstuck(lacks_gpus)
            stuck = {p: work for p, work in stuck.items() if p in kept or needs.of.keys() & work}
        return next((task for task in reversed(queued) if task in needs.of), None)

    def _never_free(self, task: Task) -> errors.OpError:
        holders = "actors that outlast it, or by " if self.is_ending else ""
        return errors.ResourceExhaustedError(
            f"'{task.name}' can never get its {task.settings.gpus} GPU(s). They are held by "
            f"{holders}work that waits for it, and a process keeps its GPUs while it waits."
        )


def _serves(process: Process, settings: Settings) -> bool:
    is_allowed = settings.allowed is None or process.place in settings.allowed
    return is_allowed and len(process.gpus) == settings.gpus and not process.is_actor
