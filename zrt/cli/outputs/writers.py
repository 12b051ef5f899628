"""The files that `zrt run` writes, a part at a time. Each appears only once it is whole."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, BinaryIO

import msgspec
import numpy as np

from zrt.cli import arrow
from zrt.cli.cells import JsonText, texts_of
from zrt.cli.inputs.whole_files import LENGTHS
from zrt.cli.outputs import arrays, csv_text
from zrt.cli.outputs.arrays import Spool
from zrt.formats import files
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError

_MOVED_BYTES = 1 << 20
_ROW_GROUP_BYTES = 4 << 20

Kept = Mapping[str, Any]
Results = Mapping[str, Array]


def writable_path(name: str, spared: Sequence[str]) -> Path:
    """Where to write `name`, checked now so that no run is wasted. It may not be in `spared`."""
    path = Path(os.path.realpath(files.as_path(name)))
    with files.typed_errors("write", Path(name)):
        if name.endswith(os.sep) or (path.exists() and not path.is_file()):
            raise InvalidArgumentError(f"Cannot write '{name}': it is not a regular file.")
        tempfile.TemporaryFile(dir=path.parent).close()
    if any(str(path) == os.path.realpath(other) for other in spared):
        raise InvalidArgumentError(f"Cannot write '{name}': this command already uses that file.")
    return path


class Writer:
    """`add` is called at least once, with the same keys each time, and then `finish`."""

    def add(self, kept: Kept, results: Results) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        pass


class _FileWriter(Writer):
    def __init__(self, file: BinaryIO, folder: Path, stack: contextlib.ExitStack) -> None:
        self._file = file
        self._folder = folder
        self._stack = stack
        self._shapes: dict[str, tuple[int, ...]] = {}

    def add(self, kept: Kept, results: Results) -> None:
        for key, array in results.items():
            if (shape := self._shapes.setdefault(key, array.shape[1:])) != array.shape[1:]:
                raise InvalidArgumentError(
                    f"The rows of '{key}' differ in shape: {list(shape)}, then "
                    f"{list(array.shape[1:])}. Use .jsonl."
                )
        self._add(kept, results)

    def _add(self, kept: Kept, results: Results) -> None:
        raise NotImplementedError


def _writer_for(name: str, keys: Sequence[str]) -> type[_FileWriter]:
    """For the format that the ending of `name` asks for."""
    ending = name[name.rfind(".") :].lower()
    if ending not in _WRITERS:
        raise InvalidArgumentError(
            f"Cannot write '{name}': its ending must be one of {', '.join(_WRITERS)}."
        )
    if ending == ".npy" and len(keys) != 1:
        raise InvalidArgumentError(
            f"An .npy file holds one array, not {len(keys)} ({files.listing(list(keys))}). "
            "Use .npz, .parquet, .jsonl or .csv."
        )
    if ending == ".parquet":
        arrow.load_parquet()
    return _WRITERS[ending]


@contextlib.contextmanager
def writing(name: str, path: Path, keys: Sequence[str]) -> Iterator[Writer]:
    """The file is put in place at the end of the block, in which `finish` must be called."""
    kind = _writer_for(name, keys)
    with _draft_of(path) as file, contextlib.ExitStack() as stack:
        yield kind(file, path.parent, stack)


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[BinaryIO]:
    """A run may be long, so its draft has no name, and a killed run leaves none behind."""
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o666)
    except OSError:  # not on this file system
        with files.write_atomically(path) as file:
            yield file
        return
    with files.typed_errors("write", path), open(descriptor, "wb") as file:
        yield file
        file.flush()
        os.fsync(descriptor)
        named = path.with_name(f".{path.name[:64]}.{os.urandom(4).hex()}.part")
        try:
            # Given a folder's descriptor, which it ignores, Python has the link followed.
            os.link(_path_of(file), named, src_dir_fd=descriptor, follow_symlinks=True)
            named.replace(path)
        finally:
            named.unlink(missing_ok=True)


def _path_of(file: BinaryIO) -> str:
    return f"/proc/self/fd/{file.fileno()}"


def _as_rows(results: Results, ending: str) -> dict[str, Array]:
    tables = {key: np.atleast_1d(array) for key, array in results.items()}
    if len({len(table) for table in tables.values()}) > 1:
        counts = ", ".join(f"'{key}' has {len(table)}" for key, table in tables.items())
        raise InvalidArgumentError(
            f"A {ending} file's results need the same number of rows: {counts}. "
            "Use --fetch, .json or .npz."
        )
    return tables


class _Csv(_FileWriter):
    _is_ascii = True

    def _add(self, kept: Kept, results: Results) -> None:
        tables = {k: arrays.decoded(k, array) for k, array in _as_rows(results, ".csv").items()}
        header = b"" if self._file.tell() else csv_text.header_of(list(kept), tables)
        text = header + csv_text.rows_of(kept, tables)
        if self._is_ascii and not text.isascii():  # with no mark, Excel does not read UTF-8
            self._is_ascii = False
            self._prepend(codecs.BOM_UTF8)
        self._file.write(text)

    def _prepend(self, mark: bytes) -> None:
        self._file.flush()
        size = self._file.tell()
        with open(_path_of(self._file), "rb") as written:
            for start in reversed(range(0, size, _MOVED_BYTES)):
                part = os.pread(written.fileno(), min(_MOVED_BYTES, size - start), start)
                self._file.seek(start + len(mark))
                self._file.write(part)
        self._file.seek(0)
        self._file.write(mark)
        self._file.seek(size + len(mark))


def _json_values(kept: Any) -> list[Any]:
    """What was JSON is copied. A path's bytes that are not text become escapes, as in Python."""
    return [
        msgspec.Raw(text.encode() if type(text) is JsonText else json.dumps(text))
        if text and (type(text) is JsonText or not text.isprintable())
        else text
        for text in texts_of(kept)
    ]


