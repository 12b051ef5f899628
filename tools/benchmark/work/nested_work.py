"""The rows of tasks that submit tasks, share an actor, yield results, and outgrow memory."""

import concurrent.futures
import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import psutil

from tools.benchmark import timing, usage
from tools.benchmark.measures import Bench
from tools.benchmark.work.workloads import Case, Work, expect, values

_CHUNKS_A_SIDE = 16


class Runner(NamedTuple):
    """What zrt and Ray both do, in the client and in a task."""

    submit: Callable[..., Any]
    gather: Callable[[list[Any]], list[Any]]
    actor: Callable[[type], Any]
    method: Callable[[Any], Callable[..., Any]]
    iterate: Callable[..., Iterator[Any]]


def _zrt(executor: Any) -> Runner:
    def gather(futures: list[Any]) -> list[Any]:
        return [future.result() for future in futures]

    return Runner(executor.submit, gather, executor.actor, lambda bound: bound, executor.iterate)


def _ray() -> Runner:
    import ray

    def submit(function: Any, *arguments: Any) -> Any:
        if function not in _remote:
            _remote[function] = ray.remote(function)
        return _remote[function].remote(*arguments)

    def iterate(function: Any, *arguments: Any) -> Iterator[Any]:
        return map(ray.get, submit(function, *arguments))

    return Runner(submit, ray.get, lambda c: ray.remote(c).remote(), lambda m: m.remote, iterate)


_remote: dict[Any, Any] = {}


def _in_task(engine: str) -> Runner:
    if engine != "zrt":
        return _ray()
    import zrt

    return _zrt(zrt.current_executor())


def _in_client(bench: Bench) -> Runner:
    submit = bench.pool.submit  # which starts the engine
    return _zrt(submit.__self__) if bench.name == "zrt" else _ray()  # type: ignore[attr-defined]


def fib(engine: str, n: int) -> int:
    if n < 2:
        return n
    runner = _in_task(engine)
    return sum(
        runner.gather([runner.submit(fib, engine, n - 1), runner.submit(fib, engine, n - 2)])
    )


def _fib_work(n: int, bench: Bench) -> Work:
    runner, answer = _in_client(bench), round(((1 + 5**0.5) / 2) ** n / 5**0.5)
    cases = itertools.repeat(Case((), expect([answer])))
    return Work(lambda: runner.gather([runner.submit(fib, bench.name, n)]), cases)


def fib_time(n: int, bench: Bench) -> float:
    """Ray's first run starts hundreds of processes, so it is not counted either."""
    return timing.warm_median(partial(timing.time_step, _fib_work(n, bench)), bench.seconds)


def fib_processes(n: int, bench: Bench) -> float:
    """All that it has started. Extra ones end only after seconds, so none is missed."""
    timing.time_step(_fib_work(n, bench))
    return sum(len(template.children()) for template in psutil.Process().children())


class Counter:
    def __init__(self) -> None:
        self.count = 0

    def add(self, amount: int) -> int:
        self.count += amount
        return self.count


def call_actor(engine: str, counter: Any, amount: int, count: int) -> int:
    runner = _in_task(engine)
    add = runner.method(counter.add)
    return max(runner.gather([add(amount) for _ in range(count)]))


def shared_actor_time(count: int, bench: Bench) -> float:
    runner = _in_client(bench)
    counter = runner.actor(Counter)

    def step(amount: int) -> int:
        tasks = [runner.submit(call_actor, bench.name, counter, amount, count) for _ in range(2)]
        return max(runner.gather(tasks))

    cases = (Case((n,), expect(count * n * (n + 1))) for n in itertools.count(1))
    return timing.warm_median(
        partial(timing.time_step, Work(step, cases, 2 * count)), bench.seconds
    )


def small_items(first: int, count: int) -> Iterator[int]:
    for number in range(first, first + count):  # noqa: UP028, as Ray calls `send`
        yield number


def arrays(first: int, count: int, size: int) -> Iterator[Any]:
    for number in range(first, first + count):
        yield np.full(size // 8, float(number))


def generator_time(count: int, size: int | None, bench: Bench) -> float:
    """The reader looks at one element of each array."""
    iterate = (lambda f, *given: f(*given)) if bench.name == "numpy" else _in_client(bench).iterate

    def step(first: int) -> list[Any]:
        if size is None:
            return list(iterate(small_items, first, count))
        return [array[-1] for array in iterate(arrays, first, count, size)]

    cases = (Case((int(x),), expect(range(int(x), int(x) + count))) for x in values())
    return timing.warm_median(partial(timing.time_step, Work(step, cases, count)), bench.seconds)


@contextlib.contextmanager
def _limited(engine: str, workers: int, limit: int) -> Iterator[Any]:
    """A Dask scheduler whose processes have this much memory in all."""
    if engine == "zrt":
        import zrt

        with zrt.Executor(workers, memory_limit=limit) as executor:
            yield executor.dask_get
        return
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with (
        LocalCluster(
            workers, threads_per_worker=1, memory_limit=limit // workers, **settings
        ) as on,
        Client(on) as client,
    ):
        yield client.get


def _held_whole(get: Any, size: int) -> Work:
    """No chunk can be dropped before the mean of all is known."""
    import dask.array

    side = round((size // 8) ** 0.5)
    numbers = np.arange(side, dtype=float)

    def step(value: float) -> Any:
        line = dask.array.arange(side, dtype=float, chunks=max(side // _CHUNKS_A_SIDE, 1))
        x = line[:, None] * value + line
        return (x.T - x.mean()).mean(axis=0).compute(scheduler=get)

    means = ((float(x), x * (numbers - numbers.mean())) for x in values())
    return Work(step, (Case((value,), expect(mean, 1e-6)) for value, mean in means))


def spilled_transpose(what: str, size: int, limit: int, bench: Bench) -> float:
    with _limited(bench.name, bench.workers, limit) as get:
        timing.time_step(_held_whole(get, 1 << 16))  # every process has imported Dask
        if what == "time":
            return timing.median(partial(timing.time_step, _held_whole(get, size)), bench.seconds)
        peak = usage.PeakGrowth()
        with peak.watching():
            timing.time_step(_held_whole(get, size))
        return peak.bytes


def spill_growth(count: int, size: int, bench: Bench) -> float:
    """The time to make, spill and read back ten times as many values, against `count`."""
    import zrt

    def seconds(count: int) -> float:
        with zrt.Executor(bench.workers, memory_limit=4 * size) as executor:
            executor.submit(np.ones, 1).result()
            start = time.perf_counter()
            futures = [executor.submit(np.full, size // 8, float(n)) for n in range(count)]
            concurrent.futures.wait(futures)
            lasts = [future.result()[-1] for future in futures]
            took = time.perf_counter() - start
        expect(range(count))(lasts)
        return took

    medians = timing.take_turns(
        {n: partial(seconds, count * int(n)) for n in ("1", "10")}, bench.seconds
    )
    return medians["10"] / medians["1"]
