"""A client that runs a session's steps. It checks every value that it gets."""

from __future__ import annotations

import collections
import contextlib
import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import zrt
from tools.soak.checks import Client, WrongOutcome, names_a_death, require
from zrt import errors
from zrt.framework.dtypes import Array

_PIPELINES = 12
_HURRIED_SHARE = 0.1
_HURRIED_SECONDS = 0.1
_FOREVER_MICROS = 3_600_000_000


class Pipeline(NamedTuple):
    fetches: list[Any]  # the tensor, and its sum
    stalled: Any
    factor: int


def _mix(scaled: Array, fed: Array) -> Array:
    fed += scaled[::-1]  # an input is private
    return fed


def _pack(scaled: Array, fed: Array) -> dict[str, Any]:
    return {"reversed": scaled[::-1], "masked": np.ma.masked_less(fed, 0), "size": str(fed.size)}


def _mix_packed(packed: dict[str, Any]) -> Any:
    require(packed["size"] == str(packed["masked"].size), "an object was changed on its way")
    require(packed["masked"].filled(0).min(initial=0) == 0, "a mask was lost")
    return packed["reversed"] + packed["masked"].data


def _sleep_for_ever(_: Array) -> None:
    time.sleep(_FOREVER_MICROS / 1e6)


class GraphClient(Client):
    def __init__(self, target: str, workers: int, seed: int, number: int) -> None:
        super().__init__(target, workers, seed, number)
        self._count_range: tuple[int, int] | None = None  # None until the counter is initialised
        with zrt.Graph().as_default() as graph:
            self._input = zrt.placeholder(np.int64, shape=(None,))
            self._pipelines = [self._pipeline(number) for number in range(_PIPELINES)]
            with self._somewhere():
                self._counter = zrt.Variable(np.int64(0), name=f"counter{number}")
                self._increment = self._counter.assign_add(1)
        self._graph = graph
        self._renew_tally()
        self.resource = self.session = zrt.Session(target, graph)

    def _renew_tally(self) -> None:
        """A function that counts its calls."""
        calls = itertools.count(1)
        with self._graph.as_default(), zrt.device(f"/task:{self._workers - 1}"):
            self._tally = zrt.py_func(lambda: next(calls), [])
        self._tally_range = 0, 0

    def _somewhere(self) -> Any:
        return zrt.device(f"/task:{self._random.integers(self._workers)}")

    def _pipeline(self, number: int) -> Pipeline:
        factor = int(self._random.integers(2, 100))
        with self._somewhere():
            inputs = [self._input * factor, self._input]
        with self._somewhere():
            if number % 3 == 0:
                mixed = inputs[0][::-1] + inputs[1]
            elif number % 3 == 1:
                mixed = zrt.py_func(_mix, inputs, np.int64, replicas=2 if number == 1 else 1)
            else:
                packed = zrt.py_func(_pack, inputs)
                with self._somewhere():
                    mixed = zrt.py_func(_mix_packed, [packed], np.int64)
        with self._somewhere():
            if number % 2:
                stalled = zrt.py_func(_sleep_for_ever, [mixed])
            else:
                stalled = zrt.raw_ops.Delay(**{"in": mixed}, micros=_FOREVER_MICROS)
            return Pipeline([mixed, mixed.sum()], stalled, factor)

    def play(self, steps: int, fault: str | None) -> collections.Counter[str]:
        if not steps:
            while self._outcome(self._start_interpreters) != "right":
                pass
            return collections.Counter()
        moment = self._random.integers(steps)
        actions = [self._compute] * 7 + [self._submit] * 2 + [self._count, self._call_tally]
        special = {"timeout": self._time_out, "cancel": self._cancel}.get(fault or "")
        outcomes: collections.Counter[str] = collections.Counter()
        for step in range(steps):
            action = actions[self._random.integers(len(actions))]
            outcomes[self._outcome(special if special and step == moment else action)] += 1
        return outcomes

    def _outcome(self, action: Callable[[], None]) -> str:
        try:
            action()
        except KeyboardInterrupt:
            return "interrupted"
        except errors.DeadlineExceededError:
            return "timed out"
        except errors.UnavailableError as error:
            require(names_a_death(error), f"a death with no cause: {error}")
            return "process died"
        return "cancelled" if action == self._cancel else "right"

    def _run(self, fetches: Any, feeds: Any = None) -> Any:
        hurried = self._random.random() < _HURRIED_SHARE
        with self._interruptible():
            return self.session.run(fetches, feeds, timeout=_HURRIED_SECONDS if hurried else None)

    def _draw(self) -> tuple[Pipeline, Array]:
        return self._pipelines[self._random.integers(_PIPELINES)], self._draw_array()

    def _check(self, pipeline: Pipeline, fed: Array, result: Array, total: Array) -> None:
        expected = fed[::-1] * pipeline.factor + fed
        self._check_array(result, expected)
        require(total == expected.sum(), f"a wrong sum of {fed.size} elements")

    def _compute(self) -> None:
        pipeline, fed = self._draw()
        self._check(pipeline, fed, *self._run(pipeline.fetches, {self._input: fed}))

    def _submit(self) -> None:
        pipeline, fed = self._draw()
        future = self.session.submit(pipeline.fetches, {self._input: fed})
        self._check(pipeline, fed, *future.result())

    def _count(self) -> None:
        """A step that failed may or may not have counted. Nothing else may move the counter."""
        if self._count_range is None:
            self.session.run(self._counter.initializer)
            self._count_range = 0, 0
            return
        least, most = self._count_range
        self._count_range = least, most + 1
        try:
            count = int(self._run(self._increment))
        except errors.FailedPreconditionError as error:
            require("lost with its worker" in error.message, str(error))
            self._count_range = None
            return
        require(least < count <= most + 1, f"the counter went from {least}..{most} to {count}")
        self._count_range = count, most + 1

    def _call_tally(self) -> None:
        least, most = self._tally_range
        self._tally_range = least, most + 1
        try:
            count = self._run(self._tally)
        except errors.FailedPreconditionError as error:
            require("lost with its process" in error.message, str(error))
            self._renew_tally()
            return
        require(least < count <= most + 1, f"a tally went from {least}..{most} to {count}")
        self._tally_range = count, most + 1

    def _start_interpreters(self) -> None:
        self.session.run([p.fetches[1] for p in self._pipelines], {self._input: [0]})
        self._call_tally()

    def _time_out(self) -> None:
        pipeline, fed = self._draw()
        self.session.run(pipeline.stalled, {self._input: fed}, timeout=self._random.random() / 20)
        raise WrongOutcome("a step that cannot end has ended")

    def _cancel(self) -> None:
        pipeline, fed = self._draw()
        future = self.session.submit(pipeline.stalled, {self._input: fed})
        with contextlib.suppress(TimeoutError):
            future.result(self._random.random() / 100)
        require(future.cancel() or future.result(), "a step could not be cancelled")
