"""The messages between an endpoint and its host's gateway."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import msgspec

from zrt.framework import interrupts
from zrt.framework.errors import CancelledError
from zrt.framework.failure import Failure
from zrt.transport.inbox import Inbox

GATEWAY_INBOX = "gateway"


class GatewayMessage(msgspec.Struct, tag=True, array_like=True, frozen=True, gc=False):
    pass


class Forward(GatewayMessage, frozen=True):
    """A message to pass on. Its tensors travel beside it."""

    sender: str
    to: list[str]
    body: msgspec.Raw
    tag: int | None = None
    compress: bool = False


class CancelSends(GatewayMessage, frozen=True):
    """Send no more of the tensors of these messages."""

    sender: str
    tag: int | None


class Watch(GatewayMessage, frozen=True):
    address: str
    reply_to: str


class PeerGone(GatewayMessage, frozen=True):
    """The answer to `Watch`."""

    address: str


class Undelivered(GatewayMessage, frozen=True):
    """A notice that a message was dropped, although its inbox is there.

    Every process passes it on once over the connections that it has, so that it reaches the client
    that waits for the message, whichever process is short of descriptors or socket files.
    """

    id: int
    sender: str  # the first inbox of the endpoint that dropped it
    to: str
    tag: int | None
    failure: Failure


class Quit(GatewayMessage, frozen=True):
    pass


ToGateway: TypeAlias = Forward | CancelSends | Watch | PeerGone | Undelivered | Quit


def tag_number(tag: Hashable) -> int | None:
    return tag if tag is None or type(tag) is int else hash(tag)


def as_body(message: msgspec.Struct | msgspec.Raw) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(message))


class RemoteWatches:
    """An endpoint's watches on other hosts' inboxes. The gateway reports to `inbox`."""

    def __init__(self, inbox: Inbox, call_soon: Callable[[Callable[[], None]], Any]) -> None:
        self.address = inbox.address
        self._call_soon = call_soon
        self._lock = interrupts.RLock()
        self._callbacks: dict[str, list[Callable[[], None]]] = {}
        self._has_gateway = True
        self.thread = interrupts.start_thread("zrt-watches", self._listen, inbox)

    def add(self, address: str, on_gone: Callable[[], None]) -> None:
        with self._lock:
            self._callbacks.setdefault(address, []).append(on_gone)
        if not self._has_gateway:
            self._fire(address)

    def lose_gateway(self) -> None:
        self._has_gateway = False
        for address in list(self._callbacks):
            self._fire(address)

    def _fire(self, address: str) -> None:
        with self._lock:
            callbacks = self._callbacks.pop(address, [])
        for callback in callbacks:
            self._call_soon(callback)

    def _listen(self, inbox: Inbox) -> None:
        with contextlib.suppress(CancelledError):
            while envelope := inbox.receive():
                self._fire(envelope.message.address)
