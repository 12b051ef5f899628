"""The workloads for engines that run plain functions on workers."""

import collections
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tools.benchmark import stages
from tools.benchmark.engines import IN_FLIGHT, A, B, Engine, Step
from tools.benchmark.stages import Array

Stage = tuple[int, Callable[..., Any]]
Start = Callable[..., Callable[[], Any]]


class TaskEngine(Engine):
    def route(self, route: Sequence[Stage]) -> Start:
        """start(*arguments) passes them through the stages, and gives a function that waits."""
        raise NotImplementedError

    def streaming_route(self, route: Sequence[Stage], size: int) -> Start:
        """The same, for `IN_FLIGHT` arrays of `size` bytes at once."""
        return self.route(route)

    def call(self, worker: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """One call that is not timed."""
        return self._step((worker, function))(*arguments)

    def relay(self, workers: int) -> Step:
        return self._step(*[(worker, stages.hop) for worker in range(workers)])

    def fill_reduce(self) -> Step:
        return self._step((A, stages.fill), (B, stages.reduce))

    def feed_reduce(self) -> Step:
        return self._step((A, stages.reduce))

    def fill_fetch(self) -> Step:
        return self._step((A, stages.fill))

    def scalar_chain(self, times: int) -> Step:
        return partial(self.scalar_loop(), times)

    def scalar_loop(self) -> Step:
        return self._step((A, stages.multiply_add))

    def elementwise(self, x: Array) -> Step:
        self._keep(x)
        return self._step((A, stages.eight_ops_on_kept))

    def parameter_server(self, weights: Array) -> Step:
        self._keep(weights)
        return self._step(
            (A, stages.read_weights), (B, stages.gradient_of_pair), (A, stages.apply_gradient)
        )

    def pipeline(self, size: int) -> Step:
        start = self.streaming_route([(A, stages.scale), (B, stages.reduce)], size)

        def step(items: Sequence[Array]) -> list[Any]:
            waits: collections.deque[Callable[[], Any]] = collections.deque()
            results = []
            for item in items:
                if len(waits) == IN_FLIGHT:
                    results.append(waits.popleft()())
                waits.append(start(item))
            return results + [wait() for wait in waits]

        return step

    def _step(self, *route: Stage) -> Step:
        start = self.route(route)
        return lambda *arguments: start(*arguments)()

    def _keep(self, x: Array) -> None:
        self.call(A, stages.keep, x)
        self.row_scope.callback(self.call, A, stages.forget)
