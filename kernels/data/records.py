"""Datasets that read files: lines, CSV, fixed-length records and TFRecords."""

from __future__ import annotations

import codecs
import io
import itertools
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from zrt.framework.attrs import text_of
from zrt.framework.dtypes import STRING, Array
from zrt.framework.errors import DataLossError, InvalidArgumentError, OpError
from zrt.kernels.data.dataset import Dataset, Element, Item, Stream, detached
from zrt.kernels.data.ops import pipeline_kernel
from zrt.kernels.images.files import paths_in
from zrt.kernels.indexing import length_in, scalar, shape_of, vector
from zrt.kernels.text.decoding import number_reader

# Gives the items of an open file, which has this path and is at this index of the file names.
_Parser: TypeAlias = Callable[[BinaryIO, Path, int], Stream]

_FILES = ["filenames: string", "compression_type: string", "buffer_size: int64"]
_WINDOW_BITS = {b"ZLIB": zlib.MAX_WBITS, b"GZIP": zlib.MAX_WBITS | 16}
_CHUNK_BYTES = 1 << 16
_RECORD_HEADER = struct.Struct("<QI")
_CRC_BYTES = 4
MAX_RECORD_BYTES = (1 << 31) - 1


class _Inflater(io.RawIOBase):
    """Reads zlib or gzip streams, one after another."""

    def __init__(self, file: BinaryIO, window_bits: int) -> None:
        self._file = file
        self._window_bits = window_bits
        self._stream: zlib._Decompress | None = None
        self._input = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            self._input = self._input or self._file.read(_CHUNK_BYTES)
            if self._stream is None and not self._input:
                return 0
            stream = self._stream = self._stream or zlib.decompressobj(self._window_bits)
            data = stream.decompress(self._input, len(buffer))
            if not (data or self._input or stream.eof):
                raise zlib.error("it is cut short")
            self._input = stream.unused_data if stream.eof else stream.unconsumed_tail
            self._stream = None if stream.eof else stream
        buffer[: len(data)] = data
        return len(data)


def _dataset(filenames: Array, compression_type: Array | None, parse: _Parser) -> Dataset:
    """After a file's error, the stream goes on with the next file."""
    from zrt.formats.files import as_path, open_regular, typed_errors

    names = paths_in(filenames, "filenames")
    compression = b"" if compression_type is None else scalar(compression_type, "compression_type")
    if compression and compression not in _WINDOW_BITS:
        raise InvalidArgumentError(
            f"compression_type is {text_of(compression)!r}; use GZIP, ZLIB or an empty string."
        )

    def read(index: int) -> Stream:
        path = as_path(names[index])
        with open_regular(path) as file, typed_errors("read", path):
            if compression:
                file = io.BufferedReader(_Inflater(file, _WINDOW_BITS[compression]), _CHUNK_BYTES)
            try:
                yield from parse(file, path, index)
            except zlib.error as error:
                raise DataLossError(f"'{path}' is not {compression.decode()}: {error}.") from None

    def items() -> Stream:
        for index in range(len(names)):
            try:
                yield from read(index)
            except OpError as error:
                yield detached(error)

    return Dataset(lambda run: run.source(items()))


def _string(data: bytes) -> Element:
    return (np.array(data, STRING),)


def _skip(file: BinaryIO, count: int) -> None:
    while count and (data := file.read(min(count, _CHUNK_BYTES))):
        count -= len(data)


def _lines(file: BinaryIO, _path: Path, _index: int) -> Stream:
    first = file.readline().removeprefix(codecs.BOM_UTF8)
    for line in itertools.chain([first], file):
        if line := line.replace(b"\r", b""):  # TensorFlow drops these wherever they are
            yield _string(line.removesuffix(b"\n"))


@pipeline_kernel("TextLineDataset", inputs=_FILES)
def text_lines(filenames: Array, compression_type: Array, _buffer_size: Array) -> Dataset:
    return _dataset(filenames, compression_type, _lines)


