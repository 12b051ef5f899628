"""The gateway, which carries all of a host's messages to and from other hosts.

A host's name says how to reach it:

    KEY@HOST:PORT    a peer, which listens there and has that public key
    OTHER+NAME       a guest: a client that has dialled the host OTHER and is reached through it

A host whose link has ended stays lost: what is sent to it is dropped, and every watch on it fires.
So no message can go missing between two that arrive. A client that connects again is a new guest.
"""

from __future__ import annotations

import base64
import contextlib
import logging
import secrets
from collections.abc import Callable
from typing import TypeAlias

import msgspec
import zmq
from msgspec.structs import replace

from zrt.framework import errors
from zrt.framework.failure import Failure
from zrt.transport import remote, wire
from zrt.transport.endpoint import Address, Endpoint, Envelope, host_of
from zrt.transport.tcp.chunking import Chunk, Credit, Reassembler, SendQueue, Transfer
from zrt.transport.tcp.network import Network, Stream

_MESSAGES_A_TURN = 64
_SLOW_TO_ALLOCATE_BYTES = 64 << 20  # Shared memory takes about a second for each GiB.
_log = logging.getLogger(__name__)


class Hello(msgspec.Struct, tag=2, array_like=True):
    version: int
    caller: str
    callee: str
    client_secret: str | None  # lets a new peer dial the others


class Close(msgspec.Struct, tag=3, array_like=True):
    reason: str


class Notice(msgspec.Struct, tag=4, array_like=True):
    undelivered: remote.Undelivered


_Frame: TypeAlias = Chunk | Credit | Hello | Close | Notice
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Frame).decode


def peer_name(url: str, server_public: str) -> str:
    key = base64.urlsafe_b64encode(server_public.encode()).decode()
    return f"{key}@{url.removeprefix('tcp://')}"


def guest_name(server: str) -> str:
    return f"{server}+{secrets.token_hex(6)}"


class _Link:
    def __init__(self, host: str, stream: Stream) -> None:
        self.host = host
        self.stream = stream
        self.send_queue = SendQueue()
        self.reassembler = Reassembler()

    def pump(self) -> None:
        for chunk in self.send_queue.chunks():
            self.stream.write(_encode(chunk))


