"""The workers of a cluster: who they are now, and their replacement when they die."""

from __future__ import annotations

import collections
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from zrt.framework.devices import DeviceSpec
from zrt.framework.errors import InvalidArgumentError, UnavailableError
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
    memory_limit: int  # as its devices report it


@dataclass
class Member:
    task: str
    devices: tuple[str, ...]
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


class Fleet:
    """Changed only by the master's loop. Planning threads read it, and wait on it.

    `queued` workers may wait any time for a host, and get their lasting address once they have one.
    """

    def __init__(self, layout: Layout, launch: Launcher, *, queued: bool = False) -> None:
        self.queued = queued
        self._layout = layout
        self._launch = launch
        self._changed = threading.Condition()
        self._launched = 0
        self.members: dict[str, Member] = {}
        self.grow(layout.jobs)

    def grow(self, jobs: Mapping[str, int]) -> list[Member]:
        """Start the workers that are missing, and give them."""
        counts = {job: min(count, MAX_WORKERS + 1) for job, count in jobs.items()}
        tasks = [DeviceSpec(job, 0, i) for job, count in counts.items() for i in range(count)]
        missing = [task for task in tasks if str(task) not in self.members]
        if len(self.members) + len(missing) > MAX_WORKERS:
            raise InvalidArgumentError(f"A cluster may have at most {MAX_WORKERS} workers.")
        added = []
        for task in missing:
            devices = (task._replace(type="CPU", number=n) for n in range(self._layout.cpus))
            added.append(Member(str(task), tuple(map(str, devices)), self._start(str(task))))
        self.members = self.members | {member.task: member for member in added}
        return added

    def _start(self, task: str) -> Process:
        self._launched += 1
        return self._launch(task, f"worker{self._launched}")

    def member_at(self, address: Address) -> Member | None:
        return next((m for m in self.members.values() if m.process.address == address), None)

    def mark_ready(self, member: Member) -> None:
        with self._changed:
            member.ready, member.failed_starts, member.forget_losses = True, 0, False
            self._changed.notify_all()

    def replace(self, member: Member, death: str) -> None:
        """Start a new process for a member that died, unless it is in a crash loop."""
        with self._changed:
            member.failed_starts += not member.ready
            member.deaths.append(time.monotonic())
            member.ready, member.last_death = False, death
            is_full = len(member.deaths) == MAX_DEATHS_A_MINUTE
            if member.failed_starts >= MAX_FAILED_STARTS:
                self._give_up(member, f"failed to start {MAX_FAILED_STARTS} times in a row")
            elif is_full and member.deaths[-1] - member.deaths[0] < 60:
                self._give_up(member, f"died {MAX_DEATHS_A_MINUTE} times within a minute")
            else:
                try:
                    member.process = self._start(member.task)
                    member.restarts += 1
                except OSError as error:
                    self._give_up(member, f"could not be started again ({error})")

    def _give_up(self, member: Member, why: str) -> None:
        member.given_up = True
        member.last_death = (
            f"Worker {member.task} {why} and is no longer replaced; start a new cluster. "
            f"{member.last_death}"
        )
        self._changed.notify_all()

    def addresses(self, tasks: Iterable[str]) -> dict[str, Address]:
        """Where these workers are, once those that are starting have started."""
        members = [self.members[task] for task in tasks]
        with self._changed:
            self._changed.wait_for(
                lambda: all(m.ready or m.given_up for m in members), START_TIMEOUT_SECONDS
            )
            for member in members:
                if not member.ready:
                    late = f"Worker {member.task} has not started in {START_TIMEOUT_SECONDS:g} s."
                    raise UnavailableError(member.last_death if member.given_up else late)
            return {member.task: member.process.address for member in members}

    def ready_addresses(self) -> list[Address]:
        return [member.process.address for member in self.members.values() if member.ready]

    def devices(self) -> list[str]:
        return [device for member in self.members.values() for device in member.devices]

    def describe(self) -> tuple[WorkerInfo, ...]:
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
            )
            for m in self.members.values()
        )
