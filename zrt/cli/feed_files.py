"""Reading the files that `--feed` names. Nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zrt.cli import numbers
from zrt.cli.results import LENGTHS
from zrt.formats import files
from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import DataLossError, InvalidArgumentError, NotFoundError, OpError
from zrt.framework.shapes import Shape
from zrt.kernels.images.decoding import decode_png

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_MAX_CHANNELS = 4


def read_bytes(path: Path) -> bytes:
    with files.open_regular(path) as file, files.typed_errors("read", path):
        return file.read()


@contextlib.contextmanager
def opened_arrays(path: Path) -> Iterator[Array | Mapping[str, Array]]:
    """The array of an .npy file, or those of an .npz file, which are read on demand."""
    with files.open_regular(path) as file, files.typed_errors("read", path):
        start = file.read(len(_NUMPY_MAGIC[0]))
    if not start.startswith(_NUMPY_MAGIC):
        what = "is not an .npy or .npz file" if start else "is empty"
        raise InvalidArgumentError(f"'{path}' {what}. Write it with numpy.save or numpy.savez.")
    with _damage_reported(path):
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            yield np.asarray(content)
        else:
            with content:
                yield _Archive(content)


class _Archive(Mapping[str, Array]):
    """An .npz file. Strings get back the trailing NULs that `zrt run` has recorded."""

    def __init__(self, content: Mapping[str, Array]) -> None:
        self._content = content
        lengths = {key + LENGTHS for key in content}
        self._keys = [key for key in content if key not in lengths]

    def __getitem__(self, key: str) -> Array:
        array = np.asarray(self._content[key])
        if key + LENGTHS not in self._content:
            return array
        lengths = self._content[key + LENGTHS]
        fits = array.dtype.kind == "S" and lengths.shape == array.shape
        if not fits or np.any((lengths < np.strings.str_len(array)) | (lengths > array.itemsize)):
            raise ValueError(f"'{key}{LENGTHS}' does not fit '{key}'")
        pairs = zip(array.flat, lengths.flat, strict=True)
        strings = [item.ljust(length, b"\0") for item, length in pairs]
        return np.array(strings, object).reshape(array.shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


@contextlib.contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except (InvalidArgumentError, NotFoundError):
        raise
    except Exception as error:  # numpy, zipfile and the decompressors each have their own kinds
        if "object" in str(error).lower() and isinstance(error, ValueError):
            raise InvalidArgumentError(
                f"'{path}' holds pickled Python objects, which zrt never loads. "
                "Save strings with dtype 'S' or 'U'."
            ) from None
        raise DataLossError(f"'{path}' is damaged or truncated: {error}") from None


def read_json(path: Path) -> Any:
    """A value, or a dict of them. A list of records gives a list for each key."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return entries

    try:
        content = json.loads(read_bytes(path), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"'{path}' is not valid JSON: {error}.") from None
    if not (isinstance(content, list) and content and isinstance(content[0], dict)):
        return content
    for index, record in enumerate(content):
        if not isinstance(record, dict) or record.keys() != content[0].keys():
            raise InvalidArgumentError(f"In '{path}', record {index + 1} differs in its keys.")
    return {key: [record[key] for record in content] for key in content[0]}


def json_array(path: Path, value: Any, dtype: DType) -> Array:
    """Numbers may be strings, as those must be that JSON lacks, such as "NaN"."""
    array = np.array(value, object)
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    problems = {list: "lists of unequal length", dict: "a nested object", type(None): "a null"}
    for kind in kinds & problems.keys():
        raise InvalidArgumentError(f"'{path}' has {problems[kind]}, which no tensor can hold.")
    if dtype == dtypes.STRING or (str not in kinds and dtypes.is_float(dtype)):
        return array
    try:
        return numbers.parse_cells(list(map(str, items)), dtype).reshape(array.shape)
    except numbers.CellError as error:
        raise InvalidArgumentError(f"In '{path}', {error}") from None


def read_pixels(path: Path, dtype: DType, shape: Shape) -> Array:
    """The image with the input's channels and rank. It is neither resized nor scaled."""
    dims = shape.dims or ()
    is_flat = len(dims) == 2 or (len(dims) == 3 and dims[-1] > _MAX_CHANNELS)
    channels = 1 if is_flat else dims[-1] if dims and 0 < dims[-1] <= _MAX_CHANNELS else 0
    data = np.array(read_bytes(path), object)
    try:  # despite its name, the op decodes every format
        pixels = decode_png(
            data, channels=channels, dtype=dtype if dtype == "u2" else np.dtype("B")
        )
    except OpError as error:
        raise type(error)(f"Cannot read '{path}': {error.message}") from None
    return with_leading_axes(pixels[..., 0] if is_flat else pixels, shape)


def with_leading_axes(array: Array, shape: Shape) -> Array:
    """One item as a batch of one, if the input has more axes than it."""
    return array.reshape((1,) * (len(shape.dims or ()) - array.ndim) + array.shape)
