"""Native regions, where they are compared with themselves or with their engine alone."""

import itertools
import statistics
import time
from contextlib import ExitStack
from typing import Any

import numpy as np

import zrt
from tools.benchmark import models, timing
from tools.benchmark.engines import Engine, Step
from tools.benchmark.engines.zrt_cluster import Zrt
from tools.benchmark.measures import Bench
from tools.benchmark.work import workloads
from tools.benchmark.work.workloads import Case, Work, WrongResultError, expect
from zrt.kernels.native.engines.gpus import torch_device

_GPU = "/device:GPU:0"
_PRODUCTS = 8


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


class _OnGpu(Zrt):
    """Its sessions see no other device."""

    def __init__(self, life: ExitStack) -> None:
        self.target = life.enter_context(zrt.LocalCluster(1, device_count={"GPU": 1})).target
        Engine.__init__(self, 1, life)

    def session(self, graph: Any) -> zrt.Session:
        config = zrt.ConfigProto(device_filters=[_GPU])
        return self.row_scope.enter_context(zrt.Session(self.target, graph, config))


def gpu_model_time(name: str, batch: int, bench: Bench) -> float:
    files = models.graph_file(bench.cache, name), models.samples_file(bench.cache, name, batch)
    with ExitStack() as life, zrt.device(_GPU):
        work = workloads.model(_OnGpu(life), *files, models.MODELS[name].tolerance)
        return timing.warm_median(lambda: timing.time_step(work), bench.seconds)


def gpu_products_cost(side: int, bench: Bench) -> float:
    """Both keep the weights on the card, and take the input from the host and the result back."""
    import torch

    x, w = np.random.default_rng(0).standard_normal((2, side, side), np.float32)
    w /= np.float32(side**0.5)
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    weights = torch.from_numpy(w).to(torch_device(0))

    def plain(x: Any) -> Any:
        y = torch.from_numpy(x).to(weights.device)
        for _ in range(_PRODUCTS):
            y = y @ weights
        return y.cpu().numpy()

    case = Case((x,), expect(plain(x), 1e-3))
    with ExitStack() as life:
        steps = _products(_OnGpu(life), w), plain
        ours, theirs = (Work(step, itertools.repeat(case)) for step in steps)
        return timing.warm_median(
            lambda: timing.time_step(ours) / timing.time_step(theirs), 4 * bench.seconds
        )


def _products(engine: Zrt, w: Any) -> Step:
    with zrt.Graph().as_default() as graph:
        y = x = zrt.placeholder(np.float32, w.shape)
        weights = zrt.constant(w)
        for _ in range(_PRODUCTS):
            y = y @ weights
    return engine.session(graph).make_callable(y, [x])
