"""What the scheduler deals in: tasks, their results, batches and processes."""

from __future__ import annotations

import collections
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, TypeAlias

import msgspec

from zrt.calls.protocol import Role

Action: TypeAlias = Literal["cancel", "abort", "is running"]
Gpu: TypeAlias = tuple[str, str]  # its host, and its name there
GpusByPlace: TypeAlias = dict[str, tuple[Gpu, ...]]

MAX_DEPTH = 100  # of tasks that have submitted one another and are all unfinished
_WINDOW_ITEMS = 64
_WINDOW_BYTES = 32 << 20


class Settings(msgspec.Struct, frozen=True, array_like=True):
    timeout: float | None = None
    retries: int = 0
    allowed: frozenset[str] | None = None  # the places that it may run in
    gpus: int = 0
    ends_actor: bool = False  # if it is aborted, for the actor's state can be made again


DEFAULTS = Settings()


class Kept(msgspec.Struct, eq=False, weakref=True):
    """A value that another process has, for as long as this object lives."""

    holder: str
    id: int
    fetched: list[Any] | None = None
    error: BaseException | None = None  # of the latest attempt to fetch it
    answers: int = 0  # to such attempts
    entry: Any = None  # what counts the fetched copy


class Result(msgspec.Struct, eq=False):
    """How a task ended. The value is packed, and is the exception if there is an error."""

    value: Any
    error: BaseException | None = None
    host: str = ""
    refs: tuple[Any, ...] = ()  # the tasks and actors that it names, which it keeps alive
    entry: Any = None  # what counts it towards the limit on memory

    def shared_bytes(self) -> int:
        value = self.value
        is_large = type(value) is list and type(value[0]) is not bytes
        return sum([tensor.nbytes for tensor in value]) if is_large else 0


PAUSED = Result(None)  # a generator has used its credit


class Flow:
    """A generator's items on their way to its reader. Each count has one writer, and no lock."""

    def __init__(self) -> None:
        self.items: collections.deque[Result] = collections.deque()
        self.deliver: Callable[[Result], None] = self.items.append
        self.made = self.made_bytes = 0
        self.taken = self.taken_bytes = 0
        self.seconds = 0.0  # that it has run, which leaves out its waits for the reader
        self.home: Process | None = None  # once it has begun
        self.is_paused = False
        self.is_closing = False

    def add(self, item: Result) -> None:
        self.made += 1
        self.made_bytes += item.shared_bytes()
        self.deliver(item)

    def credit(self) -> int:
        """How many more items it may make. None until the reader has caught up by half."""
        ahead, ahead_bytes = self.made - self.taken, self.made_bytes - self.taken_bytes
        is_full = 2 * ahead > _WINDOW_ITEMS or 2 * ahead_bytes > _WINDOW_BYTES
        return 0 if is_full else _WINDOW_ITEMS - ahead


class Task(msgspec.Struct, eq=False, weakref=True):
    """A call, and afterwards its result. Only its driver looks into `function` and `arguments`."""

    id: int
    name: str
    function: Any = None
    arguments: Any = None
    inputs: tuple[Task, ...] = ()  # the tasks whose values it takes
    settings: Settings = DEFAULTS
    surroundings: Any = None  # a batch has the same for all
    item: int = -1  # for the status: its place in a map or a stream, or among its function's tasks
    code: tuple[Any, ...] = ()  # the user's classes and functions that its value may have
    refs: tuple[Any, ...] = ()  # what must stay alive until it has ended
    role: Role = "call"
    actor: Any = None
    flow: Flow | None = None
    parent: Task | None = None  # while it is unfinished
    future: weakref.ref[Any] | None = None
    watchers: list[Callable[[Task], object]] | None = None  # called at its end; they must not wait
    outcome: Result | None = None
    is_cancelled: bool = False
    is_shared: bool = False  # some value names it, so its future may be anywhere
    is_refused: bool = False  # it could not be pickled
    # The scheduler's:
    dependents: list[Task] | None = None
    missing: int = 0  # the inputs that are not there yet
    attempts: int = 0
    process: Process | None = None  # where it has been sent

    def finish(self, outcome: Result) -> None:
        self.outcome, self.parent = outcome, None
        if watchers := self.watchers:
            self.watchers = None
            for watcher in watchers:
                watcher(self)

    def drop_call(self) -> None:
        self.function = self.arguments = None
        self.inputs = self.refs = ()

    def is_waiting(self) -> bool:
        """A queue may still hold one that has been cancelled, or has started elsewhere."""
        return self.outcome is None and self.process is None

    def has_begun(self) -> bool:
        return self.process is not None or bool(self.flow and self.flow.home)

    def ancestors(self) -> list[Task]:
        found, task = [], self.parent
        while task is not None and task.outcome is None:
            found.append(task)
            task = task.parent
        return found

    def __repr__(self) -> str:
        return f"<task {self.id}: {self.name}>"


class Tally(Protocol):
    """What keeps count of the tasks that end."""

    @property
    def counts(self) -> Mapping[str, memoryview]: ...
    def on_error(self, task: Task, error: BaseException) -> None: ...


class Batch(msgspec.Struct, eq=False):
    """Tasks that a process runs one after the other."""

    number: int
    tasks: collections.deque[Task]  # those with no outcome yet
    started_at: float
    reported: int = 0
    due_by: float = 0  # if its tasks are tiny, when it should long have ended
    recall_at: float = math.inf
    deadline: float = math.inf
    is_late: bool = False  # its task has timed out, and its stack is awaited
    hosting: Any = None  # the driver's: where the next batch goes if it runs in this one's place


class Process:
    """It stands for a process from the moment that one is asked for."""

    def __init__(
        self,
        place: str,
        *,
        is_actor: bool = False,
        is_extra: bool = False,
        is_replaced: bool = True,
    ) -> None:
        self.place = place
        self.is_actor = is_actor
        self.is_extra = is_extra  # it stands in for one whose task waits
        self.is_replaced = is_replaced  # if it dies
        self.number = 0  # among its scheduler's, in the order of their starts
        self.host = ""
        self.gpus: tuple[Gpu, ...] = ()  # its own. With any, it is not in the pool
        self.link: Any = None  # the driver's
        self.is_ready = False
        self.queue: collections.deque[Task] = collections.deque()  # what only it may run
        # Each after the first runs in the place of a task that waits for it.
        self.batches: list[Batch] = []
        self.generators: set[Task] = set()  # those that have begun here
        self.failure: Result | None = None  # what all further calls of an actor get
        self.is_closing = False
        self.failed_starts = 0
        self.tasks_run = 0
