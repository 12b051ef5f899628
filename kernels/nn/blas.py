"""Running many matrix products side by side, each on one thread."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from zrt.kernels.parallel import for_each, threads

Item = TypeVar("Item")


@functools.cache
def _libraries() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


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
                for library in _libraries():
                    library.set_num_threads(1)
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                for library, count in zip(_libraries(), self._counts, strict=True):
                    library.set_num_threads(count)


_SERIAL_BLAS = _SerialBlas()


def for_each_product(function: Callable[[Item], object], items: Sequence[Item]) -> None:
    """`for_each`, for a function that calls BLAS, whose threads would fight the pool's."""
    if threads() == 1:
        for_each(function, items)
    else:
        with _SERIAL_BLAS:
            for_each(function, items)
