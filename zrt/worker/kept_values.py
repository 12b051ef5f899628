"""Results of an executor's tasks that stay on this host until a task or their owner needs them."""

from __future__ import annotations

import collections
import contextlib

import msgspec

from zrt.calls import protocol
from zrt.calls.memory.entries import Entry
from zrt.calls.memory.store import Store, Usage
from zrt.framework import errors, interrupts
from zrt.framework.failure import Failure
from zrt.transport.endpoint import Endpoint, Envelope

_CLOSED_OWNERS_REMEMBERED = 1024  # their interpreters may still be sending


class _Owned:
    """One executor's values. While they are being spilled, it is not told of new ones."""

    def __init__(self, endpoint: Endpoint, limit: protocol.MemoryLimit) -> None:
        self.lock = interrupts.RLock()
        self.store = Store(limit, self.lock, self.report)
        self.entries: dict[int, Entry] = {}
        self.unreported: collections.deque[protocol.Keep] = collections.deque()
        self._endpoint = endpoint

    def report(self) -> None:
        while self.unreported and not self.store.is_full:
            message = self.unreported.popleft()
            with contextlib.suppress(errors.OpError):
                self._endpoint.send(message.reply_to, message.finished)


class KeptValues:
    """A worker holds them, so they outlast the interpreter that made them."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._owners: dict[int, _Owned] = {}
        self._closed: collections.deque[int] = collections.deque(maxlen=_CLOSED_OWNERS_REMEMBERED)

    def __len__(self) -> int:
        return sum(len(owned.entries) for owned in self._owners.values())

    def usage(self) -> Usage:
        each = [owned.store.usage() for owned in list(self._owners.values())]
        return Usage(*map(sum, zip((0, 0, 0, 0), *each, strict=True)))

    def keep(self, message: protocol.Keep, envelope: Envelope) -> None:
        outcomes = message.finished.outcomes
        if message.owner in self._closed:
            return
        if (owned := self._owners.get(message.owner)) is None:
            owned = self._owners[message.owner] = _Owned(self._endpoint, message.limit)
        with owned.lock:
            try:
                owned.entries[message.value] = owned.store.add(envelope.open())
            except errors.OpError as error:
                lost = {"payload": None, "failure": Failure.of(error)}
                outcomes[-1] = msgspec.structs.replace(outcomes[-1], **lost)
            owned.unreported.append(message)
            owned.report()

    def push(self, message: protocol.Push, _: Envelope) -> None:
        where, owned = (message.owner, message.value), self._owners.get(message.owner)
        try:
            if owned is None or (entry := owned.entries.get(message.value)) is None:
                raise errors.UnavailableError("A future's value is no longer on its worker.")
            owned.store.touch(entry)
            self._endpoint.send(message.to, protocol.Value(*where), entry.value[:])
        except errors.OpError as error:
            self._endpoint.send(message.to, protocol.Value(*where, Failure.of(error)))

    def drop(self, message: protocol.DropValues, _: Envelope) -> None:
        if owned := self._owners.get(message.owner):
            for value in message.values:
                owned.entries.pop(value, None)

    def drop_owner(self, owner: int) -> None:
        self._closed.append(owner)
        if owned := self._owners.pop(owner, None):
            owned.entries.clear()
            owned.store.close(wait=False)
