"""The records of a Parquet file."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zrt.cli import arrow
from zrt.cli.cells import JsonText, texts_of
from zrt.cli.inputs import columns, records
from zrt.cli.inputs.columns import Request, Selection
from zrt.cli.inputs.records import Parsed, Piece, Source
from zrt.formats import files
from zrt.framework.errors import DataLossError, InvalidArgumentError

_BUFFER_BYTES = 1 << 16  # for each column; with none, Arrow reads all of a row group at once
_MAX_ROWS = 1 << 13


def open_parquet(path: Path, request: Request, stack: contextlib.ExitStack) -> Source:
    parquet, name = arrow.load_parquet(), str(path)
    opened = stack.enter_context(files.open_regular(path))
    with _damage_reported(name):
        file = parquet.ParquetFile(opened, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        schema = file.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
    labels = schema.names
    others = [at for at, label in enumerate(labels) if label not in index]
    lists = [at for at, field in enumerate(schema) if "list<" in str(field.type)[:16]]
    try:
        selection = columns.select(request, name, labels, others, lists)
    except ValueError as error:
        raise InvalidArgumentError(f"'{name}': {error}") from None
    tables = _tables(name, file, {at: labels[at] for at in selection.columns()})
    if head := list(itertools.islice(tables, 1)):
        selection = selection.with_notation(head[0])

    def pieces() -> Iterator[Piece]:
        done = 0
        for table in itertools.chain(head, tables):
            count = len(next(iter(table.values())))
            share = (done + count) / file.metadata.num_rows
            yield _Rows(name, selection, labels, table, done + 1, count, share)
            done += count

    inputs = [feature.input for feature in selection.features]
    return Source(name, inputs, pieces(), list(selection.kept), labels)


def _tables(name: str, file: Any, wanted: dict[int, str]) -> Iterator[dict[int, Any]]:
    with _damage_reported(name):
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            rows = group.num_rows * records.PIECE_BYTES // max(group.total_byte_size, 1)
            size, names = min(max(rows, 1), _MAX_ROWS), list(wanted.values())
            for batch in file.iter_batches(size, [number], names, use_threads=False):
                yield {at: _plain(batch.column(label)) for at, label in wanted.items()}


def _plain(column: Any) -> Any:
    return column.dictionary_decode() if hasattr(column, "dictionary_decode") else column


@contextlib.contextmanager
def _damage_reported(name: str) -> Iterator[None]:
    try:
        yield
    except (arrow.load().ArrowException, OSError, KeyError, ValueError) as error:
        raise DataLossError(f"'{name}' cannot be read as Parquet: {error}") from None


@dataclass
class _Rows(Piece):
    file: str
    selection: Selection
    labels: list[str]
    table: dict[int, Any]
    first: int
    count: int
    progress: float
    unit = "row"

    def parse(self) -> Parsed:
        return self.selection.convert(np.arange(self.count) + self.first, self.table, {})

    def text_at(self, place: int) -> str:
        pairs = []
        for at, column in self.table.items():
            [text] = texts_of(column.slice(place - self.first, 1))
            value = text if type(text) is JsonText else json.dumps(text, ensure_ascii=False)
            pairs.append(f"{json.dumps(self.labels[at], ensure_ascii=False)}: {value}")
        return f"{{{', '.join(pairs)}}}"