class Gateway:
    """It owns the network. `on_lost` is told of each lost host before the watchers are.

    `on_joined` is called when a peer has dialled this one and given it the client secret.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        network: Network,
        on_lost: Callable[[str, errors.OpError], None],
        on_joined: Callable[[], object] = lambda: None,
    ) -> None:
        self._endpoint = endpoint
        self._network = network
        self._on_lost = on_lost
        self._on_joined = on_joined
        self._inbox = endpoint.inbox(remote.GATEWAY_INBOX, remote.ToGateway)
        self._host = host_of(self._inbox.address)
        self._links: dict[Stream, _Link] = {}
        self._routes: dict[str, _Link] = {}  # Two peers that dial at once have two links.
        self._lost_peers: set[str] = set()
        self._watchers: dict[Address, set[Address]] = {}
        self._running = True
        endpoint.on_undelivered(self._on_undelivered)
        # Opens the channel that notices take, while there are descriptors for it.
        self._send_quietly([self._inbox.address], remote.CancelSends("", None))

    def dial(self, host: str, url: str, server_public: str) -> None:
        """Open a link. Only a guest needs to call this, and does so before `run`."""
        stream = self._network.dial(url, server_public)
        secret = self._network.keys.client_secret
        stream.write(_encode(Hello(wire.VERSION, self._host, host, secret)))
        self._routes[host] = self._links[stream] = _Link(host, stream)

    def run(self) -> None:
        try:
            self._network.wake_on(self._inbox.fileno())
            while self._running:
                self._turn()
        finally:
            for stream in self._links:
                stream.write(_encode(Close("it has stopped")))
            self._links.clear()
            self._routes.clear()
            self._network.close()
            self._inbox.close()

    def stop(self) -> None:
        """From any thread: make `run` return."""
        self._endpoint.send(self._inbox.address, remote.Quit())

    def _turn(self) -> None:
        for _ in range(_MESSAGES_A_TURN):
            if (envelope := self._inbox.receive(0)) is None:
                break
            self._on_local_message(envelope)
        for stream, event in self._network.wait(block=envelope is None and self._running):
            if isinstance(event, errors.OpError):
                self._lose_link(stream, event)
                continue
            try:
                self._on_frame(stream, _decode(event))
            except Exception as error:
                _log.warning("Closing a link, since a message on it failed: %r", error)
                self._lose_link(stream, errors.UnavailableError(f"a message failed with {error!r}"))

    # This host's side

    def _on_undelivered(self, notice: remote.Undelivered) -> None:
        if notice.to != self._inbox.address:  # or a failure to tell would be told for ever
            self._send_quietly([self._inbox.address], notice)

    def _on_local_message(self, envelope: Envelope) -> None:
        message = envelope.message
        if isinstance(message, remote.Forward):
            try:
                transfer = Transfer(message, envelope.open())
            except errors.OpError as error:
                transfer = Transfer(message, [], Failure.of(error))
            self._route(transfer)
        elif isinstance(message, remote.Watch):
            self._watch(message)
        elif isinstance(message, remote.PeerGone):
            self._report(message.address)
        elif isinstance(message, remote.Undelivered):
            for stream in self._links:
                stream.write(_encode(Notice(message)))
        elif isinstance(message, remote.CancelSends):
            for link in self._links.values():
                link.send_queue.cancel_sends(message)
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
                forward = replace(transfer.forward, to=addresses)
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
            key, _, place = host.partition("@")
            try:
                self.dial(host, f"tcp://{place}", base64.urlsafe_b64decode(key).decode())
            except (errors.OpError, zmq.ZMQError, ValueError) as error:
                self._lost_peers.add(host)
                self._on_lost(host, errors.UnavailableError(f"it cannot be dialled: {error}"))
        return self._routes.get(host)

    # Watches

    def _watch(self, message: remote.Watch) -> None:
        address, own = message.address, self._inbox.address
        is_new = address not in self._watchers
        self._watchers.setdefault(address, set()).add(message.reply_to)
        if not is_new:
            return
        if (hop := self._next_hop(address)) == self._host:
            self._endpoint.watch(
                address, lambda: self._send_quietly([own], remote.PeerGone(address))
            )
        elif self._link_to(hop) is None:
            self._report(address)
        else:
            self._send_quietly([f"{hop}/{remote.GATEWAY_INBOX}"], remote.Watch(address, own))

    def _report(self, address: Address) -> None:
        self._send_quietly(list(self._watchers.pop(address, ())), remote.PeerGone(address))

    def _send_quietly(self, addresses: list[Address], message: remote.GatewayMessage) -> None:
        with contextlib.suppress(errors.OpError):
            self._endpoint.send(addresses, message)

    # The other hosts' side

    def _on_frame(self, stream: Stream, frame: _Frame) -> None:
        link = self._links.get(stream)
        if isinstance(frame, Close):
            self._lose_link(stream, errors.UnavailableError(frame.reason))
        elif link is None:
            self._admit(stream, frame)
        elif isinstance(frame, Chunk):
            if sum(frame.sizes) < _SLOW_TO_ALLOCATE_BYTES:
                transfer = link.reassembler.take(frame)
            else:
                with self._network.sending_heartbeats():
                    transfer = link.reassembler.take(frame)
            if (credit := link.reassembler.credit()) is not None:
                stream.write(_encode(credit))
            if transfer is not None:
                self._route(transfer)
        elif isinstance(frame, Credit):
            link.send_queue.grant(frame)
            link.pump()
        elif isinstance(frame, Notice):
            self._endpoint.announce(frame.undelivered)

    def _admit(self, stream: Stream, hello: _Frame) -> None:
        if not isinstance(hello, Hello) or hello.caller in self._lost_peers:
            self._close_with(stream, "it has marked this host as lost")
        elif hello.version != wire.VERSION:
            self._close_with(stream, f"it has protocol version {wire.VERSION}, not {hello.version}")
        elif hello.callee != self._host:
            self._close_with(stream, "another host listens there now")
        else:
            self._links[stream] = _Link(hello.caller, stream)
            self._routes.setdefault(hello.caller, self._links[stream])
            if (keys := self._network.keys).client_secret is None:
                self._network.keys = replace(keys, client_secret=hello.client_secret)
                self._on_joined()

    def _close_with(self, stream: Stream, reason: str) -> None:
        stream.write(_encode(Close(reason)))
        self._network.disconnect(stream)

    def _lose_link(self, stream: Stream, error: errors.OpError) -> None:
        if stream not in self._links:
            self._network.disconnect(stream)
            return
        host = self._links[stream].host
        for link in [link for link in self._links.values() if link.host == host]:
            del self._links[link.stream]
            self._close_with(link.stream, "it has marked this host as lost")
        del self._routes[host]
        if "+" not in host:
            self._lost_peers.add(host)
        self._on_lost(host, error)
        for address, watchers in list(self._watchers.items()):
            watchers.discard(f"{host}/{remote.GATEWAY_INBOX}")
            if self._next_hop(address) == host:
                self._report(address)
