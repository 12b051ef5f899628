"""A host's one way to the others.

A host's name says how to reach it:

    NAME@HOST:PORT   a peer, which listens there
    OTHER+NAME       a guest, which has dialled the host OTHER and is reached through it

A host whose link has ended is lost for good: what is sent to it is dropped, and every watch on it
fires. So no message can go missing between two that arrive.
"""

from __future__ import annotations

import contextlib
import logging
import secrets
from collections.abc import Callable
from typing import TypeAlias

import msgspec

from zrt.framework import errors
from zrt.framework.failure import Failure
from zrt.transport import remote, wire
from zrt.transport.endpoint import Address, Endpoint, Envelope, host_of
from zrt.transport.tcp.chunking import Chunk, Credit, Reassembler, SendQueue, Transfer
from zrt.transport.tcp.network import Line, Network

_LETTERS_A_TURN = 64
_log = logging.getLogger(__name__)


class Hello(msgspec.Struct, tag=2, array_like=True):
    version: int
    caller: str
    callee: str


class Farewell(msgspec.Struct, tag=3, array_like=True):
    reason: str


class Notice(msgspec.Struct, tag=4, array_like=True):
    undelivered: remote.Undelivered


_Frame: TypeAlias = Chunk | Credit | Hello | Farewell | Notice
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Frame).decode


def peer_name(url: str) -> str:
    return f"{secrets.token_hex(4)}@{url.removeprefix('tcp://')}"


def guest_name(server: str) -> str:
    return f"{server}+{secrets.token_hex(6)}"


class _Link:
    def __init__(self, host: str, line: Line) -> None:
        self.host = host
        self.line = line
        self.send_queue = SendQueue()
        self.reassembler = Reassembler()

    def pump(self) -> None:
        for chunk in self.send_queue.chunks():
            self.line.write(_encode(chunk))


