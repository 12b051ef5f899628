"""Reading one named feature out of a batch of `Example` or `SequenceExample` messages."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from google.protobuf.message import DecodeError

from zrt.framework.dtypes import FLOAT32, INT64, STRING, Array, DType, name_of
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import UNKNOWN_SIZE, Shape
from zrt.kernels.indexing import blank, shape_of
from zrt.kernels.sparse.rows import places_of, sparse_layout, splits_of
from zrt.kernels.text.string_arrays import flatten_rows

if TYPE_CHECKING:
    from zrt.proto.example_pb2 import Example, Feature, FeatureList, SequenceExample

Record = TypeVar("Record", "Example", "SequenceExample")
Features: TypeAlias = "Sequence[Mapping[str, Feature]]"  # one map an example
FeatureLists: TypeAlias = "Sequence[Mapping[str, FeatureList]]"

_FIELDS = {STRING: "bytes_list", FLOAT32: "float_list", INT64: "int64_list"}


def parse_records(kind: type[Record], serialized: Array) -> list[Record]:
    if serialized.ndim > 1:
        raise InvalidArgumentError(
            f"serialized must be a scalar or a vector, but has {shape_of(serialized)}."
        )
    records: list[Record] = []
    try:
        for item in serialized.flat:
            records.append(kind.FromString(item))
    except DecodeError:
        raise InvalidArgumentError(
            f"Input {len(records)} is not a serialized {kind.__name__}: {item!r:.80}."
        ) from None
    return records


def _values(feature: Feature | None, key: str, dtype: DType) -> Sequence[Any] | None:
    """A feature with no list at all counts as missing, unlike one with an empty list."""
    field = feature.WhichOneof("kind") if feature is not None else None
    if field is None:
        return None
    if field != _FIELDS.get(dtype):
        raise InvalidArgumentError(f"Feature {key!r} is a {field}, but {name_of(dtype)} is needed.")
    values: Sequence[Any] = getattr(feature, field).value[:]
    return values


def _rows(features: Sequence[Feature | None], key: str, dtype: DType) -> tuple[Array, Array]:
    return flatten_rows([_values(feature, key, dtype) or () for feature in features], dtype)


def _flat_feature(batch: Features, key: str, dtype: DType) -> tuple[Array, Array]:
    """All the values, and how many each example has."""
    return _rows([features.get(key) for features in batch], key, dtype)


def ragged_feature(
    batch: Features, key: str, dtype: DType, split_type: DType
) -> tuple[Array, Array]:
    values, lengths = _flat_feature(batch, key, dtype)
    return values, splits_of(lengths, split_type)


def sparse_feature(batch: Features, key: str, dtype: DType) -> tuple[Array, Array, Array]:
    values, lengths = _flat_feature(batch, key, dtype)
    indices, shape = sparse_layout(lengths)
    return indices, values, shape


def _known_sizes(key: str, dims: tuple[int, ...] | None) -> tuple[int, ...]:
    if dims is None or UNKNOWN_SIZE in dims:
        raise InvalidArgumentError(
            f"The shape of feature {key!r} must be known, not {Shape(dims)}."
        )
    return dims


def _stack(values: Array, lengths: Array, key: str, dims: tuple[int, ...]) -> Array:
    wrong = lengths[lengths != math.prod(dims)]
    if wrong.size:
        raise InvalidArgumentError(
            f"Feature {key!r} has {wrong[0]} values, which do not make shape {list(dims)}."
        )
    return values.reshape(lengths.size, *dims)


def _pad(steps: Array, lengths: Array, fill: Array) -> Array:
    padded = np.full((lengths.size, lengths.max(initial=0), *steps.shape[1:]), fill)
    padded[places_of(lengths)] = steps
    return padded


def _padded_feature(batch: Features, key: str, dims: tuple[int, ...], fill: Array) -> Array:
    if fill.size != 1:
        raise InvalidArgumentError(f"Feature {key!r} needs one value to pad with, not {fill.size}.")
    values, lengths = _flat_feature(batch, key, fill.dtype)
    counts, spare = np.divmod(lengths, math.prod(dims))
    if spare.any():
        raise InvalidArgumentError(
            f"Feature {key!r} has {lengths[spare.argmax()]} values, which do not make whole "
            f"steps of shape {list(dims)}."
        )
    return _pad(values.reshape(counts.sum(), *dims), counts, fill.reshape(()))


def dense_feature(batch: Features, key: str, shape: Shape, default: Array) -> Array:
    """If the first size is unknown, `default` pads; otherwise it stands for a missing feature."""
    if shape.dims and shape.dims[0] == UNKNOWN_SIZE:
        return _padded_feature(batch, key, _known_sizes(key, shape.dims[1:]), default)
    dims = _known_sizes(key, shape.dims)
    if default.size and default.shape != dims:
        raise InvalidArgumentError(
            f"Feature {key!r} has shape {shape}, but its default has {shape_of(default)}."
        )
    dtype, fallback = default.dtype, default.ravel().tolist()
    rows = [_values(features.get(key), key, dtype) for features in batch]
    if not fallback and None in rows:
        raise InvalidArgumentError(
            f"Feature {key!r} is required, but example {rows.index(None)} lacks it."
        )
    values, lengths = flatten_rows([fallback if row is None else row for row in rows], dtype)
    return _stack(values, lengths, key, dims)


def _flat_feature_list(batch: FeatureLists, key: str, dtype: DType) -> tuple[Array, Array, Array]:
    """All the values, how many steps each example has, and how many values each step has."""
    sequences = [lists[key].feature if key in lists else () for lists in batch]
    values, lengths = _rows([step for steps in sequences for step in steps], key, dtype)
    return values, np.array([len(steps) for steps in sequences], INT64), lengths


def ragged_feature_list(
    batch: FeatureLists, key: str, dtype: DType, split_type: DType
) -> tuple[Array, Array, Array]:
    values, steps, lengths = _flat_feature_list(batch, key, dtype)
    return values, splits_of(steps, split_type), splits_of(lengths, split_type)


def sparse_feature_list(batch: FeatureLists, key: str, dtype: DType) -> tuple[Array, Array, Array]:
    values, steps, lengths = _flat_feature_list(batch, key, dtype)
    outer, outer_shape = sparse_layout(steps)
    rows, places = places_of(lengths)
    shape = np.append(outer_shape, lengths.max(initial=0))
    return np.column_stack([outer[rows], places]), values, shape


def dense_feature_list(
    batch: FeatureLists, key: str, dtype: DType, shape: Shape, may_be_missing: bool
) -> tuple[Array, Array]:
    """The steps of each example, padded, and how many it has."""
    if not may_be_missing and not all(key in lists for lists in batch):
        raise InvalidArgumentError(f"Feature list {key!r} is required, but an example lacks it.")
    values, steps, lengths = _flat_feature_list(batch, key, dtype)
    stacked = _stack(values, lengths, key, _known_sizes(key, shape.dims))
    return _pad(stacked, steps, blank((), dtype)), steps
