"""CSV files: reading tables as people save them, and writing results for a spreadsheet."""

from __future__ import annotations

import collections
import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zrt.cli import numbers
from zrt.formats import files
from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import UNKNOWN_SIZE, Shape

_DELIMITERS = "\t;,|"  # the comma is late, since it may be a decimal mark
_SAMPLED_LINES = 200
_MAX_TITLE_ROWS = 20
_COLUMN_NAME = re.compile(r"(.*)\[(\d+(?:,\d+)*)\]")
# What a spreadsheet would take for a formula, a number, a date or a truth value. A leading
# apostrophe prevents that. Text that has some already gets one more, so that reading can undo it.
_NOT_TEXT = re.compile(
    r"'*(?:\s*[-=+@.$€£¥(\d]|[\t\r\n]|(?:true|false|#n/a|#\S+[!?])$"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[-./ ]*\d)",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table:
    """The rows of a file, without the empty ones."""

    def __init__(self, path: Path, data: bytes) -> None:
        self._path = path
        try:
            lines = io.StringIO(data.decode("utf-8-sig"), newline="").readlines()
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise self._error(line, "it is not UTF-8. Save the file as CSV UTF-8.") from None
        if lines and (declared := re.fullmatch(r"sep=(.)\s*", lines[0])):  # Excel's own hint
            lines[0], self._delimiter = "\n", declared[1]
        else:
            self._delimiter = _delimiter_of(lines)
        self._rows = self._split(lines)
        if not self._rows:
            raise InvalidArgumentError(f"'{path}' is empty.")

    def has_columns(self, name: str) -> bool:
        return self._header_naming(name) is not None

    def read(self, name: str, dtype: DType, shape: Shape, *, by_name: bool = False) -> Array:
        """The columns that are named after the input, or else all of them."""
        start, width = self._header_naming(name), _row_size(shape)
        named = {} if start is None else _columns_named(name, self._rows[start].cells)
        is_text = dtype == dtypes.STRING
        if start is not None and (by_name or is_text or width == 1 or any(named.values())):
            columns = sorted(named, key=named.__getitem__)
            header, rows = self._rows[start], self._rows[start + 1 :]
        elif is_text:
            raise self._error(
                self._rows[0].line,
                f"a header cannot be told from text, so one must name the column '{name}'.",
            )
        else:
            named, (header, rows, columns) = {}, self._all_columns()
        if not rows:
            raise InvalidArgumentError(f"'{self._path}' has no rows of values.")
        self._check_widths(header, rows)
        values = self._values(rows, columns, dtype)
        if not named:
            has_only_title = rows[0] is header and header is not self._rows[0]
            if len(rows) > 1 and (width == 1 or (width is None and has_only_title)):
                self._refuse_split_decimals(rows)
            return _fitted(values, shape)
        indices = [named[column] for column in columns]
        sizes = [max(axis) + 1 for axis in zip(*indices, strict=False)]
        if math.prod(sizes) != len(indices) or indices != list(np.ndindex(*sizes)):
            raise self._error(header.line, f"columns of '{name}' are missing or repeated.")
        return values.reshape(-1, *sizes) if sizes else _fitted(values, shape)

    def _error(self, line: int, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"'{self._path}', line {line}: {problem}")

    def _split(self, lines: Sequence[str]) -> list[Row]:
        # A space after the delimiter is layout if every line has one, and otherwise is text.
        split = [line for line in _unquoted(lines) if self._delimiter in line]
        spaced = bool(split) and all(f"{self._delimiter} " in line for line in split)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=spaced, strict=True)
        rows, done = [], 0
        try:
            for cells in reader:
                if "".join(cells).strip() or '"' in lines[done]:  # "" is a value
                    rows.append(Row(done + 1, cells))
                done = reader.line_num
        except csv.Error as error:
            raise self._error(done + 1, f"{error}. Check its quotes.") from None
        return rows

    def _header_naming(self, name: str) -> int | None:
        rows = enumerate(self._rows[: _MAX_TITLE_ROWS + 1])
        return next((index for index, row in rows if _columns_named(name, row.cells)), None)

    def _all_columns(self) -> tuple[Row, list[Row], list[int]]:
        """Titles and a header are the leading rows with no number. Else the first row is used."""
        start = 0
        while start < len(self._rows) and _is_header(self._rows[start].cells):
            start += 1
        rows = self._rows[start:]
        if not rows:
            raise InvalidArgumentError(f"'{self._path}' has no row of numbers.")
        first, width = rows[0], max(_used_width(row.cells) for row in rows)
        if not start and _is_count(first.cells) and all("." in c for c in rows[-1].cells):
            raise self._error(
                first.line,
                "it may be values, or the header that pandas gives to unnamed columns. "
                "Put names above the values.",
            )
        header = self._rows[start - 1] if start else first
        is_title = _used_width(header.cells) == 1 < width
        # pandas and R put the rows' labels in a column with no name.
        has_labels = start > 0 and not is_title and not header.cells[0].strip()
        header = first if is_title else header
        return header, rows, list(range(has_labels, max(width, _used_width(header.cells))))

    def _check_widths(self, header: Row, rows: Sequence[Row]) -> None:
        least, most = _used_width(header.cells), len(header.cells)
        for row in rows:
            if len(row.cells) < least or _used_width(row.cells) > most:
                raise self._error(
                    row.line, f"it has {len(row.cells)} cells, but line {header.line} has {most}."
                )

    def _refuse_split_decimals(self, rows: Sequence[Row]) -> None:
        lines = (self._delimiter.join(row.cells) for row in rows)
        if all(re.fullmatch(r"-?\d+,\d+", line) for line in lines):
            raise self._error(
                rows[0].line, "its comma may be a decimal mark. Save it with decimal points."
            )

    def _values(self, rows: Sequence[Row], columns: Sequence[int], dtype: DType) -> Array:
        cells = [row.cells[at] if at < len(row.cells) else "" for row in rows for at in columns]
        if dtype == dtypes.STRING:
            values = np.array([_unescaped(cell) for cell in cells], object)
            return values.reshape(len(rows), -1)
        try:
            values = numbers.parse_cells(cells, dtype, dots_may_group=self._delimiter == ";")
        except numbers.CellError as error:
            row, column = divmod(error.index, len(columns))
            raise self._error(rows[row].line, f"in column {columns[column] + 1}, {error}") from None
        return values.reshape(len(rows), -1)


