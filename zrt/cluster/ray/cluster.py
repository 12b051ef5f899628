"""A cluster on Ray, as its owner sees it. A child process is Ray's driver, and imports Ray."""

from __future__ import annotations

import importlib.util
import math
import numbers
import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from zrt.calls.deadline import Deadline
from zrt.calls.launch.child import Child
from zrt.cluster.base import Cluster
from zrt.cluster.options import Options, check_options
from zrt.cluster.supervisor import ProcessSpec
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError
from zrt.master.worker_set import START_TIMEOUT_SECONDS

_STRATEGIES = ("pack", "spread")
_JOB_CONFIG_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_SLACK_SECONDS = 2.0  # The driver knows what it waits for, so its own error should come first.


class RayRequest(msgspec.Struct, frozen=True):
    folder: str
    options: Options
    address: str
    runtime_env: dict[str, Any]
    resources: dict[str, float]  # for each worker, by Ray's names
    strategy: str
    deadline: Deadline
    listen: str | None


class RayCluster(Cluster):
    """Like `LocalCluster`, with the workers wherever Ray finds room for them.

    It joins the Ray cluster at `address`, or else the current one. `resources_per_worker` takes
    Ray's names, such as "CPU", "GPU" and "memory". `timeout` bounds the start, in seconds.
    """

    def __init__(
        self,
        workers: int = 2,
        *,
        jobs: Mapping[str, int] | None = None,
        device_count: Mapping[str, int] | None = None,
        threads_per_worker: int | None = None,
        memory_limit: int | None = None,
        address: str | None = None,
        resources_per_worker: Mapping[str, float] | None = None,
        placement_strategy: str = "pack",
        timeout: float = START_TIMEOUT_SECONDS,
    ) -> None:
        options = check_options(workers, jobs, device_count, threads_per_worker, memory_limit)
        placement = resources_per_worker, placement_strategy
        super().__init__(ray_driver(options, address, *placement, timeout))


def ray_driver(
    options: Options,
    address: str | None,
    resources: Mapping[str, float] | None = None,
    strategy: str = "pack",
    timeout: float = START_TIMEOUT_SECONDS,
    listen: str | None = None,
) -> ProcessSpec:
    if strategy not in _STRATEGIES:
        raise InvalidArgumentError(f"placement_strategy is 'pack' or 'spread', not {strategy!r}.")
    if address is not None and (not isinstance(address, str) or "://" in address):
        raise InvalidArgumentError(
            f"address must be the HOST:PORT of a Ray head, or 'auto', not {address!r}. From a "
            "machine that is not one of its nodes, connect to `zrt serve --ray ... --listen ...`."
        )
    bundle = _bundle(options, {} if resources is None else resources)
    options = msgspec.structs.replace(
        options, threads=options.threads or max(int(bundle.get("CPU", 1)), 1)
    )
    deadline = Deadline.after(timeout)
    if importlib.util.find_spec("ray") is None:
        raise FailedPreconditionError("Ray is not installed: pip install ray.")
    runtime_env, environment = {}, dict(os.environ)
    if address is None and (ray := sys.modules.get("ray")) and ray.is_initialized():
        context = ray.get_runtime_context()
        address, runtime_env = context.gcs_address, dict(context.runtime_env)
        # Only the hook's name, which Ray would take for a second hook. The hook is in `env_vars`.
        runtime_env.pop("worker_process_setup_hook", None)
        # It has the submitted job's settings already, and `ray.init` refuses to get them twice.
        environment.pop(_JOB_CONFIG_VARIABLE, None)

    def spawn(folder: Path) -> Child:
        where = address or "auto", runtime_env
        request = RayRequest(str(folder), options, *where, bundle, strategy, deadline, listen)
        return Child(
            "zrt.cluster.ray.driver", msgspec.json.encode(request), environment=environment
        )

    limit = math.inf if deadline.timeout is None else deadline.timeout + _SLACK_SECONDS
    return ProcessSpec("Ray driver", spawn, min(limit, threading.TIMEOUT_MAX))


def _bundle(options: Options, resources: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(resources, Mapping):
        raise InvalidArgumentError(f"resources_per_worker must be a dict, not {resources!r}.")
    needs = {"CPU": options.threads or 1, "GPU": options.gpus, "memory": options.memory_limit or 0}
    wanted = {**needs, **resources}
    for name, amount in wanted.items():
        is_amount = isinstance(amount, numbers.Real) and 0 <= float(amount) < math.inf
        if not (is_amount and isinstance(name, str)):
            raise InvalidArgumentError(
                f"resources_per_worker maps names to amounts of 0 or more, not {name!r} to "
                f"{amount!r}."
            )
    if not any(wanted.values()):
        raise InvalidArgumentError("resources_per_worker must ask for some of one resource.")
    return {name: float(amount) for name, amount in wanted.items() if amount}
