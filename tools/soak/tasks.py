"""A client that runs an executor's tasks, dependent futures and actor calls. Each is one step."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import os
import signal
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import zrt
from tools.soak.checks import Client, WrongOutcome, names_a_death, require
from zrt import errors
from zrt.framework.dtypes import Array

_MAX_BURST = 250
_MAX_ACTOR_CALLS = 20
_MEMORY_LIMIT = 8 << 20
_RETRIED_SHARE = 0.3
_RETRIES = 3  # a round kills only once, so a task with these must succeed

Future = concurrent.futures.Future[Any]


def _scale(array: Array, factor: int) -> dict[str, Array]:
    array *= factor  # an argument is private
    return {"reversed": array[::-1]}


def _add(scaled: dict[str, Array], array: Array) -> Array:
    array += scaled["reversed"]
    return array


def _crash() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


class Ledger:
    def __init__(self) -> None:
        self._total = 0

    def add(self, array: Array) -> int:
        """The result depends on every earlier call, and on their order."""
        self._total = _next_total(self._total, array)
        return self._total


def _next_total(total: int, array: Array) -> int:
    return (31 * total + int(array.sum()) + 1) % 1_000_000_007


def is_local(client: int) -> bool:
    """Every second client has processes of its own."""
    return client % 2 == 1


class TaskClient(Client):
    def __init__(self, target: str, workers: int, seed: int, number: int) -> None:
        super().__init__(target, workers, seed, number)
        target = "" if is_local(number) else target
        self.resource = self._executor = zrt.Executor(
            workers, target=target, memory_limit=_MEMORY_LIMIT
        )
        self._devices = [f"/task:{task * bool(target)}" for task in range(workers)]
        self._actions = [self._burst, self._diamond, self._diamond, self._call_actor]
        self._faults = {
            "timeout": [self._time_out],
            "cancel": [self._abort],
            "crash": [self._crash],
        }
        self._outcomes: collections.Counter[str] = collections.Counter()
        self._steps = 0  # of this round
        self._may_lose = False  # whether this round kills a process
        self._renew_actor()

    def play(self, steps: int, fault: str | None) -> collections.Counter[str]:
        self._outcomes, self._steps = collections.Counter(), steps
        if not steps:
            self._replace_processes()
            return collections.Counter()
        self._may_lose = (fault or "").startswith("kill")
        ways, moment, actions = (
            self._faults.get(fault or ""),
            self._random.integers(steps),
            self._actions,
        )
        pending = ways[self._random.integers(len(ways))] if ways else None
        while pending or self._outcomes.total() < steps:
            if pending and self._outcomes.total() >= moment:
                self._burst(pending)
                pending = None
            try:
                actions[self._random.integers(len(actions))]()
            except KeyboardInterrupt:
                self._outcomes["interrupted"] += 1
        return self._outcomes

    def _replace_processes(self) -> None:
        for device in self._devices:
            self._executor.options(device=device, retries=_RETRIES).submit(int).result()
        while not self._call_actor():
            pass

    def _options(self) -> tuple[Any, bool]:
        """Also whether its tasks may be lost."""
        retries = _RETRIES * (self._random.random() < _RETRIED_SHARE)
        return self._executor.options(retries=retries), self._may_lose and not retries

    def _is_right(self, future: Future, may_be_lost: bool) -> bool:
        """Counts its outcome. The caller checks the value."""
        if (error := future.exception()) is not None:
            self._note_death(error, may_be_lost)
        else:
            self._outcomes["right"] += 1
        return error is None

    def _note_death(self, error: BaseException, may_be_lost: bool) -> None:
        is_death = isinstance(error, errors.UnavailableError | errors.FailedPreconditionError)
        if not (may_be_lost and is_death and names_a_death(error)):
            raise WrongOutcome(f"no cause: {error!r}") from error
        self._outcomes["process died"] += 1

    def _burst(self, fault: Callable[[], Callable[[], None]] | None = None) -> None:
        """The task of a fault is in the middle, and must harm no other."""
        options, may_be_lost = self._options()
        factor, count = self._random.integers(2, _MAX_BURST, 2).tolist()
        count = max(min(count, self._steps - self._outcomes.total()), 2)
        futures = []
        with contextlib.nullcontext() if fault else self._interruptible():
            for number in range(count):
                futures.append(options.submit(lambda n: n * factor, number))
                if fault and number == count // 2:
                    finish = fault()
            if fault:
                finish()
            for number, future in enumerate(futures):
                if self._is_right(future, may_be_lost):
                    require(future.result() == number * factor, "a task has a wrong value")

    def _diamond(self) -> None:
        options, may_be_lost = self._options()
        array, factor = self._draw_array(), int(self._random.integers(2, 100))
        with self._interruptible():
            source = options.submit(np.negative, array)
            scaled = options.submit(_scale, source, factor)
            mixed = options.submit(_add, scaled, source)
            total = options.submit(np.sum, mixed)
            rights = [self._is_right(f, may_be_lost) for f in (source, scaled, mixed, total)]
        require(rights == sorted(rights, reverse=True), "a task outlived the failure of its input")
        expected = -(array[::-1] * factor + array)
        if rights[0]:
            require(np.array_equal(source.result(), -array), "a task changed another's result")
        if rights[2]:
            self._check_array(mixed.result(), expected)
        if rights[3]:
            require(total.result() == expected.sum(), f"a wrong sum of {array.size} elements")

    def _renew_actor(self) -> None:
        device = self._devices[self._random.integers(self._workers)]
        self._ledger = self._executor.options(device=device).actor(Ledger)
        self._total = 0

    def _call_actor(self) -> bool:
        """Whether it is alive. Its first call has a future as its argument."""
        ends = self._random.integers(1000, size=self._random.integers(_MAX_ACTOR_CALLS))
        arrays = [self._draw_array(), *(self._noise[:end] for end in ends)]
        first = self._executor.options(retries=_RETRIES).submit(np.copy, arrays[0])
        futures = [self._ledger.add(array) for array in (first, *arrays[1:])]
        is_alive = True
        for array, future in zip(arrays, futures, strict=True):
            if self._is_right(future, self._may_lose):
                self._total = _next_total(self._total, array)
                require(is_alive and future.result() == self._total, "an actor's state is wrong")
            else:
                is_alive = False
        if not is_alive:
            self._renew_actor()
        return is_alive

    # Each of these starts a fault's task, and gives the function that sees it end.

    def _time_out(self) -> Callable[[], None]:
        options = self._executor.options(timeout=0.001 + self._random.random() / 20)
        future = options.submit(time.sleep, 3600)
        return lambda: self._expect(future, TimeoutError, "did not finish", "timed out")

    def _abort(self) -> Callable[[], None]:
        future = self._executor.submit(time.sleep, 3600)

        def finish() -> None:
            time.sleep(self._random.random() / 100)
            require(future.abort(), "a task could not be aborted")
            self._expect(future, concurrent.futures.CancelledError, "", "cancelled")

        return finish

    def _crash(self) -> Callable[[], None]:
        dependent = self._executor.submit(str, self._executor.submit(_crash))
        return lambda: self._expect(dependent, errors.UnavailableError, "SIGKILL", "crashed")

    def _expect(self, future: Future, kind: type[BaseException], words: str, outcome: str) -> None:
        try:
            future.result()
        except kind as error:
            require(words in str(error), f"a wrong cause: {error!r}")
            self._outcomes[outcome] += 1
        else:
            require(False, "a task that cannot succeed has a result")
