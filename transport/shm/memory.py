"""This process's shared memory: what it owns, what it has lent, and what it holds of others'."""

from __future__ import annotations

import functools
import math
import operator
import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.transport.shm import syscalls
from zrt.transport.shm.arena import Arena, Usage
from zrt.transport.shm.leases import Leases, ReceivedLeases
from zrt.transport.shm.mappings import BlockRef, PeerMappings
from zrt.transport.shm.reclaimer import Reclaimer, ReclaimState

try:
    import zrt.transport.shm._allocator as _allocator
except ImportError:
    _allocator = None  # type: ignore[assignment]

SHARED_FROM_BYTES = 256 << 10  # Below this, riding in the message costs less than a hold.
_IDLE_SECONDS = 3.0


class Memory:
    def __init__(self) -> None:
        self.reclaimer = Reclaimer(
            lambda: self.reclaim(time.monotonic() - _IDLE_SECONDS, thorough=False)
        )
        self.leases = Leases(self.reclaimer)
        self.received_leases = ReceivedLeases(self.reclaimer)
        self.arena = Arena(self.reclaimer, self.leases.collect)
        self.mappings = PeerMappings(self.reclaimer)

    @functools.cached_property
    def numpy_handler(self) -> object:
        return _allocator.new_handler(
            self.arena.allocate, self.arena.dropped, self.reclaimer.notify, SHARED_FROM_BYTES
        )

    def locate(self, array: Array) -> tuple[BlockRef, int] | None:
        """For sending: the block under an array, and the array's offset in it."""
        address = syscalls.address_of(array)
        if (block := self.arena.block_at(address)) is not None:
            block.ever_lent = True
            ref = BlockRef(block.region.handle, block.offset, block.size, block.user_writable)
            return ref, address - block.address
        if (borrowed := self.mappings.find(array)) is not None:
            return borrowed[0], address - syscalls.address_of(borrowed[1])
        return None

    def reclaim(self, idle_since: float, *, thorough: bool) -> ReclaimState:
        return max(
            self.received_leases.reclaim(),
            self.leases.reclaim(),
            self.arena.reclaim(idle_since, thorough=thorough),
            self.mappings.reclaim(idle_since),
        )


_current = Memory()
_inherited: list[Memory] = []  # These keep the holds under the arrays that came through a fork.


def current() -> Memory:
    return _current


def _renew_in_child() -> None:
    global _current
    parents, _current = _current, Memory()
    _inherited.append(parents)
    parents.arena.after_fork(in_child=True)
    parents.leases.close_ledger()
    parents.leases.by_slot.clear()
    parents.mappings.close_sources()


os.register_at_fork(
    before=lambda: _current.arena.before_fork(),
    after_in_parent=lambda: _current.arena.after_fork(in_child=False),
    after_in_child=_renew_in_child,
)


def configure(*, limit: int | None) -> None:
    """Bound the bytes under this process's own arrays. What only others hold does not count."""
    _current.arena.limit = limit


def adopt_thread() -> None:
    """From now on, this thread's large numpy arrays are born in the arena."""
    if has_allocator():
        _allocator.set_handler(_current.numpy_handler)


def has_allocator() -> bool:
    return _allocator is not None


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


def is_borrowed(array: Array) -> bool:
    """Whether the array's memory belongs to another process."""
    return _current.mappings.find(array) is not None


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
    in_flight = (lent for lease in list(leases.by_slot.values()) for lent in lease.arrays)
    if any(0 <= syscalls.address_of(lent) - block.address < block.size for lent in in_flight):
        return True
    return block.is_held()


def usage() -> Usage:
    return _current.arena.usage()


def last_refusal() -> str | None:
    """Why the arena last refused. numpy reports a refusal as a bare MemoryError."""
    return _current.arena.last_refusal


def trim() -> None:
    """Give back now all that is idle, with its descriptors."""
    if _current.reclaim(math.inf, thorough=True) is ReclaimState.EMPTY:
        _current.reclaimer.expedite(wait_for_end=True)
