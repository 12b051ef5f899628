"""Ray Compiled Graph: the same actors, joined by channels that are set up once."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import ray
from ray.dag import InputNode

from tools.benchmark import stages
from tools.benchmark.engines import IN_FLIGHT
from tools.benchmark.engines.ray_actors import RayActors, start_actors
from tools.benchmark.engines.tasks import Stage, Start

_HEADER_BYTES = 4096
_SCALAR_STAGES = (stages.hop, stages.multiply_add)


class RayCompiled(RayActors):
    def route(self, route: Sequence[Stage]) -> Start:
        # A channel has a buffer for each execution in flight, which grows to the largest value.
        return self._compile(route, _max_inflight_executions=1)

    def streaming_route(self, route: Sequence[Stage], size: int) -> Start:
        """With buffers of full size from the start: growing several at once can hang."""
        return self._compile(
            route, _max_inflight_executions=IN_FLIGHT, _buffer_size_bytes=size + _HEADER_BYTES
        )

    def _compile(self, route: Sequence[Stage], **options: int) -> Start:
        arity = len(inspect.signature(route[0][1]).parameters)
        with InputNode() as given:
            inputs = [given] if arity == 1 else [given[index] for index in range(arity)]
            for worker, function in route:
                inputs = [self._actors[worker].run.bind(function.__name__, *inputs)]
        graph = inputs[0].experimental_compile(**options)
        if route[0][1] in _SCALAR_STAGES:
            self.row_scope.callback(graph.teardown)
        else:
            self.row_scope.callback(self._replace_actors, graph, {worker for worker, _ in route})
        return lambda *arguments: partial(ray.get, graph.execute(*arguments))

    def _replace_actors(self, graph: Any, workers: set[int]) -> None:
        """Once a buffer has grown, a teardown that spares the actors can hang."""
        graph.teardown(kill_actors=True)
        for worker, actor in zip(workers, start_actors(len(workers)), strict=True):
            self._actors[worker] = actor
