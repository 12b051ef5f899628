"""The processes of a pass: an executor's pool, or actors of one stage."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

import msgspec

from zrt.calls import packer
from zrt.calls.api import calling
from zrt.calls.api.future import unpack
from zrt.calls.api.submitter import Submitter
from zrt.calls.interpreter.main import prepare
from zrt.calls.owner.base import ActorRef, Owner
from zrt.calls.owner.runtime import Runtime
from zrt.calls.scheduling.failures import TaskLostError, TaskTimeoutError
from zrt.calls.scheduling.tasks import Flow, Settings, Task
from zrt.calls.status.file import DONE, FAILED, SUBMITTED
from zrt.framework import errors
from zrt.pool.executor import Executor
from zrt.streams import ending
from zrt.streams.chain import Chain, Chunk, Replica
from zrt.streams.jobs import packed_size
from zrt.streams.stats import PassStats
from zrt.values import packing

_MAX_FAILED_STARTS = 3
_FINISH_SECONDS = 0.5  # for the tasks of a closed pass, before their processes are replaced


class Processes:
    """The executor of one pass, which is started for its first task unless it was given."""

    def __init__(self, given: Submitter | None, stats: PassStats) -> None:
        self.given = given
        self.size = 1 if given is None else len(given.owner.places)
        self.workers: list[Workers] = []
        # Filled while the reader pulls in vain: what it could go on after, and whose that is.
        self.awaited: list[tuple[Callable[[], object], Workers]] = []
        self._own: Executor | None = None
        self.stats = stats
        self._is_closed = False
        self._shown_by: Runtime | None = None

    @property
    def submitter(self) -> Submitter:
        if self.given is None and self._own is None:
            if self._is_closed:  # by another thread
                raise errors.CancelledError("The stream's iterator was closed.")
            prepare()  # once here, and not in each pass's template
            chains = [workers.chain for workers in self.workers]
            functions = [step.function for chain in chains for step in chain.operations]
            stages = _Stages([*chains, *functions])
            self._own = Executor(self.size, initializer=len, initargs=[stages])
        submitter = self.given or self._own
        assert submitter is not None
        ending.end_all_at_exit()
        return submitter

    def show(self, owner: Owner) -> None:
        """Have the pass in the status of its executor, which has started."""
        if self._shown_by is None and isinstance(owner, Runtime):
            self._shown_by = owner
            owner.status.streams[self.stats.id] = self.stats.for_status
            owner.refresh_status()

    def count(self, name: str, done: int, failure: tuple[int, str] | None = None) -> None:
        """The status counts a stream's items, and not the tasks that carry them."""
        if self._shown_by is not None:
            counts = self._shown_by.status.counts[name]
            counts[DONE] += done
            counts[FAILED] += failure is not None
            counts[SUBMITTED] += done + (failure is not None)
            if failure is not None:
                self._shown_by.status.add_failure(name, *failure)

    def share(self) -> int:
        """The bytes that one chain may hold: an equal part of what the client's buffers leave."""
        buffered = sum([stage.bytes_held for stage in self.stats.stages if not stage.workers])
        return max(self.stats.limit - buffered, 0) // max(len(self.workers), 1)

    def wait(self) -> None:
        conditions = [condition for condition, _ in self.awaited]
        tasks = collections.deque(task for _, workers in self.awaited for task in workers.tasks)
        self.submitter.owner.wait_until(lambda: any(is_met() for is_met in conditions), None, tasks)
        self.awaited.clear()

    def close(self) -> None:
        self.stats.has_ended = True
        if self._shown_by is not None:
            self._shown_by.status.end_stream(self.stats.id)
            self._shown_by = None
        self._is_closed = True
        if self._own is not None:
            cast(Runtime, self._own.maker).terminate()
        elif self.given is not None and not self.given.maker.is_inherited:
            self._leave(self.given.owner)
        self.workers.clear()
        self.awaited.clear()

    def _leave(self, owner: Owner) -> None:
        tasks = [task for workers in self.workers for task in workers.stop_all()]
        try:
            if tasks:
                waited = collections.deque(tasks)
                has_ended = lambda: all(task.outcome for task in tasks)  # noqa: E731
                owner.wait_until(has_ended, _FINISH_SECONDS, waited, needs_all=True)
        finally:
            owner.act_on_all([task for task in tasks if task.outcome is None], "abort")
            for workers in self.workers:
                workers.close_actors()


class _Stages(tuple[Any, ...]):
    """As an initializer's argument, they are inherited. A new Python gets them with its tasks.

    The functions are listed too, since the search for the user's classes stops at zrt's objects.
    """

    def __reduce__(self) -> Any:
        return tuple, ()


@dataclasses.dataclass(eq=False)
class _Actor:
    ref: ActorRef
    construction: Task


