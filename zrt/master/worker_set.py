"""The workers of a cluster: who they are now, and their replacement when they die."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import msgspec

from zrt.framework.devices import DeviceSpec
from zrt.framework.errors import InvalidArgumentError, UnavailableError

if TYPE_CHECKING:  # a client reads the limits here before it spawns the master, and these are slow
    from zrt.protocol.messages import WorkerInfo
    from zrt.transport.endpoint import Address

MAX_WORKERS = 256
MAX_FAILED_STARTS = 3
MAX_DEATHS_A_MINUTE = 20
START_TIMEOUT_SECONDS = 60.0


class Process(Protocol):
    """A worker process, wherever it runs."""

    @property
    def address(self) -> Address: ...
    @property
    def host(self) -> str: ...
    @property
    def pid(self) -> int: ...

    def follow(self, on_ready: Callable[[], None], on_exit: Callable[[str], None]) -> None:
        """Report, from any thread, when its inbox is open and when it has ended, with the cause."""

    def kill(self) -> None: ...

    def wait(self, timeout: float) -> bool:
        """Whether it ended within `timeout` seconds."""


# Starts the worker of a task, with an inbox of the given name.
Launcher = Callable[[str, str], Process]


class Layout(msgspec.Struct, frozen=True):
    jobs: dict[str, int]
    cpus: int  # logical devices a worker
    memory_limit: int  # as its CPUs report it
    gpus: tuple[int, ...] = ()  # the bytes of memory of each


@dataclass
class WorkerState:
    task: str
    cpus: int
    gpus: tuple[int, ...]
    process: Process
    ready: bool = False
    restarts: int = 0
    failed_starts: int = 0
    deaths: collections.deque[float] = field(
        default_factory=lambda: collections.deque(maxlen=MAX_DEATHS_A_MINUTE)
    )
    last_death: str = ""
    given_up: bool = False
    forget_losses: bool = False  # the cluster was reset while this one was starting

    @property
    def devices(self) -> tuple[str, ...]:
        counts = {"CPU": self.cpus, "GPU": len(self.gpus)}
        return tuple(
            f"{self.task}/device:{kind}:{n}" for kind in counts for n in range(counts[kind])
        )


class WorkerSet:
    """Changed only by the master's loop. Planning threads read it, and wait on it.

    `queued` workers may wait any time for a host, and get their lasting address once they have one.
    """

    def __init__(self, layout: Layout, launch: Launcher, *, queued: bool = False) -> None:
        self.queued = queued
        self._layout = layout
        self._launch = launch
        self._changed = threading.Condition()
        self._launched = 0
        self.workers: dict[str, WorkerState] = {}
        self.grow(layout.jobs)

    def grow(self, jobs: Mapping[str, int], gpus: tuple[int, ...] = ()) -> list[WorkerState]:
        """Start the workers that are missing, and give them. All get these GPUs, if more."""
        counts = {job: min(count, MAX_WORKERS + 1) for job, count in jobs.items()}
        tasks = [DeviceSpec(job, 0, i) for job, count in counts.items() for i in range(count)]
        missing = [task for task in tasks if str(task) not in self.workers]
        if len(self.workers) + len(missing) > MAX_WORKERS:
            raise InvalidArgumentError(f"A cluster may have at most {MAX_WORKERS} workers.")
        if len(gpus) > len(self._layout.gpus):
            self._layout = msgspec.structs.replace(self._layout, gpus=gpus)
            for worker in self.workers.values():
                worker.gpus = gpus
        devices = self._layout.cpus, self._layout.gpus
        added = [WorkerState(task, *devices, self._start(task)) for task in map(str, missing)]
        self.workers = self.workers | {worker.task: worker for worker in added}
        return added

    def _start(self, task: str) -> Process:
        self._launched += 1
        return self._launch(task, f"worker{self._launched}")

    def worker_at(self, address: Address) -> WorkerState | None:
        return next((m for m in self.workers.values() if m.process.address == address), None)

    def mark_ready(self, worker: WorkerState) -> None:
        with self._changed:
            worker.ready, worker.failed_starts, worker.forget_losses = True, 0, False
            self._changed.notify_all()

    def replace(self, worker: WorkerState, death: str, now: float) -> None:
        """Start a new process for a worker that died, unless it is in a crash loop."""
        with self._changed:
            worker.failed_starts += not worker.ready
            worker.deaths.append(now)
            worker.ready, worker.last_death = False, death
            is_full = len(worker.deaths) == MAX_DEATHS_A_MINUTE
            if worker.failed_starts >= MAX_FAILED_STARTS:
                self._give_up(worker, f"failed to start {MAX_FAILED_STARTS} times in a row")
            elif is_full and worker.deaths[-1] - worker.deaths[0] < 60:
                self._give_up(worker, f"died {MAX_DEATHS_A_MINUTE} times within a minute")
            else:
                try:
                    worker.process = self._start(worker.task)
                    worker.restarts += 1
                except OSError as error:
                    self._give_up(worker, f"could not be started again ({error})")

    def _give_up(self, worker: WorkerState, why: str) -> None:
        worker.given_up = True
        worker.last_death = (
            f"Worker {worker.task} {why} and is no longer replaced; start a new cluster. "
            f"{worker.last_death}"
        )
        self._changed.notify_all()

    def addresses(self, tasks: Iterable[str]) -> dict[str, Address]:
        """Where these workers are, once those that are starting have started."""
        workers = [self.workers[task] for task in tasks]
        with self._changed:
            self._changed.wait_for(
                lambda: all(m.ready or m.given_up for m in workers), START_TIMEOUT_SECONDS
            )
            for worker in workers:
                if not worker.ready:
                    late = f"Worker {worker.task} has not started in {START_TIMEOUT_SECONDS:g} s."
                    raise UnavailableError(worker.last_death if worker.given_up else late)
            return {worker.task: worker.process.address for worker in workers}

    def ready_addresses(self) -> list[Address]:
        return [worker.process.address for worker in self.workers.values() if worker.ready]

    def devices(self) -> list[str]:
        return [device for worker in self.workers.values() for device in worker.devices]

    def describe(self) -> tuple[WorkerInfo, ...]:
        from zrt.protocol.messages import WorkerInfo

        return tuple(
            WorkerInfo(
                m.task,
                m.process.address,
                m.process.host,
                None if m.given_up else m.process.pid,
                m.ready,
                m.restarts,
                m.devices,
                self._layout.memory_limit,
                m.gpus,
            )
            for m in self.workers.values()
        )
