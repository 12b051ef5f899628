"""Where spilled values go."""

from __future__ import annotations

import errno
import os
import tempfile
from pathlib import Path

_IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs")


def prepared(folder: str | None) -> str:
    """That folder, made if need be, or else the first usual one that is on a disk. Or OSError."""
    if folder is not None:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return folder
    in_memory = _devices_in_memory()
    for usual in (tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~"), os.curdir):
        if os.access(usual, os.W_OK | os.X_OK) and os.stat(usual).st_dev not in in_memory:
            return os.path.abspath(usual)
    raise OSError(errno.ENOENT, "No usual folder for temporary files is on a disk")


def _devices_in_memory() -> set[int]:
    found = set()
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines():
        head, _, tail = line.partition(" - ")
        if tail.partition(" ")[0] in _IN_MEMORY:
            found.add(os.makedev(*map(int, head.split(" ")[2].split(":"))))
    return found
