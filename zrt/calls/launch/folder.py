"""The private folder that holds a cluster's sockets. Its mode, 0700, keeps other users out."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

from zrt import transport
from zrt.calls.launch import descriptors
from zrt.framework.errors import FailedPreconditionError

LOCAL_HOST = "local"  # names the only host of a cluster that has one
ACCESS_FILE = "access.json"  # is there if the host has a gateway

_PREFIX = "zrt-sockets-"
_VERSION_FILE = "protocol-version"
_MAX_PARENT = 50  # a socket's whole path may have 107 bytes


class SocketFolder:
    """It is locked for as long as its owner lives, so the next start can tell when it is stale."""

    def __init__(self) -> None:
        parent = Path(tempfile.gettempdir())
        if len(os.fsencode(parent)) > _MAX_PARENT:
            parent = Path("/tmp")
        _remove_stale(parent)
        descriptors.fill_standard()
        # It takes its real name only once locked, or another start could remove it in between.
        unlocked = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}", dir=parent))
        self._lock = os.open(unlocked, os.O_RDONLY)
        descriptors.keep_from_forks(self._lock)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        (unlocked / _VERSION_FILE).write_text(str(transport.VERSION))
        self.path = unlocked.rename(parent / unlocked.name[1:])

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        descriptors.close(self._lock)


def check_version(folder: Path) -> None:
    """The cluster would drop the messages of another version, and never answer."""
    with contextlib.suppress(OSError):
        if (version := (folder / _VERSION_FILE).read_text()) != str(transport.VERSION):
            raise FailedPreconditionError(
                f"The cluster in {folder} has protocol version {version}, and this process has "
                f"{transport.VERSION}. Use the same release of zrt for both."
            )


def _remove_stale(parent: Path) -> None:
    for path in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.getuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(path)
            finally:
                os.close(descriptor)
