"""What a set of processes takes up."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

MIB = 1 << 20


class Reading(NamedTuple):
    private_mib: float
    shared_mib: float
    descriptors: float
    threads: float


# Pools and caches fill and drain with the load, so a reading may rise by this much and be flat.
_NOISE = Reading(private_mib=48, shared_mib=96, descriptors=24, threads=12)
_NOISE_SHARE = 0.02  # besides, since a replaced process takes a while to meet all the others


def shared_bytes(pids: Iterable[int]) -> int:
    """The memory under the arenas that these processes have open."""
    sizes = {}
    for pid in pids:
        for link in Path(f"/proc/{pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                if "zrt-arena" in link.readlink().name:
                    status = link.stat()
                    sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def read(pids: Sequence[int]) -> Reading:
    private = descriptors = threads = 0
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            memory = process.memory_info()
            private += memory.rss - memory.shared
            descriptors += process.num_fds()
            threads += process.num_threads()
    return Reading(private / MIB, shared_bytes(pids) / MIB, descriptors, threads)


def quarters(readings: Sequence[Reading]) -> list[Reading]:
    """The medians of each quarter of a run."""
    count = len(readings)
    parts = (readings[count * i // 4 : count * (i + 1) // 4] for i in range(4))
    return [Reading(*map(statistics.median, zip(*part, strict=True))) for part in parts]


def growing(readings: Sequence[Reading]) -> list[str]:
    """The gauges that rose from the second quarter, which is past the warm-up, to the last."""
    _, early, _, late = quarters(readings)
    rows = zip(Reading._fields, early, late, _NOISE, strict=True)
    return [
        name for name, before, after, noise in rows if after > before * (1 + _NOISE_SHARE) + noise
    ]
