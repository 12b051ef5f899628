"""An executor as one process sees it: its runtime in the client, and a guest anywhere else."""

from __future__ import annotations

import abc
import collections
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from zrt.calls.deadline import Deadline
from zrt.calls.memory.readings import Reading, Readings
from zrt.calls.packer import Packer, noted
from zrt.calls.protocol import Locator
from zrt.calls.scheduling.tasks import Action, Kept, Result, Settings, Task
from zrt.framework import interrupts

NO_TASKS: collections.deque[Task] = collections.deque(maxlen=0)

owners: dict[int, Owner] = {}  # those of this process that are open
_in_callback = threading.local()


class ActorRef:
    """An actor lasts while some process has one of these for it."""

    def __init__(self, id: int, target: Any) -> None:
        self.id = id
        self.target = target  # what its tasks have as their `actor`
        self.is_shared = False  # some value has named it


class Owner(abc.ABC):
    id: int
    locator: Locator | None = None  # once it has started
    places: tuple[str, ...]
    packer: Packer
    readings: Readings
    new_id: Callable[[], int]
    is_guest = False

    def __init__(self) -> None:
        self.is_inherited = False
        self.lock = interrupts.RLock()
        self._waiters: set[queue.SimpleQueue[None]] = set()
        self._callbacks: set[object] = set()  # those that are yet to run

    @abc.abstractmethod
    def open(self) -> Any:
        """Get ready for a task, or raise why it takes none. Gives the task's surroundings."""

    @abc.abstractmethod
    def submit(self, task: Task, *, has_future: bool = False) -> None: ...

    def submit_small(self, tasks: list[Task]) -> None:
        """Numbered calls of one function. It and their arguments are small, and name no future."""
        for task in tasks:
            self.submit(task)

    @abc.abstractmethod
    def put(self, task: Task) -> None:
        """It has its outcome already."""

    @abc.abstractmethod
    def act(self, task: Task, action: Action) -> bool: ...

    @abc.abstractmethod
    def stack(self, task: Task) -> str:
        """Empty if it is not running."""

    @abc.abstractmethod
    def new_actor(self, settings: Settings) -> ActorRef:
        """It starts with the task that constructs it."""

    @abc.abstractmethod
    def close_actor(self, actor: ActorRef, *, wait: bool) -> None: ...

    @abc.abstractmethod
    def took(self, task: Task) -> None:
        """The reader of this generator has taken an item."""

    @abc.abstractmethod
    def close_generator(self, task: Task) -> None:
        """A finalizer may call this."""

    @abc.abstractmethod
    def fetch(self, kept: Kept, timeout: float | None) -> list[Any]: ...

    @abc.abstractmethod
    def unpack(self, value: list[Any]) -> Any: ...

    @abc.abstractmethod
    def find(self, id: int, *, is_actor: bool) -> Any:
        """The task or the actor that a pickle names."""

    @abc.abstractmethod
    def wait_for(self, task: Task, timeout: float | None) -> bool: ...

    @abc.abstractmethod
    def wait_until(
        self,
        condition: Callable[[], object],
        timeout: float | None = None,
        tasks: collections.deque[Task] = NO_TASKS,
        *,
        needs_all: bool = False,
    ) -> bool:
        """The condition depends on all or any of `tasks`. Those that have ended may be removed."""

    def act_on_all(self, tasks: list[Task], action: Action) -> None:
        for task in tasks:
            self.act(task, action)

    def places_on_one_host(self) -> tuple[str, ...]:
        return self.places[:1]

    def is_near(self) -> bool:
        return False

    def note_read(self, outcome: Result, reading: Reading) -> None:  # noqa: B027
        """Its future has unpacked it."""

    def export(self, named: Task | ActorRef) -> None:
        """It is being pickled."""
        if (found := noted.get()) is not None:
            found.append((self.id, named))

    def expect(self, task: Task) -> None:  # noqa: B027
        """The caller may be waiting for it in some way of its own, such as by polling."""

    def watch(self, task: Task, watcher: Callable[[Task], object]) -> None:
        with self.lock:
            if task.outcome is not None:
                watcher(task)
            elif task.watchers is None:
                task.watchers = [watcher]
            else:
                task.watchers.append(watcher)

    def track(self, callback: Callable[[Any], object]) -> Callable[[Any], object]:
        """So that `shutdown` returns only after the callbacks have run, as the standard's does."""

        def run(future: Any) -> None:
            _in_callback.depth = getattr(_in_callback, "depth", 0) + 1
            try:
                callback(future)
            finally:
                _in_callback.depth -= 1
                self._callbacks.discard(token)
                self.wake_waiters()

        self._callbacks.add(token := object())  # not `run`, which would be in a cycle with itself
        return run

    def has_callbacks_to_wait_for(self) -> bool:
        return bool(self._callbacks) and not getattr(_in_callback, "depth", 0)

    def wake_waiters(self) -> None:
        for wake in list(self._waiters):
            wake.put(None)

    def _sleep_until(self, condition: Callable[[], object], timeout: float | None) -> bool:
        deadline = Deadline.after(timeout and max(timeout, 0))
        wake = queue.SimpleQueue[None]()
        try:
            self._waiters.add(wake)
            while not condition():
                interrupts.take(wake, deadline.remaining())
        except queue.Empty:
            return bool(condition())
        finally:
            self._waiters.discard(wake)
        return True

    def abandon(self) -> None:
        """In a forked child."""
        self.is_inherited = True
        self.lock = interrupts.RLock()


def _abandon_in_child() -> None:
    while owners:
        owners.popitem()[1].abandon()


os.register_at_fork(after_in_child=_abandon_in_child)
