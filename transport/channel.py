"""The sending end of a connection to one inbox."""

from __future__ import annotations

import threading
from collections.abc import Hashable

import zmq
import zmq.backend

from zrt.framework import interrupts

_NO_WAIT = int(zmq.DONTWAIT)
_send = zmq.backend.Socket.send  # `zmq.Socket.send` only wraps this, for options that are not used


class Channel:
    """It holds its frames back until the inbox's process has admitted it. Any thread may use it.

    With no socket, it drops them.
    """

    def __init__(self, socket: zmq.Socket[bytes] | None = None) -> None:
        self.shares_memory = False
        self.socket = socket
        # The address and tag of each message that is held back.
        self.waiting: set[tuple[str, Hashable]] = set()
        self._backlog: list[bytes] | None = []
        self._lock = interrupts.RLock()
        self._opening = threading.Lock()  # held until it is open or closed
        self._opening.acquire()

    def send(self, frame: bytes) -> bool:
        with self._lock:
            if self.socket is None:
                return False
            if self._backlog is None:
                _send(self.socket, frame, _NO_WAIT)
            else:
                self._backlog.append(frame)
            return True

    def open(self, url: str) -> None:
        with self._lock:
            if self.socket is not None and self._backlog is not None:
                self.socket.connect(url)
                for frame in self._backlog:
                    _send(self.socket, frame, _NO_WAIT)
                self._stop_opening()

    def wait_until_open(self, timeout: float) -> None:
        if self._backlog is not None and self._opening.acquire(timeout=max(timeout, 0)):
            self._opening.release()

    def close(self, linger: int) -> None:
        with self._lock:
            pusher, self.socket = self.socket, None
            self._stop_opening()
            if pusher is not None:
                pusher.close(linger)

    def _stop_opening(self) -> None:
        if self._backlog is not None:
            self._backlog = None
            self._opening.release()
