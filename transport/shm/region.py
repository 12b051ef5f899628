"""One sparse memory file of an arena, cut into blocks.

Blocks are runs of 64 KiB grains. One byte a grain says whether it is free, so finding room is a
string search, and neighbours merge without any work. Memory is taken from the system and given
back in huge pages; a page is *warm* in between.

The owner keeps a lock on the byte past the end of the file. Readers tell by it that it lives.
"""

from __future__ import annotations

import array
import dataclasses
import os
import time
import weakref
from collections.abc import Iterator
from io import FileIO

import numpy as np

from zrt.framework.dtypes import Array
from zrt.transport.shm import syscalls
from zrt.transport.shm.syscalls import HUGE_PAGE

GRAIN = 64 << 10

_FREE, _FIRST, _LATER = b"\0", b"\1", b"\2"
_COLD, _WARM = b"\0", b"\1"


@dataclasses.dataclass(slots=True, eq=False)
class Block:
    region: Region
    offset: int
    size: int
    address: int
    user_writable: bool = False
    ever_lent: bool = False
    is_taken: bool = False
    is_private: bool = False  # Mapped copy-on-write since a fork, so it may differ from the file.
    watchers: tuple[object, ...] = ()
    pin: weakref.ref[Array] | None = None  # See `Arena.pin`.

    def pinned_by(self) -> Array | None:
        return None if self.pin is None else self.pin()

    def is_held(self) -> bool:
        return self.ever_lent and bool(syscalls.find_lock(self.region.file, self.offset, self.size))


class Region:
    def __init__(self, size: int) -> None:
        self.size = size
        self.file = syscalls.create_file("zrt-arena", size)
        self.ref = syscalls.ref_of(self.file)
        self._bytes = syscalls.map_file(self.file, 0, size, writable=True, shared=True).data
        self.address = syscalls.address_of(np.asarray(self._bytes))
        self._grains = bytearray(size // GRAIN)
        self._pages = bytearray(size // HUGE_PAGE)
        self._last_used = array.array("d", bytes(8 * len(self._pages)))
        self._can_punch = True
        if syscalls.can_share():
            syscalls.lock(self.file, size, 1)

    def find_room(self, size: int) -> Block | None:
        """The lowest free block of this size. It stays free until it is marked."""
        # The search for one byte is much the faster, and skips a long stretch that is all taken.
        grain = self._grains.find(_FREE * (size // GRAIN), self._grains.find(_FREE))
        return None if grain < 0 else Block(self, grain * GRAIN, size, self.address + grain * GRAIN)

    def mark_taken(self, block: Block) -> None:
        first, count = block.offset // GRAIN, block.size // GRAIN
        self._grains[first : first + count] = _FIRST + _LATER * (count - 1)

    def mark_free(self, block: Block) -> None:
        first, count = block.offset // GRAIN, block.size // GRAIN
        pages = _pages_of(block)
        self._last_used[pages] = array.array("d", [time.monotonic()]) * (pages.stop - pages.start)
        self._grains[first : first + count] = _FREE * count

    def start_of_block_at(self, address: int) -> int:
        grain = self._grains.rfind(_FIRST, 0, (address - self.address) // GRAIN + 1)
        return self.address + grain * GRAIN

    def bytes_of(self, block: Block) -> Array:
        """A new array over the block, which every view made from it keeps alive."""
        return np.frombuffer(self._bytes, np.uint8, block.size, block.offset)

    def cold_bytes(self, block: Block) -> int:
        return self._pages[_pages_of(block)].count(_COLD) * HUGE_PAGE

    def warm_up(self, block: Block) -> None:
        """Reserve the block's memory, so that a shortage is an OSError now, not a SIGBUS later."""
        pages = _pages_of(block)
        for first, end in _runs(self._pages, _COLD, pages.start, pages.stop):
            offset, size = first * HUGE_PAGE, (end - first) * HUGE_PAGE
            self._pages[first:end] = _WARM * (end - first)
            try:
                # The kernel collapses only ranges that have a page already.
                for page in range(offset, offset + size, HUGE_PAGE):
                    os.pwrite(self.file.fileno(), b"\0", page)
                if not syscalls.collapse(self.address + offset, size):
                    os.posix_fallocate(self.file.fileno(), offset, size)
            except BaseException:
                self._cool(first, end)
                raise

    def give_back(self, idle_since: float) -> None:
        """Return the warm pages that no block has touched since then."""
        idle = self._idle_pages()
        stale = idle & (np.frombuffer(self._last_used)[: len(idle)] <= idle_since)
        for first, end in _runs(stale.tobytes(), b"\1", 0, len(stale)):
            if not self._cool(first, end):
                self._pages[first:end] = _WARM * (end - first)
                self._can_punch = False
        if _FIRST not in self._grains and (stale == idle).all():
            self._pages[:] = _COLD * len(self._pages)  # Closing the file frees what is left.

    def may_give_back(self) -> bool:
        """Whether some memory can go back once it has been idle long enough."""
        return bool(self.idle_bytes()) and (self._can_punch or _FIRST not in self._grains)

    def idle_bytes(self) -> int:
        return int(self._idle_pages().sum()) * HUGE_PAGE

    def is_unused(self) -> bool:
        return _WARM not in self._pages and _FIRST not in self._grains

    def warm_bytes(self) -> int:
        return self._pages.count(_WARM) * HUGE_PAGE

    def make_private(self, blocks: list[Block]) -> None:
        """Map these blocks copy-on-write, in place."""
        try:
            # A child that maps the file's own description would keep the owner's lock alive.
            file = syscalls.reopen(self.file)
        except OSError:
            file = FileIO(self.file.fileno(), "r+", closefd=False)
        with file:
            for block in blocks:
                if not block.is_private:
                    block.is_private = True
                    syscalls.remap_private(block.address, file, block.offset, block.size)

    def make_shared(self, block: Block) -> None:
        syscalls.remap_shared(block.address, self.file, block.offset, block.size)
        block.is_private = False

    def detach(self, blocks: list[Block]) -> None:
        """In a forked child: keep these blocks, copy-on-write, and nothing else of the file."""
        self.make_private(blocks)
        start = 0
        for block in sorted(blocks, key=lambda block: block.offset):
            if start < block.offset:
                syscalls.remap_blank(self.address + start, block.offset - start)
            start = block.offset + block.size
        if start < self.size:
            syscalls.remap_blank(self.address + start, self.size - start)
        self.file.close()

    def _idle_pages(self) -> Array:
        count = self._pages.rfind(_WARM) + 1
        grains = np.frombuffer(self._grains, np.uint8).reshape(-1, HUGE_PAGE // GRAIN)
        idle: Array = np.frombuffer(self._pages, np.bool_)[:count] & ~grains[:count].any(axis=1)
        return idle

    def _cool(self, first: int, end: int) -> bool:
        self._pages[first:end] = _COLD * (end - first)
        return syscalls.punch(self.file, first * HUGE_PAGE, (end - first) * HUGE_PAGE)


def _pages_of(block: Block) -> slice:
    return slice(block.offset // HUGE_PAGE, -(-(block.offset + block.size) // HUGE_PAGE))


def _runs(flags: bytes | bytearray, flag: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The stretches of `flags[start:end]` that equal `flag`, which is 0 or 1."""
    while (first := flags.find(flag, start, end)) >= 0:
        start = flags.find(1 - flag[0], first, end)
        if start < 0:
            start = end
        yield first, start
