"""The interpreters of a cluster, and their owners: sessions and executors."""

from __future__ import annotations

import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from zrt.calls import protocol
from zrt.calls.limits import MAX_INTERPRETERS, python_version
from zrt.calls.protocol import InterpreterInfo, Setup
from zrt.framework import errors
from zrt.framework.failure import Failure
from zrt.master.worker_set import START_TIMEOUT_SECONDS, WorkerSet
from zrt.protocol import messages
from zrt.transport.endpoint import Address, host_of


@dataclasses.dataclass(eq=False)
class Interpreter:
    address: Address
    worker: Address
    task: str
    host: str
    owner: int = 0  # a spare has none
    listeners: set[Address] = dataclasses.field(default_factory=set)  # who is told of its death
    pid: int = 0
    death: str = ""
    is_stopping: bool = False
    unreachable: Failure | None = None  # why its start cannot be asked for or reported

    def info(self) -> InterpreterInfo:
        return InterpreterInfo(self.address, self.worker, self.task, self.pid)


class InterpreterSet:
    """Any thread may use it."""

    def __init__(self, workers: WorkerSet, master: Address, send: Callable[..., Any]) -> None:
        self._workers = workers
        self._master = master
        self._send = send
        self._changed = threading.Condition()
        self._numbers = itertools.count(1)
        self._all: dict[Address, Interpreter] = {}
        self._spares: dict[str, Interpreter] = {}  # by task: started for a session yet to come
        self._first_owners: dict[str, int] = {}
        self.owners: dict[int, Address] = {}  # those that are open, each with its client

    def __contains__(self, address: Address) -> bool:
        return address in self._all

    def __len__(self) -> int:
        return len(self._all) - len(self._spares)

    def owned_by(self, owner: int) -> list[Address]:
        with self._changed:
            return [other.address for other in self._all.values() if other.owner == owner]

    def start(
        self, owner: int, tasks: Sequence[str], setup: Setup, *, runs_tasks: bool
    ) -> list[Interpreter]:
        """One on each of these tasks. It waits for them, so keep it off the master's loop."""
        if setup.python != python_version():
            raise errors.FailedPreconditionError(
                f"This program runs on Python {setup.python} and the cluster on "
                f"{python_version()}, which cannot run its functions. Use the same for both."
            )
        addresses = self._workers.addresses(set(tasks))
        with self._changed:
            for task in addresses:
                self._make_room(task, tasks.count(task))
            if owner not in self.owners:
                raise errors.CancelledError("The session or executor was closed.")
            started = [self._obtain(owner, task, addresses[task], runs_tasks) for task in tasks]
            self._changed.wait_for(
                lambda: all(new.pid or new.death or new.unreachable for new in started),
                START_TIMEOUT_SECONDS,
            )
            # A cluster that serves one session, as a private one does, needs none.
            for task in () if runs_tasks else addresses.keys() - self._spares.keys():
                if self._first_owners.setdefault(task, owner) != owner:
                    self._add_spare(task, addresses[task])
        for new in started:
            if not new.pid:
                self.stop(other.address for other in started)
                if new.unreachable is not None:
                    self._forget(other for other in started if other.unreachable)
                    raise new.unreachable.as_error()
                late = f"An interpreter on {new.task} did not start in {START_TIMEOUT_SECONDS:g} s."
                raise errors.UnavailableError(new.death or late)
        return started

    def _make_room(self, task: str, wanted: int) -> None:
        def there() -> list[Interpreter]:
            return [other for other in self._all.values() if other.task == task and other.owner]

        if wanted + sum(not other.is_stopping for other in there()) > MAX_INTERPRETERS:
            raise errors.ResourceExhaustedError(
                f"Worker {task} may have at most {MAX_INTERPRETERS} interpreters. Close some "
                "sessions, executors or actors, or use fewer replicas."
            )
        self._changed.wait_for(
            lambda: wanted + len(there()) <= MAX_INTERPRETERS, START_TIMEOUT_SECONDS
        )

    def _obtain(self, owner: int, task: str, worker: Address, runs_tasks: bool) -> Interpreter:
        spare = None if runs_tasks else self._spares.pop(task, None)
        if spare and spare.unreachable:
            self.stop([spare.address])
            self._forget([spare])
            spare = None
        given = spare or self._launch(task, worker, runs_tasks)
        given.owner = owner
        given.listeners.add(self.owners[owner])
        return given

    def _add_spare(self, task: str, worker: Address) -> None:
        if not (spare := self._launch(task, worker, runs_tasks=False)).death:
            self._spares[task] = spare

    def _launch(self, task: str, worker: Address, runs_tasks: bool) -> Interpreter:
        address = f"{host_of(worker)}/python{next(self._numbers)}"
        state = self._workers.workers[task]
        new = Interpreter(address, worker, task, state.process.host)
        if state.ready and state.process.address == worker:
            self._all[address] = new
            self._send(worker, protocol.Launch(address, runs_tasks, self._master))
        else:
            new.death = state.last_death
        return new

    def on_launched(self, message: protocol.Launched) -> None:
        with self._changed:
            if interpreter := self._all.get(message.address):
                interpreter.pid = message.pid
                if not interpreter.owner:
                    self._send(interpreter.address, messages.Wake())  # connect ahead
                self._changed.notify_all()

    def on_unreachable(self, worker: Address, failure: Failure) -> None:
        """A message to or from the worker was dropped, so the starts that wait on it fail."""
        with self._changed:
            for interpreter in self._all.values():
                if interpreter.worker == worker and not interpreter.pid:
                    interpreter.unreachable = failure
            self._changed.notify_all()

    def _forget(self, lost: Iterable[Interpreter]) -> None:
        with self._changed:
            for interpreter in lost:
                self._all.pop(interpreter.address, None)

    def on_gone(self, message: messages.Gone) -> None:
        interpreter = self._all[message.address]
        death = f"An interpreter of worker {interpreter.task} on {interpreter.host} {message.cause}"
        self._remove(interpreter, death, message.progress)

    def on_worker_gone(self, worker: Address, death: str) -> None:
        with self._changed:
            for interpreter in [other for other in self._all.values() if other.worker == worker]:
                self._remove(interpreter, death, None)

    def _remove(
        self, interpreter: Interpreter, death: str, progress: protocol.Finished | None
    ) -> None:
        with self._changed:
            del self._all[interpreter.address]
            if self._spares.get(interpreter.task) is interpreter:
                del self._spares[interpreter.task]
            interpreter.death = death
            self._changed.notify_all()
            listeners = sorted(interpreter.listeners)
        if interpreter.owner in self.owners:
            self._send(
                listeners, messages.Gone(interpreter.address, death, progress, interpreter.owner)
            )

    def add_listener(self, interpreter: Interpreter, listener: Address) -> None:
        with self._changed:
            interpreter.listeners.add(listener)
            if interpreter.death:
                gone = messages.Gone(
                    interpreter.address, interpreter.death, None, interpreter.owner
                )
                self._send(listener, gone)

    def stop(self, addresses: Iterable[Address], how: protocol.Stop = "close") -> None:
        with self._changed:
            for interpreter in filter(None, map(self._all.get, addresses)):
                interpreter.is_stopping = True
                self._send(interpreter.worker, protocol.StopInterpreter(interpreter.address, how))

    def close_owner(self, owner: int) -> None:
        with self._changed:
            self.owners.pop(owner, None)
            self.stop(self.owned_by(owner))

    def describe(self) -> tuple[InterpreterInfo, ...]:
        with self._changed:
            owned = (one for one in self._all.values() if one.owner)
            return tuple(one.info() for one in owned if one.pid and not one.is_stopping)
