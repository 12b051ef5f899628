"""The layout of a CSV file as people save it: its delimiter, titles, header and width."""

from __future__ import annotations

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zrt.cli.inputs import columns, numbers
from zrt.cli.inputs.columns import SAMPLED_ROWS, Request, Selection
from zrt.cli.inputs.text_files import MAX_RECORD_BYTES
from zrt.framework import dtypes
from zrt.framework.errors import InvalidArgumentError

_DELIMITERS = "\t;,|"  # the comma is late, since it may be a decimal mark
_MAX_TITLE_ROWS = 20
_UNDECODED = re.compile("[\udc80-\udcff]")


class Row(NamedTuple):
    line: int
    end: int  # its last line
    cells: list[str]
    is_empty: bool = False
    cause: str = ""  # why it cannot be read


class Dialect(NamedTuple):
    delimiter: str
    is_spaced: bool  # a space after the delimiter is layout, not text

    def rows(self, lines: Sequence[str], first: int = 1, skip: int = 0) -> Iterator[Row]:
        """A row with wrong quotes is one line, so that it takes no others with it."""
        csv.field_size_limit(MAX_RECORD_BYTES)
        done = skip
        while done < len(lines):
            start, rest = done, map(lines.__getitem__, range(done, len(lines)))
            reader = csv.reader(
                rest, delimiter=self.delimiter, skipinitialspace=self.is_spaced, strict=True
            )
            try:
                for cells in reader:
                    text, end = "".join(cells), start + reader.line_num
                    is_empty = not text.strip() and '"' not in lines[done]  # "" is a value
                    is_text = text.isascii() or not _UNDECODED.search(text)
                    cause = "" if is_text else "it is not UTF-8. Save the file as CSV UTF-8."
                    yield Row(first + done, first + end - 1, cells, is_empty, cause)
                    done = end
            except csv.Error:
                cause = "a quoted cell does not end at a delimiter. Check its quotes."
                yield Row(first + done, first + done, [], False, cause)
                done += 1


class Layout(NamedTuple):
    dialect: Dialect
    selection: Selection
    labels: list[str]
    first_line: int  # of the records
    model: Row  # the header, or else a usual row
    least: int  # cells in a row
    most: int  # cells up to the last that holds anything

    def is_record(self, row: Row) -> bool:
        """A blank line is one only in a file of one column."""
        return not row.is_empty or len(row.cells) > 1 or len(self.model.cells) == 1

    def fault_of(self, row: Row) -> str:
        count = len(row.cells)
        if row.cause or self.least <= count <= self.most or row.is_empty:
            return row.cause
        if count >= self.least and used_width(row.cells) <= self.most:
            return ""
        if count == len(self.model.cells):
            return f"column {used_width(row.cells)} has a value, and is empty in most rows."
        return f"it has {count} cells, but line {self.model.line} has {len(self.model.cells)}."


def split_lines(data: bytes) -> list[str]:
    return io.StringIO(data.decode(errors="surrogateescape"), newline="").readlines()


def find_layout(file: str, start: bytes, request: Request) -> Layout:
    """From the file's first lines."""
    lines = split_lines(start)
    if lines and (declared := re.fullmatch(r"sep=(.)\s*", lines[0])):  # Excel's own hint
        lines[0], delimiter = "\n", declared[1]
    else:
        delimiter = _delimiter_of(lines)
    # A space after the delimiter is layout if every line has one, and otherwise is text.
    split = [line for line in _unquoted(lines) if delimiter in line and line.strip(delimiter)]
    dialect = Dialect(delimiter, bool(split) and all(f"{delimiter} " in line for line in split))
    filled = (row for row in dialect.rows(lines) if not row.is_empty)
    if not (rows := list(itertools.islice(filled, SAMPLED_ROWS))):
        raise InvalidArgumentError(f"'{file}' is empty.")
    line = rows[0].line
    try:
        if rows[0].cause:
            raise ValueError(rows[0].cause)
        header, body, has_title = _find_header(rows, request)
        line = (header or rows[0]).line
        if header and header.cause:
            raise ValueError(header.cause)
        if not body and not (header and _is_named(header, request)):
            raise InvalidArgumentError(f"'{file}' has no row of numbers.")
        before = [row.end for row in rows if not body or row.line < body[0].line]
        # Blank lines above the first row of a file with no header are not inside the table.
        blank = sum(1 for _ in itertools.takewhile(str.isspace, lines))
        first_line = max(before, default=blank) + 1
        layout = _layout_of(file, dialect, header, body, first_line, request)
        line = body[0].line if body else line
        _refuse_unclear(layout, header, body, has_title)
    except ValueError as error:
        raise InvalidArgumentError(f"'{file}', line {line}: {error}") from None
    return layout


