"""Plain Unix sockets beside ZeroMQ's, for what ZeroMQ does not tell.

One listens beside each inbox, and a process connects to it before it watches that inbox or sends
to it. The connection does three things:

- The listener answers that it admits the process, or refuses it for lack of descriptors.
- The kernel ends it when the inbox closes or its process dies.
- It carries notices both ways, which therefore need no new descriptor and no socket file.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import logging
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from zrt.framework import interrupts
from zrt.transport import socket_limits

WATCH_SUFFIX = "~"  # added to the path of an inbox
_CREDENTIALS = struct.Struct("iII")
_ADMITTED, _REFUSED = b"+", b"-"
_MAX_NOTICE_BYTES = 1 << 13
_ACCEPT_RETRY_SECONDS = 0.05
_CONNECT_SECONDS = 1.0  # An admitted process is expected to take one more descriptor within this.
_log = logging.getLogger(__name__)

# A fork waits for this lock, so that the child knows of every socket and can close it.
_lock = interrupts.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Peer(NamedTuple):
    pid: int
    uid: int
    gid: int


@dataclasses.dataclass(slots=True)
class _Watch:
    path: str
    peer: Peer
    on_end: list[Callable[[Peer | None], None]] = dataclasses.field(default_factory=list)
    on_admitted: list[Callable[[], None]] = dataclasses.field(default_factory=list)
    answer: bytes | None = None


class PeerWatcher:
    """All callbacks run on its thread, with no lock held."""

    def __init__(self, on_notice: Callable[[bytes], None]) -> None:
        self._on_notice = on_notice
        self._admitted_at: collections.deque[float] = collections.deque()
        self._spare: socket.socket | None = _new_socket()  # closed to make room for a refusal
        self._listeners: dict[str, socket.socket] = {}
        self._watchers: dict[socket.socket, socket.socket] = {}  # Each with its listener.
        self._watches: dict[socket.socket, _Watch] = {}
        self._due: list[Callable[[], None]] = []
        self._closed = False
        self._wake = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._thread = interrupts.start_thread("zrt-peer-watch", self._run)

    def listen(self, path: str, prepare: Callable[[], object]) -> None:
        """Claim the path, call `prepare`, and only then show as alive."""
        with _lock, contextlib.ExitStack() as undo:
            listener = undo.enter_context(_new_socket())
            listener.bind(path)
            undo.callback(os.unlink, path)
            prepare()
            listener.listen(socket.SOMAXCONN)
            undo.pop_all()
            self._listeners[path] = listener
            self._wake_thread()

    def stop_listening(self, path: str) -> None:
        with _lock:
            if (listener := self._listeners.pop(path, None)) is not None:
                for watcher in [end for end, via in self._watchers.items() if via is listener]:
                    del self._watchers[watcher]
                    watcher.close()
                listener.close()
                self._wake_thread()

    def watch(
        self,
        path: str,
        on_end: Callable[[Peer | None], None],
        on_admitted: Callable[[], None] | None = None,
    ) -> Peer | None:
        """Who listens at the path. If nobody does, nothing is called.

        `on_end` gets the peer if it refused this process, and None if its inbox is gone.
        """
        with _lock:
            if self._closed:
                return None
            watch = next((watch for watch in self._watches.values() if watch.path == path), None)
            if watch is None:
                end = _new_socket()
                if end.connect_ex(path):
                    end.close()
                    return None
                peer = end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                watch = _Watch(path, Peer(*_CREDENTIALS.unpack(peer)))
                self._watches[end] = watch
            self._wake_thread()
            watch.on_end.append(on_end)
            if on_admitted is not None:
                (self._due if watch.answer == _ADMITTED else watch.on_admitted).append(on_admitted)
            return watch.peer

    def broadcast(self, notice: bytes) -> None:
        """Send to every connected process that has room for it."""
        with _lock:
            for end in (*self._watchers, *self._watches):
                _send(end, notice)

    def is_current_thread(self) -> bool:
        return self._thread.ident == threading.get_ident()

    def call_soon(self, callback: Callable[[], None]) -> None:
        with _lock:
            self._due.append(callback)
            self._wake_thread()

    def stop_callbacks(self) -> None:
        """Call nobody back from now on, and end the thread."""
        with _lock:
            self._wake_thread()
            self._closed = True
        if not self.is_current_thread():
            self._thread.join()

    def close(self) -> None:
        """Close every socket. The thread must have ended, as it has in a forked child."""
        with _lock:
            self._closed = True
            for end in (*self._listeners.values(), *self._watchers, *self._watches):
                end.close()
            for sockets in (self._listeners, self._watchers, self._watches):
                sockets.clear()
            self._close_spare()
            wake, self._wake = self._wake, -1
            if wake >= 0:
                os.close(wake)

    def _wake_thread(self) -> None:
        if not self._closed:
            os.eventfd_write(self._wake, 1)

    def _run(self) -> None:
        while True:
            poller = select.poll()
            with _lock:
                if self._closed:
                    return
                ends = (*self._listeners.values(), *self._watchers, *self._watches)
                by_number = {end.fileno(): end for end in ends}
                for number in (self._wake, *by_number):
                    poller.register(number, select.POLLIN)
            ready = [by_number[number] for number, _ in poller.poll() if number in by_number]
            with _lock:
                with contextlib.suppress(BlockingIOError):
                    os.eventfd_read(self._wake)
                stuck = [end for end in ready if not self._handle_ready(end)]
                due, self._due = self._due, []
            self._call(due)
            if stuck:
                time.sleep(_ACCEPT_RETRY_SECONDS)

    def _handle_ready(self, end: socket.socket) -> bool:
        """Deal with a ready socket. Returns False if it cannot be done for now."""
        if end in self._listeners.values():
            return self._accept(end)
        if (watch := self._watches.get(end)) is None and end not in self._watchers:
            return True
        try:
            packet = end.recv(_MAX_NOTICE_BYTES)
        except (BlockingIOError, ConnectionResetError):  # A reset comes before the last packets.
            return True
        if not packet:
            self._watchers.pop(end, None)
            end.close()
            if watch is not None:
                del self._watches[end]
                refuser = watch.peer if watch.answer == _REFUSED else None
                self._due += [functools.partial(on_end, refuser) for on_end in watch.on_end]
        elif watch is not None and watch.answer is None:
            watch.answer = packet
            if packet == _ADMITTED:
                self._due += watch.on_admitted
        else:
            self._due.append(functools.partial(self._on_notice, packet))
        return True

    def _accept(self, listener: socket.socket) -> bool:
        now = time.monotonic()
        while self._admitted_at and self._admitted_at[0] < now - _CONNECT_SECONDS:
            self._admitted_at.popleft()
        try:
            if socket_limits.has_descriptors(socket_limits.TO_ACCEPT + len(self._admitted_at)):
                end = listener.accept()[0]
                end.setblocking(False)
                self._watchers[end] = listener
                self._admitted_at.append(now)
                _send(end, _ADMITTED)
            else:
                self._close_spare()
                with listener.accept()[0] as end:
                    _send(end, _REFUSED)
            self._spare = self._spare or _new_socket()
        except OSError:  # Another thread took the descriptor.
            return False
        return True

    def _close_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare is not None:
            spare.close()

    def _call(self, due: list[Callable[[], None]]) -> None:
        while due and not self._closed:
            try:
                due.pop(0)()
            except Exception:
                _log.exception("A callback for a peer failed")


def remove_socket_files(inbox_path: str) -> None:
    for file in (inbox_path + WATCH_SUFFIX, inbox_path):
        with contextlib.suppress(OSError):
            os.unlink(file)


def _send(end: socket.socket, packet: bytes) -> None:
    with contextlib.suppress(OSError):
        end.send(packet, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


def _new_socket() -> socket.socket:
    end = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    end.setblocking(False)
    return end
