"""Open files, pipes and sockets inside a pickle.

The sender keeps a duplicate for as long as any process has the pickle, so the user may close the
original, and the pickle may be read many times. A receiver opens a file through /proc. A pipe or a
socket cannot be opened so, and a thread hands it over a Unix socket to whoever knows its secret.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import stat
import weakref
from typing import NamedTuple

from zrt.framework import interrupts
from zrt.transport.shm import syscalls
from zrt.values.serialization import Writer

_SECRET_BYTES = 16
_REQUEST_SECONDS = 1.0


class UnreachableError(OSError):
    pass


class Offered(NamedTuple):
    """A descriptor of another process. `multiprocessing` expects `detach` of it."""

    where: syscalls.FileRef
    access: int
    contact: bytes  # The secret, then the socket's address. Empty for a file.

    def detach(self) -> int:
        """A new descriptor, which the caller must close."""
        try:
            if self.contact:
                return self._ask()
            return os.open(syscalls.check_open(self.where), self.access)
        except (*syscalls.GONE, ConnectionError):
            raise UnreachableError(
                f"A pipe, socket or shared memory of process {self.where.pid} cannot be reached: "
                "that process has ended, is on another host, or is another user's."
            ) from None

    def _ask(self) -> int:
        with socket.socket(socket.AF_UNIX) as end:
            end.settimeout(None)
            end.connect(self.contact[_SECRET_BYTES:])
            end.sendall(self.contact[:_SECRET_BYTES], socket.MSG_NOSIGNAL)
            received = socket.recv_fds(end, 1, 1)[1]
        if not received:
            raise ConnectionRefusedError
        os.set_inheritable(received[0], False)
        return received[0]


class _Duplicate:
    def __init__(self, descriptor: int, status: os.stat_result) -> None:
        self.descriptor = os.dup(descriptor)
        self.close = weakref.finalize(self, os.close, self.descriptor)
        self.close.atexit = False
        contact = b""
        if not stat.S_ISREG(status.st_mode):
            self.server = _servers.get(None) or _servers.setdefault(None, _Server())
            _by_secret[secret := os.urandom(_SECRET_BYTES)] = self
            contact = secret + self.server.address
        where = syscalls.FileRef(os.getpid(), self.descriptor, (status.st_dev, status.st_ino))
        self.offered = Offered(where, _access_of(descriptor), contact)


class _Server:
    """It listens while a duplicate refers to it."""

    def __init__(self) -> None:
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.settimeout(None)
        self.listener.bind("")  # The kernel picks an abstract name, which leaves no file behind.
        self.listener.listen(socket.SOMAXCONN)
        self.address: bytes = self.listener.getsockname()
        self.stop = weakref.finalize(self, _stop, self.listener)
        interrupts.start_thread("zrt-descriptors", _serve, self.listener)


_duplicates: weakref.WeakValueDictionary[object, _Duplicate] = weakref.WeakValueDictionary()
_by_secret: weakref.WeakValueDictionary[bytes, _Duplicate] = weakref.WeakValueDictionary()
_servers: weakref.WeakValueDictionary[None, _Server] = weakref.WeakValueDictionary()


def offer(descriptor: int, writer: Writer) -> Offered:
    status = os.fstat(descriptor)
    key = descriptor, status.st_dev, status.st_ino, _access_of(descriptor)
    if (duplicate := _duplicates.get(key)) is None:
        duplicate = _duplicates[key] = _Duplicate(descriptor, status)
    writer.kept.append(duplicate)
    return duplicate.offered


def _access_of(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _serve(listener: socket.socket) -> None:
    with listener, contextlib.suppress(OSError):
        while True:
            with listener.accept()[0] as end, contextlib.suppress(OSError):
                _answer(end)


def _answer(end: socket.socket) -> None:
    end.settimeout(_REQUEST_SECONDS)
    if duplicate := _by_secret.get(end.recv(_SECRET_BYTES)):
        socket.send_fds(end, [b"."], [duplicate.descriptor], socket.MSG_NOSIGNAL)


def _stop(listener: socket.socket) -> None:
    with contextlib.suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)  # This ends the thread's wait.


def _close_in_child() -> None:
    """A child that kept a pipe's end would keep its reader waiting."""
    for duplicate in list(_duplicates.values()):
        duplicate.close()
    for server in list(_servers.values()):
        server.stop.detach()
        server.listener.close()
    for table in (_duplicates, _by_secret, _servers):
        table.clear()


os.register_at_fork(after_in_child=_close_in_child)
