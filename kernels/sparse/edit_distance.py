"""Levenshtein distances between the innermost rows of two sparse tensors."""

from __future__ import annotations

import math

import numpy as np

from zrt.framework.dtypes import FLOAT32, Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import check_coordinates
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import flat_positions, read_sparse
from zrt.kernels.sparse.rows import splits_of


def _distance(first: Array, second: Array) -> int:
    shorter, longer = sorted((first, second), key=len)
    places = np.arange(len(longer) + 1)
    # Each cost is kept less its place, so that insertions are a running minimum.
    costs = np.zeros_like(places)
    for item in shorter:
        replaced = costs[:-1] - (longer == item)
        costs += 1
        np.minimum(costs[1:], replaced, out=costs[1:])
        np.minimum.accumulate(costs, out=costs)
    return int(costs[-1]) + len(longer)


@kernel(
    "EditDistance",
    inputs=[
        *("hypothesis_indices: int64", "hypothesis_values: T", "hypothesis_shape: int64"),
        *("truth_indices: int64", "truth_values: T", "truth_shape: int64"),
    ],
    outputs=["output: float32"],
)
def edit_distance(*operands: Array, normalize: bool = True) -> Array:
    sides = operands[:3], operands[3:]
    shapes = [read_sparse(*side) for side in sides]
    if not len(shapes[0]) == len(shapes[1]) >= 2:
        raise InvalidArgumentError(f"Shapes {shapes} must have one rank, of 2 or more.")
    outer = tuple(map(max, *shapes))[:-1]
    lengths = []
    for indices, _, _ in sides:
        check_coordinates(indices[:, :-1], outer)
        rows = flat_positions(indices[:, :-1], outer)
        if (rows[1:] < rows[:-1]).any():
            raise InvalidArgumentError("The rows are out of order. SparseReorder sorts indices.")
        lengths.append(np.bincount(rows, minlength=math.prod(outer)))
    distances = np.maximum(*lengths).astype(FLOAT32)  # which is right where either is empty
    starts = list(map(splits_of, lengths))
    for row in np.flatnonzero(np.minimum(*lengths)):
        pair = (side[1][at[row] : at[row + 1]] for side, at in zip(sides, starts, strict=True))
        distances[row] = _distance(*pair)
    if normalize:
        np.divide(distances, lengths[1], out=distances, where=distances > 0)
    result: Array = distances.reshape(outer)
    return result
