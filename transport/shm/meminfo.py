"""How much memory this process has, and how much more it can take before the kernel steps in."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from zrt.framework.cgroups import cgroup_folders
from zrt.transport.shm.syscalls import raise_if_foreign


class _CgroupFiles(NamedTuple):
    limits: tuple[str, ...]
    usage: str
    page_cache: str  # A pattern for memory.stat.


# Past memory.high the kernel kills nothing, but stalls the process for as long as it stays there.
_VERSION_2 = _CgroupFiles(
    ("memory.max", "memory.high"), "memory.current", r"^(?:in)?active_file (\d+)"
)
_VERSION_1 = _CgroupFiles(
    ("memory.limit_in_bytes",), "memory.usage_in_bytes", r"^total_(?:in)?active_file (\d+)"
)
_NO_LIMIT = 1 << 60


def resident_memory() -> int:
    import psutil

    return psutil.Process().memory_info().rss


def available_memory(root: Path = Path("/")) -> float:
    """Bytes left on the machine, or in the tightest cgroup above this process.

    This runs inside numpy's allocator, where importing psutil could deadlock.
    """
    machine = 1024 * _total(root / "proc/meminfo", r"^MemAvailable: +(\d+)") or math.inf
    return max(0, min([machine, *_cgroup_rooms(root)]))


def total_memory(root: Path = Path("/")) -> int:
    """Bytes of the machine, or of the tightest cgroup above this process."""
    names = *_VERSION_2.limits, *_VERSION_1.limits
    limits = (_total(folder / name, r"^\d+") for folder in _memory_cgroups(root) for name in names)
    machine = 1024 * _total(root / "proc/meminfo", r"^MemTotal: +(\d+)")
    return min(filter(None, [machine, *limits]), default=_NO_LIMIT)


@functools.cache
def prepare() -> None:
    """The first reading finds the cgroups, in code that could hide a signal."""
    available_memory()


@functools.cache
def _memory_cgroups(root: Path) -> list[Path]:
    return cgroup_folders("memory", root / "proc/self")


def _cgroup_rooms(root: Path) -> Iterator[int]:
    for folder in _memory_cgroups(root):
        for files in (_VERSION_2, _VERSION_1):
            limit = min(_total(folder / file, r"^\d+") or _NO_LIMIT for file in files.limits)
            if limit < _NO_LIMIT:
                used = _total(folder / files.usage, r"^\d+")
                yield limit - used + _total(folder / "memory.stat", files.page_cache)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError as error:
        raise_if_foreign(error)
        return ""


def _total(path: Path, pattern: str) -> int:
    return sum(map(int, re.findall(pattern, _read(path), re.MULTILINE)))
