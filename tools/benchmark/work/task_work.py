"""The work of the executors' rows, and the ways to measure it."""

import importlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import numpy as np

from tools.benchmark import executors, measures, stages, timing, usage
from tools.benchmark.executors import Pool
from tools.benchmark.measures import Bench, Figures, Measure
from tools.benchmark.work.workloads import Case, Work, expect, values

_LONE_TASKS = 100
_COLUMNS = 8
_CHUNKS_A_SIDE = 8

# A user's whole script. The task needs numpy, so both sides import it.
_FIRST_RESULT = """\
import time, numpy as np
{}
def ones(count):
    return np.ones(count)
with Executor(2) as executor:
    result = executor.submit(ones, 3).result()
    print("first result at", time.monotonic(), flush=True)
assert result.tolist() == [1, 1, 1]
"""
# The standard pool at its quickest is forked, which from Python 3.14 on must be asked for.
_WHOLE_RUN = """\
import multiprocessing, {library} as library
{executor}
def total(count):
    return float(library.ones(count).sum())
with Executor(2, multiprocessing.get_context("fork")) as executor:
    assert executor.submit(total, 3).result() == 3
"""
# Each prints its figure. They are whole scripts, since what a fork inherits is the point.
_GLOBAL_LIST = """\
import statistics, sys, time, zrt
paths = [f"/data/{number}.jpg" for number in range(int(sys.argv[1]))]
def last():
    return paths[-1]
def seconds(step):
    start = time.perf_counter()
    return step(), time.perf_counter() - start
copy, ratios = paths.copy(), []
with zrt.Executor(2) as executor:
    for _ in range(50):
        future, submit = seconds(lambda: executor.submit(last))
        assert future.result() == paths[-1]
        ratios.append(submit / seconds(lambda: copy == paths)[1])
print(statistics.median(ratios))
"""
_GLOBAL_ARRAY = """\
import multiprocessing, os, sys, numpy as np, psutil
{executor}
def read(_):
    barrier.wait()
    return os.getpid(), table.sum()
def memory_with(size):
    global table, barrier
    context = multiprocessing.get_context("fork")
    table, barrier = np.ones(size // 8), context.Barrier(3)
    with Executor(3, context) as executor:
        for _ in range(2):
            sums = dict(executor.map(read, range(3)))
        assert list(sums.values()) == [table.size] * 3
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(process.memory_full_info().pss for process in family)
size = int(sys.argv[1])
without = memory_with(8)
print((memory_with(size) - without) / size)
"""
_IMPORTS = {
    "zrt": "from zrt import Executor",
    "loky": "from loky import ProcessPoolExecutor as Executor",
    "pool": "from concurrent.futures import ProcessPoolExecutor as Executor",
}
_FIRST_RESULT_OF_A_CLUSTER = """\
import contextlib, sys, time
from tools.benchmark import executors
from tools.benchmark import stages
with contextlib.ExitStack() as life:
    pool = executors.START[sys.argv[1]](2, life)
    result = pool.result(pool.submit(stages.fill, 3, 1))
    print("first result at", time.monotonic(), flush=True)
assert result.tolist() == [1, 1, 1]
"""


def one_task(pool: Pool) -> Work:
    step = partial(_call, pool, sys.modules["__main__"].echo)
    return Work(step, (Case((int(x),), expect(x)) for x in values()))


def task_stream(pool: Pool, count: int) -> Work:
    echo = sys.modules["__main__"].echo

    def step(numbers: range) -> list[Any]:
        return pool.gather([pool.submit(echo, number) for number in numbers])

    return Work(step, _ranges(count), count)


