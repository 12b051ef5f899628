"""A runtime's values and actors by id, so that any process can name them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from zrt.calls import protocol
from zrt.calls.memory.store import Store
from zrt.calls.owner.base import ActorRef
from zrt.calls.scheduling.tasks import Kept, Process, Result, Task
from zrt.framework import errors
from zrt.transport.endpoint import Address, Envelope


class Table:
    """It keeps nothing alive: futures, handles, guests and the values that name them do that."""

    def __init__(self, owner: int, notify: Callable[[Address, Any], None], memory: Store) -> None:
        self.memory = memory
        self.named: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.kept: weakref.WeakValueDictionary[int, Kept] = weakref.WeakValueDictionary()
        self._owner = owner
        self._notify = notify

    def task(self, id: int) -> Task:
        if (found := self.named.get(id)) is None:
            error = errors.FailedPreconditionError("The future's value has been freed.")
            return Task(id, "", outcome=Result(None, error))
        assert isinstance(found, Task)
        return found

    def actor(self, id: int) -> ActorRef:
        if (found := self.named.get(id)) is None:
            found = ActorRef(id, process := Process("", is_actor=True))
            process.failure = Result(None, errors.FailedPreconditionError("The actor is closed."))
        assert isinstance(found, ActorRef)
        return found

    def share(self, ids: Iterable[int]) -> tuple[Task | ActorRef, ...]:
        """Those that a value names."""
        found = tuple(filter(None, map(self.named.get, ids)))
        for one in found:
            one.is_shared = True
        return found

    def keep(self, worker: Address, id: int) -> Kept:
        """A worker on another host has the value."""
        kept = self.kept[id] = Kept(worker, id)
        drop = protocol.DropValues(self._owner, [id])
        weakref.finalize(kept, self._notify, worker, drop).atexit = False
        return kept

    def receive(self, envelope: Envelope) -> None:
        """The answer to a `push` to this process."""
        kept = self.kept.get(envelope.message.value)
        receive_value(kept, envelope)
        if kept is not None and kept.fetched is not None:
            kept.entry = self.memory.add(kept.fetched, may_refuse=False)

    def push(self, kept: Kept, to: Address) -> None:
        self._notify(kept.holder, protocol.Push(self._owner, kept.id, to))


def receive_value(kept: Kept | None, envelope: Envelope) -> None:
    if kept is None:
        envelope.discard()
        return
    if (failure := envelope.message.failure) is not None:
        kept.error = failure.as_error()
    else:
        try:
            kept.fetched = envelope.open()
        except errors.OpError as error:
            kept.error = error
    kept.answers += 1


def lost_value(cause: str) -> errors.OpError:
    return errors.UnavailableError(f"The value of a future was lost. {cause}")
