"""What becomes of each of the program's open descriptors in a fork.

One that is *dropped* keeps its number, so that its owner never touches another file, but any use of
it fails with EBADF.
"""

from __future__ import annotations

import contextlib
import enum
import fcntl
import io
import os
import socket
import stat
from collections.abc import Callable
from typing import Any, NamedTuple

from zrt.calls import internals
from zrt.calls.forking import jupyter, reach
from zrt.calls.forking.objects import Objects, loaded_class
from zrt.calls.forking.unsafe import UnsafeFork

_STANDARD = 0, 1, 2
_SHARED_MEMORY = "/memfd:", "/dev/shm/"
_PLAIN_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_SQLITE_HEADER = b"SQLite format 3\0"
_PROGRAM_HEADERS = b"#!", b"\x7fELF"
_REOPENED_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_DIRECT


class Fate(enum.Enum):
    SHARED = enum.auto()
    DROPPED = enum.auto()
    REOPENED = enum.auto()  # with an offset of its own, and without the client's lock
    REOPENED_TO_READ = enum.auto()  # shared while it is only written, so no write covers another


class _Descriptor(NamedTuple):
    number: int
    path: str
    status: os.stat_result
    fate: Fate
    offset: int

    def is_unchanged(self) -> bool:
        """A library's own handler for forks may have closed it, and opened another."""
        try:
            is_same_file = os.path.samestat(self.status, os.fstat(self.number))
            return is_same_file and _path_of(self.number) == self.path
        except OSError:
            return False


