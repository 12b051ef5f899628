"""One client process of a soak. It checks every value that it gets."""

from __future__ import annotations

import collections
import contextlib
import itertools
import signal
import time
import zlib
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

import zrt
from zrt import errors
from zrt.framework.dtypes import Array

_PIPELINES = 12
_RESULTS_HELD = 8
_LARGEST = 1 << 20  # int64 elements
_LARGE_SHARE = 0.05
_HURRIED_SHARE = 0.1
_HURRIED_SECONDS = 0.1
_FOREVER_MICROS = 3_600_000_000


class Round(NamedTuple):
    steps: int  # with none, the client replaces the interpreters that it has lost
    fault: str | None  # "timeout" or "cancel"


class Pipeline(NamedTuple):
    fetches: list[Any]  # the tensor, and its sum
    stalled: Any
    factor: int


class WrongOutcome(Exception):
    pass


def _require(condition: object, what: str) -> None:
    if not condition:
        raise WrongOutcome(what)


def _mix(scaled: Array, fed: Array) -> Array:
    fed += scaled[::-1]  # an input is private
    return fed


def _pack(scaled: Array, fed: Array) -> dict[str, Any]:
    return {"reversed": scaled[::-1], "masked": np.ma.masked_less(fed, 0), "size": str(fed.size)}


def _mix_packed(packed: dict[str, Any]) -> Any:
    _require(packed["size"] == str(packed["masked"].size), "an object was changed on its way")
    _require(packed["masked"].filled(0).min(initial=0) == 0, "a mask was lost")
    return packed["reversed"] + packed["masked"].data


def _sleep_for_ever(_: Array) -> None:
    time.sleep(_FOREVER_MICROS / 1e6)


class Client:
    def __init__(self, target: str, workers: int, seed: int, number: int) -> None:
        self._random = np.random.default_rng([seed, number])
        self._workers = workers
        self._noise = self._random.integers(-1000, 1000, 2 * _LARGEST)
        self._held: collections.deque[tuple[Array, int]] = collections.deque()
        self._count_range: tuple[int, int] | None = None  # None until the counter is initialised
        self._interruptible = False
        with zrt.Graph().as_default() as graph:
            self._input = zrt.placeholder(np.int64, shape=(None,))
            self._pipelines = [self._pipeline(number) for number in range(_PIPELINES)]
            with self._somewhere():
                self._counter = zrt.Variable(np.int64(0), name=f"counter{number}")
                self._increment = self._counter.assign_add(1)
        self._graph = graph
        self._renew_tally()
        self.session = zrt.Session(target, graph)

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

    def interrupt(self, *_: object) -> None:
        if self._interruptible:
            self._interruptible = False
            raise KeyboardInterrupt

    def play(self, steps: int, fault: str | None) -> collections.Counter[str]:
        """Gives the steps' outcomes, counted."""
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
            _require("SIGKILL" in error.message, f"a death with no cause: {error}")
            return "process died"
        return "cancelled" if action == self._cancel else "right"

    def _run(self, fetches: Any, feeds: Any = None) -> Any:
        hurried = self._random.random() < _HURRIED_SHARE
        self._interruptible = True
        try:
            return self.session.run(fetches, feeds, timeout=_HURRIED_SECONDS if hurried else None)
        finally:
            self._interruptible = False

    def _draw(self) -> tuple[Pipeline, Array]:
        most = _LARGEST if self._random.random() < _LARGE_SHARE else 1000
        start, size = self._random.integers([_LARGEST, most])
        return self._pipelines[self._random.integers(_PIPELINES)], self._noise[start : start + size]

    def _check(self, pipeline: Pipeline, fed: Array, result: Array, total: Array) -> None:
        expected = fed[::-1] * pipeline.factor + fed
        _require(np.array_equal(result, expected), f"a wrong tensor of {fed.size} elements")
        _require(total == expected.sum(), f"a wrong sum of {fed.size} elements")
        if fed.size > 1000:
            self._held.append((result, zlib.crc32(expected)))
            self.let_go(keep=_RESULTS_HELD)

    def let_go(self, keep: int) -> None:
        while len(self._held) > keep:
            result, checksum = self._held.popleft()
            _require(zlib.crc32(result) == checksum, "a result changed while it was held")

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
            _require("lost with its worker" in error.message, str(error))
            self._count_range = None
            return
        _require(least < count <= most + 1, f"the counter went from {least}..{most} to {count}")
        self._count_range = count, most + 1

    def _call_tally(self) -> None:
        least, most = self._tally_range
        self._tally_range = least, most + 1
        try:
            count = self._run(self._tally)
        except errors.FailedPreconditionError as error:
            _require("lost with its process" in error.message, str(error))
            self._renew_tally()
            return
        _require(least < count <= most + 1, f"a tally went from {least}..{most} to {count}")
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
        _require(future.cancel() or future.result(), "a step could not be cancelled")


def main(pipe: Connection, target: str, workers: int, seed: int, number: int) -> None:
    """Play the rounds that come down the pipe, until None does."""
    client = Client(target, workers, seed, number)
    signal.signal(signal.SIGINT, client.interrupt)
    with client.session:
        pipe.send(collections.Counter())
        while (task := pipe.recv()) is not None:
            pipe.send(client.play(*task))
    client.let_go(keep=0)
