"""The Ray actors. Each supervises one child process, which ends when the actor does."""

from __future__ import annotations

import os
import queue
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from zrt.cluster.gateway_main import gateway
from zrt.cluster.options import Options, local_gpus
from zrt.cluster.supervisor import ProcessSpec, Supervisor
from zrt.cluster.worker_main import WorkerArguments, WorkerProcess
from zrt.connection.access import read_host
from zrt.transport.endpoint import Address

_CALLS_AT_ONCE = 3


class HostActor:
    """Owns a node's socket folder and gateway."""

    def __init__(self) -> None:
        self._ended: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._supervisor = Supervisor(lambda name, cause: self._ended.put(f"its {name} {cause}"))

    def start(self, client_public: str, registry: Address) -> tuple[str, str]:
        """Gives the folder, and the host's name, which holds its public key."""
        ip = ray.util.get_node_ip_address()
        folder = self._supervisor.start(
            gateway(client_public=client_public, ip=ip, registry=registry)
        )
        return str(folder), read_host(folder)

    def wait(self) -> str:
        cause = self._ended.get()
        self._supervisor.stop()
        return cause

    def stop(self) -> None:
        self._supervisor.stop()


class WorkerActor:
    """Holds a worker's share of Ray's resources."""

    def __init__(self) -> None:
        self._ended: queue.SimpleQueue[str] = queue.SimpleQueue()

    def locate(self) -> tuple[str, str]:
        return ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()

    def gpus(self, most: int) -> tuple[int, ...]:
        """Of those that Ray gave this actor."""
        return local_gpus(most)

    def start(self, arguments: WorkerArguments, options: Options) -> int:
        os.environ.update(options.environment(workers_on_host=1))
        supervisor = Supervisor(lambda _, cause: self._ended.put(cause), Path(arguments.folder))
        supervisor.start(ProcessSpec("worker", lambda _: WorkerProcess(arguments)))
        return supervisor.children[0].pid

    def wait(self) -> str:
        return self._ended.get()


def start_on_node(kind: type, node: str) -> Any:
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    return _start(kind, num_cpus=0, max_concurrency=_CALLS_AT_ONCE, scheduling_strategy=there)


def start_in_bundle(kind: type, group: Any, bundle: int, resources: dict[str, float]) -> Any:
    custom = dict(resources)
    return _start(
        kind,
        num_cpus=custom.pop("CPU", 0),
        num_gpus=custom.pop("GPU", 0),
        memory=custom.pop("memory", None),
        resources=custom,
        scheduling_strategy=PlacementGroupSchedulingStrategy(group, bundle),
    )


def _start(kind: type, **options: Any) -> Any:
    actor_class: Any = ray.remote(kind)
    return actor_class.options(**options).remote()