class Workers:
    """What runs one chain."""

    def __init__(
        self, processes: Processes, chain: Chain, name: str, timeout: float | None, gpus: int
    ) -> None:
        self.chain, self.name = chain, name
        self.count = 1
        self.has_actors = False
        self.tasks: dict[Task, _Actor | None] = {}  # those that are yet to be read
        self._processes = processes
        self._timeout, self._gpus = timeout, gpus
        self._actors: list[_Actor] = []
        self._abandoned: list[Task] = []
        self._failed_starts = 0
        self._function: Any = None
        self._refs: list[Any] = []
        processes.workers.append(self)

    @property
    def owner(self) -> Owner:
        return self._processes.submitter.owner

    def _prepare(self) -> None:
        """The functions are taken as they are now, for the whole pass."""
        submitter = self._processes.submitter
        self._settings = Settings(
            self._timeout,
            allowed=submitter.settings.allowed,
            gpus=self._gpus or submitter.settings.gpus,
            ends_actor=self.has_actors,
        )
        once: Any = packing.Inherited(self.chain)
        token = packer.noted.set(self._refs)
        try:
            function = functools.partial(Replica, once) if self.has_actors else once
            self._function = submitter.owner.packer.function(function, self.name)
            self._method = submitter.owner.packer.function("__call__")
        except Exception as error:
            error.add_note(f"It came from pickling the stream's {self.name}.")
            raise
        finally:
            packer.noted.reset(token)

    def start(self, chunk: Chunk, flow: Flow | None, item: int) -> tuple[Task, int]:
        """Gives the task and the size of its input, which is 0 if that cannot be pickled."""
        owner, actor = self.owner, None
        surroundings = owner.open()
        if self._function is None:
            self._prepare()
            self._processes.show(owner)
        function = self._method if self.has_actors else self._function
        task = calling.new_task(owner, surroundings, self._settings, function, (chunk,), {})
        task.name, task.flow, task.refs = self.name, flow, (*task.refs, *self._refs)
        task.item = item
        if self.has_actors:
            while len(self._actors) < self.count:
                self._actors.append(self._new_actor(surroundings))
            load = collections.Counter(a for t, a in self.tasks.items() if t.outcome is None)
            actor = min(self._actors, key=load.__getitem__)
            calling.aim_at(owner, task, actor.ref, "method")
        self.tasks[task] = actor
        size = packed_size(task.arguments and task.arguments[0])
        calling.start(owner, task)
        return task, size

    def _new_actor(self, surroundings: Any) -> _Actor:
        owner, settings = self.owner, msgspec.structs.replace(self._settings, timeout=None)
        task = calling.new_task(owner, surroundings, settings, self._function, (), {})
        task.refs += tuple(self._refs)
        task.name = f"{self.name} (start)"
        # Once it has started, it is no longer listed.
        count = self._processes.count
        task.watchers = [lambda t: count(t.name, -1 if t.outcome and not t.outcome.error else 0)]
        actor = _Actor(owner.new_actor(settings), task)
        owner.submit(calling.aim_at(owner, task, actor.ref, "construct"))
        return actor

    def finish(self, task: Task) -> bool:
        """Forget a task that has ended. False if it never ran, for its actor had gone."""
        actor, outcome = self.tasks.pop(task), task.outcome
        assert outcome is not None
        if outcome.error is None:
            self._failed_starts = 0
            self._processes.count(self.name, -1)
            return True
        self.owner.open()  # it raises if the fault is the executor's
        if actor is None:
            return True
        made = actor.construction
        if made.outcome is None and self.owner.is_guest:
            self.owner.wait_for(made, None)
        failure = made.outcome if made.outcome and made.outcome.error else None
        is_gone = outcome.value is None and isinstance(
            outcome.error, errors.FailedPreconditionError
        )
        is_lost = type(outcome.error) in (TaskLostError, TaskTimeoutError)
        if actor in self._actors and (failure or is_gone or is_lost):
            self._actors.remove(actor)
            self._failed_starts += failure is not None
            is_final = self._failed_starts >= _MAX_FAILED_STARTS
            if failure and (is_final or type(failure.error) is not TaskLostError):
                error = unpack(self.owner, failure, None)[1]
                assert error is not None
                error.add_note(f"It came from starting a process for the stream's {self.name}.")
                raise error
        return not (failure or is_gone)

    def abandon(self, tasks: list[Task]) -> None:
        """Nobody will read these. A finalizer may call this."""
        unfinished = [t for t in tasks if self.tasks.pop(t, self) is not self and not t.outcome]
        self._abandoned = [t for t in self._abandoned if t.outcome is None] + unfinished
        if unfinished and self._processes.workers:
            owner = self.owner
            owner.act_on_all(unfinished[::-1], "cancel")
            for task in unfinished:
                if task.flow is not None and task.outcome is None and not owner.is_inherited:
                    owner.close_generator(task)

    def stop_all(self) -> list[Task]:
        """Gives the tasks that are still running."""
        self.abandon(list(self.tasks))
        tasks = [*self._abandoned, *(actor.construction for actor in self._actors)]
        return [task for task in tasks if task.outcome is None]

    def close_actors(self) -> None:
        while self._actors:
            self.owner.close_actor(self._actors.pop().ref, wait=True)
