"""Errors for what the host may deny a socket: descriptors, and its file.

libzmq aborts the process when it finds no descriptor for its threads or for an incoming connection.
So zrt counts the free ones before it lets libzmq take any.
"""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import select
from collections.abc import Iterator
from pathlib import Path

from zrt.framework import errors

# Descriptors that must be free before each of these, with a margin for other threads' use.
TO_START, TO_ACCEPT, TO_CONNECT = 24, 12, 8
_LISTENING = b"00010000"  # the flags of a listening socket in /proc/net/unix


def has_descriptors(count: int) -> bool:
    """Whether that many are free. It opens none to find out, as that could starve libzmq."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    end = limit
    while count > 0 and end > 0:
        start, poller = max(end - 2 * count, 0), select.poll()
        for number in range(start, end):
            poller.register(number, 0)
        count -= sum(events == select.POLLNVAL for _, events in poller.poll(0))
        end = start
    return count <= 0


def require_descriptors(count: int) -> None:
    if not has_descriptors(count):
        raise out_of_descriptors(os.getpid())


def out_of_descriptors(pid: int) -> errors.OpError:
    return errors.ResourceExhaustedError(
        f"Process {pid} is out of file descriptors. Close some of its files or clients, or "
        "raise its limit (`ulimit -n`)."
    )


def is_listening(path: str | Path) -> bool:
    """Whether a socket that was bound to the path still listens, even if its file is gone."""
    try:
        rows = Path("/proc/net/unix").read_bytes().splitlines()
    except OSError:
        return False
    ending = b" " + os.fsencode(path)
    return any(row.endswith(ending) and row.split()[3] == _LISTENING for row in rows)


def sockets_removed(folder: str | Path) -> errors.OpError:
    return errors.UnavailableError(
        f"The cluster's socket files in {folder} were removed, as a cleaner of the temporary "
        "folder does. Start a new cluster, with TMPDIR set to a folder that is not cleaned."
    )


@contextlib.contextmanager
def socket_errors(folder: Path) -> Iterator[None]:
    """Turn the system's and ZeroMQ's errors into zrt's."""
    import zmq  # not before a cluster's master is spawned, which checks descriptors here

    try:
        yield
    except (OSError, zmq.ZMQError) as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise out_of_descriptors(os.getpid()) from None
        if error.errno == errno.ENOENT:
            raise sockets_removed(folder) from None
        kind: type[errors.OpError] = {
            errno.EADDRINUSE: errors.AlreadyExistsError,
            errno.EACCES: errors.PermissionDeniedError,
        }.get(error.errno or 0, errors.UnavailableError)
        raise kind(f"Cannot open a socket: {error}.") from None
