"""The ways to turn a workload into one figure."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tools.benchmark import engines, executors, timing, usage
from tools.benchmark.work import workloads
from tools.benchmark.work.workloads import Work

_SETTLE_SECONDS = 0.5
_MEMORY_STEPS = 3

_FIRST_RESULT = """\
import sys, time
from tools.benchmark import engines
from tools.benchmark.work import workloads
with engines.started(sys.argv[1], int(sys.argv[2])) as engine:
    work = workloads.relay(engine)
    arguments, check = next(work.cases)
    result = work.step(*arguments)
    print("first result at", time.monotonic(), flush=True)
    check(result)
"""
_FIRST_MODEL_RESULT = """\
import sys, time
from pathlib import Path
from tools.benchmark import engines
from tools.benchmark import timing
from tools.benchmark.work import workloads
name, graph, samples, tolerance = sys.argv[1:]
with engines.started(name, 1) as engine:
    timing.time_step(workloads.model(engine, Path(graph), Path(samples), float(tolerance)))
    print("first result at", time.monotonic(), flush=True)
"""
_IMPORTS = "import time, numpy, zmq; print('first result at', time.monotonic(), flush=True)"


class Bench(ExitStack):
    """One engine in this process, started on first use."""

    def __init__(self, name: str, workers: int, cache: Path) -> None:
        super().__init__()
        self.name, self.workers, self.cache = name, workers, cache
        self.seconds = 0.0  # for how long the current row may be timed
        self.partners: dict[str, Any] = {}  # the engines that take turns with this one in that row

    @cached_property
    def engine(self) -> Any:
        return self.enter_context(engines.started(self.name, self.workers))

    @cached_property
    def pool(self) -> executors.Pool:
        return executors.START[self.name](self.workers, self)

    @contextmanager
    def row(self, its_engines: Sequence[str], seconds: float) -> Iterator[None]:
        names = [e for e in its_engines if e in engines.TAKING_TURNS and self.name == "zrt"]
        self.seconds = seconds
        with ExitStack() as life:
            self.partners = {e: life.enter_context(engines.started(e, self.workers)) for e in names}
            yield
        if "engine" in vars(self):
            self.engine.row_scope.close()


Figures = float | dict[str, float]  # by engine, where several took turns
Measure = Callable[[Bench], Figures]
Workload = Callable[..., Work]


def step_time(workload: Workload, *sizes: Any, once: tuple[str, ...] = ()) -> Measure:
    """The engines in `once` are so slow here that they get a single step."""

    def measure(bench: Bench) -> Figures:
        samples = {
            name: partial(timing.time_step, workload(engine, *sizes))
            for name, engine in {bench.name: bench.engine, **bench.partners}.items()
        }
        if bench.partners:
            return timing.take_turns(samples, bench.seconds)
        if bench.name in once:
            return samples[bench.name]()
        return timing.warm_median(samples[bench.name], bench.seconds)

    return measure


def peak_memory(workload: Workload, *sizes: Any) -> Measure:
    def measure(bench: Bench) -> float:
        timing.time_step(workloads.relay(bench.engine))  # every process is up
        bench.engine.row_scope.close()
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


def start_time(bench: Bench) -> Figures:
    """From the launch of a new interpreter to a first result."""
    launch = partial(launch_time, _FIRST_RESULT, bench.name, str(bench.workers))
    if bench.partners:
        return timing.take_turns(
            {"zrt": launch, "floor": partial(launch_time, _IMPORTS)}, bench.seconds
        )
    engines.load(bench.name)  # a quick warm-up: it compiles the bytecode and reads the files
    return timing.median(launch, bench.seconds)


def model_start_time(bench: Bench, *model: object) -> float:
    launch = partial(launch_time, _FIRST_MODEL_RESULT, bench.name, *map(str, model))
    return timing.median(launch, bench.seconds)


def model_start_memory(bench: Bench, *model: object) -> float:
    command = [sys.executable, "-c", _FIRST_MODEL_RESULT, bench.name, *map(str, model)]
    return usage.peak_memory_of(command)


def launch_time(script: str, *arguments: str) -> float:
    start = time.monotonic()
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    return float(output.partition("first result at")[2].split()[0]) - start


def _while_idle(bench: Bench, read: Callable[[], float]) -> float:
    """With a prepared step that has run and could run again."""
    work = workloads.relay(bench.engine, method="prepared_relay")
    timing.time_step(work)
    time.sleep(_SETTLE_SECONDS)
    return read()