def _unquoted(lines: Sequence[str]) -> list[str]:
    """The first lines that hold anything, with a letter in place of each quoted text."""
    sample = re.sub(r'"[^"]*"', "x", "".join(lines[:_SAMPLED_LINES]))
    return [line for line in sample.splitlines() if line.strip()]


def _delimiter_of(lines: Sequence[str]) -> str:
    """The first that splits most of the lines that hold anything."""
    bare = _unquoted(lines)
    counts = collections.Counter(mark for line in bare for mark in _DELIMITERS if mark in line)
    return next((mark for mark in _DELIMITERS if 2 * counts[mark] > len(bare)), ",")


def _used_width(cells: Sequence[str]) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _is_count(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and list(cells) == [str(number) for number in range(len(cells))]


def _is_header(cells: Sequence[str]) -> bool:
    if not cells[0] and _is_count(cells[1:]):
        return True
    return _used_width(cells) > 0 and not any(map(numbers.is_meant_as_value, cells))


def _columns_named(name: str, cells: Sequence[str]) -> dict[int, tuple[int, ...]]:
    """The columns `name`, `name[0]`, `name[0,1]` and so on, with their indices."""
    found = {}
    for column, cell in enumerate(cells):
        label = _unescaped(cell.strip())
        match = _COLUMN_NAME.fullmatch(label)
        if (match[1] if match else label).removesuffix(":0").casefold() == name.casefold():
            found[column] = tuple(map(int, match[2].split(","))) if match else ()
    return found


def _row_size(shape: Shape) -> int | None:
    if shape.dims is None or UNKNOWN_SIZE in shape.dims[1:]:
        return None
    return math.prod(shape.dims[1:])


def _fitted(table: Array, shape: Shape) -> Array:
    """The table with the input's rank, where only one reading gives it that."""
    rows, columns = table.shape
    dims = shape.dims
    if dims is None:
        return table[:, 0] if columns == 1 else table
    if not dims and table.size == 1:
        return table.reshape(())
    if len(dims) == 1 and 1 in (rows, columns):
        return table.ravel()
    return table.reshape(rows, *dims[1:]) if _row_size(shape) == columns else table


def _escaped(text: str) -> str:
    return f"'{text}" if _NOT_TEXT.match(text) else text


def _unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _NOT_TEXT.match(text) else text


def write_csv(path: Path, arrays: Mapping[str, Array]) -> None:
    """A row for each index of the first axis, with the results side by side. Text is `str`."""
    tables = {key: np.atleast_1d(array) for key, array in arrays.items()}
    if len({len(table) for table in tables.values()}) > 1:
        counts = ", ".join(f"'{key}' has {len(table)}" for key, table in tables.items())
        raise InvalidArgumentError(
            f"A .csv file's results need the same number of rows: {counts}. "
            "Use --fetch, .json or .npz."
        )
    header = [
        _escaped(f"{key}[{','.join(map(str, index))}]" if index else key)
        for key, table in tables.items()
        for index in np.ndindex(table.shape[1:])
    ]
    texts = [text for table in tables.values() if table.dtype == object for text in table.flat]
    # Without a byte-order mark, Excel does not read UTF-8.
    encoding = "utf-8" if all(map(str.isascii, header + texts)) else "utf-8-sig"
    with files.write_atomically(path) as file:
        stream = io.TextIOWrapper(file, encoding, newline="")
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(header)
        for parts in zip(*(table[:, None] for table in tables.values()), strict=True):
            cells = (cell for part in parts for cell in part.flat)
            writer.writerow([_escaped(cell) if isinstance(cell, str) else cell for cell in cells])
        stream.detach()
