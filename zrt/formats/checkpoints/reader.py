"""Reading tensors from a checkpoint of either format."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from zrt.formats import files
from zrt.formats.checkpoints import legacy, slices
from zrt.formats.checkpoints.bundle import Bundle, index_path, reading
from zrt.formats.checkpoints.legacy import LegacyCheckpoint
from zrt.formats.checkpoints.slices import Slice
from zrt.framework import dtypes, errors
from zrt.framework.attrs import bytes_of, text_of
from zrt.framework.dtypes import Array, DType
from zrt.framework.tensor_proto import full_shape
from zrt.proto.bundle_pb2 import BundleEntryProto

_PART_SUFFIX = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_OPEN_ATTEMPTS = 20


class Checkpoint:
    def __init__(self, prefix: Path, storage: Bundle | LegacyCheckpoint) -> None:
        self.prefix = prefix
        self._storage = storage

    def names(self) -> list[str]:
        # The keys of slices begin with a zero byte.
        return [text_of(key) for key in self._storage.entries if key[:1] != b"\0"]

    def checksums(self) -> dict[bytes, tuple[int, int]]:
        """Equal for two checkpoints of the same values, whoever wrote them."""
        return {key: (entry.size, entry.crc32c) for key, entry in self._storage.entries.items()}

    def describe(self, name: str) -> tuple[DType, tuple[int, ...]]:
        """A tensor's dtype and shape, without reading it."""
        entry = self._entry(name)
        dtype = dtypes.from_enum(entry.dtype)
        if dtypes.is_opaque(dtype):
            raise errors.UnimplementedError(
                f"Tensor '{name}' of checkpoint '{self.prefix}' has type {dtypes.name_of(dtype)}, "
                "which zrt cannot restore."
            )
        with reading(self._storage.path, f"tensor {name!r}"):
            if dtype == dtypes.INVALID:
                raise ValueError("it has no dtype")
            try:
                return dtype, full_shape(entry.shape)
            except errors.InvalidArgumentError as error:
                raise ValueError(error.message) from None

    def read(self, name: str, wanted: Slice | None = None) -> Array:
        """A tensor, or a slice of it, in a new array."""
        dtype, shape = self.describe(name)
        wanted = wanted or Slice.whole(shape)
        if wanted.full_shape != shape:
            raise errors.InvalidArgumentError(
                f"Tensor '{name}' of checkpoint '{self.prefix}' has shape {list(shape)}, "
                f"but a slice of one with shape {list(wanted.full_shape)} was asked for."
            )
        key, read = bytes_of(name), self._storage.read
        with reading(self._storage.path, f"tensor {name!r}"):
            stored = dict.fromkeys(Slice.from_proto(s, shape) for s in self._entry(name).slices)
            if stored:
                needed = [piece for piece in stored if piece.overlap(wanted) is not None]
                pieces = [(piece, read(key, piece, dtype, piece.shape)) for piece in needed]
            else:
                pieces = [(Slice.whole(shape), read(key, None, dtype, shape))]
            if 0 in wanted.shape:
                return np.empty(wanted.shape, dtype)
            return slices.assemble(wanted, pieces)

    def _entry(self, name: str) -> BundleEntryProto:
        entry = self._storage.entries.get(bytes_of(name))
        if entry is None:
            hint = errors.suggest(name, self.names()) or f" It has {files.listing(self.names())}."
            raise errors.NotFoundError(f"Checkpoint '{self.prefix}' has no tensor '{name}'.{hint}")
        return entry


@contextlib.contextmanager
def open_checkpoint(prefix: files.PathLike) -> Iterator[Checkpoint]:
    prefix = files.as_path(prefix)
    with contextlib.ExitStack() as stack:
        yield Checkpoint(prefix, _open_storage(prefix, stack))


def exists(prefix: Path) -> bool:
    return os.path.exists(index_path(prefix)) or bool(legacy.find_files(prefix))


def prefixes_in(folder: Path) -> list[Path]:
    names = files.names_in(folder)
    return [folder / name.removesuffix(".index") for name in names if name.endswith(".index")]


def _open_storage(prefix: Path, stack: contextlib.ExitStack) -> Bundle | LegacyCheckpoint:
    if os.path.lexists(index_path(prefix)):
        for _ in range(_OPEN_ATTEMPTS):
            with contextlib.suppress(errors.AbortedError):
                return Bundle(prefix, stack)
        return Bundle(prefix, stack)
    if _PART_SUFFIX.search(prefix.name):
        raise errors.InvalidArgumentError(
            f"'{prefix}' is the name of one file. Name a checkpoint by the prefix that its files "
            f"share: '{_PART_SUFFIX.sub('', str(prefix))}'."
        )
    if paths := legacy.find_files(prefix):
        return LegacyCheckpoint(paths)
    folder = prefix if os.path.isdir(prefix) else prefix.parent
    nearby = files.listing([str(other) for other in prefixes_in(folder)])
    raise errors.NotFoundError(
        f"There is no checkpoint '{prefix}': '{index_path(prefix)}' is missing. "
        f"Checkpoints in '{folder}': {nearby}."
    )
