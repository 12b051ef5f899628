"""Opening files, with the operating system's failures as typed errors."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from zrt.framework import errors

PathLike: TypeAlias = str | bytes | os.PathLike[str]

_ERRORS: dict[int | None, type[errors.OpError]] = {
    errno.ENOENT: errors.NotFoundError,
    errno.ENOTDIR: errors.NotFoundError,
    errno.EACCES: errors.PermissionDeniedError,
    errno.EPERM: errors.PermissionDeniedError,
    errno.EROFS: errors.PermissionDeniedError,
    errno.ENOSPC: errors.ResourceExhaustedError,
    errno.EDQUOT: errors.ResourceExhaustedError,
    errno.EFBIG: errors.ResourceExhaustedError,
    errno.EMFILE: errors.ResourceExhaustedError,
    errno.ENAMETOOLONG: errors.InvalidArgumentError,
    errno.EIO: errors.DataLossError,
}


def as_path(path: PathLike) -> Path:
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise errors.InvalidArgumentError(f"Expected a path, not {type(path).__name__}.") from None
    if not text or "\0" in text:
        raise errors.InvalidArgumentError(f"{text!r} is not a path.")
    return Path(text)


@contextlib.contextmanager
def typed_errors(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = _ERRORS.get(error.errno, errors.FailedPreconditionError)
        raise kind(f"Cannot {verb} '{path}': {error.strerror}.") from None
    except MemoryError:
        raise errors.ResourceExhaustedError(f"Cannot {verb} '{path}': out of memory.") from None


def open_regular(path: Path) -> BinaryIO:
    """Open a file to read. A pipe or a device is refused: reading it might never end."""
    with typed_errors("read", path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise errors.InvalidArgumentError(f"'{path}' is not a regular file.")
        return path.open("rb")


def size_of(file: BinaryIO) -> int:
    return file.seek(0, os.SEEK_END)


def names_in(folder: Path) -> list[str]:
    """The folder's entries in order; none if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def listing(names: list[str], most: int = 8) -> str:
    """Names for an error message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest if names else "none"


@contextlib.contextmanager
def write_atomically(path: PathLike, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    final = as_path(path)
    draft = final.parent / f".{final.name[:64]}.{secrets.token_hex(4)}.part"
    with typed_errors("write", final):
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Take turns with other threads and processes. The file `path` exists only meanwhile."""
    while True:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # The last holder deletes the file, and then the lock on it guards nothing.
            if os.fstat(file.fileno()).st_nlink == 0:
                continue
            try:
                yield
            finally:
                path.unlink()
                fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do it, after a fork.
            return
