"""The files of a folder or a pattern, each as one record."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from zrt.cli.inputs import images, whole_files
from zrt.cli.inputs.records import BadRecord, Input, Parsed, Piece, Source
from zrt.formats import files
from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError, NotFoundError, OpError

PATH_COLUMN = "path"

_FILES_PER_PIECE = 8
_LEFT_BY_SYSTEMS = frozenset({"thumbs.db", "desktop.ini", "__macosx"})


def is_pattern(text: str) -> bool:
    return any(sign in text for sign in "*?[") and not os.path.lexists(text)


def matches(pattern: str) -> Iterator[str]:
    return (path for path in glob.iglob(pattern, recursive=True) if not os.path.isdir(path))


def open_files(where: str, fed: Input, resize: images.Resize, spared: Collection[Path]) -> Source:
    """`spared` has the real paths of the files that this command writes."""
    size = images.size_for(fed, resize)
    found = _files_under(where, set()) if os.path.isdir(where) else matches(where)
    names = {path.name for path in spared}
    paths = sorted(
        path
        for path in found
        if os.path.basename(path) not in names or Path(os.path.realpath(path)) not in spared
    )
    if not paths:
        raise NotFoundError(f"There are no files in '{where}'.")
    parts = (
        (at, paths[at : at + _FILES_PER_PIECE]) for at in range(0, len(paths), _FILES_PER_PIECE)
    )
    pieces = (
        _Files(where, fed, size, part, at + 1, (at + len(part)) / len(paths)) for at, part in parts
    )
    is_costly = fed.dtype != dtypes.STRING
    return Source(where, [fed], pieces, [PATH_COLUMN], [PATH_COLUMN], is_costly, is_table=False)


def _files_under(folder: str, above: set[str]) -> Iterator[str]:
    """At any depth, but for hidden ones. A link that leads back up is not followed."""
    if (real := os.path.realpath(folder)) in above:
        return
    with files.typed_errors("read", Path(folder)), os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _LEFT_BY_SYSTEMS:
            continue
        yield from _files_under(entry.path, above | {real}) if entry.is_dir() else [entry.path]


@dataclass
class _Files(Piece):
    file: str
    fed: Input
    size: tuple[int, int] | None
    paths: list[str]
    first: int
    progress: float
    unit = ""

    def parse(self) -> Parsed:
        values: list[Array | None] = []
        causes = {}
        for row, path in enumerate(self.paths):
            try:
                values.append(self._read(Path(path)))
            except OpError as error:
                values.append(None)
                causes[row] = error.message
        places = np.arange(len(values)) + self.first
        return Parsed(places, {self.fed.name: values}, {PATH_COLUMN: self.paths}, causes)

    def bad_record(self, place: int, cause: str) -> BadRecord:
        path = self.paths[place - self.first]
        return BadRecord(path, "", place, cause, path)

    def _read(self, path: Path) -> Array:
        _, dtype, shape = self.fed
        if dtype == dtypes.STRING:
            data = np.array(whole_files.read_bytes(path), object)
            return data.reshape((1,) * (len(shape.dims or ()) - 1))
        if path.suffix.lower() == ".npy":
            with whole_files.opened_arrays(path) as content:
                if not isinstance(content, np.ndarray):
                    raise InvalidArgumentError("It holds several arrays.")
                return np.array(whole_files.reinterpreted(content, dtype))
        is_image = self.size is not None or path.suffix.lower() in images.ENDINGS
        if dtype == np.uint8 and len(shape.dims or ()) in (1, 2) and not is_image:
            return np.frombuffer(whole_files.read_bytes(path), np.uint8)
        return images.pixels_of(whole_files.read_bytes(path), self.fed, self.size)
