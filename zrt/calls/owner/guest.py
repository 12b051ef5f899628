"""An executor in a process other than its client. It asks the runtime there to do everything."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import pickle
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from zrt.calls import protocol
from zrt.calls.deadline import Deadline
from zrt.calls.mailbox import Mailbox
from zrt.calls.memory.readings import Reading, Readings
from zrt.calls.owner import base, messages
from zrt.calls.owner.base import NO_TASKS, ActorRef, Owner
from zrt.calls.owner.guests import pickled_error
from zrt.calls.owner.table import receive_value
from zrt.calls.packer import Packer
from zrt.calls.scheduling.tasks import Action, Kept, Result, Settings, Task
from zrt.framework import errors
from zrt.framework.dtypes import Array
from zrt.transport.endpoint import Address, Endpoint, Envelope
from zrt.transport.remote import Undelivered
from zrt.values import packing, payloads

_MAX_LISTED = 64  # tasks in one `Wait`
_REPORT_ITEMS = 16
_DROP_SECONDS = 0.01  # drops are gathered for this long


class Host(Protocol):
    """The interpreter whose tasks use their own executor."""

    address: Address
    packer: Packer

    def current_task(self) -> int: ...
    def begin_wait(self) -> int:
        """Give back the rest of the running batch. Gives its number."""

    def can_run_in_place(self) -> bool: ...
    def run_in_place(self, batch: protocol.RunTasks, envelope: Envelope) -> None: ...
    def unpack(self, value: list[Any]) -> Any: ...


class Guest(Owner):
    is_guest = True

    def __init__(self, locator: protocol.Locator, endpoint: Endpoint, host: Host | None) -> None:
        super().__init__()
        self.id, self.locator, self.places = locator.owner, locator, locator.places
        self.packer = host.packer if host else Packer(self_contained=True)
        self.readings = Readings(locator.limit)
        self.new_id = itertools.count((int.from_bytes(os.urandom(8)) >> 3) + (1 << 61)).__next__
        self._endpoint, self._runtime, self._host = endpoint, locator.address, host
        self._failure: errors.OpError | None = None
        self._held: dict[int, weakref.ref[Any]] = {}
        # A value may outlive its task, as in `map`, and then it holds that task's id too.
        self._kept: weakref.WeakValueDictionary[int, Kept] = weakref.WeakValueDictionary()
        self._dropped: collections.deque[int] = collections.deque()
        self._is_dropping = False
        self._watched: set[Task] = set()  # kept alive for their watchers
        self._expected: collections.deque[Task] = collections.deque()
        self._expected_in = 0  # a batch
        self._replies: dict[int, bool] = {}
        self._stacks: dict[int, str] = {}
        self._offers: dict[int, collections.deque[Envelope]] = {}  # by wait
        inbox = endpoint.inbox(f"guest-{self.new_id():x}", messages.ToGuest)
        self._address = inbox.address
        self._mailbox = Mailbox(inbox, self._on_message, lambda: None)
        self._mailbox.start()
        gone = errors.UnavailableError("The executor has been shut down, or its program has ended.")
        endpoint.on_undelivered(self._on_undelivered)
        endpoint.watch(self._runtime, lambda: self._mailbox.post(lambda: self._fail(gone)))
        self._send(messages.Join(self._address, host.address if host else ""))

    def _send(self, message: messages.FromGuest, tensors: Sequence[Array] = ()) -> None:
        if self._failure is None and not self.is_inherited:
            self._endpoint.send(self._runtime, message, tensors)

    # Holding

    def _hold(self, named: Task | ActorRef) -> None:
        id = named.id
        self._held[id] = weakref.ref(named, lambda _: self._drop_soon(id))

    def _keep(self, id: int) -> Kept:
        if (kept := self._kept.get(id)) is None:
            kept = self._kept[id] = Kept(self._runtime, id)
            weakref.finalize(kept, self._drop_soon, id).atexit = False
        return kept

    def _drop_soon(self, id: int) -> None:
        self._dropped.append(id)
        if not self._is_dropping:
            self._is_dropping = True
            self._mailbox.after(_DROP_SECONDS, self._drop)

    def _drop(self) -> None:
        self._is_dropping = False
        with self.lock:
            ids = {self._dropped.popleft() for _ in range(len(self._dropped))}
            known = (id for id in ids if id in self._held and id not in self._kept)
            gone = [id for id in known if self._held[id]() is None]
            for id in gone:
                del self._held[id]
            self._send(messages.Drop(self._address, gone))

    def _live(self, id: int) -> Any:
        return (reference := self._held.get(id)) and reference()

    def find(self, id: int, *, is_actor: bool) -> Any:
        with self.lock:
            if (found := self._live(id)) is None:
                self._hold(found := ActorRef(id, id) if is_actor else Task(id, ""))
                self._send(messages.Hold(self._address, id, is_actor))
                if self._failure is not None and isinstance(found, Task):
                    found.finish(Result(None, self._failure))
            return found

    def ids_of(self, refs: Sequence[Any]) -> list[int]:
        return [named.id for owner, named in refs if owner == self.id]

    # Tasks

    def open(self) -> None:
        if self._failure is not None:
            raise self._failure.reworded(self._failure.message)

    def submit(self, task: Task, *, has_future: bool = False) -> None:
        tensors: list[Array] = []
        parent = self._host.current_task() if self._host else 0
        function = payloads.attach(task.function.value, tensors)
        call = task.id, task.name, parent, function, payloads.attach(task.arguments[0], tensors)
        needs = [other.id for other in task.inputs], self.ids_of(task.refs), task.settings
        kind = task.role, task.actor or 0, task.flow is not None
        with self.lock:
            self._hold(task)
            try:
                self.open()
                self._send(messages.Submit(self._address, *call, *needs, *kind), tensors)
            except errors.OpError as error:
                task.finish(Result(None, error))
        task.drop_call()
        if tensors:
            self._ask(messages.AwaitRoom(self._address, self.new_id()))

    def put(self, task: Task) -> None:
        outcome = task.outcome
        assert outcome is not None
        tensors: list[Array] = []
        value = outcome.value and payloads.attach(outcome.value, tensors)
        error = pickled_error(outcome.error) if outcome.error is not None else None
        self._hold(task)
        self._send(
            messages.Put(self._address, task.id, value, error, self.ids_of(outcome.refs)), tensors
        )
        if tensors and self._host is not None:  # so that the runtime can spill it
            outcome.value = self._keep(task.id)
        if tensors:
            self._ask(messages.AwaitRoom(self._address, self.new_id()))

    def act(self, task: Task, action: Action) -> bool:
        if task.outcome is not None or self.is_inherited:
            return action == "cancel" and task.is_cancelled
        if action == "is running":
            self.expect(task)
        return self._ask(messages.Act(self._address, self.new_id(), task.id, action))

    def act_on_all(self, tasks: list[Task], action: Action) -> None:
        """Without waiting for answers, since a dropped `map` does this on any thread."""
        for task in tasks:
            self._send(messages.Act(self._address, 0, task.id, action))

    def _ask(self, message: messages.Act | messages.CloseActor | messages.AwaitRoom) -> bool:
        self._send(message)
        self.wait_until(lambda: message.number in self._replies or self._failure)
        return self._replies.pop(message.number, False)

    def stack(self, task: Task) -> str:
        self._send(messages.Locate(self._address, number := self.new_id(), task.id))
        self.wait_until(lambda: number in self._stacks or self._failure)
        return self._stacks.pop(number, "")

    def new_actor(self, settings: Settings) -> ActorRef:
        id = self.new_id()
        self._hold(actor := ActorRef(id, id))
        self._send(messages.NewActor(self._address, id, settings))
        return actor

    def close_actor(self, actor: ActorRef, *, wait: bool) -> None:
        message = messages.CloseActor(self._address, self.new_id(), actor.id)
        self._ask(message) if wait else self._send(message)

    def took(self, task: Task) -> None:
        flow = task.flow
        assert flow is not None
        if flow.taken % _REPORT_ITEMS == 0 or flow.taken_bytes:
            self._send(messages.Took(self._address, task.id, flow.taken, flow.taken_bytes, False))

    def close_generator(self, task: Task) -> None:
        self._mailbox.post(lambda: self._send(messages.Took(self._address, task.id, 0, 0, True)))

    def unpack(self, value: list[Any]) -> Any:
        return self._host.unpack(value) if self._host else packing.unpack_compact(value)

    def note_read(self, outcome: Result, reading: Reading) -> None:
        if self._host is not None:  # which does not outlast the runtime, and can fetch it again
            outcome.value.fetched = None

    def fetch(self, kept: Kept, timeout: float | None) -> list[Any]:
        """Another thread may read it too, and drop what was fetched."""
        kept.error = None
        while (fetched := kept.fetched) is None:
            if error := kept.error or self._failure:
                raise error
            answers = kept.answers
            self._send(messages.Fetch(self._address, kept.id))
            if not self.wait_until(lambda n=answers: kept.answers > n or self._failure, timeout):  # type: ignore[misc]
                raise TimeoutError
        return fetched

    # Waiting

    def watch(self, task: Task, watcher: Callable[[Task], object]) -> None:
        with self.lock:
            super().watch(task, watcher)
            if task.outcome is None:
                self._watched.add(task)

    def expect(self, task: Task) -> None:
        if self._host is not None and not self.is_inherited:
            with self.lock:
                if (batch := self._host.begin_wait()) != self._expected_in:
                    self._expected.clear()
                    self._expected_in = batch
                if not self._expected:
                    self._expected.append(task)
                    self._expect_next()
                elif task not in self._watched:
                    self._expected.append(task)
                self._watched.add(task)

    def _expect_next(self) -> None:
        """One wait stands for them all."""
        if listed := _first_unfinished(self._expected, 1):
            self._send(
                messages.Wait(self._address, 0, self._expected_in, [listed[0].id], True, False)
            )

    def wait_for(self, task: Task, timeout: float | None) -> bool:
        return self.wait_until(
            lambda: task.outcome, timeout, collections.deque([task]), needs_all=True
        )

    def wait_until(
        self,
        condition: Callable[[], object],
        timeout: float | None = None,
        tasks: collections.deque[Task] = NO_TASKS,
        *,
        needs_all: bool = False,
    ) -> bool:
        if self.is_inherited:
            raise errors.FailedPreconditionError("This future was inherited through a fork.")
        deadline = Deadline.after(timeout and max(timeout, 0))
        while not condition():
            listed = _first_unfinished(tasks, _MAX_LISTED)
            if not listed or self._host is None:
                self._mailbox.read_until(condition, spin=False)
                return self._sleep_until(condition, deadline.remaining())
            if timeout == 0:
                self.expect(listed[0])
                return False
            if not self._wait_once(self._host, condition, deadline, listed, needs_all):
                return False
        return True

    def _wait_once(
        self,
        host: Host,
        condition: Callable[[], object],
        deadline: Deadline,
        listed: list[Task],
        needs_all: bool,
    ) -> bool:
        """Until the condition holds, or the listed tasks have ended. False at the deadline."""
        number, offers = self.new_id(), collections.deque[Envelope]()

        def is_due() -> object:
            return condition() or offers or all(task.outcome for task in listed)

        is_prompt = listed[0].actor is not None or listed[0].flow is not None
        if is_prompt:  # it needs no place of this one's, and may answer before a wait is worth it
            self._mailbox.read_until(is_due, spin=False)
            if is_due():
                return True
        is_main = threading.current_thread() is threading.main_thread()
        may_host = deadline.at is None and is_main and host.can_run_in_place()
        ids = [task.id for task in listed]
        try:
            self._offers[number] = offers
            how = needs_all, may_host, deadline.at is None and is_main
            self._send(messages.Wait(self._address, number, host.begin_wait(), ids, *how))
            while True:
                self._mailbox.read_until(is_due, spin=False)
                if not self._sleep_until(is_due, deadline.remaining()):
                    return False
                if not offers:
                    return True
                envelope = offers.popleft()
                host.run_in_place(envelope.message.batch, envelope)
        finally:
            del self._offers[number]
            self._send(messages.Resume(self._address, number))

    # Events

    def _on_message(self, envelope: Envelope) -> None:
        message = envelope.message
        with self.lock:
            if type(message) is messages.Ended:
                self._on_ended(message)
            elif type(message) is messages.Reply:
                self._replies[message.number] = message.answer
            elif type(message) is protocol.Stack:
                self._stacks[message.number] = message.text
            elif type(message) is messages.InPlace:
                self._offers.get(message.wait, collections.deque()).append(envelope)
            elif type(message) is protocol.Item:
                self._on_item(message, envelope)
            else:
                receive_value(self._kept.get(message.value), envelope)
        self.wake_waiters()

    def _on_ended(self, message: messages.Ended) -> None:
        if (task := self._live(message.task)) is None or task.outcome is not None:
            return
        value = self._keep(task.id) if isinstance(message.value, int) else message.value
        error = None
        if message.error is not None:
            error = errors.UnknownError("The task failed with an error that is unknown here.")
            with contextlib.suppress(Exception):
                error = pickle.loads(message.error)
        task.is_cancelled = message.is_cancelled
        self._finish(task, Result(value, error))

    def _finish(self, task: Task, outcome: Result) -> None:
        self._watched.discard(task)
        task.finish(outcome)
        if self._expected and self._expected[0] is task:
            self._expect_next()

    def _on_item(self, message: protocol.Item, envelope: Envelope) -> None:
        if (task := self._live(message.task)) is not None and task.outcome is None:
            try:
                task.flow.add(Result(payloads.detach(message.payload, envelope.open())))
            except errors.OpError as error:
                self.close_generator(task)
                self._finish(task, Result(None, error))

    def _on_undelivered(self, notice: Undelivered) -> None:
        if self._host is None and notice.to in (self._address, self._runtime):
            self._mailbox.post(lambda: self._fail(notice.failure.as_error()))

    def _fail(self, error: errors.OpError) -> None:
        with self.lock:
            self._failure = error
            for task in [reference() for reference in list(self._held.values())]:
                if isinstance(task, Task) and task.outcome is None:
                    self._finish(task, Result(None, error))
        self.wake_waiters()
        if self._host is None:
            base.owners.pop(self.id, None)
            self._mailbox.close()
            self._endpoint.close()

    def abandon(self) -> None:
        super().abandon()
        self._mailbox.abandon()


def _first_unfinished(tasks: collections.deque[Task], most: int) -> list[Task]:
    """It removes those that have ended from among them."""
    found: list[Task] = []
    while tasks and len(found) < most:
        if (task := tasks.popleft()).outcome is None:
            found.append(task)
    tasks.extendleft(reversed(found))
    return found
