"""The sorted key-value file, in LevelDB's layout, that indexes a checkpoint.

    data blocks | metaindex block | index block | footer

    block:   entries, restart offsets (uint32 each), their count (uint32); then, outside the
             block's size, a compression byte and a masked CRC32C of the block and that byte
    entry:   varints (bytes shared with the last key, other key bytes, value bytes), key, value
    index:   for each data block, a key not below its last, and its handle (varint offset, size)
    footer:  the metaindex and index handles, padding to 40 bytes, the magic number

Damage raises ValueError; callers know which file to name.
"""

from __future__ import annotations

import bisect
import itertools
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

import google_crc32c

from zrt.formats.files import size_of
from zrt.framework import varint

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")
_RAW, _SNAPPY = 0, 1
_RESTART_INTERVAL = 16
_ENTRIES_PER_BLOCK = 1024
# Neither Snappy nor shared key prefixes save this much in a real file.
_MAX_EXPANSION = 32


def mask(crc: int) -> int:
    """The form in which a CRC32C is stored."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_table(file: BinaryIO) -> bool:
    if size_of(file) < _FOOTER_BYTES:
        return False
    file.seek(-len(_MAGIC), os.SEEK_END)
    return file.read() == _MAGIC


class Table:
    """Reads blocks from `file` as they are needed."""

    def __init__(self, file: BinaryIO) -> None:
        if not is_table(file):
            raise ValueError("its footer is missing")
        self._file = file
        self._end = file.seek(-_FOOTER_BYTES, os.SEEK_END)
        handles, _ = varint.read_many(file.read(), 0, 4)
        self._block(*handles[:2])  # Unused, but read so that damage in it is found.
        index = self._block(*handles[2:])
        self._last_keys = list(index)
        self._handles = [varint.read_many(value, 0, 2)[0] for value in index.values()]
        for (offset, size), (next_offset, _) in itertools.pairwise(self._handles):
            if offset + size > next_offset:
                raise ValueError("its blocks overlap")

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        for handle in self._handles:
            yield from self._block(*handle).items()

    def get(self, key: bytes) -> bytes | None:
        position = bisect.bisect_left(self._last_keys, key)
        if position == len(self._handles):
            return None
        return self._block(*self._handles[position]).get(key)

    def _block(self, offset: int, size: int) -> dict[bytes, bytes]:
        if offset + size + _TRAILER.size > self._end:
            raise ValueError("a block lies past its end")
        self._file.seek(offset)
        block = self._file.read(size)
        compression, stored_crc = _TRAILER.unpack(self._file.read(_TRAILER.size))
        if _block_crc(block, compression) != stored_crc:
            raise ValueError("a block fails its checksum")
        if compression == _SNAPPY:
            block = _decompress(block)
        elif compression != _RAW:
            raise ValueError(f"a block has unknown compression {compression}")
        return _decode_entries(block)


def encode(items: Mapping[bytes, bytes]) -> bytes:
    encoded = bytearray()

    def append_block(entries: Iterable[tuple[bytes, bytes]]) -> bytes:
        block = _encode_entries(entries)
        handle = varint.encode(len(encoded)) + varint.encode(len(block))
        encoded.extend(block + _TRAILER.pack(_RAW, _block_crc(block, _RAW)))
        return handle

    ordered = sorted(items.items())
    starts = range(0, len(ordered), _ENTRIES_PER_BLOCK)
    blocks = [ordered[start : start + _ENTRIES_PER_BLOCK] for start in starts]
    index = [(entries[-1][0], append_block(entries)) for entries in blocks]
    handles = append_block([]) + append_block(index)
    return bytes(encoded + handles.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC)


def _block_crc(block: bytes, compression: int) -> int:
    return mask(google_crc32c.extend(google_crc32c.value(block), bytes([compression])))


def _decompress(block: bytes) -> bytes:
    import cramjam

    (size,), _ = varint.read_many(block, 0, 1)
    if size > _MAX_EXPANSION * len(block):
        raise ValueError("a compressed block claims an impossible size")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError:
        raise ValueError("a compressed block is malformed") from None


def _decode_entries(block: bytes) -> dict[bytes, bytes]:
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise ValueError("a block is malformed")
    entries = {}
    key, position, key_budget = b"", 0, _MAX_EXPANSION * len(block)
    while position < end:
        (shared, unshared, value_size), key_start = varint.read_many(block, position, 3)
        value_start = key_start + unshared
        position = value_start + value_size
        key_budget -= shared
        if shared > len(key) or position > end or key_budget < 0:
            raise ValueError("an entry is malformed")
        key = key[:shared] + block[key_start:value_start]
        entries[key] = block[value_start:position]
    return entries


def _encode_entries(entries: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Keys are written whole: next to the tensors, sharing their prefixes would save nothing."""
    block = bytearray()
    restarts = [0]
    for count, (key, value) in enumerate(entries):
        if count and count % _RESTART_INTERVAL == 0:
            restarts.append(len(block))
        block += b"\0" + varint.encode(len(key)) + varint.encode(len(value)) + key + value
    return bytes(block) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
