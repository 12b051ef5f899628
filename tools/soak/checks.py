"""What every kind of client in a soak has: its data, its checks and its rounds."""

from __future__ import annotations

import collections
import contextlib
import faulthandler
import os
import signal
import traceback
import zlib
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.dtypes import Array

_RESULTS_HELD = 8
_LARGEST = 1 << 20  # int64 elements
_LARGE_SHARE = 0.05


class Round(NamedTuple):
    steps: int  # with none, the client replaces the interpreters that it has lost
    fault: str | None


class WrongOutcome(Exception):
    pass


def require(condition: object, what: str) -> None:
    if not condition:
        raise WrongOutcome(what)


def names_a_death(error: BaseException) -> bool:
    """The second is for a process that was killed between sending a result and its being read."""
    return "SIGKILL" in str(error) or "which sent it, has died" in str(error)


class Client:
    resource: Any  # its session or its executor

    def __init__(self, target: str, workers: int, seed: int, number: int) -> None:
        self._random = np.random.default_rng([seed, number])
        self._workers = workers
        self._noise = self._random.integers(-1000, 1000, 2 * _LARGEST)
        self._held: collections.deque[tuple[Array, int]] = collections.deque()
        self._is_interruptible = False

    def play(self, steps: int, fault: str | None) -> collections.Counter[str]:
        """Gives the steps' outcomes, counted."""
        raise NotImplementedError

    def interrupt(self, *_: object) -> None:
        if self._is_interruptible:
            self._is_interruptible = False
            raise KeyboardInterrupt

    def let_go(self, keep: int) -> None:
        while len(self._held) > keep:
            result, checksum = self._held.popleft()
            require(zlib.crc32(result) == checksum, "a result changed while it was held")

    @contextlib.contextmanager
    def _interruptible(self) -> Iterator[None]:
        try:
            self._is_interruptible = True
            yield
        finally:
            self._is_interruptible = False

    def _draw_array(self) -> Array:
        most = _LARGEST if self._random.random() < _LARGE_SHARE else 1000
        start, size = self._random.integers([_LARGEST, most])
        return self._noise[start : start + size]

    def _check_array(self, result: Array, expected: Array) -> None:
        require(np.array_equal(result, expected), f"a wrong tensor of {expected.size} elements")
        if expected.size > 1000:
            self._held.append((result, zlib.crc32(expected)))
            self.let_go(keep=_RESULTS_HELD)


def serve(kind: type[Client], pipe: Connection, *arguments: Any) -> None:
    """Play the rounds that come down the pipe, until None does."""
    client = kind(*arguments)
    signal.signal(signal.SIGINT, client.interrupt)
    faulthandler.register(signal.SIGUSR1)
    with client.resource:
        pipe.send(collections.Counter())
        while (task := pipe.recv()) is not None:
            try:
                pipe.send(client.play(*task))
            except Exception:
                traceback.print_exc()
                os._exit(1)  # a shutdown would wait for whatever is stuck
    client.let_go(keep=0)