class Descriptors:
    """Made in the client, just before the fork."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        layers = objects.files()
        _flush(layers)
        self._files = {number: found[0] for number, found in layers.items()}
        self._output = [s for number in _STANDARD[1:] if (s := _status_of(number))]
        pipes = objects.of(loaded_class("multiprocessing.connection", "Connection"))
        self._pipes = {pipe.fileno() for pipe in pipes if not pipe.closed}
        self._pipes.add(internals.resource_tracker_descriptor())
        self._managers = {c.fileno() for c in internals.manager_connections() if not c.closed}
        self._all: list[_Descriptor] = []
        for number in map(int, os.listdir("/proc/self/fd")):
            if number not in _STANDARD and (status := _status_of(number)):
                with contextlib.suppress(OSError):  # a thread of zrt's has just closed it
                    self._all.append(self._judge(number, _path_of(number), status))
        self._drop_possible_programs(layers)
        dropped = {d.number for d in self._all if d.fate is Fate.DROPPED}
        _check_modules_do_without(dropped)
        self._kept = {number: found for number, found in layers.items() if number not in dropped}

    def enter_template(self) -> None:
        self._all = [descriptor for descriptor in self._all if descriptor.is_unchanged()]
        for descriptor in self._all:
            if descriptor.fate is Fate.DROPPED:
                _drop(descriptor.number)
            elif descriptor.fate is Fate.REOPENED:
                _reopen(descriptor)
        _replace(0, os.open(os.devnull, os.O_RDONLY))

    def enter_process(self) -> None:
        for descriptor in self._all:
            if descriptor.fate is Fate.REOPENED:
                _reopen(descriptor)
            elif descriptor.fate is Fate.REOPENED_TO_READ:
                _reopen_at_first_read(descriptor, self._files[descriptor.number])

    def flush(self) -> None:
        """At a process's end: what its tasks wrote to the files that it inherited."""
        _flush(self._kept)

    def _judge(self, number: int, path: str, status: os.stat_result) -> _Descriptor:
        mode = status.st_mode
        flags = fcntl.fcntl(number, fcntl.F_GETFL)
        is_output = any(os.path.samestat(status, output) for output in self._output)
        if flags & os.O_PATH or (is_output and flags & os.O_ACCMODE != os.O_RDONLY):
            fate = Fate.SHARED
        elif stat.S_ISSOCK(mode):
            fate = self._fate_of_socket(number)
        elif stat.S_ISFIFO(mode):
            fate = Fate.SHARED if number in self._pipes else Fate.DROPPED
        elif path.startswith("anon_inode:") or path == "/dev/ptmx":  # an epoll, a child's terminal
            fate = Fate.DROPPED
        elif stat.S_ISDIR(mode):
            fate = Fate.REOPENED
        elif stat.S_ISREG(mode):
            fate = self._fate_of_file(number, path, status)
        elif path in _PLAIN_DEVICES or path.startswith("/dev/pts/"):
            fate = Fate.SHARED
        else:
            raise UnsafeFork(f"the device {path} is open")
        return _Descriptor(number, path, status, fate, _offset_of(number))

    def _drop_possible_programs(self, layers: dict[int, list[Any]]) -> None:
        """An empty file may yet become a program, so it is kept only if a task may write to it."""
        empty = {
            d.number: layers[d.number]
            for d in self._all
            if d.number in layers and stat.S_ISREG(d.status.st_mode) and not d.status.st_size
            if layers[d.number][0].writable()
        }
        unused = reach.unused(empty, [self._files, *self._objects.holders()])
        self._all = [d._replace(fate=Fate.DROPPED) if d.number in unused else d for d in self._all]

    def _fate_of_socket(self, number: int) -> Fate:
        # With a default timeout, making a socket object would leave the descriptor non-blocking.
        was_blocking = os.get_blocking(number)
        end = socket.socket(fileno=number)
        try:
            own, peer = end.getsockname(), _peer_of(end)
            is_listener = end.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        finally:
            os.set_blocking(end.detach(), was_blocking)
        if is_listener or number in self._managers or _is_zrts(own) or _is_zrts(peer):
            return Fate.DROPPED
        if jupyter.is_kernels_socket(own, peer):
            return Fate.DROPPED
        if not own and not peer:  # one of a pair
            return Fate.SHARED if number in self._pipes else Fate.DROPPED
        if number in self._pipes and end.family == socket.AF_UNIX:  # another thread's, to a manager
            return Fate.DROPPED
        if end.type == socket.SOCK_DGRAM and end.family == socket.AF_UNIX and not own:
            return Fate.SHARED  # such as syslog's: it can only send, and each message is whole
        if peer is None and isinstance(own, tuple) and not own[1] and end.type != socket.SOCK_DGRAM:
            return Fate.DROPPED  # it was never used
        where = f"connection to {_text_of(peer)}" if peer else f"socket at {_text_of(own)}"
        raise UnsafeFork(f"a {where} is open")

    def _fate_of_file(self, number: int, path: str, status: os.stat_result) -> Fate:
        if path.startswith(_SHARED_MEMORY) and number not in self._files:
            return Fate.SHARED
        if jupyter.is_history(path):
            return Fate.DROPPED
        flags, file = fcntl.fcntl(number, fcntl.F_GETFL), self._files.get(number)
        access, locks = flags & os.O_ACCMODE, _locks_on(number)
        if file is None and status.st_nlink and self._is_database(number, status, access, locks):
            raise UnsafeFork(f"the database {path} is open")
        if access == os.O_RDONLY:
            return Fate.REOPENED
        # While a file is open for writing, it cannot be run.
        if not locks and _header_of(number).startswith(_PROGRAM_HEADERS):
            return Fate.DROPPED
        if flags & os.O_APPEND:
            return Fate.REOPENED
        if locks:
            return Fate.DROPPED
        return Fate.REOPENED_TO_READ if file and access == os.O_RDWR else Fate.SHARED

    def _is_database(self, number: int, status: os.stat_result, access: int, locks: str) -> bool:
        """Given a file that native code has open."""
        if not status.st_size:  # SQLite's before its first table, or else a lock file
            connections = set(self._objects.of(loaded_class("sqlite3", "Connection")))
            connections.difference_update(jupyter.history_connections())
            return access == os.O_RDWR and not locks and any(map(_is_open, connections))
        if locks:  # closing any descriptor of a file, as `_header_of` does, ends a POSIX lock
            return access == os.O_RDWR or "POSIX" in locks
        return _header_of(number) == _SQLITE_HEADER


