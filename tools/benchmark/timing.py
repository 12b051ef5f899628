"""Warming up, repeating and taking the median."""

import statistics
import time
from collections.abc import Callable, Mapping

from tools.benchmark.work.workloads import Work

Sample = Callable[[], float]

_WARM_UPS = 2
_REPEATS = 5
_PATIENCE = 2  # a slow engine gets this many times the usual time to reach those counts
_TURNS = 15
_TURN_SECONDS = 0.02


def time_step(work: Work) -> float:
    """The seconds of one step. Making its arguments and checking its result are not counted."""
    arguments, check = next(work.cases)
    start = time.perf_counter()
    result = work.step(*arguments)
    took = time.perf_counter() - start
    check(result)
    return took / work.units


def warm_median(sample: Sample, seconds: float) -> float:
    _warm_up(sample, seconds)
    return median(sample, seconds)


def median(sample: Sample, seconds: float) -> float:
    return statistics.median(_repeat(sample, _REPEATS, seconds, _PATIENCE * seconds))


def take_turns(samples: Mapping[str, Sample], seconds: float) -> dict[str, float]:
    """The warm median of each. Short turns give all of them the same drift in machine speed."""
    taken: dict[str, list[float]] = {name: [] for name in samples}

    def turn() -> float:
        for name, sample in samples.items():
            figures = _repeat(sample, 1, _TURN_SECONDS, _TURN_SECONDS)
            taken[name] += figures[1:] or figures  # the first finds the other's data in the caches
        return 0

    for sample in samples.values():
        _warm_up(sample, seconds)
    seconds *= len(samples)
    _repeat(turn, _TURNS, seconds, 2 * _PATIENCE * seconds)
    return {name: statistics.median(figures) for name, figures in taken.items()}


def _warm_up(sample: Sample, seconds: float) -> None:
    _repeat(sample, _WARM_UPS, seconds / 4, seconds)


def _repeat(sample: Sample, count: int, least: float, most: float) -> list[float]:
    start = time.perf_counter()
    samples = [sample()]
    while time.perf_counter() - start < (most if len(samples) < count else least):
        samples.append(sample())
    return samples
