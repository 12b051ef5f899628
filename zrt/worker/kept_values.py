"""Results of an executor's tasks that stay on this host until a task or their owner needs them."""

from __future__ import annotations

import collections

import msgspec

from zrt.calls import protocol
from zrt.framework import errors
from zrt.framework.dtypes import Array
from zrt.framework.failure import Failure
from zrt.transport.endpoint import Endpoint, Envelope

_CLOSED_OWNERS_REMEMBERED = 1024  # their interpreters may still be sending


class KeptValues:
    """A worker holds them, so they outlast the interpreter that made them."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._values: dict[int, dict[int, list[Array]]] = {}  # by owner, then by id
        self._closed: collections.deque[int] = collections.deque(maxlen=_CLOSED_OWNERS_REMEMBERED)

    def __len__(self) -> int:
        return sum(map(len, self._values.values()))

    def keep(self, message: protocol.Keep, envelope: Envelope) -> None:
        finished = message.finished
        if message.owner in self._closed:
            return
        try:
            self._values.setdefault(message.owner, {})[message.value] = envelope.open()
        except errors.OpError as error:
            lost = {"payload": None, "failure": Failure.of(error)}
            finished.outcomes[-1] = msgspec.structs.replace(finished.outcomes[-1], **lost)
        self._endpoint.send(message.reply_to, finished)

    def push(self, message: protocol.Push, _: Envelope) -> None:
        where = message.owner, message.value
        try:
            if (tensors := self._values.get(message.owner, {}).get(message.value)) is None:
                raise errors.UnavailableError("A future's value is no longer on its worker.")
            self._endpoint.send(message.to, protocol.Value(*where), tensors)
        except errors.OpError as error:
            self._endpoint.send(message.to, protocol.Value(*where, Failure.of(error)))

    def drop(self, message: protocol.DropValues, _: Envelope) -> None:
        for value in message.values:
            self._values.get(message.owner, {}).pop(value, None)

    def drop_owner(self, owner: int) -> None:
        self._closed.append(owner)
        self._values.pop(owner, None)
