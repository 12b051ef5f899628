"""Hashing strings into buckets, and tensors into fingerprints."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

import numpy as np

from zrt.framework.dtypes import INT64, STRING, Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import check_least_rank, scalar
from zrt.kernels.math.precision import UINT64
from zrt.kernels.registry import kernel
from zrt.kernels.text.fingerprints import MASK, fingerprint64, murmur64
from zrt.kernels.text.string_arrays import each, tensor_of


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


def keyed_hash(key: Sequence[int]) -> Callable[[bytes], int]:
    from siphash24 import siphash24

    if len(key) != 2:
        raise InvalidArgumentError(f"The hash's key must hold 2 integers, not {len(key)}.")
    secret = struct.pack("<2Q", *(half & MASK for half in key))
    return lambda item: siphash24(item, key=secret).intdigest() & MASK


@kernel("StringToHashBucketStrong", inputs=["input: string"], outputs=["output: int64"])
def string_to_hash_bucket_strong(value: Array, *, num_buckets: int, key: Sequence[int]) -> Array:
    return _buckets(value, keyed_hash(key), num_buckets)


@kernel("Fingerprint", inputs=["data: T", "method: string"], outputs=["fingerprint: uint8"])
def fingerprint(data: Array, method: Array) -> Array:
    """Eight bytes for each row."""
    if scalar(method, "method") != b"farmhash64":
        raise InvalidArgumentError(f"method must be farmhash64, not {method.item()!r}.")
    check_least_rank(data, 1, "data")
    if data.dtype == STRING and data.size == len(data):
        rows = data.ravel().tolist()
    else:
        numbers = each(fingerprint64, data, UINT64) if data.dtype == STRING else data
        rows = [row.tobytes() for row in numbers]
    return tensor_of(map(fingerprint64, rows), [len(data), 1], UINT64).view(np.uint8)
