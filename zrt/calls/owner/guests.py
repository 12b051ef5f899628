"""A runtime's service to its guests. It relays their functions and values undecoded."""

from __future__ import annotations

import contextlib
import pickle
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from zrt.calls import protocol
from zrt.calls.owner import messages
from zrt.calls.owner.base import ActorRef
from zrt.calls.owner.links import Links, Tensors
from zrt.calls.owner.table import Table, lost_value
from zrt.calls.packer import PackedFunction
from zrt.calls.scheduling.deadlocks import call_behind_its_caller
from zrt.calls.scheduling.failures import TaskAbortedError
from zrt.calls.scheduling.tasks import MAX_DEPTH, Batch, Flow, Kept, Process, Result, Task
from zrt.calls.scheduling.waits import Wait
from zrt.calls.status.file import SUBMITTED
from zrt.framework import errors
from zrt.framework.dtypes import Array
from zrt.framework.failure import Failure
from zrt.transport.endpoint import Address, Endpoint
from zrt.values import payloads
from zrt.values.payloads import Payload


class _Guest:
    def __init__(self, address: Address, interpreter: Address, process: Process | None) -> None:
        self.address = address
        self.interpreter = interpreter
        self.process = process
        self.held: dict[int, Any] = {}
        self.hosting: dict[int, Batch] = {}  # by the number of the wait


