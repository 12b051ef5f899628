"""Converting between the ways of saying which row each value of a flat vector is in."""

from __future__ import annotations

import numpy as np

from zrt.framework.dtypes import INT64, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import check_rank


def splits_of(lengths: Array, dtype: DType = INT64) -> Array:
    """Where each row starts, and where the last ends."""
    splits = np.zeros(lengths.size + 1, dtype)
    lengths.cumsum(out=splits[1:])
    return splits


def lengths_of(splits: Array, total: int, name: str) -> Array:
    """The length of each row, where `splits` must share out `total` values."""
    check_rank(splits, 1, name)
    lengths = np.diff(splits)
    if not splits.size or splits[0] != 0 or splits[-1] != total or (splits[1:] < splits[:-1]).any():
        raise InvalidArgumentError(f"{name} must rise from 0 to {total}, but is {splits}.")
    return lengths


def places_of(lengths: Array) -> tuple[Array, Array]:
    """The row of each value, and its place in that row."""
    rows = np.arange(lengths.size).repeat(lengths)
    return rows, np.arange(rows.size) - splits_of(lengths)[rows]


def sparse_layout(lengths: Array) -> tuple[Array, Array]:
    """The indices and the shape of the sparse matrix that has these rows, packed to the left."""
    shape = np.array([lengths.size, lengths.max(initial=0)], INT64)
    return np.stack(places_of(lengths), axis=1), shape
