"""How many CPUs this process may use. Default worker and thread counts come from here."""

from __future__ import annotations

import functools
import math
import os
import sys
from pathlib import Path
from typing import Any

from zrt.framework.cgroups import SELF, cgroup_folders

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
POOL_VARIABLES = ("LOKY_MAX_CPU_COUNT", "DASK_NUM_WORKERS")
_OMP_PAUSE_SOFT = 1

_share: int | None = None


def usable_cpus() -> int:
    """The least of the affinity mask, the cgroup's quota rounded up, and `limit_cpus`."""
    cpus = len(os.sched_getaffinity(0))
    return min(cpus, cpu_quota() or cpus, _share or cpus)


def limit_cpus(count: int) -> None:
    """In one of several processes that each have work: pools that it starts get only its share."""
    global _share
    variables, _share = variables_for(count), count
    os.environ.update(variables)


def variables_for(share: int) -> dict[str, str]:
    """Those that hold a child's thread and process pools to its share. The user's own win."""
    own = {name for name, value in os.environ.items() if value != str(_share)}
    if THREAD_VARIABLES[0] in own:  # BLAS follows it, unless it has a variable of its own
        own.update(THREAD_VARIABLES)
    return {name: str(share) for name in (*THREAD_VARIABLES, *POOL_VARIABLES) if name not in own}


class ThreadPools:
    """Those of the BLAS and OpenMP libraries that are loaded when it is first used."""

    @functools.cached_property
    def _libraries(self) -> list[Any]:
        import threadpoolctl

        return list(threadpoolctl.ThreadpoolController().lib_controllers)

    def follow_variables(self, *, may_add: bool) -> None:
        """Do what the thread variables would have done, had they been set before the imports."""
        for library in self._libraries:
            wanted = _threads_by(f"{library.internal_api.upper()}_NUM_THREADS")
            if wanted and (may_add or wanted < library.num_threads):
                library.set_num_threads(wanted)
        torch: Any = sys.modules.get("torch")
        wanted = _threads_by("MKL_NUM_THREADS")
        # With MKL inside it, torch has more than OpenMP's number to set.
        if wanted and hasattr(torch, "set_num_threads"):
            torch.set_num_threads(wanted if may_add else min(wanted, torch.get_num_threads()))

    def stop(self) -> None:
        """End OpenBLAS's threads, and this thread's of OpenMP. Each starts more when it must."""
        for library in self._libraries:
            if library.internal_api == "openmp":
                if pause := getattr(library.dynlib, "omp_pause_resource_all", None):
                    pause(_OMP_PAUSE_SOFT)
            elif shut_down := getattr(library.dynlib, "blas_thread_shutdown_", None):
                shut_down()  # as it does itself at a fork


def _threads_by(name: str) -> int:
    value = os.environ.get(name) or os.environ.get(THREAD_VARIABLES[0], "")
    return int(value) if value.isdecimal() else 0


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
