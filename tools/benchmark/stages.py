"""The plain functions that workers run. zrt's graphs and every peer compute the same."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_kept: dict[str, Array] = {}  # what stays on a worker from one step to the next


def hop(x: Any) -> Any:
    """Not `x + 1`, since an optimizer may merge several of those and so skip a worker."""
    return abs(x) + 1


def fill(count: int, value: np.float32) -> Array:
    return np.full(count, value, np.float32)


def reduce(x: Any) -> Any:
    return x.max()


def scale(x: Array) -> Array:
    return x * np.float32(2)


def multiply_add(times: int, x: Any, factor: Any, addend: Any) -> Any:
    for _ in range(times):
        x = x * factor + addend
    return x


def eight_ops(x: Any, a: Any, b: Any, library: Any = np) -> Any:
    return library.maximum(library.sqrt(library.abs((x * a + b) * x - a)) * b, x)


def gradient(weights: Any, goal: Any) -> Any:
    return (weights - goal) * np.float32(0.5)


def sum_squares(count: Any) -> int:
    total = 0
    for number in range(int(count)):
        total += number * number
    return total % 1_000_003


def make_frame(rows: int, columns: int, value: float) -> Any:
    import pandas

    return pandas.DataFrame({f"c{n}": np.full(rows, value + n) for n in range(columns)})


def sum_frame(frame: Any) -> Any:
    return frame.sum().to_numpy()


def keep(x: Array) -> None:
    _kept["x"] = np.array(x)


def forget() -> None:
    _kept.clear()


def eight_ops_on_kept(a: np.float32, b: np.float32) -> Any:
    return eight_ops(_kept["x"], a, b)


def read_weights(goal: np.float32) -> tuple[Array, np.float32]:
    return _kept["x"], goal


def gradient_of_pair(weights_and_goal: tuple[Array, np.float32]) -> Any:
    return gradient(*weights_and_goal)


def apply_gradient(change: Array) -> Any:
    _kept["x"] -= change
    return change[-1]
