"""A cluster of processes on this host."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from zrt.calls.launch.child import Child
from zrt.calls.limits import STARTER_VARIABLE
from zrt.cluster.base import Cluster
from zrt.cluster.options import Options, check_options, local_gpus
from zrt.cluster.supervisor import ProcessSpec


class LocalCluster(Cluster):
    """A master and its workers. They end with `close()`, and never outlive this process.

    `jobs` maps job names to worker counts, in place of `workers`. `device_count` gives each worker
    logical CPUs, and GPUs as far as the host has any. `memory_limit` bounds the bytes of large
    tensors on each worker.
    """

    def __init__(
        self,
        workers: int = 2,
        *,
        jobs: Mapping[str, int] | None = None,
        device_count: Mapping[str, int] | None = None,
        threads_per_worker: int | None = None,
        memory_limit: int | None = None,
    ) -> None:
        options = check_options(workers, jobs, device_count, threads_per_worker, memory_limit)
        super().__init__(local_master(options)._replace(meanwhile=_import_client))


def local_master(options: Options) -> ProcessSpec:
    gpus = local_gpus(options.gpus)

    def spawn(folder: Path) -> Child:
        arguments = msgspec.json.encode({"folder": str(folder), "options": options, "gpus": gpus})
        environment = options.environment(sum(options.jobs.values()))
        environment[STARTER_VARIABLE] = str(os.getpid())
        return Child("zrt.cluster.master_main", arguments, environment=environment)

    return ProcessSpec("master", spawn)


def _import_client() -> None:
    """What a graph and a session will need."""
    for module in ("client.session", "graph.sources", "graph.arrays", "kernels.math.arithmetic"):
        importlib.import_module(f"zrt.{module}")
