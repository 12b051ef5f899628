"""Hashing strings into buckets, and crossing features."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence

import numpy as np

from zrt.framework.dtypes import INT64, STRING, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import check_indices, check_rank, scalar
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import read_sparse
from zrt.kernels.sparse.rows import places_of, sparse_layout, splits_of
from zrt.kernels.text.fingerprints import chain_fingerprints, fingerprint64, murmur64
from zrt.kernels.text.string_arrays import each, tensor_of

_UINT64: DType = np.dtype(np.uint64)
_MASK = (1 << 64) - 1

_CROSS_INPUTS = [
    "indices: N * int64",
    "values: list(sparse_types)",
    "shapes: N * int64",
    "dense_inputs: list(dense_types)",
]


def _buckets(value: Array, hash_of: Callable[[bytes], int], num_buckets: int) -> Array:
    if num_buckets < 1:
        raise InvalidArgumentError(f"Attr 'num_buckets' must be positive, not {num_buckets}.")
    # Categories repeat, and a look-up is much cheaper than a hash.
    buckets = {item: hash_of(item) % num_buckets for item in set(value.flat)}
    return each(buckets.__getitem__, value, INT64)


@kernel("StringToHashBucketFast", inputs=["input: string"], outputs=["output: int64"])
def string_to_hash_bucket_fast(value: Array, *, num_buckets: int) -> Array:
    return _buckets(value, fingerprint64, num_buckets)


@kernel("StringToHashBucket", inputs=["string_tensor: string"], outputs=["output: int64"])
def string_to_hash_bucket(value: Array, *, num_buckets: int) -> Array:
    return _buckets(value, murmur64, num_buckets)


@kernel("StringToHashBucketStrong", inputs=["input: string"], outputs=["output: int64"])
def string_to_hash_bucket_strong(value: Array, *, num_buckets: int, key: Sequence[int]) -> Array:
    from siphash24 import siphash24

    if len(key) != 2:
        raise InvalidArgumentError(f"Attr 'key' must hold 2 integers, not {len(key)}.")
    secret = struct.pack("<2Q", *(half & _MASK for half in key))
    return _buckets(
        value, lambda item: siphash24(item, key=secret).intdigest() & _MASK, num_buckets
    )


def _cross(
    indices: Sequence[Array],
    values: Sequence[Array],
    shapes: Sequence[Array],
    dense: Sequence[Array],
    convert: Callable[[Array], Array],
) -> tuple[Array, list[Array], Array]:
    """Every way to pick one value from each feature, row by row, as a sparse matrix a feature."""
    row_lengths = []
    for feature in zip(indices, values, shapes, strict=True):
        shape = read_sparse(*feature)
        if len(shape) != 2:
            raise InvalidArgumentError(f"Features must be matrices, but one has shape {shape}.")
        check_indices(feature[0][:, 0], shape[0])
        row_lengths.append(np.bincount(feature[0][:, 0], minlength=shape[0]))
    for matrix in dense:
        check_rank(matrix, 2, "dense_inputs")
        row_lengths.append(np.full(*matrix.shape))
    if len({lengths.size for lengths in row_lengths}) != 1:
        raise InvalidArgumentError("A cross needs one feature or more, all of one batch size.")
    totals = np.prod(row_lengths, axis=0)
    rows, choice = places_of(totals)
    picks = []
    for items, lengths in reversed(list(zip([*values, *dense], row_lengths, strict=True))):
        choice, place = np.divmod(choice, lengths[rows])
        picks.append(convert(items.ravel())[splits_of(lengths)[rows] + place])
    cross_indices, cross_shape = sparse_layout(totals)
    return cross_indices, picks[::-1], cross_shape


def _as_text(items: Array) -> Array:
    return items if items.dtype == STRING else each(b"%d".__mod__, items)


def _as_fingerprints(items: Array) -> Array:
    return each(fingerprint64, items, _UINT64) if items.dtype == STRING else items.astype(_UINT64)


@kernel(
    "SparseCrossV2",
    inputs=[*_CROSS_INPUTS, "sep: string"],
    outputs=["output_indices: int64", "output_values: string", "output_shape: int64"],
)
def sparse_cross_v2(
    indices: Sequence[Array],
    values: Sequence[Array],
    shapes: Sequence[Array],
    dense: Sequence[Array],
    sep: Array,
) -> tuple[Array, Array, Array]:
    cross_indices, picks, shape = _cross(indices, values, shapes, dense, _as_text)
    crosses = map(scalar(sep, "sep").join, zip(*picks, strict=True))
    return cross_indices, tensor_of(crosses, picks[0].shape), shape


@kernel(
    "SparseCross",
    inputs=_CROSS_INPUTS,
    outputs=["output_indices: int64", "output_values: out_type", "output_shape: int64"],
)
def sparse_cross(
    indices: Sequence[Array],
    values: Sequence[Array],
    shapes: Sequence[Array],
    dense: Sequence[Array],
    *,
    num_buckets: int,
    hash_key: int,
    out_type: DType,
) -> tuple[Array, Array, Array]:
    if out_type == STRING:
        return sparse_cross_v2(indices, values, shapes, dense, np.array(b"_X_", STRING))
    cross_indices, picks, shape = _cross(indices, values, shapes, dense, _as_fingerprints)
    seed = np.full(picks[0].shape, hash_key & _MASK, _UINT64)
    hashes = functools.reduce(chain_fingerprints, picks, seed)
    return cross_indices, (hashes % (num_buckets or _MASK >> 1)).astype(INT64), shape
