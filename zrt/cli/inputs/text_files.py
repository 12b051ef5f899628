"""Reading whole lines from a file or standard input, either of which may be gzipped.

The lines are UTF-8, also those of a file that starts with the mark of UTF-16.
"""

from __future__ import annotations

import codecs
import gzip
import io
import os
import sys
import zlib
from pathlib import Path
from typing import Any

from zrt.cli.inputs import records
from zrt.formats import files
from zrt.framework.errors import DataLossError, InvalidArgumentError, ResourceExhaustedError

STDIN = "-"
MAX_RECORD_BYTES = 64 << 20

_GZIP_MAGIC = b"\x1f\x8b"


class TextFile:
    def __init__(self, name: str) -> None:
        self.name = "standard input" if name == STDIN else name
        if name == STDIN and (sys.stdin is None or sys.stdin.isatty()):
            raise InvalidArgumentError("Nothing is piped to standard input, which '-' stands for.")
        self._raw: Any = sys.stdin.buffer if name == STDIN else files.open_regular(Path(name))
        self._is_own = name != STDIN
        self._length = os.fstat(self._raw.fileno()).st_size if self._is_own else 0
        with files.typed_errors("read", Path(self.name)):
            start = self._raw.read(len(_GZIP_MAGIC))
        self._stream: Any = self._raw
        self._unread = start
        if start == _GZIP_MAGIC:
            self._stream, self._unread = gzip.open(_Rewound(start, self._raw)), b""  # noqa: SIM115
        start = self._unread + self._read(len(codecs.BOM_UTF8))
        self._unread = start.removeprefix(codecs.BOM_UTF8)
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell writes
            self._stream, self._unread = _FromUtf16(_Rewound(start, self._stream)), b""

    def lines(self) -> bytes:
        """About a piece of them, or nothing at the end. The last may lack its line end."""
        size = records.PIECE_BYTES
        while True:
            has_ended = False
            if (wanted := size - len(self._unread)) > 0:
                more = self._read(wanted)
                self._unread, has_ended = self._unread + more, len(more) < wanted
            data = self._unread
            # A last CR may be half of a CRLF.
            end = max(data.rfind(b"\n", 0, size), data.rfind(b"\r", 0, size - 1)) + 1
            if has_ended or end:
                end = len(data) if has_ended else end
                self._unread = data[end:]
                return data[:end]
            if size >= MAX_RECORD_BYTES:
                raise ResourceExhaustedError(
                    f"'{self.name}' has a line of more than {MAX_RECORD_BYTES >> 20} MiB."
                )
            size *= 2

    def put_back(self, lines: bytes) -> None:
        self._unread = lines + self._unread

    def progress(self) -> float:
        return self._raw.tell() / self._length if self._length else 0.0

    def close(self) -> None:
        if self._is_own:
            self._raw.close()

    def _read(self, size: int) -> bytes:
        with files.typed_errors("read", Path(self.name)):
            try:
                return bytes(self._stream.read(size))
            except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
                raise DataLossError(f"'{self.name}' is damaged or truncated: {error}.") from None


class _Rewound(io.RawIOBase):
    """A stream that cannot seek, with the bytes that were taken from it."""

    def __init__(self, start: bytes, rest: Any) -> None:
        self._start = io.BytesIO(start)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._start.readinto(buffer) or int(self._rest.readinto(buffer))


class _FromUtf16:
    def __init__(self, raw: io.RawIOBase) -> None:
        self._text = io.TextIOWrapper(io.BufferedReader(raw), "utf-16", newline="")

    def read(self, size: int) -> bytes:
        """At least `size` bytes, but at the end."""
        return self._text.read(size).encode()


def count_lines(data: bytes) -> int:
    ends = data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)
    return ends + (not data.endswith((b"\n", b"\r")) and bool(data))
