"""What a soak's tasks do with their own executor, and the answers that they should give."""

from __future__ import annotations

import collections
import concurrent.futures
import os
import random
import signal
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import zrt
from zrt.framework.dtypes import Array

_LARGE_ITEM = 40_000  # int64 elements, enough for shared memory


def _children(seed: int, depth: int) -> list[int]:
    choices = random.Random(seed)
    return [choices.getrandbits(32) for _ in range(choices.randint(1, 4) if depth else 0)]


def tree(seed: int, depth: int) -> tuple[int, int]:
    """The number of tasks and the sum of their seeds. Each waits for its children in some way."""
    executor, seeds, way = zrt.current_executor(), _children(seed, depth), seed % 8
    depths = [depth - 1] * len(seeds)
    if way < 2:
        results = list(executor.map(tree, seeds, depths, ordered=bool(way)))
    else:
        futures = [executor.submit(tree, child, depth - 1) for child in seeds]
        if way == 2:
            results = [future.result() for future in concurrent.futures.as_completed(futures)]
        elif way == 3:
            results = [future.result() for future in concurrent.futures.wait(futures).done]
        elif way == 4:
            results = executor.submit(list, futures).result() if futures else []
        else:
            results = [future.result(3600 if way == 5 else None) for future in futures]
    return 1 + sum(count for count, _ in results), seed + sum(total for _, total in results)


def tree_answer(seed: int, depth: int) -> tuple[int, int]:
    results = [tree_answer(child, depth - 1) for child in _children(seed, depth)]
    return 1 + sum(count for count, _ in results), seed + sum(total for _, total in results)


def gather(seed: int, size: int) -> bool:
    """Whether a task reads its children's arrays rightly, also when they have been spilled."""
    seeds = range(seed, seed + 4)
    arrays = zrt.current_executor().map(numbers, seeds, [size] * len(seeds))
    return all(map(are_numbers, arrays, seeds, [size] * len(seeds)))


def hand_over(array: Array) -> list[Any]:
    """Futures that outlive the task which made them."""
    executor = zrt.current_executor()
    kept = executor.put(array)
    return [kept, executor.submit(np.negative, kept)]


def wait_for_ever(depth: int) -> None:
    if not depth:
        time.sleep(3600)
    executor = zrt.current_executor()
    for future in [executor.submit(wait_for_ever, depth - 1) for _ in range(2)]:
        future.result()


def crash(depth: int = 0) -> None:
    if not depth:
        os.kill(os.getpid(), signal.SIGKILL)
    zrt.current_executor().submit(crash, depth - 1).result()


class Tally:
    def __init__(self) -> None:
        self._counts: collections.Counter[int] = collections.Counter()

    def note(self, caller: int) -> int:
        self._counts[caller] += 1
        return self._counts[caller]

    def total(self) -> int:
        return self._counts.total()

    def items(self, seed: int, count: int) -> Iterator[Any]:
        return items(seed, count)


def make_tally() -> Any:
    return zrt.current_executor().actor(Tally)


def call_tally(tally: Any, caller: int, count: int) -> list[int]:
    return [future.result() for future in [tally.note(caller) for _ in range(count)]]


def item(seed: int, index: int) -> Any:
    return np.full(_LARGE_ITEM, index) if (seed + index) % 23 == 0 else (seed, index)


def items(seed: int, count: int, ending: str = "") -> Iterator[Any]:
    for index in range(count):
        yield item(seed, index)
    if ending == "raise":
        raise KeyError(seed)
    if ending == "crash":
        crash()


def relay(seed: int, count: int, ending: str = "") -> Iterator[Any]:
    yield from zrt.current_executor().iterate(items, seed, count, ending)


def numbers(seed: int, size: int) -> Array:
    return np.arange(seed, seed + size)


def are_numbers(array: Array, seed: int, size: int) -> bool:
    return np.array_equal(array, numbers(seed, size))
