"""Noticing that an inbox is gone, which ZeroMQ hides.

Beside each inbox listens a plain Unix socket. Watchers connect to it and nothing is ever sent: the
kernel ends the connection when the inbox closes or its process dies.
"""

from __future__ import annotations

import contextlib
import dataclasses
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

_CREDENTIALS = struct.Struct("iII")
_ACCEPT_RETRY_SECONDS = 0.05
_log = logging.getLogger(__name__)

# A fork waits for this lock, so that the child finds every socket on the books and can close it.
_lock = threading.RLock()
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
    callbacks: list[Callable[[], None]]


class PeerWatcher:
    def __init__(self) -> None:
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

    def watch(self, path: str, on_gone: Callable[[], None]) -> Peer | None:
        """Who listens at the path. If nobody does, `on_gone` is not called."""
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
                watch = _Watch(path, Peer(*_CREDENTIALS.unpack(peer)), [])
                self._watches[end] = watch
            self._wake_thread()
            watch.callbacks.append(on_gone)
            return watch.peer

    def call_soon(self, callback: Callable[[], None]) -> None:
        with _lock:
            self._due.append(callback)
            self._wake_thread()

    def stop_callbacks(self) -> None:
        """Call nobody back from now on, and end the thread."""
        with _lock:
            self._wake_thread()
            self._closed = True
        if self._thread is not threading.current_thread():
            self._thread.join()

    def close(self) -> None:
        """Close every socket. The thread must have ended, as it has in a forked child."""
        with _lock:
            self._closed = True
            for end in (*self._listeners.values(), *self._watchers, *self._watches):
                end.close()
            for book in (self._listeners, self._watchers, self._watches):
                book.clear()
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
        if end in self._watches:
            self._due += self._watches.pop(end).callbacks
            end.close()
        elif end in self._watchers:
            del self._watchers[end]
            end.close()
        elif end in self._listeners.values():
            try:
                self._watchers[end.accept()[0]] = end
            except OSError:  # Out of descriptors. The watcher is served well enough in the queue.
                return False
        return True

    def _call(self, due: list[Callable[[], None]]) -> None:
        while due and not self._closed:
            try:
                due.pop(0)()
            except Exception:
                _log.exception("A callback for a lost peer failed")


def _new_socket() -> socket.socket:
    end = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    end.setblocking(False)
    return end
