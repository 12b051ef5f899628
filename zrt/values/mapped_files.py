"""Arrays over a shared mapping of a file, such as a `numpy.memmap`.

| The array is | What travels |
|---|---|
| A function's own | The file's name, or with none the open file, so that writes reach it |
| An argument, large and mapped read-only | The open file, which the receiver maps copy-on-write |
| Any other argument, or a result | Its values |
"""

from __future__ import annotations

import contextlib
import mmap
import os
import pickle
import weakref
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from zrt.framework.dtypes import Array, DType
from zrt.transport.shm import syscalls
from zrt.transport.shm.memory import SHARED_FROM_BYTES
from zrt.values import descriptors
from zrt.values.serialization import Writer


class _Mapping(NamedTuple):
    start: int
    end: int
    is_shared: bool
    is_writable: bool
    offset: int
    inode: int
    descriptor: int | None  # `mmap` keeps one, but does not say which


class _Layout(NamedTuple):
    """Where an array lies in its file."""

    start: int
    size: int
    shape: tuple[int, ...]
    dtype: DType
    offset: int
    strides: tuple[int, ...]
    kind: type[Array]

    def over(self, memory: Array) -> Array:
        return np.ndarray.__new__(
            self.kind, self.shape, self.dtype, memory, self.offset, self.strides
        )

    def check(self, path: str, length: int) -> None:
        if length < self.start + self.size:
            raise ValueError(f"{path} is shorter than the array that was mapped from it")


_known: weakref.WeakKeyDictionary[mmap.mmap, _Mapping] = weakref.WeakKeyDictionary()


def reduce_mapped(array: Array, base: mmap.mmap, writer: Writer, *, captured: bool) -> Any | None:
    """None if its values are to go."""
    if not captured and (writer.is_result or array.nbytes < SHARED_FROM_BYTES):
        return None
    low, high = byte_bounds(array)
    mapping = _known.get(base)
    if mapping is None or not mapping.start <= low < mapping.end or not _is_open(mapping):
        mapping = _known[base] = _mapping_at(low)
    if not mapping.is_shared or (mapping.is_writable and not captured):
        return None
    kind = np.memmap if isinstance(array, np.memmap) else np.ndarray
    elements = array.shape, array.dtype, array.ctypes.data - low, array.strides, kind
    layout = _Layout(mapping.offset + low - mapping.start, high - low, *elements)
    path = "" if mapping.descriptor is None else os.readlink(f"/proc/self/fd/{mapping.descriptor}")
    if captured and os.path.isfile(path):
        return _map_named, (path, array.flags.writeable, layout)
    if writer.is_result or (mapping.descriptor is None and not captured):
        return None
    if mapping.descriptor is None:
        raise pickle.PicklingError(
            "an array lies in shared memory that has no file, so writes to it would be lost. Use a "
            "numpy.memmap of a named file."
        )
    if not captured and type(array) is not kind:
        return None
    file = descriptors.offer(mapping.descriptor, writer)
    version = _version(os.fstat(mapping.descriptor))
    return _map_open, (file, path, version, layout, mapping.is_writable)


def _mapping_at(address: int) -> _Mapping:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, flags, offset, _, inode, *name = line.split(maxsplit=5)
        start, end = (int(bound, 16) for bound in span.split(b"-"))
        if start <= address < end:
            break
    found = _Mapping(start, end, b"s" in flags, b"w" in flags, int(offset, 16), int(inode), None)
    for number in os.listdir(b"/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            candidate = found._replace(descriptor=int(number))
            if [os.readlink(b"/proc/self/fd/" + number)] == name and _is_open(candidate):
                return candidate
    return found


def _is_open(mapping: _Mapping) -> bool:
    with contextlib.suppress(OSError):
        return mapping.descriptor is None or os.fstat(mapping.descriptor).st_ino == mapping.inode
    return False


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _map_named(path: str, writable: bool, layout: _Layout) -> Array:
    layout.check(path, os.path.getsize(path))
    whole = np.memmap(path, np.uint8, "r+" if writable else "r", layout.start, (layout.size,))
    array = layout.over(whole)
    if layout.kind is np.memmap:
        vars(array).update(vars(whole))
    return array


def _map_open(
    offered: descriptors.Offered, path: str, version: tuple[int, int], layout: _Layout, shared: bool
) -> Array:
    try:
        file = FileIO(offered.detach())
    except descriptors.UnreachableError:  # Another host may have the same file system.
        if shared:
            raise
        if _version(os.stat(path)) != version:
            raise ValueError(f"{path} is not the file that the array was mapped from") from None
        file = FileIO(path)
    with file:
        layout.check(path, os.fstat(file.fileno()).st_size)
        extra = layout.start % mmap.PAGESIZE
        start, size = layout.start - extra, layout.size + extra
        return layout.over(
            syscalls.map_file(file, start, size, writable=True, shared=shared)[extra:]
        )
