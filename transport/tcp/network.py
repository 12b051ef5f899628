"""TCP connections between gateways: encrypted, checked by key, and never silently made again."""

from __future__ import annotations

import dataclasses
import hmac
import math
import socket
import sys
import time
from collections.abc import Iterator
from typing import Any, Self, TypeAlias
from urllib.parse import urlsplit

import msgspec
import zmq
from zmq.utils import z85

from zrt.framework import errors
from zrt.transport import socket_limits
from zrt.transport.tcp.chunking import CHUNK_BYTES

LOSS_SECONDS = 10  # A peer that is silent, or never answers, is given up within this time.
_BEAT_SECONDS = 1
_SILENCE_SECONDS = LOSS_SECONDS - 2 * _BEAT_SECONDS
_MAX_FRAME_BYTES = 4 * CHUNK_BYTES
_FRAMES_A_TURN = 16
_FAREWELL_MILLISECONDS = 300
_NO_WAIT, _READABLE = int(zmq.DONTWAIT), int(zmq.POLLIN)
_MORE = _NO_WAIT | int(zmq.SNDMORE)
_KEY_CHECKS = "inproc://zeromq.zap.01"

Socket: TypeAlias = zmq.Socket[bytes]


class Keys(msgspec.Struct, frozen=True):
    """A cluster's two CURVE key pairs, in Z85. A client does not get the server's secret."""

    server_public: str
    client_public: str
    client_secret: str
    server_secret: str | None = None

    @classmethod
    def generate(cls) -> Self:
        server, client = ([key.decode() for key in zmq.curve_keypair()] for _ in range(2))
        return cls(server[0], client[0], client[1], server[1])

    def __repr__(self) -> str:
        return "Keys(...)"