def doubled(pool: Pool, size: int) -> Work:
    array = np.empty(size // 4, np.float32)

    def case(value: np.float32) -> Case:
        def check(result: stages.Array) -> None:
            expect([array.size, 2 * value, 2 * value])([result.size, result.min(), result.max()])

        array.fill(value)
        return Case((array,), check)

    return Work(lambda x: _call(pool, stages.scale, pool.large(x)), map(case, values()))


def frame_summed(pool: Pool, size: int) -> Work:
    rows = size // 8 // _COLUMNS

    def step(value: float) -> Any:
        frame = pool.submit(stages.make_frame, rows, _COLUMNS, value)
        return _call(pool, stages.sum_frame, pool.argument(frame))

    totals = ((float(x), (x + np.arange(_COLUMNS, dtype=float)) * rows) for x in values())
    return Work(step, (Case((value,), expect(total)) for value, total in totals))


def transposed(pool: Pool, size: int) -> Work:
    import dask.array

    side = round((size // 8) ** 0.5)
    numbers = np.arange(side, dtype=float)

    def step(value: float) -> Any:
        line = dask.array.arange(side, dtype=float, chunks=max(side // _CHUNKS_A_SIDE, 1))
        x = line[:, None] * value + line
        return (x + x.T).mean(axis=0).compute(scheduler=pool.dask_get)

    means = ((float(x), (x + 1.0) * (numbers + numbers.mean())) for x in values())
    return Work(step, (Case((value,), expect(mean, 1e-9)) for value, mean in means))


def step_time(workload: Callable[..., Work], *sizes: Any) -> Measure:
    def measure(bench: Bench) -> float:
        sample = partial(timing.time_step, workload(bench.pool, *sizes))
        return timing.warm_median(sample, bench.seconds)

    return measure


def lone_time(bench: Bench) -> Figures:
    return _beside_the_standard(bench, lambda pool: partial(timing.time_step, one_task(pool)))


def lone_cpu(bench: Bench) -> Figures:
    def sample(pool: Pool) -> float:
        echo, before = sys.modules["__main__"].echo, usage.cpu_seconds(pids())
        results = [_call(pool, echo, number) for number in range(_LONE_TASKS)]
        spent = usage.cpu_seconds(pids()) - before
        expect(range(_LONE_TASKS))(results)
        return spent / _LONE_TASKS

    pids = cache(usage.family_pids)

    def started(pool: Pool) -> timing.Sample:
        pool.gather([pool.submit(time.sleep, 0.05) for _ in range(bench.workers)])
        return partial(sample, pool)

    return _beside_the_standard(bench, started)


def stream_time(count: int, bench: Bench) -> Figures:
    if bench.name == "zrt":
        return _beside_the_standard(
            bench, lambda p: partial(timing.time_step, task_stream(p, count))
        )
    timing.time_step(task_stream(bench.pool, 50))  # a whole one takes the slowest many seconds
    return timing.median(partial(timing.time_step, task_stream(bench.pool, count)), bench.seconds)


def map_time(count: int, bench: Bench) -> Figures:
    def sampler(pool: Pool) -> timing.Sample:
        echo = sys.modules["__main__"].echo
        work = Work(lambda numbers: list(pool.map(echo, numbers)), _ranges(count), count)
        return partial(timing.time_step, work)

    return _beside_the_standard(bench, sampler)


def _ranges(count: int) -> Iterator[Case]:
    rounds = (range(int(x), int(x) + count) for x in values())
    return (Case((numbers,), expect(numbers)) for numbers in rounds)


def _beside_the_standard(bench: Bench, sampler: Callable[[Pool], timing.Sample]) -> Figures:
    """zrt takes turns with the standard pool. Any other engine runs alone."""
    sample = sampler(bench.pool)
    if bench.name != "zrt":
        return timing.warm_median(sample, bench.seconds)
    bench.pool.submit(int).result()  # it forks before the other has threads
    with ExitStack() as life:
        standard = sampler(executors.START["pool"](bench.workers, life))
        return timing.take_turns({"zrt": sample, "pool": standard}, bench.seconds)


def pool_time(method: str, count: int, bench: Bench) -> float:
    """`multiprocessing.Pool`'s `map` or `imap`, with its default chunks."""
    module = importlib.import_module("zrt" if bench.name == "zrt" else "multiprocessing")
    echo = sys.modules["__main__"].echo
    with module.Pool(bench.workers) as pool:
        work = Work(lambda numbers: list(getattr(pool, method)(echo, numbers)), _ranges(count))
        return timing.warm_median(partial(timing.time_step, work), bench.seconds)


def transposed_memory(size: int, bench: Bench) -> float:
    timing.time_step(transposed(bench.pool, 1 << 16))  # every process has imported Dask
    peak = usage.PeakGrowth()
    with peak.watching():
        timing.time_step(transposed(bench.pool, size))
    return peak.bytes


def start_time(bench: Bench) -> float:
    if bench.name not in _IMPORTS:
        return measures.launch_time(_FIRST_RESULT_OF_A_CLUSTER, bench.name)
    launch = partial(measures.launch_time, _FIRST_RESULT.format(_IMPORTS[bench.name]))
    return timing.warm_median(launch, 3 * bench.seconds)


def whole_run_time(library: str, bench: Bench) -> Figures:
    def run(engine: str) -> float:
        script = _WHOLE_RUN.format(library=library, executor=_IMPORTS[engine])
        start = time.monotonic()
        subprocess.run([sys.executable, "-c", script], check=True)
        return time.monotonic() - start

    return timing.take_turns({e: partial(run, e) for e in ("zrt", "pool")}, 3 * bench.seconds)


def global_list_ratio(count: int, _: Bench) -> float:
    return float(subprocess.check_output([sys.executable, "-c", _GLOBAL_LIST, str(count)]))


def global_array_copies(size: int, bench: Bench) -> float:
    script = _GLOBAL_ARRAY.format(executor=_IMPORTS[bench.name])
    return float(subprocess.check_output([sys.executable, "-c", script, str(size)]))


def _call(pool: Pool, function: Callable[..., Any], *arguments: Any) -> Any:
    return pool.result(pool.submit(function, *arguments))
