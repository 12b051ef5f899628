"""Making sure that a large buffer does not change after it was packed."""

from __future__ import annotations

import collections
import ctypes
import sys
import weakref

import numpy as np

from zrt.framework.dtypes import Array
from zrt.transport.shm import memory
from zrt.transport.shm.copying import copy_into

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t

# The latest copy of each stretch of memory, for as long as something still needs that copy.
_copies: weakref.WeakValueDictionary[tuple[object, ...], Array] = weakref.WeakValueDictionary()


def same_bytes(a: Array, b: Array) -> bool:
    """For arrays of unsigned integers."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.flags.c_contiguous and b.flags.c_contiguous:
        return not _memcmp(a.ctypes.data, b.ctypes.data, a.nbytes)
    return np.array_equal(a, b)


def copy_of(buffer: Array) -> Array:
    """A copy in shared memory, if there is any."""
    block = memory.current().arena.empty(buffer.nbytes)
    copy = np.ndarray(buffer.shape, buffer.dtype, block)
    copy_into(copy, buffer)
    return copy


def snapshot(buffer: Array) -> Array:
    """A copy that nobody writes to. A buffer that has not changed gets the same copy again."""
    key = buffer.ctypes.data, buffer.shape, buffer.strides
    copy = _copies.get(key)
    if copy is None or not same_bytes(buffer, copy):
        copy = _copies[key] = copy_of(buffer)
    return copy


def detach(views: list[Array]) -> None:
    """Replace with a copy each view whose memory other code can still write to.

    The caller must have dropped every other reference of its own to those arrays.
    """
    expected = collections.Counter(id(link) for view in _chains(views) for link in _base_of(view))
    for index in [index for index in range(len(views)) if _is_reachable(views[index], expected)]:
        views[index] = copy_of(views[index])


def _base_of(array: Array) -> list[Array]:
    return [array.base] if isinstance(array.base, np.ndarray) else []


def _chains(views: list[Array]) -> list[Array]:
    """The views and the arrays that they are based on, each once."""
    found = {id(view): view for view in views}
    pending = list(views)
    while pending:
        for base in _base_of(pending.pop()):
            if found.setdefault(id(base), base) is base:
                pending.append(base)
    return list(found.values())


def _references(held: list[Array]) -> int:
    return sys.getrefcount(held[0])


_HELD_ONCE = _references([np.empty(0)])


def _is_reachable(view: Array, expected: collections.Counter[int]) -> bool:
    held = [view]
    while isinstance(held[0].base, np.ndarray):
        held[0] = held[0].base
        if _references(held) > _HELD_ONCE + expected[id(held[0])]:
            return True
    root = held[0]
    if root.flags.owndata:
        return bool(weakref.getweakrefcount(root))
    process = memory.current()
    is_ours = process.arena.block_at(root.ctypes.data) or process.mappings.find(view)
    return not is_ours and not isinstance(root.base, bytes)
