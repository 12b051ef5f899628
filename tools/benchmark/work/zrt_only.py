"""Work that only zrt does: it is compared with itself at another size, or with a bound."""

import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np

import zrt
from tools.benchmark import stages, timing, usage
from tools.benchmark.engines import A, B, started
from tools.benchmark.engines.zrt_cluster import Zrt, on, scalar
from tools.benchmark.measures import Bench
from tools.benchmark.work.workloads import Case, Work, WrongResultError, expect, values

_DEADLINE_SECONDS = 0.05
_FLOAT = {"type": 1}  # DT_FLOAT
_VERSIONS = {"producer": 2474}
_ADDED_NODES = 10

Nodes = Iterator[dict[str, Any]]


def sum_of_squares(count: int) -> int:
    return (count - 1) * count * (2 * count - 1) // 6 % 1_000_003


def python_functions(engine: Zrt, count: int) -> Work:
    """No node has a device, so zrt has to spread them."""
    with zrt.Graph().as_default() as graph:
        counts = [scalar(np.int64), scalar(np.int64)]
        sums = [zrt.py_func(stages.sum_squares, [x], np.int64) for x in counts]

    def case(first: int) -> Case:
        pair = (first, first + 1)
        return Case(pair, expect(list(map(sum_of_squares, pair))))

    return Work(
        engine.session(graph).make_callable(sums, counts), map(case, itertools.count(count))
    )


def two_workers_share(count: int, bench: Bench) -> float:
    """The clusters take turns, since a virtual machine's speed drifts from second to second."""
    with started("zrt", 1) as single:
        two, one = (python_functions(engine, count) for engine in (bench.engine, single))
        return timing.warm_median(
            lambda: timing.time_step(two) / timing.time_step(one), 4 * bench.seconds
        )


