"""Ray Compiled Graph: the same actors, joined by channels that are set up once."""

import inspect
from collections.abc import Sequence
from functools import partial

import ray
from ray.dag import InputNode

from tools.benchmark.engines.ray_actors import RayActors
from tools.benchmark.engines.tasks import Stage, Start


class RayCompiled(RayActors):
    def route(self, route: Sequence[Stage], in_flight: int = 1) -> Start:
        arity = len(inspect.signature(route[0][1]).parameters)
        with InputNode() as given:
            inputs = [given] if arity == 1 else [given[index] for index in range(arity)]
            for worker, function in route:
                inputs = [self._actors[worker].run.bind(function.__name__, *inputs)]
        # A channel has a buffer for each execution in flight, which grows to the largest value.
        graph = inputs[0].experimental_compile(_max_inflight_executions=in_flight)
        self.row_scope.callback(graph.teardown)
        return lambda *arguments: partial(ray.get, graph.execute(*arguments))
