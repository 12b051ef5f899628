"""Conversion between arrays and `TensorProto`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from zrt.framework import dtypes, varint
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import (
    InvalidArgumentError,
    ResourceExhaustedError,
    UnimplementedError,
)
from zrt.proto.graph_pb2 import DataType, TensorProto, TensorShapeProto

MAX_RANK = 64
# No proto can spell out more than this, so nor may it imply more by repeating its last value.
MAX_BYTES = 2**31 - 1
# One repeated value takes no memory until it is used, so it may stand for more.
MAX_SPLAT_BYTES = 2**35

# The field that lists a dtype's values, and their type there. Other dtypes use `int_val`.
_VALUE_FIELDS: dict[DType, tuple[str, type]] = {
    dtypes.STRING: ("string_val", object),
    dtypes.FLOAT32: ("float_val", np.float32),
    dtypes.FLOAT64: ("double_val", np.float64),
    dtypes.INT64: ("int64_val", np.int64),
    np.dtype(np.uint32): ("uint32_val", np.uint32),
    np.dtype(np.uint64): ("uint64_val", np.uint64),
    dtypes.BOOL: ("bool_val", np.bool_),
    dtypes.FLOAT16: ("half_val", np.int32),
    dtypes.BFLOAT16: ("half_val", np.int32),
    dtypes.COMPLEX64: ("scomplex_val", np.float32),
    dtypes.COMPLEX128: ("dcomplex_val", np.float64),
}


def to_array(proto: TensorProto) -> Array:
    """The tensor as a read-only array. One repeated value gives a broadcast view."""
    dtype = dtypes.from_enum(proto.dtype)
    if dtype is dtypes.INVALID:
        raise InvalidArgumentError("A tensor has no dtype.")
    if dtype.hasobject and dtypes.is_opaque(dtype):
        raise UnimplementedError(f"Constants of type {dtypes.name_of(dtype)} are not supported.")
    has_axes = proto.HasField("tensor_shape") and proto.tensor_shape.ByteSize()
    shape = full_shape(proto.tensor_shape) if has_axes else ()
    size = math.prod(shape)
    if size == 0:
        values = np.empty(0, dtype)
    elif content := proto.tensor_content:
        values = _from_content(content, dtype, shape)
    else:
        values = listed_values(proto, dtype)
        values = values[:size] if len(values) > size else values
    array = values.reshape(shape) if values.size == size else _repeat_last(values, shape)
    array.setflags(write=False)
    return array


def from_array(array: Array | np.generic) -> TensorProto:
    array = np.asarray(array)
    dtype = dtypes.as_dtype(array.dtype)
    if dtype != dtypes.STRING and dtype.hasobject:
        raise UnimplementedError(f"A {dtypes.name_of(dtype)} tensor cannot be serialized.")
    proto = TensorProto(
        dtype=cast(DataType, dtypes.to_enum(dtype)), tensor_shape=shape_proto(array.shape)
    )
    if dtype == dtypes.STRING:
        proto.string_val.extend(_as_bytes(item) for item in array.flat)
    elif array.nbytes > MAX_BYTES:
        raise ResourceExhaustedError(
            f"A tensor of {array.nbytes:,} bytes is past the 2 GiB that a constant can hold. "
            "Feed it to a placeholder instead."
        )
    else:
        proto.tensor_content = array.astype(dtype, copy=False).tobytes()
    return proto


def shape_proto(shape: Sequence[int]) -> TensorShapeProto:
    return TensorShapeProto(dim=[TensorShapeProto.Dim(size=size) for size in shape])


def full_shape(proto: TensorShapeProto) -> tuple[int, ...]:
    """The shape of a value: fully known, and one that numpy can represent."""
    if len(proto.dim) > MAX_RANK:
        raise InvalidArgumentError(f"A tensor has {len(proto.dim)} axes; the limit is {MAX_RANK}.")
    shape = tuple(dim.size for dim in proto.dim)
    if proto.unknown_rank or any(size < 0 for size in shape):
        raise InvalidArgumentError(f"A tensor's shape must be fully known, not {list(shape)}.")
    # numpy counts the bytes of the nonzero axes even when the array is empty.
    if math.prod(size or 1 for size in shape) * dtypes.COMPLEX128.itemsize >= 2**63:
        raise InvalidArgumentError(f"Shape {list(shape)} has too many elements.")
    return shape


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes):
        return bytes(item)
    raise InvalidArgumentError(f"A string tensor holds bytes or str, not {type(item).__name__}.")


def _from_content(content: bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
    size = math.prod(shape)
    if dtype == dtypes.STRING:
        return _strings_from_content(content, size)
    if len(content) != size * dtype.itemsize:
        raise InvalidArgumentError(
            f"A {dtypes.name_of(dtype)} tensor of shape {list(shape)} takes "
            f"{size * dtype.itemsize} bytes, but its tensor_content has {len(content)}."
        )
    if dtype == dtypes.BOOL:
        return np.frombuffer(content, np.uint8).astype(dtype)
    return np.frombuffer(content, dtype)


def _strings_from_content(content: bytes, size: int) -> Array:
    try:
        lengths, start = varint.read_many(content, 0, size)
    except ValueError as error:
        raise InvalidArgumentError(f"A string tensor's lengths are malformed: {error}.") from None
    if start + sum(lengths) != len(content):
        raise InvalidArgumentError("A string tensor's lengths do not add up to its content.")
    return split_strings(content, start, lengths)


def split_strings(content: bytes, start: int, lengths: Sequence[int]) -> Array:
    """A vector of the strings that lie end to end from `start`."""
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=start))
    return np.fromiter((content[begin:end] for begin, end in bounds), object, len(lengths))


def listed_values(proto: TensorProto, dtype: DType) -> Array:
    """The values that the proto spells out one by one, as a vector."""
    field, stored_as = _VALUE_FIELDS.get(dtype, ("int_val", np.int32))
    listed = getattr(proto, field)
    values: Array = np.fromiter(listed, stored_as, len(listed))
    if values.dtype is dtype:
        return values
    if field == "int_val":
        return values.astype(f"i{dtype.itemsize}").view(dtype)
    if field == "half_val":
        return values.astype(np.uint16).view(dtype)
    if dtype.kind == "c" and values.size % 2:
        raise InvalidArgumentError("A complex tensor lists a real part with no imaginary part.")
    return values.view(dtype)


def _repeat_last(values: Array, shape: tuple[int, ...]) -> Array:
    dtype, size = values.dtype, math.prod(shape)
    limit = MAX_BYTES if values.size > 1 else MAX_SPLAT_BYTES
    if size * dtype.itemsize > limit:
        raise ResourceExhaustedError(
            f"A {dtypes.name_of(dtype)} constant of shape {list(shape)} would take "
            f"{size * dtype.itemsize:,} bytes; the limit is {limit:,}. Use Fill, or feed it."
        )
    if values.size == 0:
        values = np.array([b""], object) if dtype == dtypes.STRING else np.zeros(1, dtype)
    last = np.broadcast_to(values[-1:].reshape(()), shape)
    if values.size == 1:
        return last
    padded = last.copy()
    padded.reshape(-1)[: values.size] = values
    return padded
