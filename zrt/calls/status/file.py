"""The status file: a memory file in which a process, or an executor, records what it is doing.

An observer finds it in /proc/PID/fd, which only the same user can open, and needs no GIL to read
it. It has no name, so it ends with its process. Its parts, in order:

    fields      8 bytes each, listed below
    identity    a blob, written once
    details     a blob, which its owner replaces
    rows        for each function: its counts, and its name
    spans       a ring of the latest work. A quick call extends the last span of its function
    failures    a ring of blobs

A blob is msgpack after its length and its CRC, by which a reader can tell that it is half written.
A row or a ring's entry is written before the field that counts it. Stacks are appended to the file.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import mmap
import os
import struct
import time
import weakref
import zlib
from io import FileIO
from typing import Literal, TypeAlias

import msgspec

from zrt.framework import interrupts
from zrt.transport.shm import syscalls

Kind: TypeAlias = Literal["executor", "master", "worker", "interpreter"]

FILE_NAME = "zrt-status-1"  # a release with another layout takes another number

PID = 0
STARTED = 1  # times are in nanoseconds since the epoch
ENDED = 2
OWNER = 3  # the executor that it is, or that it works for
SINCE = 4  # when the running call began, or 0. The next two are that call's
ROW = 5
ITEM = 6  # or -1
ROWS = 7  # how many there are, and have been
SPANS = 8
FAILURES = 9
THREAD = 10  # the one that gives stacks
ASKED = 11  # from an observer: the number of its request for stacks
PIPE = 12  # an executor's descriptor. A byte written to it gets new details, and stacks
PIPE_INODE = 13

SUBMITTED, DONE, FAILED, CANCELLED = range(4)  # a row's counts

ROW_LAYOUT = struct.Struct("4q224s")
# Its number, start, end, the time in calls, row, last item, calls, and how many of them failed.
SPAN_LAYOUT = struct.Struct("8q")
BLOB_HEADER = struct.Struct("2I")
MAX_ROWS = 1024
MAX_SPANS = 2048
MAX_FAILURES = 32
FAILURE_BYTES = 16 << 10

IDENTITY_AT = 256
DETAILS_AT = 2048
ROWS_AT = 256 << 10
SPANS_AT = ROWS_AT + MAX_ROWS * ROW_LAYOUT.size
FAILURES_AT = SPANS_AT + MAX_SPANS * SPAN_LAYOUT.size
SIZE = FAILURES_AT + MAX_FAILURES * FAILURE_BYTES

_OTHERS = "(other functions)"
_NAME_BYTES = 224
_COUNT_BYTES = 32
_SPAN_NANOSECONDS = 20_000_000
_TEXT_BYTES = FAILURE_BYTES - 512
_open: weakref.WeakSet[StatusFile] = weakref.WeakSet()


class Counts(dict[str, memoryview]):
    """By function. `counts[name][DONE] += 1` runs no Python code, so it needs no lock."""

    def __init__(self, file: StatusFile) -> None:
        self._file = weakref.proxy(file)

    def __missing__(self, name: str) -> memoryview:
        row: int = self._file.row_of(name)
        at = ROWS_AT + row * ROW_LAYOUT.size
        counts = memoryview(self._file.bytes)[at : at + _COUNT_BYTES].cast("q")
        return self.setdefault(name, counts) if len(self) < MAX_ROWS else counts


class StatusFile:
    """Where no memory file can be made, it is private memory, and the work goes on unseen."""

    def __init__(self, kind: Kind, folder: str, name: str) -> None:
        self.file: FileIO | None = None
        self._lock = interrupts.RLock()
        self._rows: dict[str, int] = {}
        self._running: dict[object, tuple[int, int, int]] = {}
        self._span = 0, 0, 0, 0, -1, 0, 0, 0
        self._span_numbers = itertools.count()
        self.counts = Counts(self)
        self.failed = 0  # calls that have, since the last `end`
        try:
            self.file = syscalls.create_file(FILE_NAME, SIZE)
            self._use(mmap.mmap(self.file.fileno(), SIZE))
            fcntl.fcntl(self.file, fcntl.F_SETFL, os.O_APPEND)
        except OSError:
            self._detach()
        self._write_blob(IDENTITY_AT, DETAILS_AT, (kind, os.fsencode(folder), _bytes(name)[:1024]))
        self.fields[STARTED] = time.time_ns()
        self.fields[PID] = os.getpid()
        _open.add(self)

    def _use(self, memory: mmap.mmap) -> None:
        self.bytes = memory
        self.fields = memoryview(memory)[:IDENTITY_AT].cast("q")

    def close(self) -> None:
        """What is recorded afterwards goes nowhere."""
        self.fields[ENDED] = time.time_ns()
        self._detach()

    def _detach(self) -> None:
        _open.discard(self)
        self._use(mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE))
        self.counts.clear()
        file, self.file = self.file, None
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()

    def row_of(self, name: str) -> int:
        if (row := self._rows.get(name)) is not None:
            return row
        with self._lock:
            if name not in self._rows and len(self._rows) >= MAX_ROWS - 1:
                name = _OTHERS
            if name not in self._rows:
                row = len(self._rows)
                at = ROWS_AT + row * ROW_LAYOUT.size
                ROW_LAYOUT.pack_into(self.bytes, at, 0, 0, 0, 0, _bytes(name)[:_NAME_BYTES])
                self._rows[name] = row
                self.fields[ROWS] = row + 1
            return self._rows[name]

    def begin(self, key: object, name: str, item: int) -> None:
        """Of the calls that have begun and not ended, the file shows the latest."""
        call = self._running[key] = time.time_ns(), self.row_of(name), item
        fields = self.fields
        fields[SINCE], fields[ROW], fields[ITEM] = call

    def end(self, key: object, calls: int = 1, failed: int = 0) -> None:
        """It may have stood for several calls in a row. It does nothing if it has not begun."""
        running, fields, now = self._running, self.fields, time.time_ns()
        if (call := running.pop(key, None)) is None:
            return
        began, row, item = call
        if calls > 1 or not running:  # it may have gone on to later items
            item = fields[ITEM]
        if self.failed:
            failed, self.failed = failed + self.failed, 0
        number, start, _, busy, last_row, _, last_calls, last_failed = self._span
        if row == last_row and now - start < _SPAN_NANOSECONDS:
            busy += now - began
            span = number, start, now, busy, row, item, calls + last_calls, failed + last_failed
        else:
            number = next(self._span_numbers)
            span = number, began, now, now - began, row, item, calls, failed
        self._span = span
        SPAN_LAYOUT.pack_into(self.bytes, SPANS_AT + number % MAX_SPANS * SPAN_LAYOUT.size, *span)
        if number >= fields[SPANS]:
            fields[SPANS] = number + 1
        try:
            latest = running[next(reversed(running))] if running else (0, 0, 0)
        except (KeyError, RuntimeError, StopIteration):  # another thread will write it
            return
        fields[SINCE], fields[ROW], fields[ITEM] = latest

    def set_details(self, details: object) -> None:
        self._write_blob(DETAILS_AT, ROWS_AT, details)

    def add_failure(self, name: str, item: int, text: str) -> None:
        if len(data := _bytes(text)) > _TEXT_BYTES:
            half = _TEXT_BYTES // 2
            data = data[:half] + b"\n[...]\n" + data[-half:]
        with self._lock:
            number = self.fields[FAILURES]
            at = FAILURES_AT + number % MAX_FAILURES * FAILURE_BYTES
            failure = number, time.time_ns(), self.row_of(name), item, data
            self._write_blob(at, at + FAILURE_BYTES, failure)
            self.fields[FAILURES] = number + 1

    def _write_blob(self, at: int, limit: int, value: object) -> None:
        try:
            data = msgspec.msgpack.encode(value)
        except (UnicodeEncodeError, OverflowError):  # a lone surrogate; a limit of 2**64
            return
        blob = BLOB_HEADER.pack(len(data), zlib.crc32(data)) + data
        if at + len(blob) <= limit:
            self.bytes[at : at + len(blob)] = blob


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _detach_in_child() -> None:
    for file in list(_open):
        file._lock = interrupts.RLock()
        file._detach()


os.register_at_fork(after_in_child=_detach_in_child)
