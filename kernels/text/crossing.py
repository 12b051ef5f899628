"""Feature crosses: row by row, every way to pick one value from each feature."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from zrt.framework.dtypes import INT64, STRING, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import check_indices, check_rank, length_in, scalar, vector
from zrt.kernels.math.precision import UINT64
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import read_sparse
from zrt.kernels.sparse.rows import lengths_of, places_of, sparse_layout, splits_of
from zrt.kernels.text.fingerprints import MASK, chain_fingerprints, fingerprint64
from zrt.kernels.text.hashing import keyed_hash
from zrt.kernels.text.string_arrays import each, tensor_of

Feature: TypeAlias = tuple[Array, Array]  # flat values, and the length of each row

_SEPARATOR = b"_X_"
_INPUTS = [
    "indices: N * int64",
    "values: list(sparse_types)",
    "shapes: N * int64",
    "dense_inputs: list(dense_types)",
]


def _sparse_feature(indices: Array, values: Array, shape: Array) -> Feature:
    dims = read_sparse(indices, values, shape)
    if len(dims) != 2:
        raise InvalidArgumentError(f"Features must be matrices, but one has shape {dims}.")
    check_indices(indices[:, 0], dims[0])
    return values, np.bincount(indices[:, 0], minlength=dims[0])


def _dense_feature(matrix: Array) -> Feature:
    check_rank(matrix, 2, "dense_inputs")
    return matrix.ravel(), np.full(*matrix.shape)


def _ragged_feature(values: Array, splits: Array) -> Feature:
    check_rank(values, 1, "ragged_values")
    return values, lengths_of(splits, values.size, "ragged_row_splits")


def _features(
    indices: Sequence[Array],
    values: Sequence[Array],
    shapes: Sequence[Array],
    dense: Sequence[Array],
) -> list[Feature]:
    sparse = zip(indices, values, shapes, strict=True)
    return [*(_sparse_feature(*parts) for parts in sparse), *map(_dense_feature, dense)]


def _cross(
    features: Sequence[Feature], convert: Callable[[Array], Array]
) -> tuple[list[Array], Array]:
    """What each feature gives to each cross, and the number of crosses in each row."""
    if len({lengths.size for _, lengths in features}) != 1:
        raise InvalidArgumentError("A cross needs one feature or more, all of one batch size.")
    totals = np.prod([lengths for _, lengths in features], axis=0)
    rows, choice = places_of(totals)
    picks = []
    for items, lengths in reversed(features):
        choice, place = np.divmod(choice, lengths[rows])
        picks.append(convert(items)[splits_of(lengths)[rows] + place])
    return picks[::-1], totals


def _as_text(items: Array) -> Array:
    return items if items.dtype == STRING else each(b"%d".__mod__, items)


def _as_fingerprints(items: Array) -> Array:
    return each(fingerprint64, items, UINT64) if items.dtype == STRING else items.astype(UINT64)


def _joined(features: Sequence[Feature], separator: bytes) -> Feature:
    picks, totals = _cross(features, _as_text)
    return tensor_of(map(separator.join, zip(*picks, strict=True)), picks[0].shape), totals


def _hashed(features: Sequence[Feature], num_buckets: int, hash_key: int | None) -> Feature:
    picks, totals = _cross(features, _as_fingerprints)
    if hash_key is not None:
        picks.insert(0, np.full(picks[0].shape, hash_key & MASK, UINT64))
    hashes = functools.reduce(chain_fingerprints, picks)
    return (hashes % (num_buckets or MASK >> 1)).astype(INT64), totals


def _crossed(features: Sequence[Feature], dtype: DType, num_buckets: int, hash_key: int) -> Feature:
    return (
        _joined(features, _SEPARATOR)
        if dtype == STRING
        else _hashed(features, num_buckets, hash_key)
    )


def _as_sparse(values: Array, lengths: Array) -> tuple[Array, Array, Array]:
    indices, shape = sparse_layout(lengths)
    return indices, values, shape


def _outputs(dtype: str) -> list[str]:
    return ["output_indices: int64", f"output_values: {dtype}", "output_shape: int64"]


@kernel("SparseCross", inputs=_INPUTS, outputs=_outputs("out_type"))
def sparse_cross(
    *operands: Sequence[Array], num_buckets: int, hash_key: int, out_type: DType
) -> tuple[Array, Array, Array]:
    return _as_sparse(*_crossed(_features(*operands), out_type, num_buckets, hash_key))


@kernel("SparseCrossV2", inputs=[*_INPUTS, "sep: string"], outputs=_outputs("string"))
def sparse_cross_v2(
    indices: Sequence[Array],
    values: Sequence[Array],
    shapes: Sequence[Array],
    dense: Sequence[Array],
    sep: Array,
) -> tuple[Array, Array, Array]:
    return _as_sparse(*_joined(_features(indices, values, shapes, dense), scalar(sep, "sep")))


@kernel(
    "SparseCrossHashed",
    inputs=[*_INPUTS, "num_buckets: int64", "strong_hash: bool", "salt: int64"],
    outputs=_outputs("int64"),
)
def sparse_cross_hashed(
    indices: Sequence[Array],
    values: Sequence[Array],
    shapes: Sequence[Array],
    dense: Sequence[Array],
    num_buckets: Array,
    strong_hash: Array,
    salt: Array,
) -> tuple[Array, Array, Array]:
    is_strong = scalar(strong_hash, "strong_hash")
    salted = keyed_hash(vector(salt, "salt"))
    hash_of = salted if is_strong else fingerprint64

    def hashes(items: Array) -> Array:
        if items.dtype != STRING:  # TensorFlow hashes only an integer's low four bytes
            items = items.astype("<u4").view("V4")
        return each(hash_of, items, UINT64)

    # It takes dense integers as they are, unless the hash is strong.
    dense = list(map(hashes, dense)) if is_strong else dense
    features = _features(indices, list(map(hashes, values)), shapes, dense)
    return _as_sparse(*_hashed(features, length_in(num_buckets, "num_buckets"), None))


@kernel(
    "RaggedCross",
    inputs=[
        "ragged_values: list(ragged_values_types)",
        "ragged_row_splits: list(ragged_splits_types)",
        "sparse_indices: Nsparse * int64",
        "sparse_values: list(sparse_values_types)",
        "sparse_shape: Nsparse * int64",
        "dense_inputs: list(dense_types)",
    ],
    outputs=["output_values: out_values_type", "output_row_splits: out_row_splits_type"],
)
def ragged_cross(
    ragged_values: Sequence[Array],
    splits: Sequence[Array],
    indices: Sequence[Array],
    values: Sequence[Array],
    shapes: Sequence[Array],
    dense: Sequence[Array],
    *,
    input_order: str,
    num_buckets: int,
    hash_key: int,
    out_values_type: DType,
    out_row_splits_type: DType,
) -> tuple[Array, Array]:
    kinds = "R" * len(splits) + "S" * len(values) + "D" * len(dense)
    if sorted(input_order) != sorted(kinds):
        raise InvalidArgumentError(
            f"Attr 'input_order' must be an ordering of {kinds!r}, not {input_order!r}."
        )
    waiting = {
        "R": (_ragged_feature(*parts) for parts in zip(ragged_values, splits, strict=True)),
        "S": iter(_features(indices, values, shapes, ())),
        "D": map(_dense_feature, dense),
    }
    features = [next(waiting[kind]) for kind in input_order]
    crosses, lengths = _crossed(features, out_values_type, num_buckets, hash_key)
    return crosses, splits_of(lengths, out_row_splits_type)
