"""How much memory this process has, and how much more it can take before the kernel kills."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

# By the controller named in /proc/self/cgroup: the mount, the limit, the usage, the page cache.
_CGROUP_FILES = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", r"^(?:in)?active_file (\d+)"),
    "memory": (
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        r"^total_(?:in)?active_file (\d+)",
    ),
}
_NO_LIMIT = 1 << 60


def resident_memory() -> int:
    import psutil

    return psutil.Process().memory_info().rss


def available_memory(root: Path = Path("/")) -> float:
    """Bytes left on the machine, or in the tightest cgroup above this process.

    This runs inside numpy's allocator, where importing psutil could deadlock.
    """
    rooms = [math.inf]
    with contextlib.suppress(OSError):
        rooms.append(1024 * _total(root / "proc/meminfo", r"^MemAvailable: +(\d+)") or math.inf)
        rooms.extend(_cgroup_rooms(root))
    return max(0, min(rooms))


def _cgroup_rooms(root: Path) -> Iterator[int]:
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        mount, limit_file, usage_file, cache = _CGROUP_FILES[controller]
        group = Path(name.lstrip("/"))
        for folder in (root / mount / level for level in (group, *group.parents)):
            # A level may be hidden from a container, or have "max" for a limit.
            with contextlib.suppress(OSError, ValueError):
                if (limit := int((folder / limit_file).read_text())) < _NO_LIMIT:
                    used = int((folder / usage_file).read_text())
                    yield limit - used + _total(folder / "memory.stat", cache)


def _total(path: Path, pattern: str) -> int:
    return sum(map(int, re.findall(pattern, path.read_text(), re.MULTILINE)))
