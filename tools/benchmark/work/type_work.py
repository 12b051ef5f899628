"""The table of types: the same bytes in each library's own container."""

import importlib
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from tools.benchmark import executors, timing
from tools.benchmark.executors import Pool
from tools.benchmark.measures import Bench, Figures
from tools.benchmark.work.workloads import expect

TITLES = {
    "numpy": "numpy array",
    "torch": "torch tensor",
    "polars": "polars frame",
    "pyarrow": "Arrow table",
    "PIL": "Pillow image",
    "jax": "JAX array",
}
_COLUMNS = 4
_made: list[Any] = []


def make(library: str, size: int) -> Any:
    """Sevens, in memory that the library has allocated."""
    module, rows = importlib.import_module(library), size // 4 // _COLUMNS
    names = [f"column {index}" for index in range(_COLUMNS)]
    if library == "polars":
        return module.DataFrame({n: module.Series(np.ones(rows, "f4")) * 7 for n in names})
    if library == "pyarrow":
        return module.table({name: module.repeat(np.float32(7), rows) for name in names})
    if library == "PIL":
        side = round((size // 4) ** 0.5)
        return importlib.import_module("PIL.Image").new("RGB", (side, side), (7, 7, 7))
    module = module.numpy if library == "jax" else module
    value = module.full((size // 4,), 7, dtype=module.float32)
    return value.block_until_ready() if library == "jax" else value


def last_element(library: str, value: Any) -> float:
    if library == "polars":
        return value[-1, -1]
    if library == "pyarrow":
        return value.column(-1)[-1].as_py()
    return value.getpixel((-1, -1))[-1] if library == "PIL" else float(value[-1])


def prepare(library: str, size: int) -> None:
    _made.append(make(library, size))


def take() -> Any:
    return _made.pop()


def is_there(value: Any) -> bool:
    return value is not None


def to_client(library: str, size: int, bench: Bench) -> Figures:
    """The floor is numpy's time and one `memcpy`, between buffers that are reused."""

    def sample(library: str) -> float:
        pool.result(pool.submit(prepare, library, size))
        start = time.perf_counter()
        value = pool.result(pool.submit(take))
        took = time.perf_counter() - start
        expect(7)(last_element(library, value))
        return took

    def floor() -> float:
        start = time.perf_counter()
        np.copyto(*buffers)
        return time.perf_counter() - start + sample("numpy")

    buffers = np.ones((2, size), np.uint8)
    with _one_process(bench) as pool:
        return _beside(floor, partial(sample, library), bench, library)


def to_task(library: str, size: int, bench: Bench) -> Figures:
    """The floor is numpy's time."""

    def sampler(library: str) -> timing.Sample:
        value = pool.argument(pool.submit(make, library, size))
        expect(7)(pool.result(pool.submit(last_element, library, value)))
        return partial(_time_of, lambda: pool.result(pool.submit(is_there, value)), True)

    with _one_process(bench) as pool:
        return _beside(sampler("numpy"), sampler(library), bench, library)


def put_paths(count: int, bench: Bench) -> float:
    import zrt

    with zrt.Executor(1) as executor:
        paths = executor.put([f"train/{index:08d}.jpg" for index in range(count)])
        sample = partial(_time_of, lambda: executor.submit(len, paths).result(), count)
        return timing.warm_median(sample, bench.seconds)


@contextmanager
def _one_process(bench: Bench) -> Iterator[Pool]:
    """A new one for each row, so that the task that takes a value finds it."""
    with ExitStack() as life:
        yield executors.START[bench.name](1, life)


def _beside(floor: timing.Sample, sample: timing.Sample, bench: Bench, library: str) -> Figures:
    if bench.name != "zrt" or library == "numpy":
        return timing.warm_median(sample, bench.seconds)
    return timing.take_turns({"zrt": sample, "floor": floor}, bench.seconds)


def _time_of(step: Callable[[], Any], expected: Any) -> float:
    start = time.perf_counter()
    result = step()
    took = time.perf_counter() - start
    expect(expected)(result)
    return took
