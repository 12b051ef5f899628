"""Making a task of a call."""

from __future__ import annotations

import contextlib
from typing import Any

from zrt.calls import packer
from zrt.calls.memory.entries import MIN_BYTES
from zrt.calls.owner.base import ActorRef, Owner
from zrt.calls.packer import PackedFunction
from zrt.calls.protocol import Role
from zrt.calls.scheduling.tasks import Flow, Result, Settings, Task
from zrt.framework.collector import collector_paused
from zrt.framework.errors import InvalidArgumentError
from zrt.values import packing


def new_task(
    owner: Owner,
    surroundings: Any,
    settings: Settings,
    function: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Task:
    """As in the standard pool, what cannot be pickled fails the task. Pass it to `start`."""
    refs: list[tuple[int, Any]] = []
    token = packer.noted.set(refs)
    try:
        packed = function if type(function) is PackedFunction else owner.packer.function(function)
        futures = list(packed.inputs)
        classes: list[Any] = []
        value = owner.packer.arguments(arguments, keywords, futures, classes)
        task = Task(owner.new_id(), packed.name, packed, value, (), settings, surroundings)
        task.code = packed.classes
        if classes:
            task.code = tuple({id(kind): kind for kind in (*task.code, *classes)}.values())
        if futures:
            if any(future.owner is not owner for future in futures):
                raise InvalidArgumentError(
                    "An argument is a future of another executor. Pass its result() instead."
                )
            task.inputs = tuple([future.task for future in futures])
        if refs:
            task.refs = tuple(refs)
        return task
    except Exception as error:
        name = packer.name_of(function)
        return Task(owner.new_id(), name, outcome=Result(None, error), is_refused=True)
    finally:
        packer.noted.reset(token)


def pack_once(owner: Owner, function: Any, name: str) -> tuple[Any, tuple[Any, ...]]:
    """For many tasks: what to give `new_task` as the function, and what to add to their `refs`."""
    token = packer.noted.set(refs := list[Any]())
    with contextlib.suppress(Exception):  # each task gets the error
        function = owner.packer.function(function, name)
    packer.noted.reset(token)
    return function, tuple(refs)


@collector_paused()
def new_small_tasks(
    owner: Owner,
    surroundings: Any,
    settings: Settings,
    function: Any,
    calls: list[tuple[Any, ...]],
    first_item: int,
) -> list[Task] | None:
    """Numbered tasks for `submit_small`, or None unless all that they take is plain and small."""
    if (
        type(function) is not PackedFunction
        or function.inputs
        or type(function.value[0]) is not bytes
    ):
        return None
    packed = packing.plain_calls(calls)
    if not packed or max([len(value[0]) for value in packed]) >= MIN_BYTES:
        return None
    new_id, name, code = owner.new_id, function.name, function.classes
    return [
        Task(new_id(), name, function, (value, ()), (), settings, surroundings, item, code)
        for item, value in enumerate(packed, first_item)
    ]


def start(owner: Owner, task: Task) -> None:
    if task.outcome is None:
        owner.submit(task)
    else:
        owner.put(task)


def aim_at(owner: Owner, task: Task, actor: ActorRef, role: Role) -> Task:
    task.role, task.actor, task.refs = role, actor.target, (*task.refs, (owner.id, actor))
    return task


def as_generator(task: Task) -> Task:
    task.flow = Flow()
    return task


def new_value(owner: Owner, value: Any) -> Task:
    token = packer.noted.set(refs := list[Any]())
    try:
        packed, code = owner.packer.value(value)
    finally:
        packer.noted.reset(token)
    return Task(owner.new_id(), "put", outcome=Result(packed, refs=tuple(refs)), code=code)
