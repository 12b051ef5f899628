"""Building string tensors, which are object arrays of `bytes`, and mapping over them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import INT64, STRING, Array, DType


def tensor_of(items: Iterable[Any], shape: Sequence[int], dtype: DType = STRING) -> Array:
    return np.fromiter(items, dtype, math.prod(shape)).reshape(shape)


def each(function: Callable[[Any], Any], value: Array, dtype: DType = STRING) -> Array:
    return tensor_of(map(function, value.ravel().tolist()), value.shape, dtype)


def flatten_rows(rows: Sequence[Sequence[Any]], dtype: DType = STRING) -> tuple[Array, Array]:
    """The items of all the rows in one vector, and the length of each row."""
    lengths = np.fromiter(map(len, rows), INT64, len(rows))
    return tensor_of(itertools.chain.from_iterable(rows), [lengths.sum()], dtype), lengths
