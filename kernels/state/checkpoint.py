"""The ops with which a graph saves and restores its own variables."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from zrt.framework.attrs import text_of
from zrt.framework.dtypes import STRING, Array, DType, name_of
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.context import Context
from zrt.kernels.registry import kernel

if TYPE_CHECKING:
    from zrt.formats.checkpoints.reader import Checkpoint
    from zrt.formats.checkpoints.slices import Slice

_TENSOR_LIST = ["prefix: string", "tensor_names: string", "shape_and_slices: string"]


def _texts(tensor: Array, role: str, count: int) -> list[str]:
    if tensor.size != count:
        raise InvalidArgumentError(f"{role} has {tensor.size} elements, but needs {count}.")
    return [text_of(item) for item in tensor.flat]


def _path(tensor: Array) -> Path:
    from zrt.formats.files import as_path

    return as_path(_texts(tensor, "The path", 1)[0])


def _names_and_parts(names: Array, specs: Array, count: int) -> list[tuple[str, Slice | None]]:
    from zrt.formats.checkpoints.slices import Slice

    parts = map(Slice.parse, _texts(specs, "shape_and_slices", count))
    return list(zip(_texts(names, "tensor_names", count), parts, strict=True))


def _read(checkpoint: Checkpoint, name: str, part: Slice | None, dtype: DType) -> Array:
    stored, _ = checkpoint.describe(name)
    if stored != dtype:
        raise InvalidArgumentError(
            f"Tensor '{name}' of checkpoint '{checkpoint.prefix}' has type {name_of(stored)}, "
            f"but {name_of(dtype)} is needed."
        )
    return checkpoint.read(name, part)


@kernel("RestoreV2", inputs=_TENSOR_LIST, outputs=["tensors: list(dtypes)"], blocking=True)
def restore(
    prefix: Array, names: Array, specs: Array, *, dtypes: Sequence[DType], context: Context
) -> list[Array]:
    from zrt.formats.checkpoints.reader import open_checkpoint

    wanted = _names_and_parts(names, specs, len(dtypes))
    tensors = []
    with open_checkpoint(_path(prefix)) as checkpoint:
        for (name, part), dtype in zip(wanted, dtypes, strict=True):
            context.check()
            tensors.append(_read(checkpoint, name, part, dtype))
    return tensors


@kernel(
    "RestoreSlice",
    inputs=["file_pattern: string", "tensor_name: string", "shape_and_slice: string"],
    outputs=["tensor: dt"],
    blocking=True,
)
def restore_slice(
    pattern: Array, name: Array, spec: Array, *, dt: DType, context: Context
) -> Array:
    return restore(pattern, name, spec, dtypes=[dt], context=context)[0]


@kernel(
    "Restore",
    inputs=["file_pattern: string", "tensor_name: string"],
    outputs=["tensor: dt"],
    blocking=True,
)
def restore_whole(pattern: Array, name: Array, *, dt: DType, context: Context) -> Array:
    return restore_slice(pattern, name, np.array(b"", STRING), dt=dt, context=context)


@kernel("SaveV2", inputs=[*_TENSOR_LIST, "tensors: list(dtypes)"], blocking=True)
def save(prefix: Array, names: Array, specs: Array, tensors: Sequence[Array]) -> None:
    from zrt.formats.checkpoints.writer import Saved, write_checkpoint

    places = _names_and_parts(names, specs, len(tensors))
    saved = zip(places, map(np.asarray, tensors), strict=True)
    write_checkpoint(_path(prefix), [Saved(name, array, part) for (name, part), array in saved])


@kernel(
    "MergeV2Checkpoints",
    inputs=["checkpoint_prefixes: string", "destination_prefix: string"],
    blocking=True,
)
def merge(
    prefixes: Array,
    destination: Array,
    *,
    delete_old_dirs: bool = True,
    allow_missing_files: bool = False,
) -> None:
    from zrt.formats.checkpoints.reader import exists
    from zrt.formats.checkpoints.writer import merge_checkpoints
    from zrt.formats.files import as_path

    sources = [as_path(prefix) for prefix in prefixes.flat]
    present = [source for source in sources if not allow_missing_files or exists(source)]
    merge_checkpoints(present, _path(destination))
    if delete_old_dirs:
        for folder in {source.parent for source in sources}:
            with contextlib.suppress(OSError):  # It holds something else, so it stays.
                folder.rmdir()


@kernel(
    "ShardedFilename",
    inputs=["basename: string", "shard: int32", "num_shards: int32"],
    outputs=["filename: string"],
)
def sharded_filename(basename: Array, shard: Array, num_shards: Array) -> Array:
    name = b"%s-%05d-of-%05d" % (basename.item(), shard.item(), num_shards.item())
    return np.array(name, STRING)


@kernel(
    "ShardedFilespec",
    inputs=["basename: string", "num_shards: int32"],
    outputs=["filename: string"],
)
def sharded_filespec(basename: Array, num_shards: Array) -> Array:
    return np.array(b"%s-?????-of-%05d" % (basename.item(), num_shards.item()), STRING)
