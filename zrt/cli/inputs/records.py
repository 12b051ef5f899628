"""Records: the rows of a table, the items of an array, or files.

A source cuts its input into pieces, at places that depend only on the input. Any process can
parse a piece. Batches are made afterwards, so their size cannot change what is read.
"""

from __future__ import annotations

import abc
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from zrt.cli import arrow
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import Shape

PIECE_BYTES = 1 << 20
RETRIES = 2  # of work whose process has crashed
REJECTS_ADVICE = " To set such records aside and go on, pass --rejects FILE."


class Input(NamedTuple):
    name: str
    dtype: DType
    shape: Shape


class BadRecord(NamedTuple):
    file: str
    unit: str  # what `place` counts, from 1. With none, the record is the whole file
    place: int
    cause: str
    text: str

    def as_error(self, advice: str = "") -> InvalidArgumentError:
        where = f", {self.unit} {self.place}" if self.unit else ""
        cause = f"{self.cause.rstrip('.')}." if advice else self.cause
        return InvalidArgumentError(f"'{self.file}'{where}: {cause}{advice}")


class Parsed(NamedTuple):
    """A piece's records, bad ones too. A column is numpy's, Arrow's, or a list."""

    places: Array
    values: dict[str, Any]  # by input: one array, or a list of arrays whose shapes may differ
    kept: dict[str, Any]
    causes: dict[int, str]  # by row, for the bad ones
    # By input, where a file's decimal mark is in doubt: the first cell of each kind, by its row.
    marks: dict[str, dict[str, tuple[int, str]]] = {}


class Piece(abc.ABC):
    file: str
    unit: str
    first: int  # the place at which it starts
    progress: float  # the share of the input that ends with it, if that is known
    estimated_total = 0  # of the input's records, once those up to its end are counted

    @abc.abstractmethod
    def parse(self) -> Parsed: ...

    def bad_record(self, place: int, cause: str) -> BadRecord:
        return BadRecord(self.file, self.unit, place, cause, self.text_at(place))

    def text_at(self, place: int) -> str:
        """A record as it was written."""
        return ""


@dataclass
class Source:
    file: str
    inputs: Sequence[Input]
    pieces: Iterator[Piece]
    kept: Sequence[str] = ()
    labels: Sequence[str] = ()  # the names of all its columns
    is_costly: bool = False  # parsing it holds the GIL, or may crash, so it is done by a stream
    is_table: bool = True


@dataclass
class Records:
    places: Array
    origins: Array  # each one's piece
    values: dict[str, Any]
    kept: dict[str, Any]
    bad: dict[int, BadRecord] = field(default_factory=dict)  # by row

    def __len__(self) -> int:
        return len(self.places)

    def bad_record(self, row: int, cause: str) -> BadRecord:
        origin: Piece = self.origins[row]
        return origin.bad_record(int(self.places[row]), cause)

    def part(self, start: int, stop: int) -> Records:
        rows = range(start, min(stop, len(self)))
        return Records(
            self.places[start:stop],
            self.origins[start:stop],
            {name: column[start:stop] for name, column in self.values.items()},
            {name: column[start:stop] for name, column in self.kept.items()},
            {row - start: self.bad[row] for row in rows if row in self.bad} if self.bad else {},
        )


def join_columns(columns: Sequence[Any]) -> Any:
    first = columns[0]
    if len(columns) == 1:
        return first
    if all(isinstance(c, np.ndarray) and c.shape[1:] == first.shape[1:] for c in columns):
        return np.concatenate(columns)
    if all(arrow.is_array(column) and column.type == first.type for column in columns):
        return arrow.load().concat_arrays(columns)
    lists = (column.to_pylist() if arrow.is_array(column) else column for column in columns)
    return list(itertools.chain.from_iterable(lists))


def join_tables(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: join_columns([table[name] for table in tables]) for name in tables[0]}


def select_rows(column: Any, rows: Array) -> Any:
    if isinstance(column, np.ndarray):
        return column[rows]
    if arrow.is_array(column):
        return column.take(arrow.from_numbers(rows))
    return [column[row] for row in rows]


def in_batches(chunks: Iterable[Records], size: int) -> Iterator[Records]:
    waiting: list[Records] = []
    count = 0
    for chunk in chunks:
        start = 0
        while start < len(chunk):
            waiting.append(chunk.part(start, start + size - count))
            start, count = start + len(waiting[-1]), count + len(waiting[-1])
            if count == size:
                yield _joined(waiting)
                waiting, count = [], 0
    if waiting:
        yield _joined(waiting)


def side_by_side(files: Sequence[str], batches: Sequence[Iterable[Records]]) -> Iterator[Records]:
    """The records of several files as one. The first file gives the lines."""
    for parts in itertools.zip_longest(*batches):
        first, sizes = parts[0], [len(part or ()) for part in parts]
        if first is None or min(sizes) < max(sizes):
            short, long = (files[sizes.index(pick(sizes))] for pick in (min, max))
            raise InvalidArgumentError(f"'{short}' has fewer records than '{long}'.")
        for other in filter(None, parts[1:]):
            first.values |= other.values
            first.kept |= other.kept
            first.bad = other.bad | first.bad
        yield first


def _joined(parts: list[Records]) -> Records:
    if len(parts) == 1:
        return parts[0]
    starts = itertools.accumulate(map(len, parts), initial=0)
    return Records(
        np.concatenate([part.places for part in parts]),
        np.concatenate([part.origins for part in parts]),
        join_tables([part.values for part in parts]),
        join_tables([part.kept for part in parts]),
        {at + row: bad for at, p in zip(starts, parts, strict=False) for row, bad in p.bad.items()},
    )
