"""Native regions, where they are compared with themselves or with their engine alone."""

import statistics
import time

import numpy as np

from tools.benchmark import models
from tools.benchmark.measures import Bench
from tools.benchmark.work.workloads import WrongResultError


def new_shape_cost(bench: Bench) -> float:
    """Each length is called three times, and its first call is compared with its last."""
    step = bench.engine.saved_model(models.graph_file(bench.cache, models.SMALL_TRANSFORMER))
    random = np.random.default_rng(0)
    step(random.standard_normal((1, 16, 64), np.float32))
    ratios = []
    for length in range(17, 129):
        x, seconds, results = random.standard_normal((1, length, 64), np.float32), [], []
        for _ in range(3):
            start = time.perf_counter()
            results.append(step(x))
            seconds.append(time.perf_counter() - start)
        if results[0].shape != x.shape or not np.array_equal(results[0], results[-1]):
            raise WrongResultError(f"the calls with length {length} disagree")
        ratios.append(seconds[0] / seconds[-1])
    return statistics.median(ratios)
