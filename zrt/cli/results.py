"""The results of `zrt run`: in a file that numpy loads without pickle, or as a summary."""

from __future__ import annotations

import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from zrt.formats import files
from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError

_MAX_PRINTED = 60
_FIRST_PRINTED = 6
_MAX_STRING = 60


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


def write_npy(path: Path, array: Array) -> None:
    with files.write_atomically(path) as file:
        np.save(file, _plain(array), allow_pickle=False)


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Not by `np.savez`, whose own keywords could not be keys."""
    with files.write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        for key, array in _entries(arrays):
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _entries(arrays: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    for key, array in arrays.items():
        yield key, _plain(array)
        # numpy cannot tell a string's trailing NULs from its padding.
        if array.dtype == dtypes.STRING and any(item.endswith(b"\0") for item in array.flat):
            yield f"{key}:lengths", np.reshape([len(item) for item in array.flat], array.shape)


def _plain(array: Array) -> Array:
    """The values, in a dtype that numpy has."""
    if array.dtype == dtypes.STRING:
        return np.array(list(array.flat), "S").reshape(array.shape)
    if array.dtype == dtypes.BFLOAT16:
        return array.astype(np.float32)
    return array[array.dtype.names[0]] if array.dtype.names else array


def summary(results: Mapping[str, Array | None]) -> Iterator[str]:
    for key, array in results.items():
        if array is None:
            yield f"{key}: ran"
            continue
        yield f"{key}: {dtypes.name_of(array.dtype)}, shape {list(array.shape)}"
        if array.size > _MAX_PRINTED:
            yield f"  starts {_text(array.flat[:_FIRST_PRINTED], width=10**6)}"
            yield from _statistics(array)
        elif array.size:
            yield from (f"  {line}" for line in _text(array, width=96).splitlines())


def _text(array: Array, width: int) -> str:
    def string(item: object) -> str:
        assert isinstance(item, bytes)
        return repr(item[:_MAX_STRING]) + "..." * (len(item) > _MAX_STRING)

    values = array if array.dtype == dtypes.STRING else _plain(array)
    return np.array2string(values, width, separator=", ", formatter={"object": string})


def _statistics(array: Array) -> Iterator[str]:
    if array.dtype != dtypes.STRING and array.dtype.kind != "c":
        values = _plain(array)
        with np.errstate(all="ignore"):
            mean = values.mean(dtype=np.float64)
        yield f"  min {values.min()!s}, mean {mean:.6g}, max {values.max()!s}"
