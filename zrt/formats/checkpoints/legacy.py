"""The checkpoint format from before TensorFlow 0.12: tables whose values hold the tensors."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path

from zrt.formats import files
from zrt.formats.checkpoints import table
from zrt.formats.checkpoints.bundle import reading
from zrt.formats.checkpoints.slices import Slice
from zrt.formats.foreign import HEAD_BYTES, refuse_foreign
from zrt.framework import dtypes, tensor_proto
from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import Array, DType
from zrt.proto.bundle_pb2 import BundleEntryProto, SavedTensorSlices

_META_KEY = b""


def find_files(prefix: Path) -> list[Path]:
    """The file `prefix`, or its shards. The prefix may end as a pattern: -?????-of-00002."""
    if os.path.isfile(prefix):
        return [prefix]
    stem = re.sub(r"-\?{5}-of-[\d?]{5}$", "", prefix.name)
    shard = re.compile(re.escape(stem) + r"-\d{5}-of-\d{5}")
    return [prefix.parent / name for name in files.names_in(prefix.parent) if shard.fullmatch(name)]


class LegacyCheckpoint:
    """Offers what `Bundle` does, with every tensor stored as slices."""

    def __init__(self, paths: list[Path]) -> None:
        self.path = paths[0]
        self.entries: dict[bytes, BundleEntryProto] = {}
        self._slice_files: dict[bytes, list[Path]] = {}
        for path in paths:
            with reading(path):
                tensors = _record(path, _META_KEY).meta.tensor
            for tensor in tensors:
                key = bytes_of(tensor.name)
                entry = BundleEntryProto(dtype=tensor.type, shape=tensor.shape)
                self.entries.setdefault(key, entry).slices.extend(tensor.slice)
                self._slice_files.setdefault(key, []).extend([path] * len(tensor.slice))

    def read(self, key: bytes, piece: Slice | None, dtype: DType, shape: tuple[int, ...]) -> Array:
        if piece is None:
            raise ValueError("it has no slices")
        path = self._slice_files[key][list(self.entries[key].slices).index(piece.to_proto())]
        with reading(path, f"tensor {key.decode(errors='replace')!r}"):
            values = _record(path, piece.key(key)).data.data
            array = tensor_proto.listed_values(values, dtype)
            if array.size != math.prod(shape):
                raise ValueError(f"it has {array.size} {dtypes.name_of(dtype)} values")
            return array.reshape(shape)


def _record(path: Path, key: bytes) -> SavedTensorSlices:
    with files.open_regular(path) as file:
        head = file.read(HEAD_BYTES)
        if not table.is_table(file):
            refuse_foreign(path, head)
        value = table.Table(file).get(key)
    if value is None:
        raise ValueError("a record is missing")
    return SavedTensorSlices.FromString(value)
