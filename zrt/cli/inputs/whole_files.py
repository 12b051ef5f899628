"""Reading raw bytes and numpy's files. Nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zrt.formats import files
from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import DataLossError, InvalidArgumentError, NotFoundError
from zrt.framework.shapes import Shape

LENGTHS = ":lengths"  # the end of the key under which an .npz file has its strings' lengths

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")


def read_bytes(path: Path) -> bytes:
    with files.open_regular(path) as file, files.typed_errors("read", path):
        return file.read()


def has_arrays(path: Path) -> bool:
    """Whether numpy wrote it. A spreadsheet is a zip file too."""
    with files.open_regular(path) as file, files.typed_errors("read", path):
        if file.read(len(_NUMPY_MAGIC[0])) == _NUMPY_MAGIC[0]:
            return True
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    return False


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


def reinterpreted(value: Any, dtype: DType) -> Any:
    """numpy saves bfloat16 as two bytes with no type."""
    is_raw = dtype == dtypes.BFLOAT16 and isinstance(value, np.ndarray) and value.dtype == "V2"
    return value.view(dtype) if is_raw else value


def with_leading_axes(array: Array, shape: Shape) -> Array:
    """One item as a batch of one, if the input has more axes than it."""
    return array.reshape((1,) * (len(shape.dims or ()) - array.ndim) + array.shape)
