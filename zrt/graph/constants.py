"""Large constants are kept in shared memory, where the master and the workers read the one copy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zrt.framework import tensor_proto
from zrt.framework.dtypes import COMPLEX128, Array, DType
from zrt.framework.errors import OpError
from zrt.proto.graph_pb2 import GraphDef
from zrt.transport.shm import memory

_MIN_SPLIT_ELEMENTS = memory.SHARED_FROM_BYTES // COMPLEX128.itemsize
_MANY_NODES, _BYTES_A_NODE = 10_000, 512


def frozen_copy(array: Array, dtype: DType) -> Array:
    """A read-only copy in C order."""
    size = array.size * dtype.itemsize
    is_shared = size >= memory.SHARED_FROM_BYTES and not dtype.hasobject
    copy: Array = np.ndarray(
        array.shape, dtype, memory.current().arena.empty(size) if is_shared else None
    )
    np.copyto(copy, array, casting="unsafe")
    copy.setflags(write=False)
    return copy


def split_constants(graph_def: Any) -> tuple[Any, dict[str, Array]]:
    """The GraphDef without the values of its large dense constants, and those by node name."""
    count = len(graph_def.node)
    if count > _MANY_NODES and graph_def.ByteSize() < count * _BYTES_A_NODE:
        return graph_def, {}  # looking at each node would cost more than it could save
    constants = {
        node.name: value
        for node in graph_def.node
        if node.op == "Const" and "value" in node.attr
        if (value := _shared_value(node.attr["value"].tensor)) is not None
    }
    if not constants:
        return graph_def, {}
    rest = type(graph_def)(**{f.name: v for f, v in graph_def.ListFields() if f.name != "node"})
    for node in graph_def.node:
        if node.name in constants:
            fields = {field.name: value for field, value in node.ListFields()}
            fields["attr"] = {key: attr for key, attr in node.attr.items() if key != "value"}
            rest.node.add(**fields)
        else:
            rest.node.append(node)
    return rest, constants


def _shared_value(tensor: Any) -> Array | None:
    if math.prod(dim.size for dim in tensor.tensor_shape.dim) < _MIN_SPLIT_ELEMENTS:
        return None
    try:
        value = tensor_proto.to_array(tensor)
    except OpError:
        return None  # it stays in the proto, and importing says what is wrong
    # One repeated value is a broadcast view, and smaller as a proto.
    is_dense = value.flags.c_contiguous and not value.dtype.hasobject
    is_large = value.nbytes >= memory.SHARED_FROM_BYTES
    return frozen_copy(value, value.dtype) if is_dense and is_large else None


def restore_constants(graph_def: GraphDef, values: dict[str, Array]) -> None:
    """Put back what `split_constants` took out."""
    for node in graph_def.node if values else ():
        if node.name in values:
            node.attr["value"].tensor.CopyFrom(tensor_proto.from_array(values[node.name]))
