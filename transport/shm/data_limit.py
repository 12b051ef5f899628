"""`memory_limit` without the C extension, when numpy's arrays are outside the arena.

The kernel then refuses them, by RLIMIT_DATA. That limit also counts address space that uses no
memory, such as thread stacks and private mappings. So it is set anew for each message, new thread
and few milliseconds of work: to the address space in use, plus the memory that may still be taken.
"""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import resource
import threading
from collections.abc import Iterator

from zrt.framework import interrupts
from zrt.framework.cpus import usable_cpus

# Modules, small objects and what malloc keeps, none of which count with the extension either.
UNCOUNTED_BYTES = 32 << 20
# A library that starts a thread on each CPU gives each a stack and a buffer, with no warning.
_SPARE_BYTES_A_CPU = 40 << 20


def _sizes() -> tuple[int, int]:
    """The bytes of private writable address space, and of private resident memory."""
    with open("/proc/self/statm", "rb", buffering=0) as statm:
        _, resident, shared, _, _, data, _ = map(int, statm.read().split())
    return data * mmap.PAGESIZE, (resident - shared) * mmap.PAGESIZE


class DataLimit:
    def __init__(self) -> None:
        self.is_on = self._sees_threads = False
        self._lock = interrupts.RLock()
        self._original = resource.getrlimit(resource.RLIMIT_DATA)
        self._baseline = self._spare = self._share = self._used = 0

    def turn_on(self) -> None:
        """Count the memory that this process takes from now on."""
        if not self.is_on:
            self._original = resource.getrlimit(resource.RLIMIT_DATA)
            self._baseline = _sizes()[1] + UNCOUNTED_BYTES
            self._spare = _SPARE_BYTES_A_CPU * usable_cpus()
            self.is_on = True
        if not self._sees_threads:
            self._sees_threads = True
            self._renew_before_each_thread()

    def turn_off(self) -> None:
        with self._lock:
            if self.is_on:
                self.is_on = False
                resource.setrlimit(resource.RLIMIT_DATA, self._original)

    def used(self) -> int:
        """The counted bytes, up to the share: what is past it is the spare."""
        if not self.is_on:
            return 0
        with contextlib.suppress(OSError):
            self._used = max(0, min(_sizes()[1] - self._baseline, self._share))
        return self._used

    def allow(self, share: int) -> None:
        """Let the process have this many bytes in all."""
        self._share = share
        self._apply()

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """For making a mapping that takes address space and no memory."""
        with self._lock:
            try:
                resource.setrlimit(resource.RLIMIT_DATA, self._original)
                yield
            finally:
                self._apply()

    def _apply(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # No descriptor: the old limit stays.
            if self.is_on:
                space, resident = _sizes()
                limit = max(1, space + self._baseline + self._share + self._spare - resident)
                soft, hard = self._original
                limit = limit if soft == resource.RLIM_INFINITY else min(limit, soft)
                resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))

    def _renew_before_each_thread(self) -> None:
        """A hook in the new thread is too late: many may start before one of them runs it."""
        start = threading.Thread.start

        @functools.wraps(start)
        def renew_and_start(thread: threading.Thread) -> None:
            self._apply()
            start(thread)

        threading.Thread.start = renew_and_start  # type: ignore[method-assign, assignment]

    def after_fork_in_child(self) -> None:
        self._lock = interrupts.RLock()
        self.turn_off()


current = DataLimit()
os.register_at_fork(after_in_child=current.after_fork_in_child)
_NOTHING_TO_LIFT = contextlib.nullcontext()


def lifted() -> contextlib.AbstractContextManager[None]:
    return current.lifted() if current.is_on else _NOTHING_TO_LIFT
