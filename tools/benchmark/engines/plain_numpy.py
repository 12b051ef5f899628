"""numpy in one process and one thread: what the work costs when nothing has to travel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tools.benchmark import stages
from tools.benchmark.engines import Step
from tools.benchmark.engines.tasks import Stage, Start, TaskEngine
from tools.benchmark.stages import Array


class Numpy(TaskEngine):
    def route(self, route: Sequence[Stage]) -> Start:
        def start(*arguments: Any) -> Callable[[], Any]:
            for _, function in route:
                arguments = (function(*arguments),)
            return lambda: arguments[0]

        return start

    def fill_reduce(self) -> Step:
        reuse = _reused_buffer()

        def step(count: int, value: np.float32) -> Any:
            buffer = reuse(count)
            buffer.fill(value)
            return stages.reduce(buffer)

        return step

    def feed_reduce(self) -> Step:
        """With one copy, which is the least that hands an ordinary array to another process."""
        reuse = _reused_buffer()

        def step(x: Array) -> Any:
            buffer = reuse(x.size)
            np.copyto(buffer, x)
            return stages.reduce(buffer)

        return step


def _reused_buffer() -> Callable[[int], Array]:
    buffer = np.empty(0, np.float32)

    def reuse(count: int) -> Array:
        nonlocal buffer
        if count > buffer.size:
            buffer = np.empty(count, np.float32)
        return buffer[:count]

    return reuse