def _tf_records(file: BinaryIO, path: Path, offset: int) -> Stream:
    import google_crc32c

    from zrt.formats.checkpoints.table import mask

    def damaged(cause: str) -> DataLossError:
        is_gzip = offset == 0 and header.startswith(b"\x1f\x8b")
        hint = " The file looks compressed: pass compression_type='GZIP'." * is_gzip
        return DataLossError(f"The TFRecord at byte {offset} of '{path}' {cause}.{hint}")

    _skip(file, offset)
    while header := file.read(_RECORD_HEADER.size):
        if len(header) < _RECORD_HEADER.size:
            raise damaged("is cut short")
        length, crc = _RECORD_HEADER.unpack(header)
        if mask(google_crc32c.value(header[:-_CRC_BYTES])) != crc:
            raise damaged("is corrupted")
        if length > MAX_RECORD_BYTES:
            raise damaged(f"has {length:,} bytes, past the limit of 2 GiB")
        data, footer = file.read(length), file.read(_CRC_BYTES)
        if len(footer) < _CRC_BYTES:
            raise damaged("is cut short")
        if mask(google_crc32c.value(data)) != int.from_bytes(footer, "little"):
            raise damaged("is corrupted")
        offset += _RECORD_HEADER.size + length + _CRC_BYTES
        yield _string(data)


@pipeline_kernel("TFRecordDatasetV2", inputs=[*_FILES, "byte_offsets: int64"])
@pipeline_kernel("TFRecordDataset", inputs=_FILES)
def tf_records(
    filenames: Array, compression_type: Array, _buffer_size: Array, offsets: Array | None = None
) -> Dataset:
    starts = [0] * filenames.size if offsets is None else offsets.ravel().tolist()
    if len(starts) != filenames.size or min(starts, default=0) < 0:
        raise InvalidArgumentError("byte_offsets must hold one offset, from 0 up, for each file.")
    return _dataset(
        filenames, compression_type, lambda file, path, i: _tf_records(file, path, starts[i])
    )


_FIXED_LENGTH = [
    "filenames: string",
    "header_bytes: int64",
    "record_bytes: int64",
    "footer_bytes: int64",
    "buffer_size: int64",
]


@pipeline_kernel("FixedLengthRecordDatasetV2", inputs=[*_FIXED_LENGTH, "compression_type: string"])
@pipeline_kernel("FixedLengthRecordDataset", inputs=_FIXED_LENGTH)
def fixed_length_records(
    filenames: Array,
    header_bytes: Array,
    record_bytes: Array,
    footer_bytes: Array,
    _buffer_size: Array,
    compression_type: Array | None = None,
) -> Dataset:
    header, footer = (
        length_in(header_bytes, "header_bytes"),
        length_in(footer_bytes, "footer_bytes"),
    )
    size = length_in(record_bytes, "record_bytes", least=1)
    if max(size, footer) > MAX_RECORD_BYTES:
        raise InvalidArgumentError("record_bytes and footer_bytes must be under 2 GiB.")

    def parse(file: BinaryIO, path: Path, _index: int) -> Stream:
        misfit = (
            f"'{path}' is not a header of {header} bytes, whole records of {size}, and a footer "
            f"of {footer}."
        )
        if file.seekable():
            body = file.seek(0, io.SEEK_END) - header - footer
            if body < 0 or body % size:
                raise InvalidArgumentError(misfit)
            file.seek(0)
        _skip(file, header)
        ahead = file.read(footer)  # a compressed file's end is known only once it is reached
        while data := file.read(size):
            if len(data) < size:
                raise DataLossError(misfit)
            data = ahead + data
            ahead = data[size:]
            yield _string(data[:size])

    return _dataset(filenames, compression_type, parse)


