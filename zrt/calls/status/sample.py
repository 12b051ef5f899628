"""One look at a status file and at its process, in a form that can travel."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from pathlib import Path
from typing import Any

import msgspec

from zrt.calls.status import file as layout
from zrt.calls.status.reader import Failure, Files, Reader, Row, Span, open_files
from zrt.calls.status.stacks import nodes_of

_ARENA = "/memfd:zrt-arena"
_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """How many spans and failures have been read."""

    spans: int = 0
    failures: int = 0


class Sample(msgspec.Struct):
    key: str  # of the file, among all hosts
    kind: str
    name: str
    folder: str
    host: str
    pid: int
    time: int  # by that host's clock
    fields: list[int]
    rows: list[Row]
    details: Any
    spans: list[Span]
    failures: list[Failure]
    has_ended: bool = True
    is_stopped: bool = False
    cpu_seconds: float = 0
    resident_bytes: int = 0
    arenas: dict[int, int] = {}  # the bytes of shared memory that it has open, by inode
    master_pid: int = 0  # where the master has no sample
    nodes: list[str] = []  # what a worker is running

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.fields[layout.SPANS], self.fields[layout.FAILURES])


def key_of(reader: Reader) -> str:
    return f"{reader.pid}-{reader.inode}@{socket.gethostname()}"


def take_sample(reader: Reader, cursor: Cursor | None, files: Files | None = None) -> Sample:
    """Without a cursor, it has no spans or failures."""
    is_open = reader.is_open_there()  # first, so that the last sample misses nothing
    fields = reader.fields()
    # The last span may have grown since.
    spans = reader.spans(cursor.spans - 1, fields[layout.SPANS]) if cursor else []
    failures = reader.failures(cursor.failures, fields[layout.FAILURES]) if cursor else []
    who = key_of(reader), reader.kind, reader.name, reader.folder, socket.gethostname(), reader.pid
    rows = reader.rows(reader.fields()[layout.ROWS])
    sample = Sample(*who, time.time_ns(), fields, rows, reader.details(), spans, failures)
    if is_open and not fields[layout.ENDED]:
        with contextlib.suppress(OSError):
            _add_usage(sample, open_files(reader.pid) if files is None else files)
            sample.has_ended = False
        if reader.kind == "worker" and fields[layout.SINCE]:
            sample.nodes = nodes_of(reader)
        elif reader.kind == "executor":
            reader.ask_for_details(fields)
    return sample


def _add_usage(sample: Sample, files: Files) -> None:
    stat = Path(f"/proc/{sample.pid}/stat").read_bytes().rpartition(b") ")[2].split()
    sample.is_stopped = stat[0] in (b"T", b"t")
    sample.cpu_seconds = (int(stat[11]) + int(stat[12])) / _TICKS
    sample.resident_bytes = int(stat[21]) * _PAGE
    for path, target in files:
        if target.startswith(_ARENA):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                sample.arenas[status.st_ino] = status.st_blocks * 512
