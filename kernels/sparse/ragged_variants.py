"""Ragged tensors as `variant` values, which is how a loop maps over their rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import INT64, VARIANT, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.boxing import array_of, items_of
from zrt.kernels.indexing import blank, check_least_rank
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.ragged import nested_lengths_of
from zrt.kernels.sparse.rows import splits_of
from zrt.kernels.state.elements import check_element_dtype
from zrt.kernels.state.variants import Variant, expect


class Ragged(Variant):
    __slots__ = ("nested_splits", "values")

    def __init__(self, nested_splits: Sequence[Array], values: Array) -> None:
        self.nested_splits = nested_splits
        self.values = values

    def map(self, function: Callable[[Any], Any]) -> Ragged:
        return Ragged([splits.copy() for splits in self.nested_splits], function(self.values))

    def rows(self, start: int, stop: int) -> Ragged:
        kept = []
        for splits in self.nested_splits:
            kept.append(splits[start : stop + 1] - splits[start])
            start, stop = splits[start], splits[stop]
        return Ragged(kept, self.values[start:stop])


@kernel(
    "RaggedTensorToVariant",
    inputs=["rt_nested_splits: RAGGED_RANK * Tsplits", "rt_dense_values: Tvalues"],
    outputs=["encoded_ragged: variant"],
)
def to_variant(
    nested_splits: Sequence[Array], values: Array, *, batched_input: bool, Tsplits: DType = INT64
) -> Ragged | Array:
    if nested_splits:
        nested_lengths_of(nested_splits, values)
    if not batched_input:
        return Ragged(nested_splits, values)
    if not nested_splits:
        check_least_rank(values, 1, "The values")
        return array_of((Ragged((), values[row, ...]) for row in range(len(values))), VARIANT)
    inner = Ragged(nested_splits[1:], values)
    bounds = itertools.pairwise(nested_splits[0].tolist())
    return array_of(itertools.starmap(inner.rows, bounds), VARIANT)


def _stack(rows: Sequence[Ragged], rank: int, dtype: DType, splits_dtype: DType) -> Ragged:
    """The rows, which have `rank` ragged axes, as one tensor that has one more."""
    if not rows:
        return Ragged([np.zeros(1, splits_dtype)] * (rank + 1), blank([0], dtype))
    values = np.concatenate([row.values for row in rows])
    counts = [len(row.nested_splits[0]) - 1 if rank else len(row.values) for row in rows]
    inner = (
        np.concatenate([np.diff(row.nested_splits[axis]) for row in rows]) for axis in range(rank)
    )
    return Ragged(
        [splits_of(lengths, splits_dtype) for lengths in (np.array(counts), *inner)], values
    )


@kernel(
    "RaggedTensorFromVariant",
    inputs=["encoded_ragged: variant"],
    outputs=["output_nested_splits: output_ragged_rank * Tsplits", "output_dense_values: Tvalues"],
)
def from_variant(
    encoded: Any,
    *,
    input_ragged_rank: int,
    output_ragged_rank: int,
    Tvalues: DType,
    Tsplits: DType = INT64,
) -> tuple[Sequence[Array], Array]:
    rank = output_ragged_rank - encoded.ndim
    parts = [expect(part, Ragged) for part in items_of(encoded)]
    if rank == -1 == input_ragged_rank and parts and not any(part.nested_splits for part in parts):
        check_element_dtype(parts[0].values.dtype, Tvalues)
        stacked = np.stack([part.values for part in parts])
        return [], stacked.reshape(encoded.shape + stacked.shape[1:])
    if rank < 0 or input_ragged_rank not in (-1, rank):
        raise InvalidArgumentError(
            "Attr 'output_ragged_rank' must be 'input_ragged_rank' plus the rank of the input."
        )
    for part in parts:
        check_element_dtype(part.values.dtype, Tvalues)
        if [splits.dtype for splits in part.nested_splits] != [Tsplits] * rank:
            raise InvalidArgumentError(
                f"Each element must have {rank} row splits of type {Tsplits}."
            )
    whole = _stack(parts, rank, Tvalues, Tsplits) if encoded.ndim else parts[0]
    outer = [
        np.arange(math.prod(encoded.shape[:axis]) + 1, dtype=Tsplits) * encoded.shape[axis]
        for axis in range(1, encoded.ndim)
    ]
    return [*outer, *whole.nested_splits], whole.values
