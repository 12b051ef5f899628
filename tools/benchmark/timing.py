"""Warming up, repeating and taking the median."""

import statistics
import time
from collections.abc import Callable

from tools.benchmark.workloads import Work

_WARM_UPS = 2
_REPEATS = 5
_PATIENCE = 4  # a slow engine gets this many times the usual time to reach those counts


def time_step(work: Work) -> float:
    """The seconds of one step. Making its arguments and checking its result are not counted."""
    arguments, check = next(work.cases)
    start = time.perf_counter()
    result = work.step(*arguments)
    took = time.perf_counter() - start
    check(result)
    return took / work.units


def warm_median(sample: Callable[[], float], seconds: float) -> float:
    _repeat(sample, _WARM_UPS, seconds / 4, _PATIENCE * seconds)
    return statistics.median(_repeat(sample, _REPEATS, seconds, _PATIENCE * seconds))


def _repeat(sample: Callable[[], float], count: int, least: float, most: float) -> list[float]:
    start = time.perf_counter()
    samples = [sample()]
    while time.perf_counter() - start < (most if len(samples) < count else least):
        samples.append(sample())
    return samples
