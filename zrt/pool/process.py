"""One of an executor's interpreters, as its client sees it: what it has, and what it is running."""

from __future__ import annotations

import collections
import math
import weakref
from collections.abc import Iterable
from typing import Any

import msgspec

from zrt.calls import protocol, surroundings
from zrt.calls.packer import PackedFunction
from zrt.calls.protocol import InterpreterInfo, Setup, Surroundings
from zrt.framework.dtypes import Array
from zrt.pool.tasks import Kept, Result, Task
from zrt.transport.endpoint import Address
from zrt.values import payloads, serialization
from zrt.values.payloads import Payload
from zrt.values.program.parts import Part


class Process:
    """It stands for the interpreter from the moment that one is asked for."""

    def __init__(self, task: str, *, is_actor: bool = False) -> None:
        self.task = task  # its worker's
        self.is_actor = is_actor
        self.number = 0  # among its executor's, in the order of their starts
        self.info: InterpreterInfo | None = None
        self.queue: collections.deque[Task] = collections.deque()  # what only it may run
        self.failure: Result | None = None  # what all further calls of an actor get
        self.is_closing = False
        self.failed_starts = 0
        self.tasks_run = 0
        self.surroundings = self.first_surroundings = surroundings.current()
        self.class_parts: tuple[Part, ...] = ()  # an actor's, held so that it keeps them
        # The batch that it is running:
        self.batch = 0
        self.running: collections.deque[Task] = collections.deque()  # those with no outcome yet
        self.reported = 0
        self.due_by = 0.0  # if its tasks are tiny, when it should long have ended
        self.recall_at = self.deadline = math.inf
        self._parts: dict[str, weakref.ref[Part]] = {}
        self._dropped: list[str] = []
        self._is_told = False

    def has_old_modules(self, task: Task) -> bool:
        first, wanted = self.first_surroundings, task.surroundings
        return wanted.version > first.version and wanted.reloaded != first.reloaded

    def forget_what_it_has(self) -> None:
        """A batch did not reach it whole."""
        self._parts.clear()
        self._is_told = False

    def message_for(
        self, tasks: list[Task], owner: int, batch: int, setup: Setup, reply_to: Address | None
    ) -> tuple[protocol.RunTasks, list[Array], list[Kept]]:
        """With its tensors, and the values that other hosts must send."""
        tensors: list[Array] = []
        kept: dict[int, Kept] = {}
        functions: dict[PackedFunction, int] = {}
        parts: list[Part] = []
        specs = []
        for task in tasks:
            index = functions.setdefault(task.function, len(functions))
            arguments = payloads.attach(task.arguments, tensors)
            inputs = [_input_of(future.outcome, tensors, kept) for future in task.inputs]
            specs.append(protocol.Task(task.id, index, arguments, inputs, task.role))
            parts += task.parts
        packed = [payloads.attach(function.value, tensors) for function in functions]
        parts += [part for function in functions for part in function.parts]
        new = self._new_parts(parts, tensors) if parts else None
        dropped = [self._dropped.pop() for _ in range(len(self._dropped))]
        for name in dropped:
            self._parts.pop(name, None)
        if (news := self._news(tasks[0].surroundings)) and not setup.is_near:
            news = surroundings.without_environment(news)
        first = None if self._is_told else msgspec.structs.replace(setup, replica=self.number)
        told = first, news
        self._is_told = True
        message = protocol.RunTasks(owner, batch, packed, specs, *told, new, dropped, reply_to)
        return message, tensors, list(kept.values())

    def _news(self, wanted: Surroundings) -> Surroundings | None:
        if wanted.version > self.surroundings.version:
            self.surroundings = wanted
            return wanted
        return None if self._is_told else self.surroundings

    def _new_parts(self, parts: Iterable[Part], tensors: list[Array]) -> Payload | None:
        new = {part.id: part for part in parts if part.id not in self._parts}
        dropped = self._dropped
        for name, part in new.items():
            self._parts[name] = weakref.ref(part, lambda _, name=name: dropped.append(name))  # type: ignore[misc]
        if not new:
            return None
        return payloads.attach(payloads.compact(serialization.pack(list(new.values()))), tensors)


def _input_of(outcome: Any, tensors: list[Array], kept: dict[int, Kept]) -> Payload:
    if isinstance(outcome.value, Kept):
        kept[outcome.value.id] = outcome.value
        return outcome.value.id
    return payloads.attach(outcome.value, tensors)
