"""This process's shared memory: its arena, its leases, and its holds on other arenas."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.transport.shm import data_limit, meminfo, syscalls
from zrt.transport.shm.arena import Arena, Usage
from zrt.transport.shm.budget import Budget
from zrt.transport.shm.copying import copy_into
from zrt.transport.shm.leases import Leases, ReceivedLeases
from zrt.transport.shm.mappings import BlockRef, PeerMappings
from zrt.transport.shm.reclaimer import Reclaimer, ReclaimState
from zrt.transport.shm.region import Block

SHARED_FROM_BYTES = 256 << 10  # Below this, riding in the message costs less than a hold.
_IDLE_SECONDS = 3.0
_MIN_ATTACHED = 16


class Memory:
    def __init__(self) -> None:
        self.reclaimer = Reclaimer(
            lambda: self.reclaim(time.monotonic() - _IDLE_SECONDS, thorough=False)
        )
        self.leases = Leases(self.reclaimer)
        self.received_leases = ReceivedLeases(self.reclaimer)
        self.arena = Arena(self.reclaimer, self.leases.collect)
        self.mappings = PeerMappings(self.reclaimer, self.leases.in_flight)
        self._attached: dict[Block, object] = {}
        self._attached_limit = _MIN_ATTACHED
        self._last_trim = 0.0
        # Private views of blocks that their owners may rewrite: the mapping, and the view's bounds.
        self.volatile: dict[int, tuple[weakref.ref[Array], int, int]] = {}

    def locate(self, array: Array) -> tuple[BlockRef, int] | None:
        """For sending: the block that has an array's contents, and the array's offset in it."""
        address = syscalls.address_of(array)
        if (block := self.arena.block_at(address)) is not None:
            if block.is_private and syscalls.may_be_written(array):
                return None
            block.ever_lent = True
            ref = BlockRef(block.region.ref, block.offset, block.size, block.user_writable)
            return ref, address - block.address
        if (mapping := self.mappings.find(array)) is None:
            return None
        if mapping.is_private and syscalls.may_be_written(array):
            return None
        if not self.mappings.keep_open(mapping.hold):
            return None
        return mapping.hold.onward_ref(), address - mapping.address

    def attach(self, array: Array, kept: object) -> None:
        """Keep an object for as long as any process has this array of the arena's."""
        if len(self._attached) > self._attached_limit:
            self.arena.usage()  # This frees what nobody reads.
            self._drop_attached()
        block = self.arena.block_at(syscalls.address_of(array))
        assert block is not None
        self._attached[block] = kept

    def _drop_attached(self) -> None:
        for block in list(self._attached):
            if not self.arena.is_read(block):
                self._attached.pop(block, None)
        self._attached_limit = 2 * len(self._attached) + _MIN_ATTACHED

    def trim_unused(self) -> None:
        """Give back the arena's memory that has not been used again since the last call."""
        self.arena.reclaim(self._last_trim, thorough=True)
        self._last_trim = time.monotonic()

    def reclaim(self, idle_since: float, *, thorough: bool) -> ReclaimState:
        state = max(
            self.received_leases.reclaim(),
            self.leases.reclaim(idle_since),
            self.arena.reclaim(idle_since, thorough=thorough or bool(self._attached)),
            self.mappings.reclaim(idle_since),
        )
        self._drop_attached()
        return state


_current = Memory()
_budget: Budget | None = None
_inherited: list[Memory] = []  # These keep the holds under the arrays that came through a fork.


def current() -> Memory:
    return _current


def _before_fork() -> None:
    with contextlib.ExitStack() as steps:  # Each runs, in reverse order, whichever fails.
        steps.callback(_current.arena.before_fork)
        steps.callback(_current.mappings.before_fork)
        steps.callback(detach_kept_inputs)


def _resume_in_parent() -> None:
    _current.arena.after_fork(in_child=False)
    _current.mappings.after_fork(in_child=False)


def _renew_in_child() -> None:
    global _current
    if has_allocator():
        syscalls.extension.suspend()
    parents, _current = _current, Memory()
    _inherited.append(parents)
    parents.mappings.after_fork(in_child=True)
    parents.arena.after_fork(in_child=True)
    parents.leases.abandon()


os.register_at_fork(
    before=_before_fork, after_in_parent=_resume_in_parent, after_in_child=_renew_in_child
)


def configure(*, limit: int | None) -> None:
    """Bound the bytes under the arrays of this process, and of its forks that call `join_budget`.

    What only other processes hold does not count. A limit keeps two descriptors open, and the forks
    must not close them.
    """
    global _budget
    _budget = None if limit is None else Budget(limit)
    join_budget()


def join_budget() -> None:
    """In a fork of the process that called `configure`: count towards its limit, until death."""
    if _budget is None:
        data_limit.current.turn_off()
    elif not has_allocator():
        data_limit.current.turn_on()
    _current.arena.join(_budget)


def adopt_process() -> None:
    """From now on, every thread's large numpy arrays are born in the arena.

    A forked child uses ordinary memory until it calls this itself.
    """
    if has_allocator():
        meminfo.prepare()
        arena, notify = _current.arena, _current.reclaimer.notify
        main_thread = threading.main_thread().ident
        syscalls.extension.install(
            arena.allocate, arena.dropped, notify, SHARED_FROM_BYTES, main_thread
        )


