"""Results in the forms that files hold."""

from __future__ import annotations

import contextlib
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from zrt.cli.cells import texts_of
from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError


def plain(array: Array) -> Array:
    """The values, in a dtype that numpy has."""
    if array.dtype == dtypes.STRING:
        return np.array(list(array.flat), "S").reshape(array.shape)
    if array.dtype == dtypes.BFLOAT16:
        return array.astype(np.float32)
    return array[array.dtype.names[0]] if array.dtype.names else array


def decoded(key: str, array: Array) -> Array:
    """As `plain`, but with strings as `str`."""
    if array.dtype != dtypes.STRING:
        return plain(array)
    try:
        return np.array([item.decode() for item in array.flat], object).reshape(array.shape)
    except UnicodeDecodeError:
        raise InvalidArgumentError(f"'{key}' holds bytes that are not text. Use .npz.") from None


def for_json(key: str, array: Array) -> Any:
    """Nested lists. The numbers that JSON lacks become strings."""
    array = decoded(key, array)
    if array.dtype.kind == "c":
        return array.astype(str).tolist()
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    items = array.astype(object)
    items[np.isnan(array)] = "NaN"
    items[np.isposinf(array)], items[np.isneginf(array)] = "Infinity", "-Infinity"
    return items.tolist()


def as_strings(kept: Any) -> Array:
    """A kept column as a string tensor."""
    texts = texts_of(kept)
    return np.array([(text or "").encode(errors="surrogateescape") for text in texts], object)


def ends_in_nul(array: Array) -> bool:
    """numpy cannot tell a string's trailing NULs from its padding."""
    return array.dtype == dtypes.STRING and any(item.endswith(b"\0") for item in array.flat)


class Spool:
    """The parts of one array, for a format that must know all of it before it writes any.

    All but the first wait in a file that has no name.
    """

    def __init__(self, first: Any, folder: Path, stack: contextlib.ExitStack) -> None:
        self._first = first
        self._folder = folder
        self._stack = stack
        self._file: IO[bytes] | None = None
        self._count = 0

    def add(self, part: Any) -> None:
        if self._file is None:
            self._file = self._stack.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        pickle.dump(part, self._file, pickle.HIGHEST_PROTOCOL)
        self._count += 1

    def __iter__(self) -> Iterator[Any]:
        yield self._first
        if self._file is not None:
            self._file.seek(0)
            for _ in range(self._count):
                yield pickle.load(self._file)
