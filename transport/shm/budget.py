"""One memory limit for a worker and the processes that it forks.

They share a table, in which each member writes only its own row. A member owns its row through a
POSIX record lock, which no child inherits and which the kernel ends at the member's death. So a row
that can be locked is free, whatever it says.

A member notices late that its arrays have died. One that runs short therefore posts the others'
semaphores, and a thread in each brings its row up to date. No lock spans processes, so a member
that is stopped, or that holds its GIL, delays the others only until their timeout.
"""

from __future__ import annotations

import errno
import fcntl
import mmap
import time
from collections.abc import Callable

import numpy as np

from zrt.framework import interrupts
from zrt.framework.errors import ResourceExhaustedError
from zrt.transport.shm import syscalls

MAX_MEMBERS = 1024
_POLL_SECONDS = 200e-6
# A row's columns: bytes under live arrays, those plus idle ones, refreshes begun and ended.
_USED, _RESERVED, _BEGUN, _ENDED, _SEMAPHORE = range(5)
_COLUMNS = 8


class Budget:
    """The table. A forked child inherits it, and is no member until it joins."""

    def __init__(self, limit: int) -> None:
        import tempfile

        self.limit = limit
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        size = self._file.write(bytes(8 * _COLUMNS * MAX_MEMBERS))
        words = np.frombuffer(mmap.mmap(self._file.fileno(), size), np.int64)
        self.table = words.reshape(-1, _COLUMNS)

    def try_lock(self, index: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, index)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            return False
        return True

    def unlock(self, index: int) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, index)


class Member:
    """This process's row. `refresh` frees what it can, and publishes."""

    def __init__(self, budget: Budget, refresh: Callable[[], None]) -> None:
        self.limit = budget.limit
        self.budget = budget
        self._refresh = refresh
        self._is_listening = False
        index = next(filter(budget.try_lock, range(MAX_MEMBERS)), None)
        if index is None:
            raise ResourceExhaustedError(
                f"{MAX_MEMBERS} processes share this memory_limit, which is the most that can."
            )
        self._index = index
        self._row = budget.table[index]
        self._row[:] = 0
        syscalls.init_semaphore(self._semaphore(index))

    def publish(self, used: int, reserved: int) -> None:
        self._row[_USED] = used
        self._row[_RESERVED] = reserved
        if reserved and not self._is_listening:  # Not sooner: a worker forks with no threads.
            self._is_listening = True
            interrupts.start_thread("zrt-budget", self._listen)

    def used_by_others(self) -> int:
        return int(self.budget.table[:, _USED].sum() - self._row[_USED])

    def reserved_by_others(self) -> int:
        return int(self.budget.table[:, _RESERVED].sum() - self._row[_RESERVED])

    def refresh_others(self, timeout: float) -> None:
        """Have the other members free what they can, and clear the rows of dead ones."""
        table = self.budget.table
        others = set(np.flatnonzero(table[:, _RESERVED]).tolist()) - {self._index}
        begun = {index: table[index, _BEGUN] for index in others if self._is_alive(index)}
        for index in begun:
            syscalls.post_semaphore(self._semaphore(index))
        deadline = time.monotonic() + timeout
        for index, count in begun.items():
            while table[index, _ENDED] <= count and self._is_alive(index):
                if time.monotonic() > deadline:
                    return
                time.sleep(_POLL_SECONDS)

    def _is_alive(self, index: int) -> bool:
        try:
            if not self.budget.try_lock(index):
                return True
            self.budget.table[index, :_SEMAPHORE] = 0
            return False
        finally:
            self.budget.unlock(index)

    def _semaphore(self, index: int) -> int:
        return syscalls.address_of(self.budget.table[index, _SEMAPHORE:])

    def _listen(self) -> None:
        while True:
            syscalls.wait_for_semaphore(self._semaphore(self._index))
            self._row[_BEGUN] += 1
            self._refresh()
            self._row[_ENDED] += 1