class _JsonLines(_FileWriter):
    def add(self, kept: Kept, results: Results) -> None:
        columns = {name: _json_values(column) for name, column in kept.items()}
        columns |= {k: arrays.for_json(k, t) for k, t in _as_rows(results, ".jsonl").items()}
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        self._file.write(msgspec.json.Encoder().encode_lines(rows))


class _Parquet(_FileWriter):
    def __init__(self, file: BinaryIO, folder: Path, stack: contextlib.ExitStack) -> None:
        super().__init__(file, folder, stack)
        self._writer: Any = None
        self._waiting: list[Any] = []

    def _add(self, kept: Kept, results: Results) -> None:
        columns = {name: self._kept(column) for name, column in kept.items()}
        columns |= {k: self._result(k, t) for k, t in _as_rows(results, ".parquet").items()}
        table = arrow.load().Table.from_arrays(list(columns.values()), list(columns))
        if self._writer is None:
            opened = arrow.load_parquet().ParquetWriter(self._file, table.schema)
            self._writer = self._stack.enter_context(opened)
        self._waiting.append(table)
        if sum(each.nbytes for each in self._waiting) >= _ROW_GROUP_BYTES:
            self.finish()

    def finish(self) -> None:
        if self._waiting:
            self._writer.write_table(arrow.load().concat_tables(self._waiting))
        self._waiting = []

    def _kept(self, column: Any) -> Any:
        if isinstance(column, np.ndarray):
            return arrow.from_numbers(column)
        if not arrow.is_array(column):
            texts = [text and text.encode(errors="backslashreplace").decode() for text in column]
            column = arrow.from_texts(texts)
        return column.cast(arrow.load().string()) if arrow.is_text(column) else column

    def _result(self, key: str, table: Array) -> Any:
        pa, values = arrow.load(), arrays.decoded(key, table).ravel()
        if values.dtype.kind == "c" or 0 in table.shape[1:]:
            raise InvalidArgumentError(f"Parquet cannot hold complex or empty rows: '{key}'.")
        is_text = values.dtype == object
        column = self._kept(values.tolist() if is_text else values)
        for size in reversed(table.shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, size)
        return column


class _Spooled(_FileWriter):
    """A format that holds all of one result before the next."""

    def __init__(self, file: BinaryIO, folder: Path, stack: contextlib.ExitStack) -> None:
        super().__init__(file, folder, stack)
        self._spools: dict[str, Spool] = {}

    def _spool(self, parts: Mapping[str, Any]) -> None:
        for key, part in parts.items():
            if key in self._spools:
                self._spools[key].add(part)
            else:
                self._spools[key] = Spool(part, self._folder, self._stack)


class _Json(_Spooled):
    def add(self, kept: Kept, results: Results) -> None:
        texts = {k: json.dumps(arrays.for_json(k, a)).encode() for k, a in results.items()}
        self._spool({k: msgspec.json.encode(_json_values(c)) for k, c in kept.items()} | texts)

    def finish(self) -> None:
        write = self._file.write
        write(b"{")
        for index, (key, spool) in enumerate(self._spools.items()):
            write(b", " * bool(index) + json.dumps(key).encode() + b": ")
            parts = iter(spool)
            text = next(parts)
            for following in parts:  # two lists become one
                write(text[:-1] + b", ")
                text = following[1:]
            write(text)
        write(b"}\n")


class _Npz(_Spooled):
    def _add(self, kept: Kept, results: Results) -> None:
        self._spool({**{k: arrays.as_strings(c) for k, c in kept.items()}, **results})

    def finish(self) -> None:
        """Not by `np.savez`, whose own keywords could not be keys."""
        with zipfile.ZipFile(self._file, "w") as archive:
            for key, spool in self._spools.items():
                entries = {key: arrays.plain}
                if any(map(arrays.ends_in_nul, spool)):
                    entries[key + LENGTHS] = _lengths
                for name, convert in entries.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        _write_array(member, spool, convert)


class _Npy(_Npz):
    def finish(self) -> None:
        [(key, spool)] = self._spools.items()
        if any(map(arrays.ends_in_nul, spool)):
            raise InvalidArgumentError(
                f"An .npy file would drop the last NULs of '{key}'. Use .npz."
            )
        _write_array(self._file, spool, arrays.plain)


def _lengths(array: Array) -> Array:
    return np.reshape([len(item) for item in array.flat], array.shape)


def _write_array(
    file: IO[bytes], parts: Iterable[Array], convert: Callable[[Array], Array]
) -> None:
    shapes, kinds = [], set()
    for part in map(convert, parts):
        shapes.append(part.shape)
        kinds.add(part.dtype)
    dtype = np.result_type(*kinds)  # the longest of the strings
    shape = shapes[0] and (sum(shape[0] for shape in shapes), *shapes[0][1:])
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for part in map(convert, parts):
        file.write(part.astype(dtype, "C", copy=False).reshape(-1).view(np.uint8).data)


_WRITERS: dict[str, type[_FileWriter]] = {
    ".npz": _Npz,
    ".npy": _Npy,
    ".csv": _Csv,
    ".json": _Json,
    ".jsonl": _JsonLines,
    ".parquet": _Parquet,
}
