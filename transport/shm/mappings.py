"""Reading other processes' arenas.

A *hold* is a read lock on a block, which keeps its owner from reusing it. A process has one hold
for all its arrays over a block, and takes all its holds on a region through one open file
description. The kernel then merges neighbouring locks, and ends them all at the process's death.

Locks of one description do not nest, so no two holds may overlap. They never do, because a hold
outlasts `take` only if its block was leased before and after it was locked.
"""

from __future__ import annotations

import dataclasses
import errno
import functools
import itertools
import math
import operator
import os
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import numpy as np

from zrt.framework import interrupts
from zrt.framework.dtypes import Array
from zrt.transport.shm import syscalls
from zrt.transport.shm.reclaimer import Reclaimer, ReclaimState

_MAX_ORPHANS = 8
_SENDING_SECONDS = 0.05  # From naming a descriptor until the lease is made. Later costs a copy.


class BlockRef(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A block, as one process tells another of it."""

    region: syscalls.FileRef
    offset: int
    size: int
    user_writable: bool


class OnDisk(np.ndarray[Any, Any]):
    """A small tensor in a file on disk. It is sent by descriptor, so that its sender reads none."""

    __slots__ = ()


class _Source:
    """Another process's region."""

    def __init__(self, owners_ref: syscalls.FileRef) -> None:
        self.file = syscalls.open_ref(owners_ref)
        self.lock_file = syscalls.reopen(self.file)
        self.ref = syscalls.ref_of(self.file)
        self.size = os.fstat(self.file.fileno()).st_size
        path = f"/proc/self/fd/{self.file.fileno()}"
        self.is_on_disk = not os.readlink(path).startswith("/memfd:")
        # By offset and size: a reference whose callback ends the hold.
        self.holds: dict[tuple[int, int], weakref.ref[Hold]] = {}
        self.last_used = 0.0
        self.last_passed_on = -math.inf
        self.pin: Array | None = None

    @functools.cached_property
    def mapping(self) -> tuple[memoryview, int]:
        """The whole region, read-only, and its address."""
        whole = syscalls.map_file(self.file, 0, self.size, writable=False, shared=True)
        return whole.data, syscalls.address_of(whole)

    def drop_pages(self, start: int, end: int) -> None:
        """Of a file on disk: what has been read then no longer counts as this process's memory."""
        if self.is_on_disk and (mapped := vars(self).get("mapping")):
            start -= start % syscalls.HUGE_PAGE  # the kernel maps neighbouring pages too
            end = min(end + -end % syscalls.HUGE_PAGE, self.size)
            syscalls.drop_shared_pages(mapped[1] + start, end - start)

    def is_orphan(self) -> bool:
        return syscalls.find_lock(self.file, self.size, 1) is None

    def sweep(self) -> None:
        """Punch out all that nobody holds, since the owner no longer can."""
        ranges = [(0, self.size)]
        while ranges:
            start, end = ranges.pop()
            if start >= end:
                continue
            if held := syscalls.find_lock(self.file, start, end - start):
                ranges += [(start, held[0]), (held[1], end)]
            else:
                syscalls.punch(self.file, start, end - start)

    def close(self) -> None:
        """Close the descriptors. Holds that are left will end together, when the last one dies."""
        if self.holds and self.pin is None:
            self.pin = syscalls.pin(self.lock_file)
        self.holds.clear()
        vars(self).pop("mapping", None)
        self.lock_file.close()
        self.file.close()


@dataclasses.dataclass(slots=True, weakref_slot=True, eq=False)
class Hold:
    """A block is locked for as long as this object lives."""

    source: _Source
    ref: BlockRef

    def onward_ref(self) -> BlockRef:
        """The block by this process's descriptor, which works after the owner's death too."""
        return msgspec.structs.replace(self.ref, region=self.source.ref)


class Mapping(msgspec.Struct):
    """Where this process sees a held block."""

    hold: Hold
    address: int
    is_private: bool
    reference: object  # Its callback forgets this entry when the last view dies.


class PeerMappings:
    def __init__(self, reclaimer: Reclaimer, in_flight: Callable[[], Iterable[Array]]) -> None:
        self._reclaimer = reclaimer
        self._in_flight = in_flight
        self._lock = interrupts.RLock()
        self._sources: dict[tuple[int, int], _Source] = {}
        self._mappings: dict[int, Mapping] = {}  # By the id of the array that all views are of.
        self._forking: list[Hold] = []
        self._child_pins: dict[_Source, Array] = {}

    def __len__(self) -> int:
        return len(self._mappings)

    def take(
        self, refs: list[BlockRef], is_leased: Callable[[], bool], *, private: bool
    ) -> list[Array] | None:
        """The blocks' bytes, read-only or copy-on-write. None if their lease is over."""
        unconfirmed: list[Callable[[object], object]] = []
        with self._lock:
            if self._mappings and not is_leased():
                return None
            if not self._sources.keys() >= {ref.region.identity for ref in refs}:
                # Processes may come and go faster than the reclaimer looks.
                self._close_orphans([old for old in self._sources.values() if old.is_orphan()])
            try:
                holds = [self._hold(ref, unconfirmed) for ref in refs]
                if not is_leased():
                    return None
                unconfirmed = []
            finally:
                for release in unconfirmed:
                    release(self)
            return [self.map(hold, private=private) for hold in holds]

    def map(self, hold: Hold, *, private: bool) -> Array:
        """A held block's bytes. They and their views keep the hold."""
        source, offset, size = hold.source, hold.ref.offset, hold.ref.size
        with self._lock:
            if source.file.closed:
                raise OSError(errno.EBADF, "The file of an ended process was closed")
            if private:
                memory = syscalls.map_file(source.file, offset, size, writable=True, shared=False)
                address = syscalls.address_of(memory)
            else:
                whole, start = source.mapping
                memory, address = np.frombuffer(whole, np.uint8, size, offset), start + offset
        key = id(memory)
        reference = weakref.ref(memory, functools.partial(self._mappings.pop, key))
        self._mappings[key] = Mapping(hold, address, private, reference)
        return memory

    def find(self, array: Array) -> Mapping | None:
        """The mapping of another process's block that is under an array."""
        base: object = array
        while base is not None:
            if (mapping := self._mappings.get(id(base))) is not None:
                return mapping
            base = base.obj if type(base) is memoryview else getattr(base, "base", None)
        return None

    def find_at(self, address: int) -> Mapping | None:
        """Like `find`, for memory that another library has wrapped. It looks at every mapping."""
        for mapping in list(self._mappings.values()):
            if 0 <= address - mapping.address < mapping.hold.ref.size:
                return mapping
        return None

    def keep_open(self, hold: Hold) -> bool:
        """Keep the descriptor that `onward_ref` names. Returns False if it is closed already."""
        with self._lock:
            hold.source.last_passed_on = time.monotonic()
            return not hold.source.file.closed

    def reclaim(self, idle_since: float) -> ReclaimState:
        """Clean up after dead owners, and close the regions that are no longer read."""
        with self._lock:
            orphans = [source for source in self._sources.values() if source.is_orphan()]
            state = self._close_orphans(orphans)
            for source in list(self._sources.values()):
                source.drop_pages(0, source.size)
                if source not in orphans:
                    if source.holds or source.last_used > idle_since:
                        state = ReclaimState.PENDING
                    else:
                        self._close(source)
            return state

    def _close_orphans(self, orphans: list[_Source]) -> ReclaimState:
        """Arrays need no descriptor. It serves to punch them out one by one, and to save a copy."""
        state = ReclaimState.EMPTY
        if not orphans:
            return state
        sent = {found.hold.source for found in map(self.find, self._in_flight()) if found}
        packed = {m.hold.source for m in list(self._mappings.values()) if not m.is_private}
        for age, source in enumerate(reversed(orphans)):
            source.sweep()
            if source in sent or time.monotonic() < source.last_passed_on + _SENDING_SECONDS:
                state = ReclaimState.PENDING
            elif age < _MAX_ORPHANS and (len(source.holds) > 1 or source in packed):
                state = max(state, ReclaimState.QUIET)
            else:
                self._close(source)
        return state

    def _close(self, source: _Source) -> None:
        del self._sources[source.ref.identity]
        source.close()

    def before_fork(self) -> None:
        """Take holds for the child, which last until it ends or executes another program."""
        self._lock.acquire()
        # None may end during the fork: in the child, that would unlock the parent's block.
        references = [
            ref for source in self._sources.values() for ref in source.holds.copy().values()
        ]
        self._forking = [hold for reference in references if (hold := reference()) is not None]
        for source, holds in itertools.groupby(self._forking, operator.attrgetter("source")):
            ranges = [(hold.ref.offset, hold.ref.size) for hold in holds]
            self._child_pins[source] = syscalls.pin_locks(source.file, ranges)

    def after_fork(self, *, in_child: bool) -> None:
        while in_child and self._sources:
            source = self._sources.popitem()[1]
            source.holds.clear()
            source.close()
            source.pin = self._child_pins.get(source)
        self._forking, self._child_pins = [], {}
        self._lock.release()

    def _hold(self, ref: BlockRef, unconfirmed: list[Callable[[object], object]]) -> Hold:
        if (source := self._sources.get(ref.region.identity)) is None:
            source = _Source(ref.region)
            self._reclaimer.start()
            self._sources[ref.region.identity] = source
        source.last_used = time.monotonic()
        key = offset, size = ref.offset, ref.size
        if not 0 <= offset < offset + size <= source.size:
            raise ValueError("the block lies outside its file")
        if (known := source.holds.get(key)) is not None and (hold := known()) is not None:
            return hold
        hold = Hold(source, ref)
        release = _in_c(
            syscalls.unlock_call(source.lock_file, offset, size),
            (self._reclaimer.notify, None),
            (source.holds.pop, key, None),
        )
        unconfirmed.append(release)
        source.holds[key] = weakref.ref(hold, release)
        syscalls.lock(source.lock_file, offset, size)
        return hold


def _in_c(*calls: tuple[Any, ...]) -> Callable[[object], object]:
    """A callback that makes these calls, once. Each is a built-in function and its arguments.

    It runs no Python code, which could swallow an interrupt or let another thread in. It makes them
    by looking for its argument among their results, so only the last may return that.
    """
    results: Any = itertools.starmap(operator.call, calls)
    return functools.partial(operator.contains, results)
