"""How many CPUs this process may use. Default worker and thread counts come from here."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path

from zrt.framework.cgroups import SELF, cgroup_folders

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_share: int | None = None


def usable_cpus() -> int:
    """The least of the affinity mask, the cgroup's quota rounded up, and `limit_cpus`."""
    cpus = len(os.sched_getaffinity(0))
    return min(cpus, cpu_quota() or cpus, _share or cpus)


def limit_cpus(count: int) -> None:
    """In one of several processes that each have work: pools that it starts get only its share."""
    global _share
    _share = count
    os.environ.update(LOKY_MAX_CPU_COUNT=str(count), DASK_NUM_WORKERS=str(count))


@functools.cache
def cpu_quota(process: Path = SELF) -> int | None:
    """The lowest quota of the process's cgroup and its ancestors, in whole CPUs."""
    return min(filter(None, map(_quota_in, cgroup_folders("cpu", process))), default=None)


def _quota_in(folder: Path) -> int | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((folder / name).read_text() for name in names).split()
        except OSError:
            continue
        if quota not in ("max", "-1"):
            return math.ceil(int(quota) / int(period))
    return None