def _is_named(row: Row, request: Request) -> bool:
    return bool(request.fed_by_name(row.cells) or request.kept_columns(row.cells))


def _find_header(rows: list[Row], request: Request) -> tuple[Row | None, list[Row], bool]:
    """The header, the rows below it, and whether there is a title in place of a header."""
    for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        is_title = used_width(row.cells) == 1 and len(row.cells) > 1 and "" in request.keep
        if _is_named(row, request) and not is_title:
            return row, rows[index + 1 :], False
    if len(request.inputs) == 1 and request.inputs[0].dtype == dtypes.STRING:
        raise ValueError(
            "a header cannot be told from text, so one must name the column "
            f"'{request.inputs[0].name}'."
        )
    # Titles and a header are leading rows with no number. The header has the most cells, and
    # what comes straight below it is a record, even if that has no number either.
    leading = list(itertools.takewhile(lambda row: _is_header(row.cells), rows))
    if not leading:
        return None, rows, False
    counts = [sum(map(bool, map(str.strip, row.cells))) for row in leading]
    at = max(reversed(range(len(leading))), key=counts.__getitem__)
    is_table_wide = counts[at] >= _usual_width(rows[len(leading) :])
    while (
        is_table_wide
        and at
        and (counts[at - 1], rows[at - 1].end) == (counts[at], rows[at].line - 1)
    ):
        at -= 1
    header, body = rows[at], rows[at + 1 :]
    if len(leading) == len(rows):
        return header, [], False
    if used_width(header.cells) == 1 < _usual_width(body):
        return None, body, True
    return header, body, False


def _layout_of(
    file: str,
    dialect: Dialect,
    header: Row | None,
    body: list[Row],
    first_line: int,
    request: Request,
) -> Layout:
    width, labels = _usual_width(body), header.cells if header else []
    model = header or next(row for row in body if used_width(row.cells) == width)
    least = used_width(model.cells)
    width = max(min(width, len(model.cells)), least)
    # pandas and R put the rows' labels in a column with no name.
    has_labels = bool(labels) and not labels[0].strip()
    selection = columns.select(request, file, labels, range(has_labels, width))
    sample = {at: [cell_at(row, at) for row in body] for at in selection.columns()}
    selection = selection.with_notation(sample, dots_may_group=dialect.delimiter == ";")
    titles = [str(at + 1) for at in range(len(model.cells))]
    selection = selection._replace(titles=titles, has_escapes=True)
    most = width if selection.takes_all else len(model.cells)
    return Layout(dialect, selection, labels, first_line, model, least, most)


def _refuse_unclear(layout: Layout, header: Row | None, body: list[Row], has_title: bool) -> None:
    if header is not None:
        return
    if not has_title and _is_count(body[0].cells) and all("." in c for c in body[-1].cells):
        raise ValueError(
            "it may be values, or the header that pandas gives to unnamed columns. "
            "Put names above the values."
        )
    size = columns.row_size(layout.selection.features[0].input.shape)
    if (size == 1 and len(body) > 1) or (size in (1, None) and has_title):
        _refuse_split_decimals(layout.dialect, body)


def _refuse_split_decimals(dialect: Dialect, body: list[Row]) -> None:
    if all(
        re.fullmatch(r"-?\d+,\d+(?:[eE][-+]?\d+)?", dialect.delimiter.join(row.cells))
        for row in body
    ):
        raise ValueError("its comma may be a decimal mark. Save it with decimal points.")


def cell_at(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _unquoted(lines: Sequence[str]) -> list[str]:
    """The first lines that hold anything, with a letter in place of each quoted text."""
    sample = re.sub(r'"[^"]*"', "x", "".join(lines[:SAMPLED_ROWS]))
    return [line for line in sample.splitlines() if line.strip()]


def _delimiter_of(lines: Sequence[str]) -> str:
    """The first that splits most of the lines that hold anything."""
    bare = _unquoted(lines)
    counts = collections.Counter(mark for line in bare for mark in _DELIMITERS if mark in line)
    return next((mark for mark in _DELIMITERS if 2 * counts[mark] > len(bare)), ",")


def used_width(cells: Sequence[str]) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _usual_width(rows: Sequence[Row]) -> int:
    counts = collections.Counter(used_width(row.cells) for row in rows if not row.cause)
    return max(counts, key=lambda width: (width > 0, counts[width], width), default=0)


def _is_count(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and list(cells) == [str(number) for number in range(len(cells))]


def _is_header(cells: Sequence[str]) -> bool:
    if cells and not cells[0] and _is_count(cells[1:]):
        return True
    return used_width(cells) > 0 and not any(map(numbers.is_meant_as_value, cells))
