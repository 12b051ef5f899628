"""TensorFlow's current checkpoint format: PREFIX.index, and PREFIX.data-N-of-M for each shard."""

from __future__ import annotations

import collections
import contextlib
import functools
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError

from zrt.formats import files
from zrt.formats.checkpoints import table, tensor_data
from zrt.formats.checkpoints.slices import Slice
from zrt.formats.foreign import HEAD_BYTES, refuse_foreign
from zrt.framework import errors
from zrt.framework.dtypes import Array, DType
from zrt.proto.bundle_pb2 import BundleEntryProto, BundleHeaderProto
from zrt.proto.graph_pb2 import VersionDef

_VERSION = 1
_HEADER_KEY = b""


def index_path(prefix: Path) -> Path:
    return Path(f"{prefix}.index")


def shard_path(prefix: Path, shard: int, shard_count: int) -> Path:
    return Path(f"{prefix}.data-{shard:05}-of-{shard_count:05}")


@contextlib.contextmanager
def reading(path: Path, what: str = "") -> Iterator[None]:
    """Turn the failures of decoding `what` from a checkpoint's file into typed errors."""
    try:
        with files.typed_errors("read", path):
            yield
    except (ValueError, DecodeError) as error:
        cause = f"{what}: {error}" if what else error
        raise errors.DataLossError(
            f"Checkpoint file '{path}' is damaged or truncated ({cause}). "
            "Copy it again, or use an earlier checkpoint."
        ) from None


@dataclass(frozen=True)
class Index:
    shard_count: int
    entries: Mapping[bytes, BundleEntryProto]
    byte_order: tensor_data.ByteOrder = "little"

    def encode(self) -> bytes:
        header = BundleHeaderProto(
            num_shards=self.shard_count,
            endianness=self.byte_order.upper(),
            version=VersionDef(producer=_VERSION),
        )
        items = {key: entry.SerializeToString() for key, entry in self.entries.items()}
        return table.encode({**items, _HEADER_KEY: header.SerializeToString()})

    @functools.cached_property
    def shard_sizes(self) -> dict[int, int]:
        """The least size of each shard that is in use."""
        ends: dict[int, int] = {}
        used: collections.Counter[int] = collections.Counter()
        for entry in self.entries.values():
            if entry.slices:
                continue
            shard = entry.shard_id
            if not 0 <= shard < self.shard_count or entry.offset < 0 or entry.size < 0:
                raise ValueError("an entry lies outside the data files")
            ends[shard] = max(ends.get(shard, 0), entry.offset + entry.size)
            used[shard] += entry.size
        if any(used[shard] > end for shard, end in ends.items()):
            raise ValueError("its entries overlap")
        return ends


def read_index(path: Path, file: BinaryIO) -> Index:
    with reading(path):
        if not table.is_table(file):
            file.seek(0)
            refuse_foreign(path, file.read(HEAD_BYTES))
        file.seek(0)
        return _decode_index(file.read())


# Old graphs restore each variable with an op of its own, and every one opens the checkpoint.
@functools.lru_cache(maxsize=1)
def _decode_index(data: bytes) -> Index:
    items = dict(table.Table(io.BytesIO(data)).items())
    if _HEADER_KEY not in items:
        raise ValueError("it has no header")
    header = BundleHeaderProto.FromString(items.pop(_HEADER_KEY))
    if header.version.min_consumer > _VERSION or _VERSION in header.version.bad_consumers:
        raise errors.UnimplementedError("The checkpoint's format is newer than zrt can read.")
    entries = {key: BundleEntryProto.FromString(value) for key, value in items.items()}
    return Index(header.num_shards, entries, "big" if header.endianness else "little")


class Bundle:
    """An open checkpoint. Its files are closed with `stack`."""

    def __init__(self, prefix: Path, stack: contextlib.ExitStack) -> None:
        self.path = index_path(prefix)
        self._prefix = prefix
        self._index_file = stack.enter_context(files.open_regular(self.path))
        self._index = read_index(self.path, self._index_file)
        self.entries = self._index.entries
        with reading(self.path):
            self._shard_sizes = self._index.shard_sizes
        # One shard is open at a time: there can be more of them than file descriptors.
        self._shard_closer = stack.enter_context(contextlib.ExitStack())
        self._open: dict[int, BinaryIO] = {}
        if self._shard_sizes:
            self._shard(min(self._shard_sizes))

    def read(self, key: bytes, piece: Slice | None, dtype: DType, shape: tuple[int, ...]) -> Array:
        """A tensor that is stored whole, or one stored piece of it."""
        entry = self.entries.get(piece.key(key) if piece else key)
        if entry is None or entry.slices:
            raise ValueError("one of its slices is missing")
        file = self._shard(entry.shard_id)
        with reading(Path(file.name), f"tensor {key.decode(errors='replace')!r}"):
            file.seek(entry.offset)
            order = self._index.byte_order
            return tensor_data.read(file, entry.size, entry.crc32c, dtype, shape, order)

    def _shard(self, shard: int) -> BinaryIO:
        if shard in self._open:
            return self._open[shard]
        self._shard_closer.close()
        self._open.clear()
        path = shard_path(self._prefix, shard, self._index.shard_count)
        try:
            file = self._shard_closer.enter_context(files.open_regular(path))
        except errors.NotFoundError:
            raise errors.NotFoundError(
                f"Checkpoint shard '{path}' is missing. A checkpoint is its .index file and "
                "every one of its .data files: copy them all."
            ) from None
        finally:
            self._check_not_replaced()
        with reading(path):
            size, needed = files.size_of(file), self._shard_sizes[shard]
            if size < needed:
                file.seek(0)
                refuse_foreign(path, file.read(HEAD_BYTES))
                raise ValueError(f"it has {size:,} of {needed:,} bytes")
        self._open[shard] = file
        return file

    def _check_not_replaced(self) -> None:
        """A save never touches the shards of the current index, so those opened are its own."""
        with files.typed_errors("read", self.path):
            if not os.path.samestat(os.fstat(self._index_file.fileno()), self.path.stat()):
                raise errors.AbortedError(
                    f"Checkpoint '{self._prefix}' was overwritten while it was read. Try again."
                )