def _flush(layers: dict[int, list[Any]]) -> None:
    """Write what the client has buffered, or a task that writes there would repeat it."""
    for number, found in layers.items():
        # A pipe's reader may not be reading yet, and a fork drops the pipe anyway.
        if number in _STANDARD or ((status := _status_of(number)) and stat.S_ISREG(status.st_mode)):
            for layer in reversed(found):
                with contextlib.suppress(OSError, ValueError, RuntimeError):
                    layer.flush()


def _check_modules_do_without(dropped: set[int]) -> None:
    """In a new Python, a module's import gives it a subprocess or an event loop of its own."""
    for owner in (
        reach.instances_of((io.FileIO, socket.socket), with_script=False) if dropped else ()
    ):
        if not getattr(owner, "closed", False) and owner.fileno() in dropped:
            what = _path_of(owner.fileno())
            raise UnsafeFork(f"a module of the program holds {what}, which a fork would drop")


def _is_open(connection: Any) -> bool:
    try:
        return bool(connection.total_changes >= 0)
    except connection.ProgrammingError:
        return False


def _status_of(number: int) -> os.stat_result | None:
    try:
        return os.fstat(number)
    except OSError:
        return None


def _path_of(number: int) -> str:
    return os.readlink(f"/proc/self/fd/{number}")


def _offset_of(number: int) -> int:
    try:
        return os.lseek(number, 0, os.SEEK_CUR)
    except OSError:
        return 0


def _locks_on(number: int) -> str:
    with open(f"/proc/self/fdinfo/{number}", "rb", buffering=0) as info:
        return info.read().partition(b"lock:")[2].decode()


def _header_of(number: int) -> bytes:
    with contextlib.suppress(OSError):
        if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
            return os.pread(number, len(_SQLITE_HEADER), 0)
        with open(f"/proc/self/fd/{number}", "rb", buffering=0) as file:
            return file.read(len(_SQLITE_HEADER))
    return b""


def _peer_of(end: socket.socket) -> Any:
    try:
        return end.getpeername()
    except OSError:
        return None


def _text_of(address: Any) -> str:
    if isinstance(address, tuple):
        return f"{address[0]}:{address[1]}"
    return os.fsdecode(address).replace("\0", "@")


def _is_zrts(address: Any) -> bool:
    """An inbox's, or one that the kernel picked, as for a ledger of shared memory."""
    text = _text_of(address or "")
    return "/zrt-sockets-" in text or (text.startswith("@") and len(text) == len("@0abcd"))


def _replace(number: int, new: int) -> None:
    if new != number:
        os.dup2(new, number, inheritable=number in _STANDARD or os.get_inheritable(number))
        os.close(new)


def _drop(number: int) -> None:
    if number >= os.sysconf("SC_OPEN_MAX"):  # The limit was lowered, so no file can get its number.
        os.close(number)
    else:
        _replace(number, os.open(os.devnull, os.O_PATH))


def _reopen(descriptor: _Descriptor) -> None:
    number = descriptor.number
    try:
        flags = fcntl.fcntl(number, fcntl.F_GETFL) & _REOPENED_FLAGS
        _replace(number, os.open(f"/proc/self/fd/{number}", flags))
        if descriptor.offset:
            os.lseek(number, descriptor.offset, os.SEEK_SET)
    except OSError:  # the program may no longer open it
        _drop(number)


def _reopen_at_first_read(descriptor: _Descriptor, file: io.FileIO) -> None:
    """The buffered file above a raw one looks these methods up on it at each call."""
    names = "read", "readall", "readinto", "seek"

    def hook(name: str) -> Callable[..., Any]:
        def method(*arguments: Any) -> Any:
            if name != "seek" or arguments[1:] != (os.SEEK_CUR,):
                for hooked in names:
                    vars(file).pop(hooked, None)
                _reopen(descriptor)
            return getattr(type(file), name)(file, *arguments)

        return method

    vars(file).update({name: hook(name) for name in names})
