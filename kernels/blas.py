"""Matrix products on the kernels' own threads.

BLAS's threads spin while they wait for each other and for more work. That starves the pool, and
stalls a product many times over when other processes want the same cores.
"""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from zrt.framework.dtypes import FLOAT32, FLOAT64, Array
from zrt.kernels.math.precision import SHORT_SUM
from zrt.kernels.parallel import for_each, threads

Item = TypeVar("Item")

MIN_THREAD_WORK = 1 << 22  # multiplications that repay waking a thread
_SMALL_WORK = 1 << 18  # up to here BLAS keeps to one thread by itself
_READ_COST = 8  # of an operand's element, in multiplications


@functools.cache
def _libraries() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_counts(counts: Sequence[int]) -> None:
    import threadpoolctl

    # It ignores all but one thread, and BLAS rounds differently on another count.
    threadpoolctl.OpenBLASController.clear_controlling_thread(force=True)
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)


class _SerialBlas:
    """While any thread is inside, BLAS uses no threads of its own. Its setting is process-wide."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._counts: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._counts = [library.get_num_threads() for library in _libraries()]
                _set_counts([1] * len(self._counts))
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                _set_counts(self._counts)


_SERIAL_BLAS = _SerialBlas()


def for_each_product(function: Callable[[Item], object], items: Sequence[Item]) -> None:
    """`for_each`, for a function that calls BLAS."""
    if threads() == 1:
        for_each(function, items)
    else:
        with _SERIAL_BLAS:
            for_each(function, items)


def spans(length: int, count: int) -> list[slice]:
    """`range(length)` in `count` even parts, or fewer if it is short."""
    count = max(1, min(count, length))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def multiply_here(a: Array, b: Array, out: Array | None = None) -> Array:
    """`a @ b` on this thread. BLAS adds in blocks, except where one side is a vector."""
    count = (a.shape[-1] - 1) // SHORT_SUM
    if count < 1 or a.dtype != FLOAT32 or 1 not in (a.shape[-2], b.shape[-1]):
        return np.matmul(a, b, out=out)
    cut = count * SHORT_SUM
    left = a[..., :cut].reshape(*a.shape[:-1], count, SHORT_SUM).swapaxes(-2, -3)
    right = b[..., :cut, :].reshape(*b.shape[:-2], count, SHORT_SUM, b.shape[-1])
    total: Array = np.matmul(a[..., cut:], b[..., cut:, :], out=out)
    total += (left @ right).sum(-3, FLOAT64)
    return total


def multiply(a: Array, b: Array) -> Array:
    """`a @ b`, for operands of one dtype and of rank 2 or more."""
    if max(a.size * b.shape[-1], b.size * a.shape[-2]) <= _SMALL_WORK or threads() == 1:
        return multiply_here(a, b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = np.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    work = result.size * a.shape[-1] + (a.size + b.size) * _READ_COST
    count = min(threads(), work // MIN_THREAD_WORK)
    if math.prod(batch[:1]) > 1:
        a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
        parts = [(a[part], b[part], result[part]) for part in spans(batch[0], count)]
    elif a.shape[-2] > b.shape[-1]:
        parts = [(a[..., part, :], b, result[..., part, :]) for part in spans(a.shape[-2], count)]
    else:
        parts = [(a, b[..., part], result[..., part]) for part in spans(b.shape[-1], count)]
    for_each_product(lambda operands: multiply_here(*operands), parts)
    return result
