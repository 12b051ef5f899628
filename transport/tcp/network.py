"""TCP connections between gateways: encrypted, authenticated, and never silently reopened."""

from __future__ import annotations

import contextlib
import dataclasses
import hmac
import math
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, Self, TypeAlias
from urllib.parse import urlsplit

import msgspec
import zmq
from zmq.utils import z85

from zrt.framework import errors
from zrt.transport import socket_limits

LOSS_SECONDS = 10  # A peer that is silent, or never answers, counts as gone within this time.
_BEAT_SECONDS = 1
_SILENCE_SECONDS = LOSS_SECONDS - 2 * _BEAT_SECONDS
_MAX_FRAME_BYTES = 4 << 20
_FRAMES_A_TURN = 16
_LINGER_MILLISECONDS = 300
_NO_WAIT, _READABLE = int(zmq.DONTWAIT), int(zmq.POLLIN)
_MORE = _NO_WAIT | int(zmq.SNDMORE)
_ZAP_ADDRESS = "inproc://zeromq.zap.01"

Socket: TypeAlias = zmq.Socket[bytes]


class Keys(msgspec.Struct, frozen=True):
    """CURVE keys in Z85. A gateway has its own server pair, and all share one client pair.

    A client has no server secret. A node has no client secret until another gateway dials it.
    """

    server_public: str
    client_public: str
    client_secret: str | None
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
class Stream:
    """One TCP connection. Either it was accepted and has a routing id, or it was dialled."""

    socket: Socket
    routing_id: bytes | None = None
    monitor: Socket | None = None
    answer_by: float = math.inf
    is_established: bool = False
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


Event: TypeAlias = tuple[Stream, memoryview | errors.OpError]