def split_url(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port is not None and url == f"tcp://{parts.netloc}":
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise errors.InvalidArgumentError(f"{url!r} is not of the form tcp://HOST:PORT.")


def join_url(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


@dataclasses.dataclass(eq=False, slots=True)
class Line:
    """One connection. Either it was accepted and has a routing id, or it was dialled."""

    socket: Socket
    routing_id: bytes | None = None
    monitor: Socket | None = None
    answer_by: float = math.inf
    is_open: bool = True

    def write(self, frame: bytes) -> bool:
        """Queue a frame. False if the connection has ended, which `Network.wait` reports."""
        try:
            if self.routing_id is not None:
                self.socket.send(self.routing_id, _MORE)
            self.socket.send(frame, _NO_WAIT)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                raise
            return False
        return True


Event: TypeAlias = tuple[Line, memoryview | errors.OpError]


class Network:
    """One thread at a time may use it. Heartbeats are ZeroMQ's, and need no Python code to run."""

    def __init__(self, keys: Keys) -> None:
        socket_limits.require_descriptors(socket_limits.TO_START)
        self._keys = keys
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, self._context.get(zmq.SOCKET_LIMIT))
        self._poller = zmq.Poller()
        self._doorman: Socket | None = None
        self._listeners: list[Socket] = []
        self._accepted: dict[tuple[Socket, bytes], Line] = {}
        self._dialled: dict[Socket, Line] = {}  # by its socket, and by its monitor
        self._next_round = 0.0

    def listen(self, url: str) -> int:
        """Accept the holders of the client key. Gives the port, which for 0 is a free one."""
        host, port = split_url(url)
        if self._doorman is None:
            # With no one to ask, CURVE admits any client that knows the server's public key.
            self._doorman = self._context.socket(zmq.REP)
            self._doorman.bind(_KEY_CHECKS)
            self._poller.register(self._doorman, _READABLE)
        listener = self._socket(zmq.ROUTER, host)
        self._listeners.append(listener)
        listener.set(zmq.ROUTER_MANDATORY, 1)
        listener.set(zmq.CURVE_SERVER, 1)
        listener.set_string(zmq.CURVE_SECRETKEY, self._keys.server_secret or "")
        try:
            listener.bind(join_url(host if ":" in host else socket.gethostbyname(host), port))
        except (zmq.ZMQError, OSError, UnicodeError) as error:
            raise errors.UnavailableError(f"Cannot listen on {url}: {error}.") from None
        return split_url(listener.get_string(zmq.LAST_ENDPOINT))[1]

    def dial(self, url: str) -> Line:
        """Start to connect. The line can be written to at once."""
        dealer = self._socket(zmq.DEALER, split_url(url)[0])
        dealer.set(zmq.RECONNECT_IVL, -1)
        dealer.set_string(zmq.CURVE_SERVERKEY, self._keys.server_public)
        dealer.set_string(zmq.CURVE_PUBLICKEY, self._keys.client_public)
        dealer.set_string(zmq.CURVE_SECRETKEY, self._keys.client_secret)
        monitor = dealer.get_monitor_socket()
        self._poller.register(monitor, _READABLE)
        line = Line(dealer, None, monitor, time.monotonic() + _SILENCE_SECONDS)
        self._dialled[dealer] = self._dialled[monitor] = line
        try:
            dealer.connect(url)
        except zmq.ZMQError as error:
            self.hang_up(line)
            raise errors.InvalidArgumentError(f"Cannot connect to {url}: {error}.") from None
        return line

    def hang_up(self, line: Line) -> None:
        """Forget a line. An accepted one stays connected until its peer closes it."""
        line.is_open = False
        if line.routing_id is not None:
            del self._accepted[line.socket, line.routing_id]
        elif line.monitor is not None:
            line.socket.disable_monitor()
            for end in (line.monitor, line.socket):
                del self._dialled[end]
                self._poller.unregister(end)
            line.monitor.close(0)
            line.socket.close(_FAREWELL_MILLISECONDS if line.answer_by == math.inf else 0)

    def wake_on(self, descriptor: int) -> None:
        self._poller.register(descriptor, _READABLE)

    def wait(self, *, block: bool) -> Iterator[Event]:
        """The frames that have come, and the lines that have ended, which must be hung up."""
        timeout = max(self._next_round - time.monotonic(), 0) if block else 0
        ready = self._poller.poll(math.ceil(1000 * timeout))
        for end, _ in ready:
            if self._doorman is not None and end is self._doorman:
                self._check_key(end)
            elif end in self._listeners:
                yield from self._read_accepted(end)
            elif (line := self._dialled.get(end)) is not None:
                yield from self._read_dialled(line, end is line.monitor)
        if (now := time.monotonic()) >= self._next_round:
            self._next_round = now + _BEAT_SECONDS
            yield from self._make_round(now)

    def close(self) -> None:
        for line in set(self._dialled.values()):
            self.hang_up(line)
        for listener in self._listeners:
            listener.close(_FAREWELL_MILLISECONDS)
        self._context.destroy(linger=0)

    def _socket(self, kind: int, host: str) -> Socket:
        end = self._context.socket(kind)
        options = {
            zmq.IPV6: int(":" in host),
            zmq.LINGER: 0,  # Or what a broken connection left unsent would be kept for ever.
            zmq.SNDHWM: 0,  # Credit bounds the queues.
            zmq.RCVHWM: 0,
            zmq.MAXMSGSIZE: _MAX_FRAME_BYTES,
            zmq.HEARTBEAT_IVL: 1000 * _BEAT_SECONDS,
            zmq.HEARTBEAT_TIMEOUT: 1000 * _SILENCE_SECONDS,
        }
        for option, value in options.items():
            end.set(option, value)
        self._poller.register(end, _READABLE)
        return end

    def _check_key(self, doorman: Socket) -> None:
        version, request, _, _, _, mechanism, *credentials = doorman.recv_multipart()
        expected = z85.decode(self._keys.client_public.encode())
        admitted = mechanism == b"CURVE" and hmac.compare_digest(credentials[0], expected)
        doorman.send_multipart([version, request, b"200" if admitted else b"400", b"", b"", b""])

    def _read_accepted(self, listener: Socket) -> Iterator[Event]:
        for _ in range(_FRAMES_A_TURN):
            if not _has_frame(listener):
                return
            routing_id, frame = listener.recv(), listener.recv(copy=False).buffer
            if frame:
                if (line := self._accepted.get((listener, routing_id))) is None:
                    line = self._accepted[listener, routing_id] = Line(listener, routing_id)
                yield line, frame

    def _read_dialled(self, line: Line, has_news: bool) -> Iterator[Event]:
        turns = sys.maxsize if has_news else _FRAMES_A_TURN  # All that came before the end.
        while (turns := turns - 1) >= 0 and line.is_open and _has_frame(line.socket):
            if frame := line.socket.recv(copy=False).buffer:
                yield line, frame
        while has_news and line.is_open and line.monitor and _has_frame(line.monitor):
            event = int.from_bytes(line.monitor.recv_multipart()[0][:2], sys.byteorder)
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                line.answer_by = math.inf
            elif (error := _ENDINGS.get(event)) is not None:
                yield line, error()

    def _make_round(self, now: float) -> Iterator[Event]:
        # A listener is not told which peer has left, but it cannot write to one that has.
        for line in list(self._accepted.values()):
            if line.is_open and not line.write(b""):
                yield line, _broken()
        for line in set(self._dialled.values()):
            if line.is_open and line.answer_by < now:
                yield line, errors.UnavailableError(f"it gave no answer in {_SILENCE_SECONDS} s")


def _has_frame(end: Socket) -> bool:
    events: Any = end.get(zmq.EVENTS)
    return bool(events & _READABLE)


def _broken() -> errors.OpError:
    return errors.UnavailableError(f"the link was closed, or was silent for {_SILENCE_SECONDS} s")


def _refused() -> errors.OpError:
    return errors.UnauthenticatedError("it does not accept the keys, or is not a zrt server")


_ENDINGS = {
    int(zmq.EVENT_CLOSED): lambda: errors.UnavailableError("nothing accepts a connection there"),
    int(zmq.EVENT_DISCONNECTED): _broken,
    int(zmq.EVENT_HANDSHAKE_FAILED_AUTH): _refused,
    int(zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL): _refused,
    int(zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL): _refused,
}
