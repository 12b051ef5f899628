"""Filling a lookup table from a text file, such as a model's vocabulary."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zrt.framework import dtypes
from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError, OutOfRangeError
from zrt.kernels.context import Context
from zrt.kernels.indexing import scalar
from zrt.kernels.state import resources
from zrt.kernels.state.tables import Table, initialize

_WHOLE_LINE = -2
_LINE_NUMBER = -1


def _read_lines(path: Path, count: int) -> list[bytes]:
    """The first `count` lines, or all if it is -1, without line ends or a byte-order mark."""
    from zrt.formats.files import open_regular, typed_errors

    with open_regular(path) as file, typed_errors("read", path):
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        wanted = itertools.islice(file, None if count == -1 else count)
        lines = [line.rstrip(b"\r\n") for line in wanted]
    if not lines and count == -1:
        raise OutOfRangeError(f"'{path}' is empty.")
    if len(lines) < count:
        raise InvalidArgumentError(f"'{path}' has {len(lines)} lines, but vocab_size is {count}.")
    if b"" in lines:
        raise InvalidArgumentError(f"Line {lines.index(b'') + 1} of '{path}' is empty.")
    return lines


def _column(
    lines: Sequence[bytes], index: int, dtype: DType, delimiter: bytes, offset: int, path: Path
) -> Array:
    if index == _LINE_NUMBER:
        if dtype != dtypes.INT64:
            raise InvalidArgumentError(f"Line numbers are int64, not {dtypes.name_of(dtype)}.")
        return np.arange(offset, offset + len(lines), dtype=dtype)
    parse = bytes if dtype == dtypes.STRING else float if dtypes.is_float(dtype) else int
    column = np.empty(len(lines), dtype)
    for number, line in enumerate(lines):
        try:
            column[number] = parse(line if index == _WHOLE_LINE else line.split(delimiter)[index])
        except (IndexError, ValueError, OverflowError):
            place = "as its whole text" if index == _WHOLE_LINE else f"in column {index}"
            raise InvalidArgumentError(
                f"Line {number + 1} of '{path}' has no {dtypes.name_of(dtype)} {place}."
            ) from None
    return column


@resources.handle_kernel(
    "InitializeTableFromTextFile", "table_handle", ["filename: string"], blocking=True
)
def initialize_from_file(
    handle: resources.Handle,
    filename: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
    context: Context,
) -> None:
    spec = resources.find(handle, context, Table).spec
    from zrt.formats.files import as_path

    separator = bytes_of(delimiter)
    if len(separator) != 1:
        raise InvalidArgumentError(f"Attr 'delimiter' must be one character, not {delimiter!r}.")
    if min(key_index, value_index) < _WHOLE_LINE or vocab_size < -1:
        raise InvalidArgumentError(
            "Attrs 'key_index' and 'value_index' must be at least -2, and 'vocab_size' at least -1."
        )
    path = as_path(scalar(filename, "filename"))
    lines = _read_lines(path, vocab_size)
    keys = _column(lines, key_index, spec.key_dtype, separator, offset, path)
    values = _column(lines, value_index, spec.value_dtype, separator, offset, path)
    initialize(handle, keys, values, context=context)
