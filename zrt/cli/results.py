"""The results of `zrt run`: in a file, or as a summary."""

from __future__ import annotations

import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from zrt.cli.csv_files import write_csv
from zrt.formats import files
from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError

LENGTHS = ":lengths"  # the end of the key under which an .npz file has its strings' lengths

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


def writer_for(name: str, count: int) -> Callable[[Path, Mapping[str, Array]], None]:
    """What writes `count` results in the format that the ending of `name` asks for."""
    ending = name[name.rfind(".") :].lower()
    if ending not in _WRITERS:
        raise InvalidArgumentError(
            f"Cannot write '{name}': its ending must be one of {', '.join(_WRITERS)}."
        )
    if ending == ".npy" and count != 1:
        raise InvalidArgumentError(f"An .npy file holds one array, not {count}. Use .npz.")
    return _WRITERS[ending]


def _write_npy(path: Path, arrays: Mapping[str, Array]) -> None:
    [(key, array)] = arrays.items()
    if _ends_in_nul(array):
        raise InvalidArgumentError(f"An .npy file would drop the last NULs of '{key}'. Use .npz.")
    with files.write_atomically(path) as file:
        np.save(file, _plain(array), allow_pickle=False)


def _write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Not by `np.savez`, whose own keywords could not be keys."""
    with files.write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        for key, array in _entries(arrays):
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _write_csv(path: Path, arrays: Mapping[str, Array]) -> None:
    write_csv(path, {key: _decoded(key, array) for key, array in arrays.items()})


def _write_json(path: Path, arrays: Mapping[str, Array]) -> None:
    content = {key: _for_json(_decoded(key, array)).tolist() for key, array in arrays.items()}
    with files.write_atomically(path) as file:
        file.write(json.dumps(content, allow_nan=False).encode() + b"\n")


_WRITERS = {".npz": _write_npz, ".npy": _write_npy, ".csv": _write_csv, ".json": _write_json}


def _entries(arrays: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    for key, array in arrays.items():
        yield key, _plain(array)
        if _ends_in_nul(array):
            yield key + LENGTHS, np.reshape([len(item) for item in array.flat], array.shape)


def _ends_in_nul(array: Array) -> bool:
    """numpy cannot tell a string's trailing NULs from its padding."""
    return array.dtype == dtypes.STRING and any(item.endswith(b"\0") for item in array.flat)


def _decoded(key: str, array: Array) -> Array:
    """As `_plain`, but with strings as `str`."""
    if array.dtype != dtypes.STRING:
        return _plain(array)
    try:
        return np.array([item.decode() for item in array.flat], object).reshape(array.shape)
    except UnicodeDecodeError:
        raise InvalidArgumentError(f"'{key}' holds bytes that are not text. Use .npz.") from None


def _for_json(array: Array) -> Array:
    """The numbers that JSON lacks become strings."""
    if array.dtype.kind == "c":
        return array.astype(str)
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array
    items = array.astype(object)
    items[np.isnan(array)] = "NaN"
    items[np.isposinf(array)], items[np.isneginf(array)] = "Infinity", "-Infinity"
    return items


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
