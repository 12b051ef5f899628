"""A sparse tensor as three strings or variants, so that queues and datasets can batch it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from zrt.framework import tensor_proto, varint
from zrt.framework.dtypes import INT64, STRING, VARIANT, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.boxing import array_of, items_of
from zrt.kernels.indexing import check_rank, shape_of
from zrt.kernels.math.precision import require
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import check_order, flat_positions, indices_at, read_in_bounds
from zrt.kernels.sparse.rows import splits_of
from zrt.kernels.state.elements import check_element_dtype
from zrt.kernels.state.variants import Variant, expect
from zrt.kernels.text.decoding import parse_tensor

_SPARSE = ["sparse_indices: int64", "sparse_values: T", "sparse_shape: int64"]
_SERIALIZED = ["serialized_sparse: out_type"]
_RESTORED = ["sparse_indices: int64", "sparse_values: dtype", "sparse_shape: int64"]
_PARTS = 3


@dataclass(frozen=True, slots=True, eq=False)
class WrappedTensor(Variant):
    value: Array

    def map(self, function: Callable[[Any], Any]) -> WrappedTensor:
        return WrappedTensor(function(self.value))


def _serialized(value: Array) -> bytes:
    proto = tensor_proto.from_array(value)
    if items := list(proto.string_val):  # here TensorFlow writes the lengths, then the strings
        proto.ClearField("string_val")
        proto.tensor_content = b"".join([*(varint.encode(len(item)) for item in items), *items])
    return proto.SerializeToString()


def _packed(parts: Iterable[Array], dtype: DType) -> Array:
    require(dtype, {STRING, VARIANT})
    if dtype == VARIANT:
        return array_of(map(WrappedTensor, parts), VARIANT)
    return np.fromiter(map(_serialized, parts), STRING)


def _unpacked(serialized: Array, dtype: DType) -> Iterable[Array]:
    types = itertools.cycle([INT64, dtype, INT64])
    if serialized.dtype == STRING:
        for text, part_type in zip(serialized.flat, types, strict=False):
            yield parse_tensor(np.array(text, STRING), out_type=part_type)
        return
    for item, part_type in zip(items_of(serialized), types, strict=False):
        check_element_dtype(expect(item, WrappedTensor).value.dtype, part_type)
        yield item.value


@kernel("SerializeSparse", inputs=_SPARSE, outputs=_SERIALIZED)
def serialize(indices: Array, values: Array, shape: Array, *, out_type: DType = STRING) -> Array:
    check_rank(indices, 2, "sparse_indices")
    check_rank(values, 1, "sparse_values")
    check_rank(shape, 1, "sparse_shape")
    return _packed([indices, values, shape], out_type)


@kernel("SerializeManySparse", inputs=_SPARSE, outputs=_SERIALIZED)
def serialize_rows(
    indices: Array, values: Array, shape: Array, *, out_type: DType = STRING
) -> Array:
    dims = read_in_bounds(indices, values, shape)
    if len(dims) < 2:
        raise InvalidArgumentError(f"The input must have rank 2 or more, not shape {list(dims)}.")
    rows = indices[:, 0]
    check_order(indices, flat_positions(indices, dims))
    bounds = itertools.pairwise(splits_of(np.bincount(rows, minlength=dims[0])).tolist())
    parts = (part for a, b in bounds for part in (indices[a:b, 1:], values[a:b], shape[1:]))
    return _packed(parts, out_type).reshape(dims[0], _PARTS)


@kernel("DeserializeSparse", inputs=["serialized_sparse: Tserialized"], outputs=_RESTORED)
def deserialize(serialized: Array, *, dtype: DType) -> tuple[Array, Array, Array]:
    """The leading axes of `serialized` become the sparse tensor's."""
    if serialized.shape[-1:] != (_PARTS,) or not serialized.size:
        raise InvalidArgumentError(
            f"The input must hold one or more rows of {_PARTS}, but has {shape_of(serialized)}."
        )
    parts = list(_unpacked(serialized, dtype))
    indices, values, shapes = (parts[first::_PARTS] for first in range(_PARTS))
    for each, items, shape in zip(indices, values, shapes, strict=True):
        if items.ndim != 1 or shape.ndim != 1 or each.shape != (len(items), len(shapes[0])):
            raise InvalidArgumentError("The inputs are not sparse tensors of one rank.")
    outer = serialized.shape[:-1]
    owners = indices_at(np.arange(len(values)).repeat(list(map(len, values))), outer)
    shape = np.concatenate([np.array(outer, INT64), np.max(shapes, axis=0)])
    return np.hstack([owners, np.concatenate(indices)]), np.concatenate(values), shape


@kernel("DeserializeManySparse", inputs=["serialized_sparse: string"], outputs=_RESTORED)
def deserialize_rows(serialized: Array, *, dtype: DType) -> tuple[Array, Array, Array]:
    return deserialize(serialized, dtype=dtype)
