"""Parsing a dataset's batches of Examples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import STRING, VARIANT, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import Shape
from zrt.kernels.context import Context
from zrt.kernels.data.dataset import INPUT, Dataset, as_dataset, kept
from zrt.kernels.data.mapping import applied
from zrt.kernels.data.ops import pipeline_kernel
from zrt.kernels.sparse.ragged_variants import Ragged
from zrt.kernels.sparse.serialization import serialize
from zrt.kernels.text.example_parsing import parse_example_v2


@pipeline_kernel(
    "ParseExampleDataset",
    "ParseExampleDatasetV2",
    inputs=[INPUT, "num_parallel_calls: int64", "dense_defaults: list(Tdense)"],
)
def parse_examples(
    dataset: Dataset,
    calls: Array,
    dense_defaults: Sequence[Array],
    *,
    sparse_keys: Sequence[str],
    dense_keys: Sequence[str],
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[Shape],
    ragged_keys: Sequence[str] = (),
    ragged_value_types: Sequence[DType] = (),
    ragged_split_types: Sequence[DType] = (),
    context: Context,
) -> Dataset:
    """An element has one component for each feature, in the order of their keys."""
    defaults = kept(dense_defaults, context)
    keys = [list(map(bytes_of, kind)) for kind in (sparse_keys, dense_keys, ragged_keys)]
    sparse, dense, ragged = (np.array(kind, STRING) for kind in keys)

    def parse(_context: Context, element: Sequence[Any]) -> list[Any]:
        if len(element) != 1 or element[0].dtype != STRING:
            raise InvalidArgumentError("The elements must be vectors of serialized Examples.")
        indices, values, shapes, tensors, items, splits = parse_example_v2(
            element[0].ravel(),
            np.empty(0, STRING),
            sparse,
            dense,
            ragged,
            defaults,
            sparse_types=sparse_types,
            ragged_value_types=ragged_value_types,
            ragged_split_types=ragged_split_types,
            dense_shapes=dense_shapes,
        )
        features = [
            *(serialize(*x, out_type=VARIANT) for x in zip(indices, values, shapes, strict=True)),
            *tensors,
            *(Ragged([rows], flat) for rows, flat in zip(splits, items, strict=True)),
        ]
        by_key = dict(zip([*sparse, *dense, *ragged], features, strict=True))
        return [by_key[key] for key in sorted(by_key)]

    return applied(as_dataset(dataset), parse, calls)
