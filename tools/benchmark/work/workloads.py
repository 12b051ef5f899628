"""The work: what an engine is asked to prepare, each step's arguments, and the right answers.

Every step has new arguments, so that no engine can fold the work away or reuse a result.
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tools.benchmark import photos, stages
from tools.benchmark.engines import Engine, Step

MODEL_TOLERANCE = 1e-4
_CHECK_BLOCK = 1 << 16
_SIZES_A_ROUND = 8
_ITEMS_A_ROUND = 8


class WrongResultError(Exception):
    pass


class Case(NamedTuple):
    arguments: tuple[Any, ...]
    check: Callable[[Any], None]


class Work(NamedTuple):
    """One call of `step` does `units` of the work that the row names."""

    step: Step
    cases: Iterator[Case]
    units: int = 1


def expect(expected: Any, tolerance: float = 0) -> Callable[[Any], None]:
    def check(result: Any) -> None:
        if np.shape(result) != np.shape(expected):
            raise WrongResultError(f"shape {np.shape(result)}, not {np.shape(expected)}")
        if not np.allclose(result, expected, rtol=tolerance, atol=tolerance):
            raise WrongResultError(f"off by {np.abs(np.subtract(result, expected)).max():.3g}")

    return check


def values() -> Iterator[np.float32]:
    """Whole numbers, small enough for float32 to add exactly."""
    return (np.float32(1 + step % 1000) for step in itertools.count())


def relay(engine: Engine, workers: int = 2, method: str = "relay") -> Work:
    """`method` names one of the engine's kinds of relay."""
    step = getattr(engine, method)(workers)
    return Work(step, (Case((x,), expect(x + workers)) for x in values()))


def fill_reduce(engine: Engine, size: int) -> Work:
    return Work(engine.fill_reduce(), (Case((_floats(size), x), expect(x)) for x in values()))


def fill_reduce_new_sizes(engine: Engine, smallest: int, largest: int) -> Work:
    """A round takes one size from each eighth of the range, so that all rounds cost alike."""
    step = engine.fill_reduce()
    edges = np.linspace(_floats(smallest), _floats(largest), _SIZES_A_ROUND + 1)
    random = np.random.default_rng(0)

    def case(value: np.float32) -> Case:
        counts = random.permutation(random.uniform(edges[:-1], edges[1:])).astype(int).tolist()
        fills = value + np.arange(_SIZES_A_ROUND, dtype=np.float32)
        return Case((counts, fills), expect(fills))

    def run_round(counts: list[int], fills: stages.Array) -> list[Any]:
        return list(map(step, counts, fills))

    return Work(run_round, map(case, values()), _SIZES_A_ROUND)


def feed_reduce(engine: Engine, size: int) -> Work:
    x = np.full(_floats(size), -1, np.float32)

    def case(value: np.float32) -> Case:
        x[-1] = value
        return Case((x,), expect(value))

    return Work(engine.feed_reduce(), map(case, values()))


def fill_fetch(engine: Engine, size: int) -> Work:
    count = _floats(size)

    def case(value: np.float32) -> Case:
        def check(result: stages.Array) -> None:
            expect([count, value, value])([result.size, result.min(), result.max()])

        return Case((count, value), check)

    return Work(engine.fill_fetch(), map(case, values()))


def scalar_chain(engine: Engine, ops: int) -> Work:
    """Products and sums take turns, since an optimizer may collapse a run of either."""
    one, times = np.float32(1), ops // 2
    cases = (Case((x, one, one), expect(x + times)) for x in values())
    return Work(engine.scalar_chain(times), cases)


def scalar_loop(engine: Engine, iterations: int) -> Work:
    one = np.float32(1)
    cases = (Case((iterations, x, one, one), expect(x + iterations)) for x in values())
    return Work(engine.scalar_loop(), cases)


def elementwise(engine: Engine, size: int) -> Work:
    x = np.random.default_rng(0).random(_floats(size), np.float32)

    def case(value: np.float32) -> Case:
        a, b = 1 / (1 + value), np.float32(2)

        def check(result: stages.Array) -> None:
            expect(x.shape)(result.shape)
            for start in range(0, x.size, _CHECK_BLOCK):
                block = slice(start, start + _CHECK_BLOCK)
                expect(stages.eight_ops(x[block], a, b), 1e-5)(result[block])

        return Case((a, b), check)

    return Work(engine.elementwise(x), map(case, values()))


def parameter_server(engine: Engine, size: int) -> Work:
    """A step gives its gradient's last element, which is right only after every earlier update."""

    def cases() -> Iterator[Case]:
        weight = np.float32(1)
        for goal in values():
            change = stages.gradient(weight, goal)
            weight -= change
            yield Case((goal,), expect(change, 1e-5))

    return Work(engine.parameter_server(np.ones(_floats(size), np.float32)), cases())


def pipeline(engine: Engine, size: int) -> Work:
    items = [np.full(_floats(size), -1, np.float32) for _ in range(_ITEMS_A_ROUND)]

    def case(value: np.float32) -> Case:
        for index, item in enumerate(items):
            item[-1] = value + index
        return Case((items,), expect([2 * item[-1] for item in items]))

    return Work(engine.pipeline(size), map(case, values()), _ITEMS_A_ROUND)


def model(engine: Engine, path: Path, samples_file: Path, tolerance: float) -> Work:
    with np.load(samples_file) as samples:
        pairs = zip(samples["inputs"], samples["outputs"], strict=True)
        cases = [Case((x,), expect(y, tolerance)) for x, y in pairs]
    step = engine.saved_model(path) if path.is_dir() else engine.model(path)
    return Work(step, itertools.cycle(cases))


def photo_batches(engine: Engine, graph_file: Path) -> Work:
    """A step is a whole pass in a new order, so nothing is read ahead while no clock runs."""
    session, random = engine.graph_session(graph_file), np.random.default_rng(0)
    names, samples = photos.names(graph_file), np.load(graph_file.with_suffix(".npy"))
    batches = photos.COUNT // photos.BATCH

    def one_pass(files: stages.Array) -> stages.Array:
        session.run("start", {"x:0": files})
        return np.concatenate([session.run("y:0")[photos.SAMPLED].copy() for _ in range(batches)])

    orders = (random.permutation(photos.COUNT) for _ in itertools.count())
    cases = (Case((names[order],), expect(samples[order], MODEL_TOLERANCE)) for order in orders)
    return Work(one_pass, cases, batches)


def _floats(size: int) -> int:
    return max(size // 4, 1)
