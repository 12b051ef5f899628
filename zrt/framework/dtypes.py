"""Tensor element types. They are numpy dtypes; strings are `bytes` in object arrays."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from zrt.framework.errors import InvalidArgumentError, UnimplementedError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[tuple[Any, ...], DType]


def _marker(name: str, storage: type) -> DType:
    """A dtype that equals no other, for a type that numpy lacks."""
    return np.dtype([(name, storage)])


BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
STRING: DType = np.dtype(object)
RESOURCE = _marker("resource", object)
VARIANT = _marker("variant", object)
OBJECT = _marker("object", object)  # one Python value of any type
Object = OBJECT  # its public name
INVALID = _marker("invalid", object)

_BY_ENUM: dict[int, DType] = {
    0: INVALID,
    1: FLOAT32,
    2: FLOAT64,
    3: INT32,
    4: np.dtype(np.uint8),
    5: np.dtype(np.int16),
    6: np.dtype(np.int8),
    7: STRING,
    8: COMPLEX64,
    9: INT64,
    10: BOOL,
    11: _marker("qint8", np.int8),
    12: _marker("quint8", np.uint8),
    13: _marker("qint32", np.int32),
    14: BFLOAT16,
    15: _marker("qint16", np.int16),
    16: _marker("quint16", np.uint16),
    17: np.dtype(np.uint16),
    18: COMPLEX128,
    19: FLOAT16,
    20: RESOURCE,
    21: VARIANT,
    22: np.dtype(np.uint32),
    23: np.dtype(np.uint64),
    99: OBJECT,  # zrt's own. TensorFlow counts up from 0, and its refs from 101
}
_TO_ENUM = {dtype: number for number, dtype in _BY_ENUM.items()}
_REF_OFFSET = 100


def name_of(dtype: DType) -> str:
    if dtype.names:
        return dtype.names[0]
    return "string" if dtype == STRING else dtype.name


BY_NAME = {name_of(dtype): dtype for dtype in _TO_ENUM}


def from_enum(number: int) -> DType:
    """The dtype of a `DataType` number. A ref type gives the type that it refers to."""
    try:
        return _BY_ENUM[number - _REF_OFFSET if number > _REF_OFFSET else number]
    except KeyError:
        raise UnimplementedError(f"DataType {number} is not supported.") from None


def to_enum(dtype: DType) -> int:
    return _TO_ENUM[dtype]


def as_dtype(spec: Any) -> DType:
    """The dtype meant by a numpy dtype or type, a name, or one of TensorFlow's dtypes."""
    if hasattr(spec, "as_datatype_enum"):
        return from_enum(spec.as_datatype_enum)
    # The name "object" is numpy's, for the dtype that strings have.
    if isinstance(spec, str) and spec in BY_NAME and spec != "object":
        return BY_NAME[spec]
    try:
        dtype: DType = np.dtype(spec)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"{spec!r} is not a dtype.") from None
    if dtype.kind in "SUT":
        return STRING
    native = dtype.newbyteorder("=")
    if native not in _TO_ENUM:
        raise InvalidArgumentError(f"Tensors cannot have dtype {dtype}.")
    return _BY_ENUM[_TO_ENUM[native]]


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_opaque(dtype: DType) -> bool:
    """Whether values of this type are Python objects on a worker, rather than arrays."""
    return dtype in (RESOURCE, VARIANT, OBJECT)


def is_dtype(value: object) -> bool:
    return isinstance(value, np.dtype)