def _field_reader(default: Array, missing: bytes, column: int) -> Callable[[str], Any]:
    if default.ndim > 1 or default.size > 1:
        raise InvalidArgumentError(
            f"Field {column} may have one default at most, not {shape_of(default)}."
        )
    dtype = default.dtype
    parse = bytes if dtype == STRING else number_reader(dtype)
    fallback = np.array(default.item(), dtype) if default.size else None

    def read(field: str) -> Any:
        data = field.encode("latin-1")
        if data and data != missing:
            return np.array(parse(data), dtype)
        if fallback is None:
            raise InvalidArgumentError(f"Field {column} is required, but the record lacks it.")
        return fallback

    return read


def _csv_rows(file: BinaryIO, delimiter: str, quoting: bool) -> Iterator[tuple[int, Any]]:
    """Each record's last line number, with its fields or its error. latin-1 keeps every byte."""
    import csv

    csv.field_size_limit(MAX_RECORD_BYTES)
    with io.TextIOWrapper(file, "latin-1", newline="") as text:
        first = text.readline().removeprefix(codecs.BOM_UTF8.decode("latin-1"))
        rows = csv.reader(
            itertools.chain([first] if first else [], text),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
            strict=True,
        )
        while True:
            try:
                for row in rows:
                    yield rows.line_num, row or [""]
                return
            except csv.Error as error:
                yield rows.line_num, InvalidArgumentError(f"A quote is out of place: {error}.")


_CSV = [
    *_FILES,
    "header: bool",
    "field_delim: string",
    "use_quote_delim: bool",
    "na_value: string",
    "select_cols: int64",
    "record_defaults: list(output_types)",
]


@pipeline_kernel("CSVDatasetV2", inputs=[*_CSV, "exclude_cols: int64"])
@pipeline_kernel("CSVDataset", inputs=_CSV)
def csv_records(
    filenames: Array,
    compression_type: Array,
    _buffer_size: Array,
    header: Array,
    field_delim: Array,
    use_quote_delim: Array,
    na_value: Array,
    select_cols: Array,
    defaults: Sequence[Array],
    exclude_cols: Array | None = None,
) -> Dataset:
    delimiter = scalar(field_delim, "field_delim").decode("latin-1")
    if len(delimiter) != 1:
        raise InvalidArgumentError(f"field_delim must be one byte, not {delimiter!r}.")
    selected = vector(select_cols, "select_cols")
    excluded = set() if exclude_cols is None else set(vector(exclude_cols, "exclude_cols"))
    if any(before >= after for before, after in itertools.pairwise([-1, *selected])):
        raise InvalidArgumentError(f"select_cols must rise from 0 up, not {selected}.")
    if selected and excluded:
        raise InvalidArgumentError("Give select_cols or exclude_cols, not both.")
    has_header, quoting = scalar(header, "header"), scalar(use_quote_delim, "use_quote_delim")
    missing = scalar(na_value, "na_value")
    readers = [_field_reader(default, missing, i) for i, default in enumerate(defaults)]

    def record(row: list[str] | OpError) -> Item:
        if isinstance(row, OpError):
            return row
        if selected:
            row = [row[column] for column in selected if column < len(row)]
        elif excluded:
            row = [field for column, field in enumerate(row) if column not in excluded]
        if len(row) != len(readers):
            found = "is empty" if row == [""] else f"has {len(row)} fields"
            return InvalidArgumentError(
                f"The record {found}, but {len(readers)} fields, with {delimiter!r} between them, "
                "are expected."
            )
        try:
            return tuple(read(field) for read, field in zip(readers, row, strict=True))
        except OpError as error:
            return detached(error)

    def parse(file: BinaryIO, path: Path, _index: int) -> Stream:
        rows = _csv_rows(file, delimiter, quoting)
        if has_header and next(rows, None) is None:
            raise InvalidArgumentError(f"'{path}' is empty, so it has no header.")
        for line, row in rows:
            item = record(row)
            if isinstance(item, OpError):
                item = InvalidArgumentError(f"Line {line} of '{path}': {item.message}")
            yield item

    return _dataset(filenames, compression_type, parse)
