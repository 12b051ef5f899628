"""The ways to turn a workload into one figure."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from tools.benchmark import engines, timing, usage, workloads
from tools.benchmark.workloads import Work

_SETTLE_SECONDS = 0.5
_MEMORY_STEPS = 3

_FIRST_RESULT = """\
import sys, time
from tools.benchmark import engines, workloads
with engines.started(sys.argv[1], int(sys.argv[2])) as engine:
    work = workloads.relay(engine)
    arguments, check = next(work.cases)
    result = work.step(*arguments)
    print("first result at", time.monotonic(), flush=True)
    check(result)
"""


class Bench(ExitStack):
    """One engine in this process, started on first use, and how long a row may be timed."""

    def __init__(self, name: str, workers: int, seconds: float, cache: Path) -> None:
        super().__init__()
        self.name, self.workers, self.seconds, self.cache = name, workers, seconds, cache

    @cached_property
    def engine(self) -> Any:
        return self.enter_context(engines.started(self.name, self.workers))

    def end_row(self) -> None:
        if "engine" in vars(self):
            self.engine.row_scope.close()


Measure = Callable[[Bench], float]
Workload = Callable[..., Work]


def step_time(workload: Workload, *sizes: Any, once: tuple[str, ...] = ()) -> Measure:
    """The engines in `once` are so slow here that they get a single step."""

    def measure(bench: Bench) -> float:
        work = workload(bench.engine, *sizes)
        if bench.name in once:
            return timing.time_step(work)
        return timing.warm_median(lambda: timing.time_step(work), bench.seconds)

    return measure


def peak_memory(workload: Workload, *sizes: Any) -> Measure:
    def measure(bench: Bench) -> float:
        timing.time_step(workloads.relay(bench.engine))  # every process is up
        bench.end_row()
        work = workload(bench.engine, *sizes)
        peak = usage.PeakGrowth()

        def watched(*arguments: Any) -> Any:
            with peak.watching():
                return work.step(*arguments)

        for _ in range(_MEMORY_STEPS):
            timing.time_step(work._replace(step=watched))
        return peak.bytes

    return measure


def idle_memory(bench: Bench) -> float:
    return _while_idle(bench, usage.proportional_memory)


def idle_cpu(bench: Bench) -> float:
    return _while_idle(bench, lambda: usage.cpu_share(2 * bench.seconds))


def start_time(bench: Bench) -> float:
    """From the launch of a new interpreter. The warm-up compiles the bytecode."""

    def launch() -> float:
        command = [sys.executable, "-c", _FIRST_RESULT, bench.name, str(bench.workers)]
        start = time.monotonic()
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return float(output.partition("first result at")[2].split()[0]) - start

    return timing.warm_median(launch, bench.seconds)


def _while_idle(bench: Bench, read: Callable[[], float]) -> float:
    """With a prepared step that has run and could run again."""
    work = workloads.relay(bench.engine, prepared=True)
    timing.time_step(work)
    time.sleep(_SETTLE_SECONDS)
    return read()
