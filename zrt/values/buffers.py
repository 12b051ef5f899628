"""Making sure that a large buffer does not change after it was packed."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import weakref
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from zrt.framework.dtypes import Array
from zrt.transport.shm import memory, syscalls
from zrt.transport.shm.copying import copy_into
from zrt.transport.shm.mappings import Mapping
from zrt.transport.shm.region import Block

_MAX_WASTE = 4  # A value may keep a block this many times its size.

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t

# The latest copy of each stretch of memory, for as long as something still needs that copy.
_copies: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
# By id, the buffers that were made for a pickle, and that nobody writes to.
_sealed: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def same_bytes(a: Array, b: Array) -> bool:
    """For arrays of unsigned integers."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.flags.c_contiguous and b.flags.c_contiguous:
        return not _memcmp(a.ctypes.data, b.ctypes.data, a.nbytes)
    return np.array_equal(a, b)


def has_bytes(array: Array, data: bytes) -> bool:
    """For a C-contiguous array."""
    return array.nbytes == len(data) and not _memcmp(array.ctypes.data, data, len(data))


def empty(size: int) -> Array:
    """Bytes in shared memory, if there is any."""
    is_large = size >= memory.SHARED_FROM_BYTES
    return np.ndarray(size, np.uint8, memory.current().arena.empty(size) if is_large else None)


def copy_of(buffer: Array) -> Array:
    copy = np.ndarray(buffer.shape, buffer.dtype, empty(buffer.nbytes))
    copy_into(copy, buffer)
    return copy


def seal(buffer: Array, source: object) -> Array:
    """Have a buffer that was filled from `source`, and is written no more, sent as it is.

    If the last one from that source is equal, that one is returned, and so is in memory once.
    """
    earlier = _copies.get(id(source))
    if earlier is not None and same_bytes(earlier, buffer):
        return earlier
    _copies[id(source)] = _sealed[id(buffer)] = buffer
    return buffer


def keeping(objects: Sequence[object]) -> list[Array]:
    """A buffer with no contents, which keeps these objects alive while any process has it."""
    key, process = frozenset(map(id, objects)), memory.current()
    if (token := _copies.get(key)) is None:
        if (block := process.arena.empty(1)) is None:
            return []
        # It must count as large, or it would ride in the message.
        token = np.broadcast_to(block[:1], memory.SHARED_FROM_BYTES)
        process.attach(block, objects)
        _copies[key] = _sealed[id(token)] = token
    return [token]


def is_shared(address: int) -> bool:
    """Whether the memory there may be sent with no copy."""
    process = memory.current()
    return bool(process.arena.block_at(address) or process.mappings.find_at(address))


def snapshot(buffer: Array) -> Array:
    """The buffer's present contents, in memory that nobody writes to.

    A buffer that has not changed gets the same copy again.
    """
    if id(buffer) in _sealed:
        return buffer
    if (original := _as_received(buffer, may_be_rewritten=False)) is not None:
        return original
    key = buffer.ctypes.data, buffer.shape, buffer.strides
    copy = _copies.get(key)
    if copy is None or not same_bytes(buffer, copy):
        copy = _copies[key] = copy_of(buffer)
    return copy


def detach(views: list[Array], spent: list[object], *, for_one_step: bool = False) -> None:
    """Replace each view with one that this process cannot write to: a copy, unless that is proved.

    The proof for a block of the arena is that its array dies when the views are dropped, whatever
    lies in between. So the caller must have dropped every other reference of its own.
    Views of other memory are added to `spent`, so that the caller may free them when it has time.

    The reader of views that are `for_one_step` copies what it must not keep: a `shared_empty`
    buffer, or a small part of a block.
    """
    arena = memory.current().arena
    pinned: dict[Block, list[int]] = collections.defaultdict(list)
    for index in range(len(views)):
        if id(views[index]) not in _sealed:
            views[index], block = _rebased(views[index], spent, for_one_step)
            if block is not None:
                pinned[block].append(index)
    for block, indices in pinned.items():
        is_waste = block.size > _MAX_WASTE * sum(views[index].nbytes for index in indices)
        if (is_waste and not for_one_step) or not arena.take_over(block):
            for index in indices:
                views[index] = copy_of(views[index])


def _rebased(view: Array, spent: list[object], for_one_step: bool) -> tuple[Array, Block | None]:
    """The same elements with no reference to the view, and the block if they lie in the arena."""
    arena, (low, high) = memory.current().arena, byte_bounds(view)
    if (block := arena.block_at(low)) is not None and high <= block.address + block.size:
        return _laid_over(view, arena.pin(block), block.address), block
    if (original := _as_received(view, may_be_rewritten=for_one_step)) is not None:
        return original, None
    spent.append(view)
    return copy_of(view), None


def _as_received(view: Array, *, may_be_rewritten: bool) -> Array | None:
    """For an unchanged view of another process's block: the block itself, read-only."""
    mapping = _mapping_under(view)
    if mapping is None or (mapping.hold.ref.user_writable and not may_be_rewritten):
        return None
    if mapping.is_private and syscalls.may_be_written(view):
        return None
    with contextlib.suppress(ValueError):  # it reaches past the block
        try:
            block = memory.current().mappings.map(mapping.hold, private=False)
        except OSError as error:
            syscalls.raise_if_foreign(error)
        else:
            return _laid_over(view, block, mapping.address)
    return None


def _mapping_under(view: Array) -> Mapping | None:
    mappings = memory.current().mappings
    if view.flags.owndata or (isinstance(view.base, np.ndarray) and view.base.flags.owndata):
        return None
    return mappings.find(view) or mappings.find_at(syscalls.address_of(view))


def _laid_over(view: Array, block: Array, address: int) -> Array:
    offset = syscalls.address_of(view) - address
    return np.ndarray(view.shape, view.dtype, block, offset, view.strides)