def copies_between_stages(size: int, bench: Bench) -> float:
    session, x, y = bench.engine.two_stages()
    return copies_to_b(session, y, {x: np.ones(size // 4, np.float32)}, 2, size)


def copies_to_b(session: zrt.Session, fetch: Any, feeds: Any, answer: float, size: int) -> float:
    """How often a value of at least that many bytes was copied on its way to worker B."""
    metadata = zrt.RunMetadata()
    options = zrt.RunOptions(trace_level=zrt.RunOptions.FULL_TRACE)
    expect(answer)(session.run(fetch, feeds, options, metadata))
    copies = [
        stats.transfer.copies
        for device in metadata.step_stats.dev_stats
        for stats in device.node_stats
        if f"/task:{B}" in stats.transfer.to and stats.transfer.bytes >= size
    ]
    if not copies:
        raise WrongResultError("the trace shows no transfer between the stages")
    return sum(copies)


def loop_memory(iterations: int, bench: Bench) -> float:
    """How much more a long loop across A and B takes than one of a hundredth of its length."""
    with zrt.Graph().as_default() as graph, on(A):
        times = scalar(np.int32)

        def body(i: Any, x: Any) -> tuple[Any, Any]:
            with on(B):
                x = stages.hop(x)
            return i + 1, stages.hop(x)

        _, y = zrt.while_loop(lambda i, x: i < times, body, (np.int32(0), np.float32(0)))
    loop = bench.engine.session(graph).make_callable(y, [times])
    loop(iterations // 100)
    peak = usage.PeakGrowth()
    with peak.watching():
        expect(2 * iterations)(loop(iterations))
    return peak.bytes


def create_and_run(engine: Zrt, shape: str, count: int) -> Work:
    """A step takes a finished GraphDef to a new session, runs it once and closes the session."""
    graph, answer = _graph_def(shape, count), _SHAPES[shape][1]

    def step(x: np.float32) -> Any:
        with zrt.Session(engine.target, graph) as session:
            return session.run("y:0", {"x:0": x})

    return Work(step, (Case((x,), expect(answer(x, count), 1e-3)) for x in values()))


def large_graph_time(shape: str, count: int, bench: Bench) -> float:
    """The warm-up is a small graph, since one large one takes seconds."""
    timing.time_step(create_and_run(bench.engine, shape, 10))
    work = create_and_run(bench.engine, shape, count)
    return timing.median(lambda: timing.time_step(work), 3 * bench.seconds)


def extension_growth(large: int, small: int, bench: Bench) -> float:
    works = {str(count): _extend_and_run(bench.engine, count) for count in (large, small)}
    samples = {name: partial(timing.time_step, work) for name, work in works.items()}
    times = timing.take_turns(samples, bench.seconds)
    return times[str(large)] / times[str(small)]


def _extend_and_run(engine: Zrt, count: int) -> Work:
    """A step adds a chain to a session that had `count` nodes, and runs only that chain."""
    session = engine.session(_graph_def("deep", count))

    def case(number: int, x: np.float32) -> Case:
        names = ["x", *(f"added{number}/{index}" for index in range(_ADDED_NODES))]
        nodes = [_node(name, "AddV2", last, "x") for last, name in itertools.pairwise(names)]
        arguments = (zrt.GraphDef(node=nodes, versions=_VERSIONS), f"{names[-1]}:0", x)
        return Case(arguments, expect(_multiple(x, _ADDED_NODES)))

    def step(addition: Any, fetch: str, x: np.float32) -> Any:
        session.extend(addition)
        return session.run(fetch, {"x:0": x})

    return Work(step, itertools.starmap(case, enumerate(values())))


def growth(shape: str, count: int, bench: Bench) -> float:
    """How much longer ten times the graph takes. Small runs flank each large one, against drift."""
    small, large = (create_and_run(bench.engine, shape, n) for n in (count, 10 * count))
    timing.time_step(small)

    def ratio() -> float:
        times = [timing.time_step(work) for work in [small] * 5 + [large] + [small] * 5]
        return times.pop(5) / statistics.mean(times)

    start, ratios = time.perf_counter(), [ratio()]
    while time.perf_counter() - start < 5 * bench.seconds:
        ratios.append(ratio())
    return statistics.median(ratios)


def deadline_lateness(shape: str, count: int, bench: Bench) -> float:
    """The worst delay of another session's deadlines while a large graph is created and run."""
    work = create_and_run(bench.engine, shape, count)
    with zrt.Graph().as_default() as graph:
        never = zrt.FIFOQueue(1, np.float32).dequeue()
    blocked = bench.engine.session(graph).make_callable(never)
    done = threading.Event()

    def lateness() -> float:
        start = time.perf_counter()
        try:
            blocked(timeout=_DEADLINE_SECONDS)
        except zrt.errors.DeadlineExceededError:
            return time.perf_counter() - start - _DEADLINE_SECONDS
        raise WrongResultError("an empty queue gave a value")

    def worst_lateness() -> float:
        worst = lateness()
        while not done.is_set():
            worst = max(worst, lateness())
        return worst

    with ThreadPoolExecutor(1) as thread:
        worst = thread.submit(worst_lateness)
        try:
            timing.time_step(work)
        finally:
            done.set()
        return worst.result()


@cache
def _graph_def(shape: str, count: int) -> Any:
    feed = {"name": "x", "op": "Placeholder", "attr": {"dtype": _FLOAT}}
    return zrt.GraphDef(node=[feed, *_SHAPES[shape][0](count)], versions=_VERSIONS)


def _node(name: str, op: str, *inputs: str, **attrs: Any) -> dict[str, Any]:
    return {"name": name, "op": op, "input": inputs, "attr": attrs or {"T": _FLOAT}}


def _deep(count: int) -> Nodes:
    last = "x"
    for index in range(count):
        yield _node(f"n{index}", "AddV2", last, "x")
        last = f"n{index}"
    yield _node("y", "Identity", last)


def _wide(count: int) -> Nodes:
    """Each branch has a constant of its own, so that none can be merged with another."""
    branches = [f"n{index}" for index in range(count // 2)]
    for index, name in enumerate(branches):
        value = {"tensor": {"dtype": _FLOAT["type"], "float_val": [index]}}
        yield _node(f"{name}/c", "Const", dtype=_FLOAT, value=value)
        yield _node(name, "AddV2", "x", f"{name}/c")
    yield _node("y", "AddN", *branches, T=_FLOAT, N={"i": len(branches)})


def _conds(count: int) -> Nodes:
    """Switch and Merge, as TensorFlow 1 writes them. Each predicate reads the cond before it."""
    last = "x"
    for index in range(count):
        name = f"n{index}"
        yield _node(f"{name}/test", "GreaterEqual", last, "x")
        yield _node(f"{name}/last", "Switch", last, f"{name}/test")
        yield _node(f"{name}/x", "Switch", "x", f"{name}/test")
        yield _node(f"{name}/else", "Neg", f"{name}/last:0")
        yield _node(f"{name}/then", "AddV2", f"{name}/last:1", f"{name}/x:1")
        yield _node(name, "Merge", f"{name}/else", f"{name}/then", T=_FLOAT, N={"i": 2})
        last = name
    yield _node("y", "Identity", last)


def _variable_ops(count: int) -> Nodes:
    """Updates in a row, each of which forms an unsafe pair with every other."""
    yield _node("v", "VarHandleOp", dtype=_FLOAT, shape={"shape": {}}, shared_name={"s": b"v"})
    yield _node("n0", "AssignVariableOp", "v", "x", dtype=_FLOAT)
    for index in range(count):
        yield _node(f"n{index + 1}", "AssignAddVariableOp", "v", "x", f"^n{index}", dtype=_FLOAT)
    yield _node("y", "ReadVariableOp", "v", f"^n{count}", dtype=_FLOAT)


def _multiple(x: np.float32, count: int) -> float:
    return float(x) * (count + 1)


def _sum_of_branches(x: np.float32, count: int) -> float:
    return sum(float(x) + index for index in range(count // 2))


_SHAPES: dict[str, tuple[Callable[[int], Nodes], Callable[[np.float32, int], float]]] = {
    "deep": (_deep, _multiple),
    "wide": (_wide, _sum_of_branches),
    "conds": (_conds, _multiple),
    "variables": (_variable_ops, _multiple),
}
