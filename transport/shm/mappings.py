"""Reading other processes' arenas.

A *hold* is a read lock on a block, taken through an open file description of its own that only a
mapping keeps open. The kernel ends it with that mapping: at the last view's death, or the
process's. A forked child inherits the mapping, and so shares the hold.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import threading
import time
import weakref
from collections import Counter
from io import FileIO
from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import Array
from zrt.transport.shm import syscalls
from zrt.transport.shm.reclaimer import Reclaimer, ReclaimState

_MAX_ORPHANS = 8


class BlockRef(NamedTuple):
    """A block, as one process tells another of it."""

    region: syscalls.FileRef
    offset: int
    size: int
    user_writable: bool


@dataclasses.dataclass(slots=True, eq=False)
class _Source:
    """Another process's region."""

    file: FileIO
    handle: syscalls.FileRef
    size: int
    last_used: float = 0.0
    kept_mapping: memoryview | None = None
    may_pass_on: bool = False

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


class Hold(NamedTuple):
    source: _Source
    ref: BlockRef
    address: int
    is_private: bool
    references: tuple[object, ...]


class PeerMappings:
    def __init__(self, reclaimer: Reclaimer) -> None:
        self._reclaimer = reclaimer
        self._lock = threading.RLock()
        self._sources: dict[tuple[int, int], _Source] = {}
        self._holds: dict[int, Hold] = {}  # By the id of the array that all views are based on.

    def __len__(self) -> int:
        return len(self._holds)

    def take(self, ref: BlockRef, *, private: bool) -> Array:
        """The block's bytes: a copy-on-write mapping, or a read-only view of a kept one."""
        with self._lock:
            source = self._source_of(ref.region)
            if not 0 <= ref.offset < ref.offset + ref.size <= source.size:
                raise ValueError("the block lies outside its file")
            with syscalls.reopen(source.file) as file:
                syscalls.lock(file, ref.offset, ref.size)
                if private:
                    pin = None
                    memory = syscalls.map_file(
                        file, ref.offset, ref.size, writable=True, shared=False
                    )
                else:
                    pin = syscalls.pin(file)
                    source.may_pass_on = True
                    memory = np.frombuffer(self._map(source), np.uint8, ref.size, ref.offset)
            release = weakref.ref(memory, functools.partial(self._holds.pop, id(memory)))
            notify = weakref.ref(memory, self._reclaimer.notify)
            onward = BlockRef(source.handle, *ref[1:])
            address = syscalls.address_of(memory)
            self._holds[id(memory)] = Hold(source, onward, address, private, (pin, release, notify))
            return memory

    def find(self, array: Array) -> Hold | None:
        """The hold on the other process's block that is under an array."""
        base: object = array
        while base is not None:
            if (hold := self._holds.get(id(base))) is not None:
                return hold
            base = base.obj if type(base) is memoryview else getattr(base, "base", None)
        return None

    def keep_open(self, hold: Hold) -> bool:
        """Keep the descriptor that `hold.ref` names. Returns False if it is closed already."""
        with self._lock:
            hold.source.may_pass_on = True
            return not hold.source.file.closed

    def reclaim(self, idle_since: float) -> ReclaimState:
        """Clean up after dead owners, and close the regions that are no longer read."""
        with self._lock:
            counts = Counter(hold.source for hold in list(self._holds.values()))
            state = ReclaimState.EMPTY
            orphans = 0
            for identity, source in reversed(list(self._sources.items())):
                if source.is_orphan():
                    source.sweep()
                    orphans += 1
                    # Results need no descriptor. It serves only to punch them out one by one.
                    worth_sweeping = counts[source] > 1 and orphans <= _MAX_ORPHANS
                    may_pass_on = counts[source] > 0 and source.may_pass_on
                    need = (
                        ReclaimState.QUIET if worth_sweeping or may_pass_on else ReclaimState.EMPTY
                    )
                elif counts[source] or source.last_used > idle_since:
                    need = ReclaimState.PENDING
                else:
                    need = ReclaimState.EMPTY
                if need is ReclaimState.EMPTY:
                    del self._sources[identity]
                    source.file.close()
                state = max(state, need)
            return state

    def close_sources(self) -> None:
        while self._sources:
            self._sources.popitem()[1].file.close()

    def _source_of(self, handle: syscalls.FileRef) -> _Source:
        if (source := self._sources.get(handle.identity)) is None:
            file = syscalls.open_ref(handle)
            source = _Source(file, syscalls.ref_of(file), os.fstat(file.fileno()).st_size)
            self._reclaimer.start()
            self._sources[handle.identity] = source
        source.last_used = time.monotonic()
        return source

    @staticmethod
    def _map(source: _Source) -> memoryview:
        if source.kept_mapping is None:
            whole = syscalls.map_file(source.file, 0, source.size, writable=False, shared=True)
            source.kept_mapping = whole.data
        return source.kept_mapping
