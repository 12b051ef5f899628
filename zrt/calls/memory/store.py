"""The values of one executor in one process, kept within a limit.

Past the limit, a thread writes the least recently used ones to disk. Meanwhile the store `is_full`,
and its user starts no work that would add more. Room is also left for what the running tasks are
about to make. Once the disk has refused, a value that does not fit is refused too.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import queue
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zrt.calls.memory.entries import Buffer, Entry, may_count
from zrt.calls.protocol import MemoryLimit
from zrt.calls.scheduling.tasks import Result, Task
from zrt.framework import errors, interrupts
from zrt.framework.dtypes import Array
from zrt.transport.shm import meminfo, memory
from zrt.transport.shm.mappings import OnDisk
from zrt.transport.shm.reclaimer import SpotChecks

if TYPE_CHECKING:
    from zrt.transport.shm.disk import SpillFiles

_SLAB_BYTES = 1 << 20  # small values share a block of about this size
_MAPPED_CHECKS = 16
_SWEEP_SECONDS = 1.0
_VALUES_FOR_EACH_TASK = 2  # an input, and a result
_FADING = 0.99  # of the largest value's size, with each later one


class Usage(NamedTuple):
    """In bytes."""

    held: int  # in memory
    shared: int  # the part of that which is large tensors
    spilled: int
    limit: int


class _Charge(weakref.ref[Any]):
    """Its callback only queues it, so that no Python code runs when a value dies."""

    __slots__ = ("is_shared", "size")
    size: int
    is_shared: bool


def bytes_allowed(settings: MemoryLimit) -> int:
    return (settings.bytes or meminfo.total_memory() // 2) // settings.sharers


class Store:
    """Values change form only under `lock`. So does `is_full`, and then `on_change` is called."""

    def __init__(
        self, settings: MemoryLimit, lock: threading.RLock, on_change: Callable[[], object]
    ) -> None:
        self.settings = settings
        self.is_full = False
        self.disk_error: OSError | None = None  # of the latest attempt
        # An arena keeps freed memory for a while. Called under the lock when others should not.
        self.on_trim: Callable[[], object] = lambda: None
        self._untrimmed = 0
        self._lock = lock
        self._on_change = on_change
        self._held = self._shared = 0
        self._largest = 0.0
        self._charges: dict[int, _Charge] = {}
        self._dead: collections.deque[_Charge] = collections.deque()
        self._in_order: collections.OrderedDict[int, _Charge] = collections.OrderedDict()
        self._mapped: dict[int, _Charge] = {}
        self._mapped_checks = SpotChecks(self._mapped)
        self._buffers: weakref.WeakValueDictionary[object, Buffer] = weakref.WeakValueDictionary()
        self._wake = queue.SimpleQueue[object]()
        self._thread: threading.Thread | None = None
        self._files: SpillFiles | None = None
        self._is_closed = False

    @functools.cached_property
    def limit(self) -> int:
        return bytes_allowed(self.settings)

    def usage(self) -> Usage:
        with interrupts.deferred(), self._lock:
            self._drop_dead()
            return Usage(
                self._held, self._shared, self._files.bytes if self._files else 0, self.limit
            )

    def has_spilled(self) -> bool:
        return bool(self._files and self._files.bytes)

    def add(self, value: list[Any], *, may_refuse: bool = True) -> Entry:
        """Count a compact value, which must change only through this store from now on."""
        with interrupts.deferred(), self._lock:
            self._drop_dead()
            before, entry = self._held, Entry(value, self._buffer_at)
            entry.key = self._charge(entry, sum(tensor.nbytes for _, tensor in entry.small()))
            size = self._held - before
            if may_refuse and size and self.disk_error is not None and self._held > self.limit:
                del entry
                self.make_room()
                raise self._refusal(size)
            self._in_order[entry.key] = self._charges[entry.key]
            self._largest = max(size, self._largest * _FADING)
            self.make_room()
            return entry

    def add_call(self, task: Task) -> None:
        """Its arguments, and a function that has large values in it."""
        function, arguments = task.function.value, task.arguments[0]
        for value in (arguments,) if type(function[0]) is bytes else (arguments, function):
            if may_count(value):
                entry = self.add(value, may_refuse=task.role != "construct")
                entry.used_by(task)
                task.refs += (entry,)
        if self.disk_error is not None:
            self.make_room()

    def add_result(self, result: Result) -> Result:
        if result.value is not None and may_count(result.value):
            result.entry = self.add(result.value)
        return result

    def touch(self, entry: Entry) -> None:
        with contextlib.suppress(KeyError):  # it is on disk, or mapped
            self._in_order.move_to_end(entry.key)

    def make_room(self) -> None:
        """Have values spilled if they must be, even if the disk refused last time."""
        with interrupts.deferred(), self._lock:
            self._drop_dead()
            if self._held > self._goal() and not self._is_closed:
                if self._thread is None:
                    self._thread = interrupts.start_thread("zrt-spill", self._run)
                self._wake.put(None)
                self._set_full(self._held > self._mark())

    def close(self, *, wait: bool = True) -> None:
        """The values stay valid."""
        self._is_closed = True
        self._wake.put(None)
        if wait and self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()

    # Counting

    def _mark(self) -> float:
        """Above this, no task starts."""
        wanted = _VALUES_FOR_EACH_TASK * self.settings.processes * self._largest
        return self.limit - min(wanted, self.limit / 2)

    def _goal(self) -> float:
        """Spilling starts a little sooner, so that tasks go on while the disk keeps up."""
        return self._mark() - self.limit / 16

    def _set_full(self, is_full: bool) -> None:
        if is_full != self.is_full:
            self.is_full = is_full
            self._on_change()

    def _buffer_at(self, address: int, size: int) -> Buffer:
        if (buffer := self._buffers.get((address, size))) is None:
            buffer = self._buffers[address, size] = Buffer(address, size)
            self._charge(buffer, size)
        return buffer

    def _charge(self, holder: Entry | Buffer, size: int) -> int:
        charge = _Charge(holder, self._dead.append)
        charge.size, charge.is_shared = size, type(holder) is Buffer
        self._charges[id(charge)] = charge
        self._held += size
        self._shared += size * charge.is_shared
        return id(charge)

    def _drop_dead(self) -> None:
        while self._dead:
            self._release(id(self._dead.popleft()))

    def _release(self, key: int) -> None:
        if (charge := self._charges.pop(key, None)) is not None:
            self._held -= charge.size
            self._shared -= charge.size * charge.is_shared
            self._in_order.pop(key, None)
            self._mapped.pop(key, None)

    def _refusal(self, size: int) -> errors.OpError:
        folder = self._files.folder if self._files else self.settings.folder
        return errors.ResourceExhaustedError(
            f"There is no room for a value of {size:,} bytes. memory_limit is {self.limit:,}, "
            f"and older values cannot be spilled{f' to {folder}' if folder else ''}: "
            f"{self.disk_error and self.disk_error.strerror}. Drop futures that are no longer "
            "needed, or give the executor a larger memory_limit or another spill_dir."
        )

    # The thread

    def _run(self) -> None:
        try:
            while not self._is_closed:
                for _ in range(self._wake.qsize()):
                    self._wake.get()
                if self._is_closed or self._spill_some():
                    continue
                with contextlib.suppress(queue.Empty):
                    is_pending = self._files is not None and self._files.sweep()
                    self._wake.get(timeout=_SWEEP_SECONDS if is_pending else None)
        finally:
            if self._files is not None:
                self._files.close()
            with self._lock:
                self._is_closed = True
                self._set_full(False)

    def _spill_some(self) -> bool:
        """Whether to go on. After a wake-up that comes meanwhile, the store stays full."""
        try:
            if has_spilled := bool(entries := self._choose()):
                self._spill(entries)
            self.disk_error = None
        except OSError as error:
            has_spilled, self.disk_error = False, error.with_traceback(None)
        entries = []
        memory.current().leases.collect(None)  # they keep what was sent
        if self._untrimmed >= max(self.limit / 16, self.settings.processes * self._largest):
            self._untrimmed = 0
            memory.current().trim_unused()
            with self._lock:
                self.on_trim()
        with self._lock:
            self._drop_dead()
            is_stuck = not has_spilled and self._wake.empty()
            self._set_full(self._held > self._mark() and not is_stuck)
        return has_spilled

    def _choose(self) -> list[Entry]:
        """One value with large tensors, or a slab's worth of small ones."""
        with self._lock:
            self._drop_dead()
            if self._held <= self._goal():
                return []
            for key in self._mapped_checks.pick(_MAPPED_CHECKS):
                self._in_order[key] = self._mapped.pop(key)
                self._in_order.move_to_end(key, last=False)
        chosen: list[Entry] = []
        left = min(_SLAB_BYTES, self.limit / 16)
        while left > 0 and (entry := self._take_oldest()) is not None:
            if not entry.is_mapped():  # which may take long, so no lock is held
                chosen.append(entry)
                left -= _SLAB_BYTES if entry.large else entry.size
        return chosen

    def _take_oldest(self) -> Entry | None:
        """It counts as mapped until it has been spilled."""
        with self._lock:
            while self._in_order:
                key, charge = self._in_order.popitem(last=False)
                if (entry := charge()) is not None:
                    self._mapped[key] = charge
                    return entry  # type: ignore[no-any-return]
        return None

    def _spill(self, entries: list[Entry]) -> None:
        for _, _, buffer in (one for entry in entries for one in entry.large):
            if buffer.on_disk is None:
                buffer.on_disk = self._write(buffer.data())
                self._untrimmed += buffer.size
        small = [dict(entry.small()) for entry in entries]
        data = b"".join(_padded(tensor) for tensors in small for tensor in tensors.values())
        slab, offset = self._write(data) if data else None, 0
        for tensors in small:
            for index, tensor in tensors.items():
                tensors[index] = OnDisk(tensor.shape, tensor.dtype, slab, offset)
                offset += tensor.nbytes + -tensor.nbytes % 8
        with self._lock:
            for entry, tensors in zip(entries, small, strict=True):
                entry.move(tensors)
                self._release(entry.key)
                entry.key = 0
                if entry.on_spill is not None:
                    entry.on_spill()

    def _write(self, data: bytes | memoryview) -> Array:
        if self._files is None:
            from zrt.calls.memory import folder
            from zrt.transport.shm.disk import SpillFiles

            self._files = SpillFiles(folder.prepared(self.settings.folder), self._wake.put)
        self._files.sweep()
        with contextlib.suppress(OSError):
            return self._files.write(data)
        memory.current().leases.collect(None)
        self._files.sweep(thorough=True)
        return self._files.write(data)


def _padded(tensor: Array) -> bytes:
    return np.ndarray.tobytes(tensor) + bytes(-tensor.nbytes % 8)