class Gateway:
    """It takes over the network. `on_lost` hears of each lost host, before those who watch it."""

    def __init__(
        self, endpoint: Endpoint, network: Network, on_lost: Callable[[str, errors.OpError], None]
    ) -> None:
        self._endpoint = endpoint
        self._network = network
        self._on_lost = on_lost
        self._inbox = endpoint.inbox(remote.GATEWAY_INBOX, remote.ToGateway)
        self._host = host_of(self._inbox.address)
        self._links: dict[Line, _Link] = {}
        self._routes: dict[str, _Link] = {}  # Two peers that dial at once have two links.
        self._lost_peers: set[str] = set()
        self._watchers: dict[Address, set[Address]] = {}
        self._running = True
        endpoint.on_undelivered(self._on_undelivered)
        # Opens the channel that notices take, while there are descriptors for it.
        self._tell([self._inbox.address], remote.CancelSends("", None))

    def dial(self, host: str, url: str) -> None:
        """Open a link. Only a guest needs to call this, and does so before `run`."""
        line = self._network.dial(url)
        line.write(_encode(Hello(wire.VERSION, self._host, host)))
        self._routes[host] = self._links[line] = _Link(host, line)

    def run(self) -> None:
        try:
            self._network.wake_on(self._inbox.fileno())
            while self._running:
                self._turn()
        finally:
            for line in self._links:
                line.write(_encode(Farewell("it has stopped")))
            self._links.clear()
            self._routes.clear()
            self._network.close()
            self._inbox.close()

    def stop(self) -> None:
        """From any thread: make `run` return."""
        self._endpoint.send(self._inbox.address, remote.Quit())

    def _turn(self) -> None:
        for _ in range(_LETTERS_A_TURN):
            if (envelope := self._inbox.receive(0)) is None:
                break
            self._obey(envelope)
        for line, event in self._network.wait(block=envelope is None and self._running):
            if isinstance(event, errors.OpError):
                self._cut(line, event)
                continue
            try:
                self._hear(line, _decode(event))
            except Exception as error:
                _log.warning("Cutting a link, since a message on it failed: %r", error)
                self._cut(line, errors.UnavailableError(f"a message failed with {error!r}"))

    # This host's side

    def _on_undelivered(self, notice: remote.Undelivered) -> None:
        if notice.to != self._inbox.address:  # or a failure to tell would be told for ever
            self._tell([self._inbox.address], notice)

    def _obey(self, envelope: Envelope) -> None:
        order = envelope.message
        if isinstance(order, remote.Forward):
            try:
                transfer = Transfer(order, envelope.open())
            except errors.OpError as error:
                transfer = Transfer(order, [], Failure.of(error))
            self._route(transfer)
        elif isinstance(order, remote.Watch):
            self._watch(order)
        elif isinstance(order, remote.PeerGone):
            self._report(order.address)
        elif isinstance(order, remote.Undelivered):
            for line in self._links:
                line.write(_encode(Notice(order)))
        elif isinstance(order, remote.CancelSends):
            for link in self._links.values():
                link.send_queue.cancel_sends(order)
        else:
            self._running = False

    def _route(self, transfer: Transfer) -> None:
        by_hop: dict[str, list[Address]] = {}
        for address in transfer.forward.to:
            by_hop.setdefault(self._next_hop(address), []).append(address)
        for hop, addresses in by_hop.items():
            if hop == self._host:
                self._deliver(addresses, transfer)
            elif (link := self._link_to(hop)) is not None:
                forward = msgspec.structs.replace(transfer.forward, to=addresses)
                try:
                    link.send_queue.add(Transfer(forward, transfer.tensors, transfer.failure))
                except errors.OpError as error:
                    link.send_queue.add(Transfer(forward, [], Failure.of(error)))
                link.pump()

    def _deliver(self, addresses: list[Address], transfer: Transfer) -> None:
        body, failure = transfer.forward.body, transfer.failure
        if failure is None:
            try:
                self._endpoint.send(addresses, body, transfer.tensors, tag=transfer.forward.tag)
                return
            except errors.OpError as error:
                failure = Failure.of(error)
        self._endpoint.send_failure(addresses, body, failure)

    def _next_hop(self, address: Address) -> str:
        host = host_of(address)
        own_server, is_guest, _ = self._host.partition("+")
        if host == self._host:
            return host
        if is_guest:
            return own_server
        server = host.partition("+")[0]
        return host if server == self._host else server

    def _link_to(self, host: str) -> _Link | None:
        is_peer = "@" in host and "+" not in host
        if is_peer and host not in self._routes and host not in self._lost_peers:
            self.dial(host, f"tcp://{host.partition('@')[2]}")
        return self._routes.get(host)

    # Watches

    def _watch(self, order: remote.Watch) -> None:
        address, own = order.address, self._inbox.address
        is_new = address not in self._watchers
        self._watchers.setdefault(address, set()).add(order.reply_to)
        if not is_new:
            return
        if (hop := self._next_hop(address)) == self._host:
            self._endpoint.watch(address, lambda: self._tell([own], remote.PeerGone(address)))
        elif self._link_to(hop) is None:
            self._report(address)
        else:
            self._tell([f"{hop}/{remote.GATEWAY_INBOX}"], remote.Watch(address, own))

    def _report(self, address: Address) -> None:
        self._tell(list(self._watchers.pop(address, ())), remote.PeerGone(address))

    def _tell(self, addresses: list[Address], order: remote.GatewayMessage) -> None:
        with contextlib.suppress(errors.OpError):
            self._endpoint.send(addresses, order)

    # The other hosts' side

    def _hear(self, line: Line, frame: _Frame) -> None:
        link = self._links.get(line)
        if isinstance(frame, Farewell):
            self._cut(line, errors.UnavailableError(frame.reason))
        elif link is None:
            self._admit(line, frame)
        elif isinstance(frame, Chunk):
            transfer = link.reassembler.take(frame)
            if (credit := link.reassembler.credit()) is not None:
                line.write(_encode(credit))
            if transfer is not None:
                self._route(transfer)
        elif isinstance(frame, Credit):
            link.send_queue.grant(frame)
            link.pump()
        elif isinstance(frame, Notice):
            self._endpoint.announce(frame.undelivered)

    def _admit(self, line: Line, hello: _Frame) -> None:
        if not isinstance(hello, Hello) or hello.caller in self._lost_peers:
            self._dismiss(line, "it has given this host up")
        elif hello.version != wire.VERSION:
            self._dismiss(line, f"it has protocol version {wire.VERSION}, not {hello.version}")
        elif hello.callee != self._host:
            self._dismiss(line, "another host listens there now")
        else:
            self._links[line] = _Link(hello.caller, line)
            self._routes.setdefault(hello.caller, self._links[line])

    def _dismiss(self, line: Line, reason: str) -> None:
        line.write(_encode(Farewell(reason)))
        self._network.hang_up(line)

    def _cut(self, line: Line, error: errors.OpError) -> None:
        if line not in self._links:
            self._network.hang_up(line)
            return
        host = self._links[line].host
        for link in [link for link in self._links.values() if link.host == host]:
            del self._links[link.line]
            self._dismiss(link.line, "it has given this host up")
        del self._routes[host]
        if "+" not in host:
            self._lost_peers.add(host)
        self._on_lost(host, error)
        for address, watchers in list(self._watchers.items()):
            watchers.discard(f"{host}/{remote.GATEWAY_INBOX}")
            if self._next_hop(address) == host:
                self._report(address)