def has_allocator() -> bool:
    return syscalls.extension is not None


def shared_empty(shape: int | Sequence[int], dtype: Any) -> Array:
    """A new, uninitialised array that is fed without a copy."""
    kind = dtypes.as_dtype(dtype)
    if kind.hasobject:
        raise InvalidArgumentError(
            f"Arrays of {dtypes.name_of(kind)} cannot be in shared memory. Use numpy.empty."
        )
    try:
        lengths = [operator.index(length) for length in np.atleast_1d(np.array(shape, object))]
        size = math.prod(lengths) * kind.itemsize
        if min(lengths, default=0) < 0:
            raise ValueError("a length is negative")
        shared = size >= SHARED_FROM_BYTES
        buffer = _current.arena.empty(size, user_writable=True) if shared else None
        return np.ndarray(lengths, kind, buffer)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{shape!r} is not a shape: {error}.") from None


def private_view(array: Array) -> Array:
    """A writable array with the same contents, whose writes show nowhere else.

    A large array in shared memory, which must not be written to, is mapped again, copy-on-write.
    Any other is copied.
    """
    if array.nbytes < SHARED_FROM_BYTES or array.dtype.hasobject:
        return np.array(array)
    mapping = _current.mappings.find(array)
    if mapping is None or mapping.is_private:
        array = _borrow_again(array)
        mapping = _current.mappings.find(array)
    if mapping is None or mapping.is_private or _may_overlap(array):
        copy = np.empty_like(array, order="C" if 0 in array.strides else "K", subok=False)
        copy_into(copy, array)
        return copy
    try:
        block = _current.mappings.map(mapping.hold, private=True)
    except OSError as error:  # Out of mappings, or its owner ended long ago.
        syscalls.raise_if_foreign(error)
        return np.array(array)
    offset = syscalls.address_of(array) - mapping.address
    view = np.ndarray(array.shape, array.dtype, block, offset, array.strides)
    if mapping.hold.ref.user_writable:
        forget = functools.partial(_current.volatile.pop, id(block))
        _current.volatile[id(block)] = weakref.ref(block, forget), *byte_bounds(view)
    return view


def _borrow_again(array: Array) -> Array:
    """The array as a receiver would see it, if it can be sent with no copy."""
    if (found := _current.locate(array)) is None or found[0].user_writable:
        return array
    try:
        blocks = _current.mappings.take([found[0]], lambda: True, private=False)
    except OSError as error:
        syscalls.raise_if_foreign(error)
        return array
    return (
        np.ndarray(array.shape, array.dtype, blocks[0], found[1], array.strides)
        if blocks
        else array
    )


def _may_overlap(array: Array) -> bool:
    """Whether two elements may have the same memory, as in a broadcast or a sliding window."""
    extent = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < extent:
            return True
        extent += stride * (length - 1)
    return False


def detach_kept_inputs() -> None:
    """Give each living `private_view` of a `shared_empty` buffer its own pages.

    Until then it shows what the buffer's owner writes. Drop the views that are no longer needed
    first, and call this before telling the owner that the step is over.
    """
    if volatile := _current.volatile:
        for reference, low, high in list(volatile.values()):
            if (block := reference()) is not None:
                syscalls.copy_pages_in_place(low, high)
                volatile.pop(id(block), None)


def done_reading(array: Array) -> None:
    """It is a tensor that was received."""
    if (mapping := _current.mappings.find(array)) is not None:
        block = mapping.hold.ref
        mapping.hold.source.drop_pages(block.offset, block.offset + block.size)


def is_borrowed(array: Array) -> bool:
    """Whether the array is a read-only view of another process's memory."""
    return (mapping := _current.mappings.find(array)) is not None and not mapping.is_private


def is_lent(array: Array) -> bool:
    """Whether another process may read the array now, so that it must not be written.

    Acknowledged leases drop their references to it here, so ask this before counting references.
    """
    if not isinstance(array, np.ndarray):
        return False
    arena, leases = _current.arena, _current.leases
    if (block := arena.block_at(syscalls.address_of(array))) is None:
        return is_borrowed(array)
    if not block.ever_lent:
        return False
    # Leases come first: a receiver takes its hold before it ends the lease.
    leases.collect(None)
    in_flight = leases.in_flight()
    if any(0 <= syscalls.address_of(lent) - block.address < block.size for lent in in_flight):
        return True
    return block.is_held()


def is_limited() -> bool:
    return _budget is not None


def charge(size: int) -> Callable[[], object]:
    """Count a library's own memory towards the limit, until the result is called."""
    return _current.arena.charge(size if has_allocator() else 0)  # or else all memory counts


def usage() -> Usage:
    return _current.arena.usage()


def last_refusal() -> str | None:
    """Why the arena last refused. numpy reports a refusal as a bare MemoryError."""
    return _current.arena.last_refusal


def trim() -> None:
    """Give back now all that is idle, with its descriptors."""
    if _current.reclaim(math.inf, thorough=True) is ReclaimState.EMPTY:
        _current.reclaimer.expedite(wait_for_end=True)
