"""A cluster's arguments, checked, in the form in which its processes get them."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping

import msgspec

from zrt.framework.cpus import THREAD_VARIABLES, usable_cpus
from zrt.framework.devices import parse_device
from zrt.framework.errors import InvalidArgumentError
from zrt.master.worker_set import MAX_WORKERS, Layout

DEFAULT_JOB = "localhost"
MAX_DEVICES_A_WORKER = 256


class Options(msgspec.Struct, frozen=True):
    jobs: dict[str, int]
    cpus: int
    threads: int | None
    memory_limit: int | None
    gpus: int  # the most for each worker

    def layout(self, gpus: tuple[int, ...] = ()) -> Layout:
        machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return Layout(self.jobs, self.cpus, self.memory_limit or machine, gpus)

    def environment(self, workers_on_host: int) -> dict[str, str]:
        """This process's environment, with the cores shared out among the workers' BLAS pools."""
        if self.threads is None and any(name in os.environ for name in THREAD_VARIABLES):
            return dict(os.environ)
        threads = self.threads or max(usable_cpus() // workers_on_host, 1)
        return {**os.environ, **dict.fromkeys(THREAD_VARIABLES, str(threads))}


def check_options(
    workers: int,
    jobs: Mapping[str, int] | None,
    device_count: Mapping[str, int] | None,
    threads_per_worker: int | None,
    memory_limit: int | None,
) -> Options:
    if jobs is None:
        jobs = {DEFAULT_JOB: _count("workers", workers, MAX_WORKERS)}
    for job in jobs:
        if parse_device(f"/job:{job}").job != job:
            raise InvalidArgumentError(f"{job!r} cannot name a job.")
    counts = {job: _count(f"jobs[{job!r}]", count, MAX_WORKERS) for job, count in jobs.items()}
    _count("The number of workers", sum(counts.values()), MAX_WORKERS)
    devices = {str(kind).upper(): count for kind, count in (device_count or {}).items()}
    if unknown := devices.keys() - {"CPU", "GPU"}:
        raise InvalidArgumentError(f"device_count has {min(unknown)!r}; use 'CPU' or 'GPU'.")
    return Options(
        counts,
        _count("device_count['CPU']", devices.get("CPU", 1), MAX_DEVICES_A_WORKER),
        None
        if threads_per_worker is None
        else _count("threads_per_worker", threads_per_worker, 4096),
        None if memory_limit is None else _count("memory_limit", memory_limit, 1 << 62),
        _count("device_count['GPU']", devices.get("GPU", 0), MAX_DEVICES_A_WORKER, least=0),
    )


def local_gpus(most: int) -> tuple[int, ...]:
    """The bytes of memory of this host's first GPUs."""
    if not most:
        return ()
    from zrt.kernels.native.engines.gpus import find_gpus  # kernels are slow to import

    return find_gpus(most)


def _count(name: str, value: object, most: int, least: int = 1) -> int:
    if not isinstance(value, numbers.Real) or not least <= float(value) <= most or float(value) % 1:
        raise InvalidArgumentError(
            f"{name} must be a whole number from {least} to {most}, not {value!r}."
        )
    return int(float(value))
