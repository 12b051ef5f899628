"""Attr values, between protos and the plain Python values of the IR."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from zrt.framework import dtypes, tensor_proto
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Attrs, FunctionRef
from zrt.framework.shapes import ANY_SHAPE, UNKNOWN_SIZE, Shape
from zrt.proto import graph_pb2


def text_of(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def bytes_of(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def shape_from_proto(proto: graph_pb2.TensorShapeProto) -> Shape:
    if proto.unknown_rank:
        return ANY_SHAPE
    return Shape(tuple(max(dim.size, UNKNOWN_SIZE) for dim in proto.dim))


def shape_to_proto(shape: Shape) -> graph_pb2.TensorShapeProto:
    proto = graph_pb2.TensorShapeProto(unknown_rank=shape.dims is None)
    for size in shape.dims or ():
        proto.dim.add(size=size)
    return proto


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": text_of,
    "i": int,
    "f": float,
    "b": bool,
    "type": dtypes.from_enum,
    "shape": shape_from_proto,
    "tensor": tensor_proto.to_array,
}


def from_proto(
    proto: graph_pb2.AttrValue, refer: Callable[[graph_pb2.NameAttrList], FunctionRef]
) -> Any:
    """The value of an attr. `refer` resolves the functions that it names."""
    kind = proto.WhichOneof("value")
    if kind in _DECODERS:
        return _DECODERS[kind](getattr(proto, kind))
    if kind == "func":
        return refer(proto.func)
    if kind == "placeholder":
        raise InvalidArgumentError(f"Attr placeholder ${proto.placeholder} has no value.")
    for field, items in proto.list.ListFields():
        return tuple(map(_DECODERS.get(field.name, refer), items))
    return ()


def to_proto(value: Any) -> graph_pb2.AttrValue:
    if not isinstance(value, tuple):
        return graph_pb2.AttrValue(**dict([_encode(value)]))
    fields: dict[str, Any] = {}
    for name, item in map(_encode, value):
        fields.setdefault(name, []).append(item)
    return graph_pb2.AttrValue(list=graph_pb2.AttrValue.ListValue(**fields))


def _encode(value: Any) -> tuple[str, Any]:
    match value:
        case bool():
            return "b", value
        case int():
            return "i", value
        case float():
            return "f", value
        case str():
            return "s", bytes_of(value)
        case np.dtype():
            return "type", dtypes.to_enum(value)
        case Shape():
            return "shape", shape_to_proto(value)
        case np.ndarray():
            return "tensor", tensor_proto.from_array(value)
        case FunctionRef():
            return "func", graph_pb2.NameAttrList(name=value.name)
    raise InvalidArgumentError(f"{value!r} cannot be the value of an attr.")


def key_of(attrs: Attrs) -> Hashable:
    """Equal for attrs with the same values. 0.0 differs from -0.0, and NaN equals NaN."""
    return frozenset([(name, _value_key(value)) for name, value in attrs.items()])


def _value_key(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_value_key, value))
    if isinstance(value, np.ndarray):
        content = tuple(value.flat) if value.dtype == dtypes.STRING else value.tobytes()
        return value.dtype, value.shape, content
    return (float, value.hex()) if isinstance(value, float) else value
