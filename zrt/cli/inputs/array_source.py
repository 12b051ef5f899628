"""The items of an array as records."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from zrt.cli.inputs import records
from zrt.cli.inputs.records import Input, Parsed, Piece, Source
from zrt.framework.dtypes import Array


def open_array(file: str, fed: Input, array: Array) -> Source:
    def pieces() -> Iterator[Piece]:
        step = max(records.PIECE_BYTES // max(array[:1].nbytes, 1), 1)
        for start in range(0, len(array), step):
            rows = np.array(array[start : start + step], order="C")
            _forget_pages(array)
            yield _Items(file, fed.name, rows, start + 1, (start + len(rows)) / len(array))

    return Source(file, [fed], pieces(), is_table=False)


def _forget_pages(array: object) -> None:
    """Or all of a mapped file that has been read would count as this process's memory."""
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, mmap.mmap):
        array.madvise(mmap.MADV_DONTNEED)


@dataclass
class _Items(Piece):
    file: str
    name: str
    rows: Array
    first: int
    progress: float
    unit = "row"

    def parse(self) -> Parsed:
        return Parsed(np.arange(len(self.rows)) + self.first, {self.name: self.rows}, {}, {})

    def text_at(self, place: int) -> str:
        return np.array2string(self.rows[place - self.first, ...], 10**6, separator=", ")
