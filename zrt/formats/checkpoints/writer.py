"""Writing checkpoints so that, whenever a crash comes, the prefix names a whole one.

The index and the data are separate files, and no one rename replaces both. But a data file's name
contains the shard count that its index states, so two checkpoints with different counts can lie
side by side, and renaming the index switches from one to the other. When the old checkpoint has
the count that the new one needs, the save goes through an interim count:

    1. put the new data under the names of one more shard, which holds nothing
    2. replace the index with one that states that count: the new checkpoint is now current
    3. hard-link the new data under its proper names, which no index refers to any more
    4. replace the index with the proper one
    5. delete the other names

Each step is on the disk before the next begins. TensorFlow can read every state on the way.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from zrt.formats import files
from zrt.formats.checkpoints import tensor_data
from zrt.formats.checkpoints.bundle import Index, index_path, read_index, reading, shard_path
from zrt.formats.checkpoints.slices import Slice
from zrt.framework import dtypes, errors
from zrt.framework.attrs import bytes_of, text_of
from zrt.framework.dtypes import Array
from zrt.framework.tensor_proto import shape_proto
from zrt.proto.bundle_pb2 import BundleEntryProto
from zrt.proto.graph_pb2 import DataType

Entries = dict[bytes, BundleEntryProto]


class Saved(NamedTuple):
    """A tensor to save; with `part`, one slice of the tensor of that name."""

    name: str
    array: Array
    part: Slice | None = None


def write_checkpoint(prefix: files.PathLike, tensors: Iterable[Saved]) -> None:
    with _sole_writer(prefix) as path:
        entries: Entries = {}
        with _durable_file(_staged(path, "data")) as file:
            for tensor in tensors:
                _append(file, tensor, entries)
        _publish(path, [_staged(path, "data")], Index(1, entries))


def merge_checkpoints(sources: Sequence[Path], prefix: files.PathLike) -> None:
    """Move the sources' data files into one checkpoint."""
    entries: Entries = {}
    shards: dict[Path, int] = {}
    orders: set[tensor_data.ByteOrder] = set()
    for source in sources:
        if os.path.abspath(source) == os.path.abspath(prefix):
            raise errors.InvalidArgumentError(f"Cannot merge checkpoint '{source}' into itself.")
        index = _index_at(source)
        orders.add(index.byte_order)
        with reading(index_path(source)):
            numbers = {
                shard: shards.setdefault(shard_path(source, shard, index.shard_count), len(shards))
                for shard in sorted(index.shard_sizes)
            }
        for key, stored in index.entries.items():
            entry = copy.copy(stored)
            entry.shard_id = 0 if entry.slices else numbers[entry.shard_id]
            _add(entries, key, entry)
    if len(orders) != 1:
        raise errors.InvalidArgumentError(
            "A merge takes one or more checkpoints of one byte order."
        )
    with _sole_writer(prefix) as path:
        _publish(path, list(shards), Index(len(shards), entries, orders.pop()))
        for source in sources:
            index_path(source).unlink(missing_ok=True)
            _delete_shards(source, keep=[])


def _append(file: BinaryIO, tensor: Saved, entries: Entries) -> None:
    name, array, part = tensor
    if not name or name[0] == "\0":
        raise errors.InvalidArgumentError(f"{name!r} cannot name a tensor in a checkpoint.")
    if dtypes.is_opaque(array.dtype):
        raise errors.UnimplementedError(
            f"Tensor '{name}' has type {dtypes.name_of(array.dtype)}, which zrt cannot save."
        )
    key = bytes_of(name)
    dtype = cast(DataType, dtypes.to_enum(dtypes.as_dtype(array.dtype)))
    if part and part.shape != array.shape:
        raise errors.InvalidArgumentError(
            f"The slice of '{name}' has shape {list(part.shape)}, "
            f"but its value has shape {list(array.shape)}."
        )
    if part and part.shape != part.full_shape:
        shape = shape_proto(part.full_shape)
        _add(entries, key, BundleEntryProto(dtype=dtype, shape=shape, slices=[part.to_proto()]))
        key = part.key(key)
    entry = BundleEntryProto(dtype=dtype, shape=shape_proto(array.shape), offset=file.tell())
    _add(entries, key, entry)
    entry.crc32c = tensor_data.write(file, array)
    entry.size = file.tell() - entry.offset


