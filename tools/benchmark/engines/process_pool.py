"""`ProcessPoolExecutor`: a pool of one for each worker, since a pool cannot place a call."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

from tools.benchmark.engines.tasks import Stage, Start, TaskEngine


class ProcessPool(TaskEngine):
    def __init__(self, workers: int, life: ExitStack) -> None:
        self._pools = [life.enter_context(ProcessPoolExecutor(1)) for _ in range(workers)]
        for pool in self._pools:
            pool.submit(int).result()  # it forks on first use, which must precede the large arrays
        super().__init__(workers, life)

    def route(self, route: Sequence[Stage]) -> Start:
        (first_worker, first_function), *rest = route

        def start(*arguments: Any) -> Callable[[], Any]:
            first = self._pools[first_worker].submit(first_function, *arguments)

            def wait() -> Any:
                value = first.result()
                for worker, function in rest:
                    value = self._pools[worker].submit(function, value).result()
                return value

            return wait

        return start
