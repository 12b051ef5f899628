"""Reading another process's status file."""

from __future__ import annotations

import contextlib
import os
import time
import zlib
from io import FileIO
from typing import Any, NamedTuple, TypeAlias

import msgspec

from zrt.calls.status import file as layout

Files: TypeAlias = list[tuple[str, str]]  # each descriptor's path in /proc, and what it links to

_LINK = f"/memfd:{layout.FILE_NAME} (deleted)"
_ATTEMPTS = 5
_RETRY_SECONDS = 0.001


class Row(NamedTuple):
    name: str
    submitted: int
    done: int
    failed: int
    cancelled: int


class Span(NamedTuple):
    number: int
    start: int
    end: int
    busy: int
    row: int
    item: int
    calls: int
    failed: int


class Failure(NamedTuple):
    number: int
    time: int
    row: int
    item: int
    text: str


class Reader:
    """It can still read the file after its process has ended."""

    def __init__(self, pid: int, path: str) -> None:
        self.pid, self.path = pid, path
        self.file = FileIO(path, "r+")
        try:
            self.inode = os.fstat(self.file.fileno()).st_ino
            # It may be a fork's copy of the descriptor, or not yet written.
            if os.readlink(f"/proc/self/fd/{self.file.fileno()}") != _LINK:
                raise FileNotFoundError(path)
            if self.fields()[layout.PID] != pid:
                raise FileNotFoundError(path)
            self.kind, folder, name = self._blob(layout.IDENTITY_AT)
        except BaseException:
            self.file.close()
            raise
        self.folder, self.name = os.fsdecode(folder), _text(name)

    def close(self) -> None:
        self.file.close()

    def is_open_there(self) -> bool:
        with contextlib.suppress(OSError):
            return os.stat(self.path).st_ino == self.inode
        return False

    def ask_for_details(self, fields: list[int]) -> None:
        """They come a moment later, once the process has its GIL."""
        with contextlib.suppress(OSError):
            path = f"/proc/{self.pid}/fd/{fields[layout.PIPE]}"
            if os.readlink(path) == f"pipe:[{fields[layout.PIPE_INODE]}]":
                with FileIO(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "w") as pipe:
                    if os.fstat(pipe.fileno()).st_ino == fields[layout.PIPE_INODE]:
                        pipe.write(b"?")

    def fields(self) -> list[int]:
        data = self._read(0, layout.IDENTITY_AT).ljust(layout.IDENTITY_AT, b"\0")
        return memoryview(data).cast("q").tolist()

    def details(self) -> Any:
        return self._blob(layout.DETAILS_AT)

    def rows(self, count: int) -> list[Row]:
        data = self._read(layout.ROWS_AT, count * layout.ROW_LAYOUT.size)
        return [
            Row(_text(name.rstrip(b"\0")), *counts)
            for *counts, name in layout.ROW_LAYOUT.iter_unpack(data)
        ]

    def spans(self, first: int, end: int) -> list[Span]:
        """Those with these numbers that the ring still has."""
        found, size = [], layout.SPAN_LAYOUT.size
        number = max(first, end - layout.MAX_SPANS, 0)
        while number < end:
            slot = number % layout.MAX_SPANS
            count = min(end - number, layout.MAX_SPANS - slot)
            data = self._read(layout.SPANS_AT + slot * size, count * size)
            spans = enumerate(map(Span._make, layout.SPAN_LAYOUT.iter_unpack(data)), number)
            found += [span for expected, span in spans if span.number == expected and span.calls]
            number += count
        return found

    def failures(self, first: int, end: int) -> list[Failure]:
        found = []
        for number in range(max(first, end - layout.MAX_FAILURES), end):
            at = layout.FAILURES_AT + number % layout.MAX_FAILURES * layout.FAILURE_BYTES
            if (blob := self._blob(at)) and blob[0] == number:
                found.append(Failure(number, blob[1], blob[2], blob[3], _text(blob[4])))
        return found

    def _read(self, at: int, size: int) -> bytes:
        return os.pread(self.file.fileno(), size, at)

    def _blob(self, at: int) -> Any:
        """None if there is none, or if its writer stopped half way."""
        header = layout.BLOB_HEADER
        for _ in range(_ATTEMPTS):
            size, crc = header.unpack(self._read(at, header.size))
            data = self._read(at + header.size, min(size, layout.SIZE))
            if zlib.crc32(data) == crc:
                return msgspec.msgpack.decode(data) if size else None
            time.sleep(_RETRY_SECONDS)
        return None


def status_paths(pid: int, files: Files | None = None) -> dict[int, str]:
    """The status files that a process has open, by inode."""
    found = {}
    for path, target in open_files(pid) if files is None else files:
        if target == _LINK:
            with contextlib.suppress(OSError):
                found[os.stat(path).st_ino] = path
    return found


def open_files(pid: int) -> Files:
    found, folder = [], f"/proc/{pid}/fd"
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            try:  # noqa: SIM105
                found.append((f"{folder}/{name}", os.readlink(f"{folder}/{name}")))
            except OSError:
                pass
    return found


def _text(data: bytes) -> str:
    return data.decode(errors="ignore")  # it may have been cut inside a character
