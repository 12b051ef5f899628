"""The records of a CSV file.

Arrow splits a piece that has one whole record on each line. Python's reader splits any other,
because it tells the line of each row and goes on after a bad one.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from zrt.cli import arrow
from zrt.cli.inputs.columns import SAMPLED_ROWS, Request
from zrt.cli.inputs.csv_layout import Dialect, Layout, cell_at, find_layout, split_lines
from zrt.cli.inputs.records import Parsed, Piece, Source
from zrt.cli.inputs.text_files import MAX_RECORD_BYTES, TextFile, count_lines

_MOST_SPACES = 8  # before the quote that opens a cell, where they are layout
_LINE_END = re.compile(rb"\r\n?|\n")


def open_csv(text: TextFile, request: Request) -> Source:
    start = text.lines()
    while count_lines(start.strip()) < SAMPLED_ROWS and len(start) < MAX_RECORD_BYTES:
        if not (more := text.lines()):
            break
        start += more
    layout = find_layout(text.name, start, request)
    skipped = start.splitlines(keepends=True)[: layout.first_line - 1]
    text.put_back(start[sum(map(len, skipped)) :])
    selection = layout.selection
    inputs = [feature.input for feature in selection.features]
    # With Arrow, parsing here costs less than starting processes and sending them the pieces.
    is_costly = layout.dialect.is_spaced or not arrow.is_installed()
    return Source(
        text.name,
        inputs,
        _pieces(text, layout),
        list(selection.kept),
        layout.labels,
        is_costly=is_costly,
    )


@dataclass
class _Lines(Piece):
    file: str
    layout: Layout
    data: bytes
    first: int
    count: int
    has_good_quotes: bool
    progress: float
    unit = "line"

    def parse(self) -> Parsed:
        selection = self.layout.selection
        if (table := self._split_at_once()) is not None:
            return selection.convert(np.arange(self.count) + self.first, table, {})
        found = self.layout.dialect.rows(split_lines(self.data), self.first)
        rows = list(filter(self.layout.is_record, found))
        causes = {at: cause for at, row in enumerate(rows) if (cause := self.layout.fault_of(row))}
        table = {at: [cell_at(row, at) for row in rows] for at in selection.columns()}
        return selection.convert(np.array([row.line for row in rows], np.int64), table, causes)

    def text_at(self, place: int) -> str:
        lines, at = self._lines, place - self.first
        rows = self.layout.dialect.rows(lines, self.first, skip=at)
        return "".join(lines[at : next(rows).end - self.first + 1]).rstrip("\r\n")

    @functools.cached_property
    def _lines(self) -> list[str]:
        return split_lines(self.data)

    def _split_at_once(self) -> dict[int, Any] | None:
        layout, (delimiter, is_spaced) = self.layout, self.layout.dialect
        width = len(layout.model.cells)
        is_plain = self.has_good_quotes and delimiter.isascii() and not is_spaced
        if not is_plain or self.count * width < arrow.MIN_CELLS or not (pa := arrow.load()):
            return None
        spare = range(layout.most, width)
        wanted = {at: str(at) for at in (*layout.selection.columns(), *spare)}
        try:
            if not self.data.isascii():
                self.data.decode()
            table = pa.csv.read_csv(
                pa.py_buffer(self.data),
                pa.csv.ReadOptions(
                    use_threads=False,
                    block_size=len(self.data) + 1,
                    column_names=list(map(str, range(width))),
                ),
                pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
                pa.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(wanted.values(), pa.string()),
                    include_columns=list(wanted.values()),
                ),
            ).combine_chunks()
        except (pa.ArrowInvalid, UnicodeDecodeError):
            return None
        if table.num_rows != self.count or self.data.startswith(b"\xef\xbb\xbf"):
            return None
        columns = {at: table[name].chunk(0) for at, name in wanted.items()}
        return None if any(arrow.text_bytes(columns[at]).strip() for at in spare) else columns


def _pieces(text: TextFile, layout: Layout) -> Iterator[Piece]:
    """Empty rows are held back until a row that holds something follows them."""
    line, filler = layout.first_line, layout.dialect.delimiter.encode() + b" \t\r\n"
    held: list[bytes] = []
    with contextlib.closing(text):
        for data, has_good_quotes in _whole_records(text, layout.dialect):
            if not (used := len(data.rstrip(filler))):
                held.append(data)
                continue
            end = _line_end(data, used)
            for part in filter(None, [*held, data[:end]]):
                count = count_lines(part)
                yield _Lines(text.name, layout, part, line, count, has_good_quotes, text.progress())
                line += count
            held = [data[end:]]


def _whole_records(text: TextFile, dialect: Dialect) -> Iterator[tuple[bytes, bool]]:
    """Lines that do not end inside quotes, and whether all their quotes are in order."""
    in_order, quoted = _quote_patterns(dialect)
    while data := text.lines():
        place, stop, is_good = 0 if b'"' in data else len(data), len(data), True
        while (place := _end_of(in_order, data, place, stop)) < stop:
            while not (cell := quoted.match(data, place)):
                if len(data) - place > MAX_RECORD_BYTES or not (more := text.lines()):
                    break
                data += more
            if cell and _end_of(in_order, data, place, _line_end(data, cell.end())) > place:
                stop = max(stop, _line_end(data, cell.end()))  # it goes on past the piece's end
            else:
                place, is_good = _line_end(data, place), False
        text.put_back(data[stop:])
        yield data[:stop], is_good


def _end_of(pattern: re.Pattern[bytes], data: bytes, place: int, stop: int) -> int:
    found = pattern.match(data, place, stop)
    return found.end() if found else place


def _line_end(data: bytes, place: int) -> int:
    found = _LINE_END.search(data, place)
    return found.end() if found else len(data)


def _quote_patterns(dialect: Dialect) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Text up to a quoted cell that is not in order; and a quoted cell."""
    mark = re.escape(dialect.delimiter.encode())
    spaces = range(_MOST_SPACES + 1 if dialect.is_spaced else 1)
    behind = [rb"(?<=%s%s)" % (before, b" " * n) for before in (mark, rb"[\r\n]") for n in spaces]
    at_start = rb"(?:\A|%s)" % b"|".join(behind)
    quoted = rb'"(?:[^"]++|"")*+"'
    in_order = rb'(?:[^"]++|%s%s(?=%s|[\r\n]|\Z)|(?!%s)")*+' % (at_start, quoted, mark, at_start)
    return re.compile(in_order), re.compile(quoted)
