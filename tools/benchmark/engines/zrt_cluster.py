"""zrt on a local cluster, through its public interface and with its default options."""

from __future__ import annotations  # or naming zrt's classes would import them before any use

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import zrt
from tools.benchmark import stages
from tools.benchmark.engines import IN_FLIGHT, A, B, Engine, Step
from tools.benchmark.stages import Array


class Zrt(Engine):
    def __init__(self, workers: int, life: ExitStack) -> None:
        self.target = life.enter_context(zrt.LocalCluster(workers)).target
        super().__init__(workers, life)

    def relay(self, workers: int) -> Step:
        session, x, y = self._relay(workers)
        return lambda value: session.run(y, {x: value})

    def prepared_relay(self, workers: int) -> Step:
        session, x, y = self._relay(workers)
        return session.make_callable(y, [x])

    def submitted_relay(self, workers: int) -> Step:
        session, x, y = self._relay(workers)
        step = session.make_callable(y, [x])
        return lambda value: step.submit(value).result()

    def function_relay(self, workers: int) -> Step:
        session, x, y = self._relay(workers, lambda x: zrt.py_func(stages.hop, [x], np.float32))
        return session.make_callable(y, [x])

    def fill_reduce(self) -> Step:
        with zrt.Graph().as_default() as graph, on(A):
            feeds, filled = _fill()
            with on(B):
                return self.session(graph).make_callable(stages.reduce(filled), feeds)

    def feed_reduce(self) -> Step:
        with zrt.Graph().as_default() as graph, on(A):
            x = zrt.placeholder(np.float32, [None])
            return self.session(graph).make_callable(stages.reduce(x), [x])

    def fill_fetch(self) -> Step:
        with zrt.Graph().as_default() as graph, on(A):
            feeds, filled = _fill()
            return self.session(graph).make_callable(filled, feeds)

    def scalar_chain(self, times: int) -> Step:
        with zrt.Graph().as_default() as graph, on(A):
            feeds = [scalar(), scalar(), scalar()]
            return self.session(graph).make_callable(stages.multiply_add(times, *feeds), feeds)

    def scalar_loop(self) -> Step:
        with zrt.Graph().as_default() as graph, on(A):
            times, x, factor, addend = scalar(np.int32), scalar(), scalar(), scalar()
            _, y = zrt.while_loop(
                lambda i, y: i < times, lambda i, y: (i + 1, y * factor + addend), (np.int32(0), x)
            )
            return self.session(graph).make_callable(y, [times, x, factor, addend])

    def elementwise(self, x: Array) -> Step:
        shared = zrt.shared_empty(x.shape, x.dtype)
        shared[:] = x
        with zrt.Graph().as_default() as graph, on(A):
            feeds = [zrt.placeholder(np.float32, [None]), scalar(), scalar()]
            step = self.session(graph).make_callable(stages.eight_ops(*feeds), feeds)
        return lambda a, b: step(shared, a, b)

    def parameter_server(self, weights: Array) -> Step:
        self.row_scope.callback(zrt.Session.reset, self.target)
        with zrt.Graph().as_default() as graph, on(A):
            initial = zrt.placeholder(np.float32, weights.shape)
            variable = zrt.Variable(initial)
            read = variable.read_value()
            with on(B):
                goal = scalar()
                change = stages.gradient(read, goal)
                last = change[-1]
            update = variable.assign_sub(change, read_value=False)
        session = self.session(graph)
        session.run(variable.initializer, {initial: weights})
        step = session.make_callable([last, update], [goal])
        return lambda value: step(value)[0]

    def pipeline(self, size: int) -> Step:
        session, x, y = self.two_stages()
        step = session.make_callable(y, [x])

        def run_all(items: Sequence[Array]) -> list[Any]:
            return list(step.map(items, in_flight=IN_FLIGHT))

        return run_all

    def model(self, graph_file: Path) -> Step:
        return self.graph_session(graph_file).make_callable("y:0", ["x:0"])

    def saved_model(self, folder: Path) -> Step:
        model = self.row_scope.enter_context(zrt.load_saved_model(folder, self.target))
        serve = model.signatures["serving_default"]
        return lambda x: serve(x=x)["output_0"]

    def graph_session(self, graph_file: Path) -> zrt.Session:
        return self.session(zrt.load_graph(graph_file))

    def session(self, graph: Any) -> zrt.Session:
        return self.row_scope.enter_context(zrt.Session(self.target, graph))

    def two_stages(self) -> tuple[zrt.Session, Any, Any]:
        """The pipeline's session, input and output."""
        with zrt.Graph().as_default() as graph, on(A):
            x = zrt.placeholder(np.float32, [None])
            scaled = zrt.py_func(stages.scale, [x], np.float32)
            with on(B):
                y = zrt.py_func(stages.reduce, [scaled], np.float32)
        return self.session(graph), x, y

    def _relay(self, workers: int, hop: Step = stages.hop) -> tuple[zrt.Session, Any, Any]:
        with zrt.Graph().as_default() as graph, on(A):
            y = x = scalar()
            for worker in range(workers):
                with on(worker):
                    y = hop(y)
        return self.session(graph), x, y


def on(worker: int) -> Any:
    return zrt.device(f"/task:{worker}")


def scalar(dtype: Any = np.float32) -> Any:
    return zrt.placeholder(dtype, ())


def _fill() -> tuple[list[Any], Any]:
    count, value = scalar(np.int64), scalar()
    return [count, value], zrt.raw_ops.Fill(dims=count.reshape(1), value=value)
