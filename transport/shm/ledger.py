"""The ledger: a small memory file in which a sender lists its running leases.

Slot `number % MAX_LEASES` has the lease's number while the lease runs, and 0 after. Both the sender
and its receivers map the file.

A receiver may be unable to open the sender's files: it has fewer capabilities, or the sender is no
longer dumpable. No sender can foresee that. So a Unix socket listens beside the ledger, and gives a
lease's arrays as bytes to whoever knows the secret, which is only in the sender's messages.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from zrt.framework import interrupts
from zrt.framework.dtypes import Array
from zrt.transport.shm import syscalls

MAX_LEASES = 1 << 16
_LEDGER_BYTES = 8 * MAX_LEASES
_SECRET_BYTES = 16
_REQUEST = struct.Struct(f"{_SECRET_BYTES}sQ?")  # The secret, the lease, whether to send it.
_CREDENTIALS = struct.Struct("iII")
_REQUEST_SECONDS = 1.0
_SILENCE_SECONDS = 10.0


class LeaseId(NamedTuple):
    ledger: syscalls.FileRef
    contact: bytes  # The secret, then the socket's address.
    number: int


class Ledger:
    """The sender's side. `arrays_of` gives a running lease's arrays, or None."""

    def __init__(self, arrays_of: Callable[[int], list[Array] | None]) -> None:
        self._arrays_of = arrays_of
        self._file = syscalls.create_file("zrt-ledger", _LEDGER_BYTES)
        self.ref = syscalls.ref_of(self._file)
        self.slots = map_slots(self.ref)
        self._listener = _new_socket()
        self._listener.bind("")  # The kernel picks an abstract name, which leaves no file behind.
        self._listener.listen()
        self.contact: bytes = os.urandom(_SECRET_BYTES) + self._listener.getsockname()
        self._serving = threading.Lock()
        self.is_served = False

    def serve(self) -> None:
        # With no thread to be had, the next call tries again.
        with interrupts.deferred(), contextlib.suppress(RuntimeError):
            interrupts.start_thread("zrt-ledger", self._accept)
            self.is_served = True

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # This ends the thread's wait.
        self._serving.acquire(timeout=_REQUEST_SECONDS)
        self.abandon()

    def abandon(self) -> None:
        """Close this process's descriptors. In a forked child, the parent's go on working."""
        self._listener.close()
        self._file.close()

    def _accept(self) -> None:
        if not self._serving.acquire(blocking=False):
            return
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as end, contextlib.suppress(OSError, MemoryError):
                    self._answer(end)
        self._serving.release()

    def _answer(self, end: socket.socket) -> None:
        import hmac  # it loads OpenSSL, which most processes never need

        end.settimeout(_REQUEST_SECONDS)
        secret, number, wanted = _REQUEST.unpack(end.recv(_REQUEST.size).ljust(_REQUEST.size))
        if not hmac.compare_digest(secret, self.contact[:_SECRET_BYTES]):
            return
        if (arrays := self._arrays_of(number)) is not None:
            self.slots[number % MAX_LEASES] = 0
            end.settimeout(_SILENCE_SECONDS)
            for array in arrays if wanted else ():
                rest = _bytes_of(np.ascontiguousarray(array))
                while rest:
                    rest = rest[end.send(rest, socket.MSG_NOSIGNAL) :]


def map_slots(ledger: syscalls.FileRef) -> memoryview:
    with syscalls.open_ref(ledger) as file:
        if os.fstat(file.fileno()).st_size != _LEDGER_BYTES:
            raise ValueError("its ledger is some other file")
        return syscalls.map_file(file, 0, _LEDGER_BYTES, writable=True, shared=True).data.cast("Q")


def fetch(lease_id: LeaseId, arrays: list[Array]) -> bool:
    """End a lease through the socket, and fill these arrays, if any, with its contents.

    Returns False if the lease was over, or the sender is dead or silent.
    """
    try:
        with _connect(lease_id) as end:
            request = _REQUEST.pack(lease_id.contact, lease_id.number, bool(arrays))
            end.sendall(request, socket.MSG_NOSIGNAL)
            for rest in map(_bytes_of, arrays):
                while rest:
                    if not (count := end.recv_into(rest)):
                        return False
                    rest = rest[count:]
    except (ConnectionError, BlockingIOError):
        return False
    return True


@contextlib.contextmanager
def _connect(lease_id: LeaseId) -> Iterator[socket.socket]:
    with _new_socket() as end:
        # The kernel's timeouts, since Python's TimeoutError looks like a signal handler's.
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            end.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", int(_SILENCE_SECONDS), 0))
        end.connect(b"\0" + lease_id.contact[_SECRET_BYTES + 1 :])
        peer = end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if _CREDENTIALS.unpack(peer)[0] != lease_id.ledger.pid:
            raise ConnectionRefusedError("another process has the name now")
        yield end


def _new_socket() -> socket.socket:
    end = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    end.settimeout(None)  # Whatever `socket.setdefaulttimeout` says.
    return end


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
