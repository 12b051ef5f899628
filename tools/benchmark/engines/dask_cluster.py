"""Dask's futures on a local cluster. Futures are passed on, so data goes from worker to worker."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from distributed import Client, LocalCluster

from tools.benchmark.engines.tasks import Stage, Start, TaskEngine


def start_client(workers: int, life: ExitStack) -> Client:
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        memory_limit=0,  # no spilling to disk, and no pauses
        silence_logs=logging.ERROR,
    )
    return life.enter_context(Client(life.enter_context(cluster)))


class Dask(TaskEngine):
    def __init__(self, workers: int, life: ExitStack) -> None:
        self._client = start_client(workers, life)
        self._workers = sorted(self._client.nthreads())
        super().__init__(workers, life)

    def route(self, route: Sequence[Stage]) -> Start:
        def start(*arguments: Any) -> Callable[[], Any]:
            inputs = [self._scatter_array(value, route[0][0]) for value in arguments]
            for worker, function in route:
                address = self._workers[worker]
                inputs = [self._client.submit(function, *inputs, workers=address, pure=False)]
            return lambda: self._client.gather(inputs[0], direct=True)

        return start

    def _scatter_array(self, value: Any, worker: int) -> Any:
        """Dask's docs ask that large data be scattered, rather than sent inside a task."""
        if not isinstance(value, np.ndarray):
            return value
        return self._client.scatter(value, workers=self._workers[worker], direct=True, hash=False)
