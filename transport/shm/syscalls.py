"""The system calls under shared memory: memory files, mappings, range locks and semaphores."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import functools
import mmap
import os
import struct
import time
from collections.abc import Iterable
from io import FileIO
from typing import Any

import msgspec
import numpy as np
from numpy.lib.array_utils import byte_bounds

from zrt.framework.dtypes import Array
from zrt.transport.shm import data_limit

try:
    import zrt.transport.shm._allocator as _allocator
except ImportError:
    _allocator = None  # type: ignore[assignment]

extension = _allocator

HUGE_PAGE = 2 << 20
# What opening a file of a dead or dying process raises.
GONE = (FileNotFoundError, PermissionError, ProcessLookupError)

_MFD_CLOEXEC = 1
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_MADV_POPULATE_WRITE = 23
_MADV_COLLAPSE = 25
_PUNCH_HOLE_KEEP_SIZE = 3
_PR_GET_DUMPABLE = 3
_ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
# Bits in the top byte of a page's entry in /proc/self/pagemap.
_PAGE_OF_FILE, _PAGE_SWAPPED, _PAGE_PRESENT = 0x20, 0x40, 0x80
_UNWRITTEN = bytes(
    bits for bits in range(256) if bits & _PAGE_OF_FILE or not bits & _PAGE_SWAPPED + _PAGE_PRESENT
)
_FLOCK = struct.Struct("hhqqi0q")

_libc = ctypes.CDLL(None, use_errno=True)
_fcntl_with_gil = ctypes.PyDLL(None).fcntl
_int, _long = ctypes.c_int, ctypes.c_long
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, _int, _int, _int, _long)
_libc.mmap.restype = _long
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, _int)
_libc.fallocate.argtypes = (_int, _int, _long, _long)


class FileRef(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How another process finds a file that this one has open."""

    pid: int
    descriptor: int
    identity: tuple[int, int]


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _checked(result: int) -> int:
    if result == -1:
        raise _last_error()
    return result


def raise_if_foreign(error: OSError) -> None:
    """Let through what a signal handler raised, such as TimeoutError. It has no errno."""
    if error.errno is None:
        raise error


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def create_file(name: str, size: int) -> FileIO:
    """A sparse file in memory."""
    # libc's function, since conda-forge's Python has no os.memfd_create. The calls are chained in
    # C, so that no KeyboardInterrupt finds the descriptor without an owner.
    try:
        [file] = map(FileIO, map(_libc.memfd_create, [name.encode()], [_MFD_CLOEXEC]), ["r+"])
    except ValueError:  # The descriptor is -1.
        raise _last_error() from None
    os.fchmod(file.fileno(), 0o600)
    file.truncate(size)
    return file


def ref_of(file: FileIO) -> FileRef:
    return FileRef(os.getpid(), file.fileno(), _identity(os.fstat(file.fileno())))


def check_open(ref: FileRef) -> str:
    """The path of another process's file. Its pid or its descriptor may have been reused since."""
    path = f"/proc/{ref.pid}/fd/{ref.descriptor}"
    if _identity(os.stat(path)) != ref.identity:
        raise FileNotFoundError(errno.ENOENT, "The file was closed", path)
    return path


def open_ref(ref: FileRef) -> FileIO:
    # Look first, since merely opening some other file, such as a terminal, can have effects.
    file = FileIO(path := check_open(ref), "r+")
    if _identity(os.fstat(file.fileno())) != ref.identity:
        file.close()
        raise FileNotFoundError(errno.ENOENT, "The file was closed", path)
    return file


def reopen(file: FileIO) -> FileIO:
    """The same file under a new open file description, which has locks of its own."""
    return FileIO(f"/proc/self/fd/{file.fileno()}", "r+")


def lock(file: FileIO, offset: int, size: int) -> None:
    """Take a read lock. It lasts while the description is open or mapped, in any process."""
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, offset, size, 0))


def unlock_call(file: FileIO, offset: int, size: int) -> tuple[Any, ...]:
    """A built-in function and the arguments with which it ends a lock. It keeps the GIL."""
    request = _FLOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, offset, size, 0)
    return _fcntl_with_gil, file.fileno(), fcntl.F_OFD_SETLK, request


def find_lock(file: FileIO, offset: int, size: int) -> tuple[int, int] | None:
    """The start and end of some lock that another description has in this range."""
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, size, 0)
    kind, _, start, length, _ = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, question))
    return None if kind == fcntl.F_UNLCK else (start, start + length)


def punch(file: FileIO, offset: int, size: int) -> bool:
    """Try to give a range's memory back. Some sandboxes cannot."""
    return bool(_libc.fallocate(file.fileno(), _PUNCH_HOLE_KEEP_SIZE, offset, size) == 0)


def collapse(address: int, size: int) -> bool:
    """Try to back a mapped range with huge pages."""
    return bool(_libc.madvise(address, size, _MADV_COLLAPSE) == 0)


def drop_shared_pages(address: int, size: int) -> None:
    """From a shared mapping of a file, which still has them."""
    _libc.madvise(address, size, mmap.MADV_DONTNEED)


def _address_by_ctypes(array: Array) -> int:
    return array.ctypes.data


address_of = _address_by_ctypes if extension is None else extension.address_of


