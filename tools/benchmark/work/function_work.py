"""What Python functions cost in zrt: objects between stages, replicas, and a new interpreter."""

from functools import partial
from typing import Any

import numpy as np

import zrt
from tools.benchmark import stages, timing
from tools.benchmark.engines import A, B
from tools.benchmark.engines.zrt_cluster import Zrt, on, scalar
from tools.benchmark.measures import Bench
from tools.benchmark.work.workloads import Case, Work, expect, values
from tools.benchmark.work.zrt_only import copies_to_b, sum_of_squares

_ITEMS = 12
_SESSIONS = 10  # in a row, so that each kind pays for what its sessions leave to be done


def frame_copies(size: int, bench: Bench) -> float:
    rows = size // 16
    with zrt.Graph().as_default() as graph, on(A):
        frame = zrt.py_func(partial(_make_frame, rows), [])
        with on(B):
            total = zrt.py_func(_sum_frame, [frame], np.float64)
    return copies_to_b(bench.engine.session(graph), total, {}, 3 * rows, 16 * rows)


def _make_frame(rows: int) -> Any:
    import pandas as pd

    return pd.DataFrame({"count": np.ones(rows, np.int64), "weight": np.full(rows, 2.0)})


def _sum_frame(frame: Any) -> Any:
    return frame["count"].sum() + frame["weight"].sum()


def replicas_share(count: int, bench: Bench) -> float:
    two, one = (_mapped_stage(bench.engine, count, replicas) for replicas in (2, 1))
    return _ratio(two, one, 4 * bench.seconds)


def _mapped_stage(engine: Zrt, count: int, replicas: int) -> Work:
    with zrt.Graph().as_default() as graph:
        x = scalar(np.int64)
        y = zrt.py_func(stages.sum_squares, [x], np.int64, replicas=replicas)
    stage = engine.session(graph).make_callable(y, [x])
    items = range(count, count + _ITEMS)
    case = Case((items,), expect(list(map(sum_of_squares, items))))
    return Work(lambda items: list(stage.map(items)), iter(lambda: case, None))


def session_cost(bench: Bench) -> float:
    with_one, with_none = (_short_sessions(bench.engine, wanted) for wanted in (True, False))
    return _ratio(with_one, with_none, 2 * bench.seconds)


def _short_sessions(engine: Zrt, with_function: bool) -> Work:
    with zrt.Graph().as_default() as graph:
        x = scalar()
        y = zrt.py_func(lambda x: abs(x) + 1, [x], np.float32) if with_function else stages.hop(x)

    def step(value: np.float32) -> Any:
        for _ in range(_SESSIONS):
            with zrt.Session(engine.target, graph) as session:
                result = session.run(y, {x: value})
        return result

    return Work(step, (Case((value,), expect(stages.hop(value))) for value in values()))


def _ratio(first: Work, second: Work, seconds: float) -> float:
    """They take turns, since a virtual machine's speed drifts from second to second."""
    return timing.warm_median(lambda: timing.time_step(first) / timing.time_step(second), seconds)
