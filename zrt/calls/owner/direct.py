"""The short way of a task that is submitted to an idle executor, and waited for at once.

It goes straight to a process, and its caller reads the reply from an inbox that has nothing else.
The scheduler hears of it only if anything else happens first. The batch is then sent once more,
which makes the interpreter reply in the usual way, without running it twice.

So a reply may be lost here, and no signal handler need be held back. The lock guards only
statements with no call in them, where Python runs no handler.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import time
from typing import NamedTuple

import msgspec

from zrt.calls import protocol
from zrt.calls.owner.status import ExecutorStatus
from zrt.calls.scheduling.scheduler import Scheduler
from zrt.calls.scheduling.tasks import DEFAULTS, Batch, Process, Result, Task
from zrt.calls.status.file import DONE
from zrt.framework import errors, interrupts
from zrt.transport.endpoint import Endpoint, Inbox


class _Call(NamedTuple):
    task: Task
    process: Process
    message: protocol.RunTasks
    sent_at: float


class DirectCalls:
    """`open` and `close` are called under the runtime's lock, with signal handlers held back."""

    def __init__(
        self, endpoint: Endpoint, name: str, scheduler: Scheduler, status: ExecutorStatus
    ) -> None:
        self.process: Process | None = None  # while the way is open
        self.call: _Call | None = None
        self.address = endpoint.address_of(name)
        self._endpoint, self._name, self._scheduler = endpoint, name, scheduler
        self._counts = status.counts
        self._inbox: Inbox | None = None
        self._lock = interrupts.RLock()
        self._readers = itertools.count()
        self._reader: int | None = None

    def open(self) -> None:
        """If the scheduler has nothing to do."""
        with contextlib.suppress(errors.OpError):
            if self.call is None and (process := self._scheduler.idle_process()):
                self._inbox = self._inbox or self._endpoint.inbox(self._name, protocol.Finished)
                while self._reader is None and self._inbox.receive(0):
                    pass
                self.process = process

    def close(self) -> None:
        """Tell the scheduler of the call that is out, if there is one."""
        with self._lock:
            call, self.call, self.process = self.call, None, None
        if call is not None:
            task, process, message, sent_at = call
            batch = Batch(message.batch, collections.deque((task,)), sent_at)
            self._scheduler.add_running(process, batch)
            again = msgspec.structs.replace(message, reply_to="")
            self._endpoint.send(process.link.info.address, again)

    def start(self, task: Task) -> bool:
        """False if it must go the usual way. After an exception, call `close`."""
        process, function, (arguments, parts) = self.process, task.function, task.arguments
        if process is None or task.settings is not DEFAULTS or task.inputs or task.refs or parts:
            return False
        link, scheduler = process.link, self._scheduler
        if task.surroundings is not link.surroundings or not link.can_run(function):
            return False
        number = scheduler.batches + 1
        tasks = [protocol.Task(task.id, 0, arguments, task.item)]
        message = protocol.RunTasks(number, [function.value], tasks, [task.name], self.address)
        call = tuple.__new__(_Call, (task, process, message, time.monotonic()))
        with self._lock:
            is_unchanged = self.process is process and scheduler.batches == number - 1
            if not is_unchanged or self.call is not None:
                return False
            self.call, scheduler.batches = call, number
        self._endpoint.send(link.info.address, message)
        return True

    def finish(self, task: Task, seconds: float) -> bool:
        """Whether the task has ended, having waited that long. If not, call `close`."""
        call, inbox, reader = self.call, self._inbox, next(self._readers)
        if call is None or inbox is None or call.task is not task:
            return False
        try:
            with self._lock:
                if self._reader is not None:
                    return False
                self._reader = reader
            while envelope := inbox.receive(seconds, spin=True):
                if envelope.message.batch == call.message.batch:
                    return self._end(call, envelope.message.outcomes)
            return False
        except errors.CancelledError:  # the inbox is closed
            return False
        finally:
            if self._reader == reader:
                self._reader = None

    def _end(self, call: _Call, outcomes: list[protocol.Outcome]) -> bool:
        if not outcomes:  # the reply goes the usual way
            return False
        task = call.task
        result, counts = Result(outcomes[0].payload), self._counts[task.name]
        with self._lock:
            if self.call is not call:
                return False
            counts[DONE] += 1
            self._scheduler.finished += 1
            self.call, task.outcome, task.function, task.arguments = None, result, None, None
        return True

    def abandon(self) -> None:
        """In a forked child."""
        self.call = self.process = None
        self._lock = interrupts.RLock()
