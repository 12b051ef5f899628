"""One tensor's bytes in a checkpoint's data file, and their checksum.

Numbers are stored raw. Strings are stored as varint lengths, a masked CRC32C of the lengths, then
the contents; checksums take each length as a fixed-width integer, not as it is stored.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import BinaryIO, Literal, TypeAlias

import google_crc32c
import numpy as np

from zrt.formats.checkpoints.table import mask
from zrt.framework import dtypes, varint
from zrt.framework.dtypes import Array, DType
from zrt.framework.tensor_proto import split_strings

ByteOrder: TypeAlias = Literal["little", "big"]

# Small enough to be in the processor's cache still when its checksum is taken.
_CHUNK_BYTES = 1 << 20
_CRC_BYTES = 4


def write(file: BinaryIO, array: Array) -> int:
    """Append the tensor, little-endian, and give its masked checksum."""
    if array.dtype == dtypes.STRING:
        lengths = [len(item) for item in array.flat]
        crc = _lengths_crc(lengths, "little")
        rest = b"".join([mask(crc).to_bytes(_CRC_BYTES, "little"), *array.flat])
        file.writelines([b"".join(map(varint.encode, lengths)), rest])
        return mask(google_crc32c.extend(crc, rest))
    crc = 0
    for chunk in _chunks(np.ascontiguousarray(array, array.dtype.newbyteorder("<"))):
        crc = google_crc32c.extend(crc, chunk)
        file.write(chunk.data)
    return mask(crc)


def read(
    file: BinaryIO, size: int, stored_crc: int, dtype: DType, shape: Sequence[int], order: ByteOrder
) -> Array:
    """The tensor in the next `size` bytes, which the file must have. Damage raises ValueError."""
    reader = _read_strings if dtype == dtypes.STRING else _read_numbers
    array, crc = reader(file, size, dtype, math.prod(shape), order)
    if mask(crc) != stored_crc:
        raise ValueError("it fails its checksum")
    return array.reshape(shape)


def _read_numbers(
    file: BinaryIO, size: int, dtype: DType, count: int, order: ByteOrder
) -> tuple[Array, int]:
    if size != count * dtype.itemsize:
        raise ValueError(f"it has {size:,} bytes where its shape takes {count * dtype.itemsize:,}")
    array = np.empty(count, dtype)
    crc = 0
    for chunk in _chunks(array):
        file.readinto(chunk)  # type: ignore[attr-defined]
        crc = google_crc32c.extend(crc, chunk)
    if (order == "little") != np.little_endian:
        array.byteswap(inplace=True)
    return array, crc


def _read_strings(
    file: BinaryIO, size: int, dtype: DType, count: int, order: ByteOrder
) -> tuple[Array, int]:
    data = file.read(size)
    lengths, end = varint.read_many(data, 0, count)
    if end + _CRC_BYTES + sum(lengths) != size:
        raise ValueError("its strings' lengths do not add up")
    crc = google_crc32c.extend(_lengths_crc(lengths, order), np.frombuffer(data, np.uint8)[end:])
    return split_strings(data, end + _CRC_BYTES, lengths), crc


def _lengths_crc(lengths: Sequence[int], order: ByteOrder) -> int:
    fixed = b"".join(length.to_bytes(4 if length < 2**32 else 8, order) for length in lengths)
    crc: int = google_crc32c.value(fixed)
    return crc


def _chunks(contiguous: Array) -> Iterator[Array]:
    raw = contiguous.reshape(-1).view(np.uint8)
    for start in range(0, raw.size, _CHUNK_BYTES):
        yield raw[start : start + _CHUNK_BYTES]
