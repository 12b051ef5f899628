"""Running an elementwise function over large arrays in pieces that fit the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.kernels import parallel

BLOCK_BYTES = 1 << 18
_BLOCKS_PER_SHARE = 2


def block_indices(shape: Sequence[int], elements: int) -> list[tuple[Any, ...]]:
    """Indices that cut a non-empty shape into runs of at most `elements`, whatever the strides."""
    axis, inner = len(shape) - 1, 1
    while axis > 0 and inner * shape[axis] <= elements:
        inner *= shape[axis]
        axis -= 1
    step = elements // inner
    return [
        (*outer, slice(start, start + step))
        for outer in np.ndindex(*shape[:axis])
        for start in range(0, shape[axis], step)
    ]


def map_blocks(function: Callable[..., object], *arrays: Array) -> None:
    """Call `function` on matching blocks of arrays of one shape. It writes its own results."""
    first = arrays[0]
    if first.nbytes <= BLOCK_BYTES:
        function(*arrays)
        return
    indices = block_indices(first.shape, BLOCK_BYTES // first.itemsize)

    def run(share: slice) -> None:
        for index in indices[share]:
            function(*[array[index] for array in arrays])

    parallel.for_each(run, parallel.shares(len(indices), _BLOCKS_PER_SHARE))
