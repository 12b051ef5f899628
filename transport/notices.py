"""Spreading `Undelivered` notices over the connections that a process has open."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Callable, Hashable, Iterable

import msgspec

from zrt.framework.errors import OpError
from zrt.framework.failure import Failure
from zrt.transport.peer_watch import PeerWatcher
from zrt.transport.remote import Undelivered, tag_number

_REMEMBERED = 4096
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Undelivered).decode


class Notices:
    def __init__(self) -> None:
        self.listeners: list[Callable[[Undelivered], None]] = []
        self.sender = ""  # the address that this process's own notices carry
        self._seen: collections.deque[int] = collections.deque(maxlen=_REMEMBERED)
        self.watcher = PeerWatcher(lambda packet: self.announce(_decode(packet)))

    def report(self, messages: Iterable[tuple[str, Hashable]], error: OpError) -> None:
        """Announce that the messages with these addresses and tags were dropped."""
        failure = Failure.of(error)
        for to, tag in messages:
            self.announce(
                Undelivered(
                    int.from_bytes(os.urandom(7)), self.sender, to, tag_number(tag), failure
                )
            )

    def announce(self, notice: Undelivered) -> None:
        if notice.id not in self._seen:
            self._seen.append(notice.id)
            self.watcher.broadcast(_encode(notice))
            for listener in self.listeners:
                self.watcher.call_soon(functools.partial(listener, notice))