class Guests:
    """The caller holds the runtime's lock."""

    def __init__(
        self,
        endpoint: Endpoint,
        links: Links,
        table: Table,
        watch: Callable[[Address], None],
    ) -> None:
        self._endpoint = endpoint
        self._links = links
        self._scheduler = links.scheduler
        self._table = table
        self._watch = watch
        self._all: dict[Address, _Guest] = {}
        self._closings: list[tuple[_Guest, int, Process]] = []
        self._awaiting_room: list[tuple[_Guest, int]] = []
        self._handlers: dict[type, Callable[[_Guest, Any, Tensors], None]] = {
            messages.Submit: self._submit,
            messages.Put: self._put,
            messages.NewActor: self._add_actor,
            messages.Hold: self._hold,
            messages.Drop: self._drop,
            messages.Wait: self._wait,
            messages.Resume: self._resume,
            messages.Act: self._act,
            messages.CloseActor: self._close_actor,
            messages.Took: self._took,
            messages.Fetch: self._fetch,
            messages.AwaitRoom: self._await_room,
            messages.Locate: self._locate,
        }

    def on_message(self, message: messages.FromGuest, tensors: Tensors) -> None:
        if isinstance(message, messages.Join):
            process = self._links.by_address.get(message.interpreter)
            self._all[message.guest] = _Guest(message.guest, message.interpreter, process)
            self._watch(message.guest)
        elif guest := self._all.get(message.guest):
            self._handlers[type(message)](guest, message, tensors)

    def on_gone(self, address: Address, cause: str) -> None:
        """Any process: a guest, an actor that one is closing, or a worker that kept values."""
        if guest := self._all.pop(address, None):
            self._drop(guest, messages.Drop(address, list(guest.held)), [])
        self._answer_closings()
        if lost := {id for id, kept in self._table.kept.items() if kept.holder == address}:
            for guest in self._all.values():
                for id in lost & guest.held.keys():
                    self._send(guest, protocol.Value(0, id, Failure.of(lost_value(cause))))

    def host_of(self, address: Address) -> Address:
        """The interpreter that has this guest. Any other address is given back."""
        process = (guest := self._all.get(address)) and guest.process
        return str(process.link.info.address) if process else address

    def wanted_only_by(self, task: Task) -> list[Task]:
        """Its inputs and children, where nobody else has their futures or needs their values.

        An actor's call counts only if the actor ends with the task's process anyway.
        """
        own = [guest for guest in self._all.values() if guest.process is task.process]
        held = [one for guest in own for one in guest.held.values() if isinstance(one, Task)]
        found = {task: None}
        for other in (*reversed([one for one in held if one.parent is task]), *task.inputs):
            is_held = other.parent is not task and any(
                other.id in g.held for g in self._all.values()
            )
            is_wanted = is_held or other.is_shared or (other.future and other.future())
            if other.actor is not None:
                actors = (one for one in other.refs if isinstance(one, ActorRef))
                is_own = any(one.target is other.actor and not one.is_shared for one in actors)
                is_wanted = is_wanted or not (is_own and other.parent is task and not task.actor)
            is_needed = any(t.outcome is None and t not in found for t in other.dependents or ())
            if other.outcome is None and not (is_wanted or is_needed):
                found[other] = None
        return list(found)[1:]

    def _send(self, guest: _Guest, message: Any, tensors: Sequence[Array] = ()) -> None:
        self._endpoint.send(guest.address, message, tensors)

    # Tasks

    def _submit(self, guest: _Guest, message: messages.Submit, tensors: Tensors) -> None:
        parent = self._scheduler.unfinished.get(message.parent)
        task = Task(message.id, message.name, settings=message.settings, role=message.role)
        task.parent, task.surroundings = (
            parent,
            parent.surroundings if parent else self._links.latest,
        )
        task.inputs = tuple(map(self._table.task, message.inputs))
        task.refs = self._table.share(id for id in message.refs if id != message.actor)
        self._table.named[task.id] = task
        self._follow(guest, task)
        if (tally := self._scheduler.tally) is not None:
            task.item = tally.counts[task.name][SUBMITTED]
            tally.counts[task.name][SUBMITTED] += 1
        try:
            if message.parent and not parent and guest.interpreter not in self._links.by_address:
                raise TaskAbortedError("The task that submitted it had been aborted or lost.")
            if message.actor:
                if (actor := self._table.named.get(message.actor)) is None:
                    raise errors.FailedPreconditionError("The actor is closed.")
                task.actor, task.refs = actor.target, (*task.refs, actor)
            if len(task.ancestors()) >= MAX_DEPTH:
                raise errors.ResourceExhaustedError(
                    f"The task '{task.name}' would be nested more than {MAX_DEPTH} deep. "
                    "Do the innermost levels with plain calls."
                )
            task.function = PackedFunction(task.name, _value(message.function, tensors), (), ())
            task.arguments = _value(message.arguments, tensors), ()
            self._table.memory.add_call(task)
        except errors.OpError as error:
            task.actor, task.role = None, "call"
            self._scheduler.end(task, Result(None, error.with_traceback(None)))
            return
        if message.is_generator:
            task.flow = Flow()
            task.flow.deliver = partial(self._relay, guest, task.id, task.flow)
        self._scheduler.add(task)

    def _put(self, guest: _Guest, message: messages.Put, tensors: Tensors) -> None:
        task = Task(message.id, "put")
        try:
            value = None if message.value is None else _value(message.value, tensors)
            error = pickle.loads(message.error) if message.error else None
            task.outcome = Result(value, error, "", self._table.share(message.refs))
            self._links.count_put(task)
        except Exception as failure:
            task.outcome = Result(None, failure.with_traceback(None))
        guest.held[task.id] = self._table.named[task.id] = task

    def _await_room(self, guest: _Guest, message: messages.AwaitRoom, _: Tensors) -> None:
        self._awaiting_room.append((guest, message.number))
        self.on_room()

    def on_room(self) -> None:
        while self._awaiting_room and not self._table.memory.is_full:
            guest, number = self._awaiting_room.pop()
            self._send(guest, messages.Reply(number, True))

    def _hold(self, guest: _Guest, message: messages.Hold, _: Tensors) -> None:
        if not message.is_actor:
            self._follow(guest, self._table.task(message.id))
        elif (actor := self._table.named.get(message.id)) is not None:
            guest.held[message.id], actor.is_shared = actor, True

    def _follow(self, guest: _Guest, task: Task) -> None:
        guest.held[task.id] = task
        if task.outcome is None:
            task.watchers = [*(task.watchers or ()), partial(self._tell_ended, guest)]
        else:
            self._tell_ended(guest, task)

    def _tell_ended(self, guest: _Guest, task: Task) -> None:
        if task.id in guest.held and (outcome := task.outcome) is not None:
            is_small = type(outcome.value) is list and not (outcome.shared_bytes() or outcome.refs)
            if outcome.entry is not None and self._table.memory.has_spilled():
                is_small = False  # or the guest would have them all in memory
            value = outcome.value if is_small or outcome.value is None else task.id
            error = None if outcome.error is None else pickled_error(outcome.error)
            with contextlib.suppress(errors.OpError):
                self._send(guest, messages.Ended(task.id, value, error, task.is_cancelled))

    def _drop(self, guest: _Guest, message: messages.Drop, _: Tensors) -> None:
        for id in message.ids:
            if (
                isinstance(task := guest.held.pop(id, None), Task)
                and task.flow
                and not task.outcome
            ):
                self._scheduler.close_generator(task, time.monotonic())

    def _act(self, guest: _Guest, message: messages.Act, _: Tensors) -> None:
        answer = self._scheduler.act(self._table.task(message.task), message.action)
        self._send(guest, messages.Reply(message.number, answer))

    def _locate(self, guest: _Guest, message: messages.Locate, _: Tensors) -> None:
        def answer(text: str) -> None:
            with contextlib.suppress(errors.OpError):
                self._send(guest, protocol.Stack(message.number, text))

        self._links.stacks.ask(self._table.task(message.task), answer)

    def _fetch(self, guest: _Guest, message: messages.Fetch, _: Tensors) -> None:
        outcome = self._table.task(message.task).outcome
        try:
            if outcome and outcome.value is None and isinstance(outcome.error, errors.OpError):
                raise outcome.error
            if outcome is None or outcome.value is None:
                raise lost_value("Its future was dropped.")
            if isinstance(value := self._links.value_of(outcome), Kept):
                self._table.push(value, guest.address)
            else:
                self._send(guest, protocol.Value(0, message.task), payloads.as_tensors(value))
        except errors.OpError as error:
            self._send(guest, protocol.Value(0, message.task, Failure.of(error)))

    # Waits

    def _wait(self, guest: _Guest, message: messages.Wait, _: Tensors) -> None:
        process = guest.process
        for batch in process.batches if process else ():
            if process and batch.number == message.batch:
                tasks = list(map(self._table.task, message.tasks))
                wait = Wait(
                    process, batch, tasks, message.needs_all, message.may_host, message.is_endless
                )
                self._scheduler.waits.open[guest.address, message.number] = wait
                if message.may_host:
                    batch.hosting = guest.address, message.number
                    guest.hosting[message.number] = batch
        if message.is_endless and (stuck := call_behind_its_caller(self._scheduler.waits)):
            self._scheduler.end(stuck[0], Result(None, stuck[1]))

    def _resume(self, guest: _Guest, message: messages.Resume, _: Tensors) -> None:
        self._scheduler.waits.open.pop((guest.address, message.number), None)
        batch, process = guest.hosting.pop(message.number, None), guest.process
        if process and batch and process.batches[-2:-1] == [batch]:  # it was sent too late
            process.link.forget()
            self._scheduler.on_batch_end(process, time.monotonic())

    # Actors and generators

    def _add_actor(self, guest: _Guest, message: messages.NewActor, _: Tensors) -> None:
        guest.held[message.id] = self._links.new_actor(message.settings, message.id)

    def _close_actor(self, guest: _Guest, message: messages.CloseActor, _: Tensors) -> None:
        if (actor := self._table.named.get(message.actor)) is None or actor.target is guest.process:
            self._send(guest, messages.Reply(message.number, True))
        else:
            self._closings.append((guest, message.number, actor.target))
        if actor is not None:
            actor.target.is_closing = True
        self._answer_closings()

    def _answer_closings(self) -> None:
        for closing in [one for one in self._closings if self._links.has_ended(one[2])]:
            self._closings.remove(closing)
            self._send(closing[0], messages.Reply(closing[1], True))

    def _relay(self, guest: _Guest, task: int, flow: Flow, item: Result) -> None:
        tensors: list[Array] = []
        payload = payloads.attach(item.value, tensors)
        if item.refs:
            flow.items.append(Result(None, refs=item.refs))
        self._send(guest, protocol.Item("", task, flow.made, payload), tensors)

    def _took(self, guest: _Guest, message: messages.Took, _: Tensors) -> None:
        if (task := self._scheduler.unfinished.get(message.task)) and task.flow:
            task.flow.taken, task.flow.taken_bytes = message.items, message.bytes
            if message.is_closing:
                self._scheduler.close_generator(task, time.monotonic())
            self._scheduler.resume(task)


def _value(payload: Payload, tensors: Tensors) -> list[Any]:
    if isinstance(tensors, errors.OpError):
        raise tensors
    return payloads.detach(payload, tensors)


def pickled_error(error: BaseException) -> bytes:
    try:
        pickle.loads(data := pickle.dumps(error))
    except Exception:
        return pickle.dumps(errors.UnknownError(f"{type(error).__name__}: {error}"))
    return data