def map_file(file: FileIO, offset: int, size: int, *, writable: bool, shared: bool) -> Array:
    """Bytes of a file, mapped so that huge pages line up, until the last view of them dies.

    Python's mmap would keep a descriptor. So it maps anonymous memory, and the file is laid over
    that. No Python code then runs at unmapping, where it could swallow a KeyboardInterrupt.
    """
    protection = _READ_WRITE if writable else mmap.PROT_READ
    slack = HUGE_PAGE if size >= HUGE_PAGE else 0
    flags = _MAP_FIXED | (mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE | _MAP_NORESERVE)
    with data_limit.lifted():
        room = mmap.mmap(-1, size + slack, _ANONYMOUS, protection)
        base = address_of(np.frombuffer(room, np.uint8))
        start = (offset - base) % HUGE_PAGE if slack else 0
        _checked(_libc.mmap(base + start, size, protection, flags, file.fileno(), offset))
    if shared:
        room.madvise(mmap.MADV_DONTDUMP)  # A core dump would fill in every hole.
    return np.frombuffer(room, np.uint8, size, start)


def pin(file: FileIO) -> Array:
    """A mapping that keeps a description and its locks after its descriptor is closed."""
    return map_file(file, 0, mmap.PAGESIZE, writable=False, shared=False)


def pin_locks(file: FileIO, ranges: Iterable[tuple[int, int]]) -> Array:
    """Lock these offsets and sizes for as long as the result is mapped in any process."""
    with reopen(file) as own:
        for offset, size in sorted(ranges):
            lock(own, offset, size)
        return pin(own)


def remap_private(address: int, file: FileIO, offset: int, size: int) -> None:
    flags = _MAP_FIXED | mmap.MAP_PRIVATE | _MAP_NORESERVE
    with data_limit.lifted():
        _checked(_libc.mmap(address, size, _READ_WRITE, flags, file.fileno(), offset))


def remap_shared(address: int, file: FileIO, offset: int, size: int) -> None:
    flags = _MAP_FIXED | mmap.MAP_SHARED
    _checked(_libc.mmap(address, size, _READ_WRITE, flags, file.fileno(), offset))
    _libc.madvise(address, size, mmap.MADV_DONTDUMP)


def remap_blank(address: int, size: int) -> None:
    _checked(_libc.mmap(address, size, mmap.PROT_READ, _MAP_FIXED | _ANONYMOUS, -1, 0))


def _pages_between(low: int, high: int) -> tuple[int, int]:
    """The number of the first page with any of these addresses, and the count of such pages."""
    first = low // mmap.PAGESIZE
    return first, -(-high // mmap.PAGESIZE) - first


def may_be_written(array: Array) -> bool:
    """Whether a page of this private mapping may differ from its file."""
    try:
        return not _pagemap_shows_writes() or _has_own_pages(array)
    except OSError as error:
        raise_if_foreign(error)
        return True


def _has_own_pages(array: Array) -> bool:
    first, count = _pages_between(*byte_bounds(array))
    with FileIO("/proc/self/pagemap") as pagemap:
        entries = os.pread(pagemap.fileno(), 8 * count, 8 * first)
    top_bytes = entries[7 if np.little_endian else 0 :: 8]
    return len(top_bytes) != count or bool(top_bytes.translate(None, _UNWRITTEN))


@functools.cache
def _pagemap_shows_writes() -> bool:
    return _has_own_pages(np.ones(1))


def copy_pages_in_place(low: int, high: int) -> None:
    """Give a private mapping its own copy of each page, so that it no longer follows its file."""
    first, count = _pages_between(low, high)
    start, size = first * mmap.PAGESIZE, count * mmap.PAGESIZE
    if _libc.madvise(start, size, _MADV_POPULATE_WRITE) != 0:  # Before Linux 5.14.
        np.asarray((ctypes.c_uint8 * size).from_address(start))[:: mmap.PAGESIZE] |= 0


def sleep_for_cpu_time(nanoseconds: int) -> bool:
    """Try to sleep until this process has computed for that long, which an idle one never does."""
    span = (_long * 2)(0, nanoseconds)
    return _libc.clock_nanosleep(time.CLOCK_PROCESS_CPUTIME_ID, 0, span, None) in (0, errno.EINTR)


def init_semaphore(address: int) -> None:
    """Make 32 bytes of shared memory a semaphore for all processes that map them."""
    _checked(_libc.sem_init(ctypes.c_void_p(address), 1, 0))


def post_semaphore(address: int) -> None:
    _libc.sem_post(ctypes.c_void_p(address))


def wait_for_semaphore(address: int) -> None:
    """Wait for one post or more, or for a signal."""
    _libc.sem_wait(ctypes.c_void_p(address))
    while _libc.sem_trywait(ctypes.c_void_p(address)) == 0:
        pass


@functools.cache
def can_share() -> bool:
    """Whether this system has memory files, a /proc that opens them, and OFD locks."""
    try:
        with create_file("zrt-probe", 1) as file, open_ref(ref_of(file)) as other:
            lock(other, 0, 1)
            return find_lock(file, 0, 1) is not None
    except OSError as error:
        if error.errno in (None, errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise  # This may pass, so it must not be remembered.
        return False


def can_share_with(pid: int, uid: int, gid: int) -> bool:
    """Whether that process may open this one's files through /proc."""
    if not can_share() or (uid, gid) != (os.geteuid(), os.getegid()):
        return False
    try:
        return _libc.prctl(_PR_GET_DUMPABLE, 0, 0, 0, 0) == 1 and all(
            os.readlink(f"/proc/{pid}/ns/{kind}") == os.readlink(f"/proc/self/ns/{kind}")
            for kind in ("pid", "user")
        )
    except OSError:
        return False
