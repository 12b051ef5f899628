"""Ray actors. References are passed on, so arrays go through the object store, not the client."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import ray

from tools.benchmark import stages
from tools.benchmark.engines.tasks import Stage, Start, TaskEngine


@ray.remote(num_cpus=1)
class Worker:
    def run(self, stage: str, *arguments: Any) -> Any:
        """A stage goes by name, so that no step pays for pickling a function."""
        return getattr(stages, stage)(*arguments)


def start_ray(cpus: int, life: ExitStack) -> None:
    ray.init(address="local", num_cpus=cpus, include_dashboard=False, logging_level=logging.ERROR)
    life.callback(ray.shutdown)


def start_actors(count: int) -> list[Any]:
    actors = [Worker.remote() for _ in range(count)]
    ray.get([actor.run.remote("forget") for actor in actors])
    return actors


class RayActors(TaskEngine):
    def __init__(self, workers: int, life: ExitStack) -> None:
        start_ray(workers, life)
        self._actors = start_actors(workers)
        super().__init__(workers, life)

    def call(self, worker: int, function: Callable[..., Any], *arguments: Any) -> Any:
        return ray.get(self._actors[worker].run.remote(function.__name__, *arguments))

    def route(self, route: Sequence[Stage]) -> Start:
        calls = [(self._actors[worker].run, function.__name__) for worker, function in route]

        def start(*arguments: Any) -> Callable[[], Any]:
            for method, stage in calls:
                arguments = (method.remote(stage, *arguments),)
            return partial(ray.get, arguments[0])

        return start
