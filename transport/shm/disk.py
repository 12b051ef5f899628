"""Blocks on disk, which are sent and mapped exactly as those of an arena are.

So nothing has to read a spilled value back. Its reader maps the file, the kernel brings in the
pages that are touched, and it can drop them again. The files have no names, and are only appended
to. A block that nobody holds is punched out: by the writer, and after its `close` by the readers.
"""

from __future__ import annotations

import dataclasses
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable
from io import FileIO

from zrt.framework.dtypes import Array
from zrt.transport.shm import memory, syscalls
from zrt.transport.shm.arena import first_region_bytes
from zrt.transport.shm.mappings import BlockRef
from zrt.transport.shm.reclaimer import SpotChecks

_ROUTINE_CHECKS = 32


@dataclasses.dataclass(eq=False)
class _File:
    file: FileIO
    size: int
    end: int = 0
    blocks: int = 0


@dataclasses.dataclass(eq=False)
class _Block:
    file: _File
    offset: int
    size: int
    watchers: tuple[object, ...] = ()


class SpillFiles:
    """For one thread. `notify` is called, inside the collector, when `sweep` has new work."""

    def __init__(self, folder: str, notify: Callable[[object], None]) -> None:
        self.folder = folder
        self.bytes = 0
        self._notify = notify
        self._files: list[_File] = []
        self._live: dict[int, _Block] = {}  # by the id of the reference to its array
        self._dropped: list[object] = []
        self._retired: dict[int, _Block] = {}  # another process may hold them
        self._checks = SpotChecks(self._retired)
        _open.add(self)

    def write(self, data: bytes | memoryview) -> Array:
        """The same bytes on disk, read-only. It may raise OSError."""
        size = -(-len(data) // mmap.PAGESIZE) * mmap.PAGESIZE
        target = self._file_with_room(size)
        block = _Block(target, target.end, size)
        target.end, target.blocks, self.bytes = (
            target.end + size,
            target.blocks + 1,
            self.bytes + size,
        )
        try:
            left = memoryview(data)
            while left:
                offset = block.offset + len(data) - len(left)
                left = left[os.pwrite(target.file.fileno(), left, offset) :]
            array = _map(block)
        except BaseException:
            self._free(block)
            raise
        block.watchers = weakref.ref(array, self._notify), weakref.ref(array, self._dropped.append)
        self._live[id(block.watchers[1])] = block
        return array

    def sweep(self, *, thorough: bool = False) -> bool:
        """Free what nobody reads. True if other holders keep some, whose end nothing reports."""
        while self._dropped:
            key = id(self._dropped.pop())
            if not self._free_if_unread(block := self._live.pop(key)):
                self._retired[key] = block
        count = None
        while count != (count := len(self._retired)):
            for key in self._checks.pick(None if thorough else _ROUTINE_CHECKS):
                if self._free_if_unread(self._retired[key]):
                    del self._retired[key]
        return bool(self._retired)

    def close(self) -> None:
        """Arrays stay valid."""
        self._live.clear()
        self._retired.clear()
        self._dropped.clear()
        while self._files:
            self._files.pop().file.close()

    def _file_with_room(self, size: int) -> _File:
        if not self._files or self._files[-1].end + size > self._files[-1].size:
            # Readers map a file whole, so it has its full size from the start, as a hole.
            span = max(first_region_bytes(), size, self.bytes) // mmap.PAGESIZE * mmap.PAGESIZE
            with tempfile.TemporaryFile(buffering=0, prefix="zrt-", dir=self.folder) as made:
                made.truncate(span)
                file = FileIO(os.dup(made.fileno()), "r+")
            if syscalls.can_share():
                syscalls.lock(file, span, 1)  # which tells readers that it has an owner
            self._files.append(_File(file, span))
        return self._files[-1]

    def _free_if_unread(self, block: _Block) -> bool:
        if syscalls.can_share() and syscalls.find_lock(block.file.file, block.offset, block.size):
            return False
        self._free(block)
        return True

    def _free(self, block: _Block) -> None:
        syscalls.punch(block.file.file, block.offset, block.size)
        self.bytes -= block.size
        block.file.blocks -= 1
        if not block.file.blocks:
            self._files.remove(block.file)
            block.file.file.close()


def _map(block: _Block) -> Array:
    file = block.file.file
    if not syscalls.can_share():
        return syscalls.map_file(file, block.offset, block.size, writable=False, shared=True)
    ref = BlockRef(syscalls.ref_of(file), block.offset, block.size, False)
    taken = memory.current().mappings.take([ref], lambda: True, private=False)
    assert taken is not None
    return taken[0]


_open: weakref.WeakSet[SpillFiles] = weakref.WeakSet()


def _close_in_child() -> None:
    for files in list(_open):
        files.close()


os.register_at_fork(after_in_child=_close_in_child)