def _add(entries: Entries, key: bytes, entry: BundleEntryProto) -> None:
    first = entries.setdefault(key, entry)
    if first is entry:
        return
    if not (
        first.slices and entry.slices and (first.dtype, first.shape) == (entry.dtype, entry.shape)
    ):
        raise errors.InvalidArgumentError(f"Tensor {text_of(key)!r} is saved twice.")
    first.slices.extend(entry.slices)


def _publish(prefix: Path, shards: list[Path], index: Index) -> None:
    """Make `shards`, which are moved, and `index` the checkpoint at `prefix`."""
    clashes = _current_shard_count(prefix) == index.shard_count
    first_index = dataclasses.replace(index, shard_count=index.shard_count + clashes)
    current = [shard_path(prefix, i, first_index.shard_count) for i in range(len(shards))]
    for shard, path in zip(shards, current, strict=True):
        os.replace(shard, path)
    _switch(prefix, first_index)
    proper = [shard_path(prefix, i, index.shard_count) for i in range(len(shards))]
    if clashes and _link_all(current, proper):
        _switch(prefix, index)
        current = proper
    _delete_shards(prefix, keep=current)


def _link_all(sources: list[Path], names: list[Path]) -> bool:
    """False on a file system without hard links, where the interim checkpoint is final."""
    try:
        for source, name in zip(sources, names, strict=True):
            name.unlink(missing_ok=True)
            os.link(source, name)
    except OSError:
        return False
    return True


def _switch(prefix: Path, index: Index) -> None:
    with _durable_file(_staged(prefix, "index")) as file:
        file.write(index.encode())
    files.sync_folder(prefix.parent)
    os.replace(_staged(prefix, "index"), index_path(prefix))
    files.sync_folder(prefix.parent)


def _index_at(prefix: Path) -> Index:
    with files.open_regular(index_path(prefix)) as file:
        return read_index(index_path(prefix), file)


def _current_shard_count(prefix: Path) -> int | None:
    try:
        return _index_at(prefix).shard_count
    except (errors.NotFoundError, errors.DataLossError, errors.InvalidArgumentError):
        return None


def _delete_shards(prefix: Path, keep: list[Path]) -> None:
    shard = re.compile(re.escape(prefix.name) + r"\.data-\d{5}-of-\d{5}")
    found = set(filter(shard.fullmatch, files.names_in(prefix.parent)))
    for name in found - {path.name for path in keep}:
        prefix.with_name(name).unlink(missing_ok=True)


def _staged(prefix: Path, part: str) -> Path:
    """The name is fixed, so that the next save reclaims what a crash left."""
    return Path(f"{prefix}.{part}-unfinished")


@contextlib.contextmanager
def _durable_file(path: Path) -> Iterator[BinaryIO]:
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _sole_writer(prefix: files.PathLike) -> Iterator[Path]:
    """Wait for other saves to the prefix, and leave no working files behind."""
    path = files.as_path(prefix)
    if os.path.basename(os.fsdecode(prefix)) in ("", ".", ".."):
        raise errors.InvalidArgumentError(
            f"'{os.fsdecode(prefix)}' is a folder. Add a name for the files: '{path / 'model'}'."
        )
    with files.typed_errors("write checkpoint", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.locked(Path(f"{path}.save-lock")):
            try:
                yield path
            finally:
                _staged(path, "data").unlink(missing_ok=True)
                _staged(path, "index").unlink(missing_ok=True)