class Network:
    """One thread at a time may use it. Heartbeats are ZeroMQ's, and need no Python code to run."""

    def __init__(self, keys: Keys) -> None:
        socket_limits.require_descriptors(socket_limits.TO_START)
        self.keys = keys
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, self._context.get(zmq.SOCKET_LIMIT))
        self._poller = zmq.Poller()
        self._authenticator: Socket | None = None
        self._listeners: list[Socket] = []
        self._accepted: dict[tuple[Socket, bytes], Stream] = {}
        self._dialled: dict[Socket, Stream] = {}  # by its socket, and by its monitor
        self._next_check = 0.0
        self._awake_at = _boot_time()
        self._was_paused = False

    def listen(self, url: str) -> int:
        """Accept the holders of the client key. Gives the port, which for 0 is a free one."""
        host, port = split_url(url)
        if self._authenticator is None:
            # With no authenticator, CURVE admits any client that knows the server's public key.
            self._authenticator = self._context.socket(zmq.REP)
            self._authenticator.bind(_ZAP_ADDRESS)
            self._poller.register(self._authenticator, _READABLE)
        listener = self._socket(zmq.ROUTER, host)
        self._listeners.append(listener)
        listener.set(zmq.ROUTER_MANDATORY, 1)
        listener.set(zmq.CURVE_SERVER, 1)
        listener.set_string(zmq.CURVE_SECRETKEY, self.keys.server_secret or "")
        try:
            listener.bind(join_url(host if ":" in host else socket.gethostbyname(host), port))
        except (zmq.ZMQError, OSError, UnicodeError) as error:
            raise errors.UnavailableError(f"Cannot listen on {url}: {error}.") from None
        return split_url(listener.get_string(zmq.LAST_ENDPOINT))[1]

    def dial(self, url: str, server_public: str) -> Stream:
        """Start to connect. The stream can be written to at once."""
        dealer = self._socket(zmq.DEALER, split_url(url)[0])
        dealer.set(zmq.RECONNECT_IVL, -1)
        dealer.set_string(zmq.CURVE_SERVERKEY, server_public)
        dealer.set_string(zmq.CURVE_PUBLICKEY, self.keys.client_public)
        dealer.set_string(zmq.CURVE_SECRETKEY, self.keys.client_secret or "")
        monitor = dealer.get_monitor_socket()
        self._poller.register(monitor, _READABLE)
        stream = Stream(dealer, None, monitor, time.monotonic() + _SILENCE_SECONDS)
        self._dialled[dealer] = self._dialled[monitor] = stream
        try:
            dealer.connect(url)
        except zmq.ZMQError as error:
            self.disconnect(stream)
            raise errors.InvalidArgumentError(f"Cannot connect to {url}: {error}.") from None
        return stream

    def disconnect(self, stream: Stream) -> None:
        """Forget a stream. An accepted one stays connected until its peer closes it."""
        stream.is_open = False
        if stream.routing_id is not None:
            del self._accepted[stream.socket, stream.routing_id]
        elif stream.monitor is not None:
            stream.socket.disable_monitor()
            for end in (stream.monitor, stream.socket):
                del self._dialled[end]
                self._poller.unregister(end)
            stream.monitor.close(0)
            stream.socket.close(_LINGER_MILLISECONDS if stream.is_established else 0)

    def wake_on(self, descriptor: int) -> None:
        self._poller.register(descriptor, _READABLE)

    def wait(self, *, block: bool) -> Iterator[Event]:
        """The frames that have come, and the streams that have ended and need `disconnect`."""
        timeout = max(self._next_check - time.monotonic(), 0) if block else 0
        ready = self._poller.poll(math.ceil(1000 * timeout))
        self._was_paused, self._awake_at = self.was_paused(), _boot_time()
        for end, _ in ready:
            if self._authenticator is not None and end is self._authenticator:
                self._check_key(end)
            elif end in self._listeners:
                yield from self._read_accepted(end)
            elif (stream := self._dialled.get(end)) is not None:
                yield from self._read_dialled(stream, end is stream.monitor)
        if (now := time.monotonic()) >= self._next_check:
            self._next_check = now + _BEAT_SECONDS
            yield from self._check_peers(now)

    @contextlib.contextmanager
    def sending_heartbeats(self) -> Iterator[None]:
        """For slow work between two waits. The block must not use the network: a thread does."""
        streams, done = list(self._accepted.values()), threading.Event()

        def beat() -> None:
            while not done.wait(_BEAT_SECONDS):
                for stream in streams:
                    stream.write(b"")

        thread = threading.Thread(target=beat, name="zrt-heartbeats")
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def was_paused(self) -> bool:
        """From any thread: whether `wait` was ever held up for long enough to lose a connection."""
        return self._was_paused or _boot_time() > self._awake_at + _SILENCE_SECONDS / 2

    def forget_pause(self) -> None:
        self._was_paused = False

    def close(self) -> None:
        for stream in set(self._dialled.values()):
            self.disconnect(stream)
        for listener in self._listeners:
            listener.close(_LINGER_MILLISECONDS)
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

    def _check_key(self, authenticator: Socket) -> None:
        version, request, _, _, _, mechanism, *credentials = authenticator.recv_multipart()
        expected = z85.decode(self.keys.client_public.encode())
        admitted = mechanism == b"CURVE" and hmac.compare_digest(credentials[0], expected)
        authenticator.send_multipart(
            [version, request, b"200" if admitted else b"400", b"", b"", b""]
        )

    def _read_accepted(self, listener: Socket) -> Iterator[Event]:
        for _ in range(_FRAMES_A_TURN):
            if not _has_frame(listener):
                return
            routing_id, frame = listener.recv(), listener.recv(copy=False).buffer
            if frame:
                if (stream := self._accepted.get((listener, routing_id))) is None:
                    stream = self._accepted[listener, routing_id] = Stream(listener, routing_id)
                yield stream, frame

    def _read_dialled(self, stream: Stream, has_event: bool) -> Iterator[Event]:
        turns = sys.maxsize if has_event else _FRAMES_A_TURN  # All that came before the end.
        while (turns := turns - 1) >= 0 and stream.is_open and _has_frame(stream.socket):
            stream.answer_by = time.monotonic() + _SILENCE_SECONDS
            if frame := stream.socket.recv(copy=False).buffer:
                yield stream, frame
        while has_event and stream.is_open and stream.monitor and _has_frame(stream.monitor):
            event = int.from_bytes(stream.monitor.recv_multipart()[0][:2], sys.byteorder)
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                stream.is_established = True
            elif (error := _ENDINGS.get(event)) is not None:
                yield stream, error()

    def _check_peers(self, now: float) -> Iterator[Event]:
        # A listener is not told which peer has left, but it cannot write to one that has.
        for stream in list(self._accepted.values()):
            if stream.is_open and not stream.write(b""):
                yield stream, _broken()
        # libzmq sends no heartbeat, and so misses none, while its writes are blocked.
        for stream in set(self._dialled.values()):
            if stream.is_open and stream.answer_by < now and not _has_frame(stream.socket):
                yield stream, errors.UnavailableError(f"it gave no answer in {_SILENCE_SECONDS} s")


def _boot_time() -> float:
    """Unlike the monotonic clock, this one runs while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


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
