"""Sharing one kernel's work between the calling thread and a pool."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")

# More shares than threads, so that a thread that starts late holds nobody up.
_SHARES_PER_THREAD = 4

_threads = 1


@cache
def _pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(_threads - 1, 1), "zrt-kernel")


def set_threads(count: int) -> None:
    """Let a kernel use `count` threads, its caller included. None starts before it is needed."""
    global _threads
    _threads = max(count, 1)
    _pool.cache_clear()


def threads() -> int:
    return _threads


def shares(length: int, smallest: int = 1) -> list[slice]:
    """Even slices of `range(length)` for `for_each`, no shorter than `smallest` if it is cut."""
    count = 1 if _threads == 1 else max(min(length // smallest, _threads * _SHARES_PER_THREAD), 1)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def for_each(function: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Call `function` on each item, in any order. No call outlasts this one, even on an error.

    The caller works too, and waits only for pool threads that have begun. So a busy pool delays
    nobody, and `function` may itself call `for_each`.
    """
    calls = deque(partial(function, item) for item in items)
    helpers = [_pool().submit(_drain, calls) for _ in range(min(_threads, len(calls)) - 1)]
    try:
        _drain(calls)
    finally:
        failures = [helper.exception() for helper in helpers if not helper.cancel()]
    for failure in failures:
        if failure is not None:
            raise failure


def _drain(calls: deque[partial[object]]) -> None:
    with np.errstate(all="ignore"):
        try:
            while call := _take(calls):
                call()
        finally:
            calls.clear()  # after an error, the other threads stop too


def _take(calls: deque[partial[object]]) -> partial[object] | None:
    try:
        return calls.popleft()
    except IndexError:
        return None


os.register_at_fork(after_in_child=_pool.cache_clear)
