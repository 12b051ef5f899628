"""Reading, writing and listing whole files."""

from __future__ import annotations

import fnmatch
import os
import re

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels.indexing import scalar, shape_of
from zrt.kernels.registry import kernel
from zrt.kernels.text.string_arrays import tensor_of


def local_path(name: bytes) -> bytes:
    path = name.removeprefix(b"file://")
    if scheme := re.match(rb"[a-zA-Z][a-zA-Z0-9.]*://", path):
        raise UnimplementedError(
            f"Cannot reach '{os.fsdecode(name)}': zrt reads local files, not {scheme[0].decode()}."
        )
    return path


def paths_in(names: Array, role: str) -> list[bytes]:
    if names.ndim > 1:
        raise InvalidArgumentError(f"{role} must be a scalar or a vector, not {shape_of(names)}.")
    return [local_path(name) for name in names.flat]


# These ops are stateful, so that a read is not merged with an earlier one of the same path.
@kernel("ReadFile", inputs=["filename: string"], outputs=["contents: string"], stateful=True)
def read_file(filename: Array) -> bytes:
    from zrt.formats.files import as_path, open_regular, typed_errors

    path = as_path(local_path(scalar(filename, "filename")))
    with open_regular(path) as file, typed_errors("read", path):
        return file.read()


@kernel("WriteFile", inputs=["filename: string", "contents: string"], stateful=True)
def write_file(filename: Array, contents: Array) -> None:
    from zrt.formats.files import as_path, typed_errors, write_atomically

    path, data = as_path(local_path(scalar(filename, "filename"))), scalar(contents, "contents")
    with typed_errors("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        file.write(data)


def _entries(folder: bytes) -> list[bytes]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _matches(pattern: bytes) -> list[bytes]:
    """Unlike `glob`, as in TensorFlow: `*` matches a leading dot, and a backslash escapes."""
    if not re.search(rb"[*?[\\]", pattern):
        return [pattern] if os.path.exists(pattern) else []
    fixed = re.match(rb"(?:[^*?[\\]*/)?", pattern)
    assert fixed is not None
    found = [fixed[0] or b"./"]
    for part in filter(None, pattern[fixed.end() :].split(b"/")):
        part = re.sub(rb"\\([*?[])|\\(.)", lambda m: m[2] or b"[%s]" % m[1], part)
        part = part.replace(b"[^", b"[!")
        found = [
            os.path.join(folder, name)
            for folder in found
            for name in fnmatch.filter(_entries(folder), part)
        ]
    return found


@kernel("MatchingFiles", inputs=["pattern: string"], outputs=["filenames: string"], stateful=True)
def matching_files(patterns: Array) -> Array:
    names = sorted(name for pattern in paths_in(patterns, "pattern") for name in _matches(pattern))
    return tensor_of(names, [len(names)])
