"""Placeholders, constants, and grouping operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.analysis.graphdef.validate import check_name
from zrt.framework import dtypes
from zrt.framework.shapes import Shape
from zrt.graph import nodes, static
from zrt.graph.blocks import as_operation
from zrt.graph.graph import Operation, Tensor, current, setting, user_call


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor that each run feeds. None in `shape` is a size that may vary."""

    def build() -> Tensor:
        element_type = dtypes.as_dtype(dtype)
        dims = static.for_dtype(element_type, static.parse(shape))
        attrs = {"dtype": element_type, "shape": Shape.of(dims)}
        with setting(scope=None, controls=()):
            [tensor] = nodes.add_node("Placeholder", (), attrs, name).outputs
        tensor._dims = dims
        return tensor

    return user_call("zrt.placeholder", None, build)


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor that holds a copy of `value`. Python numbers become float32 or int32."""

    def build() -> Tensor:
        wanted = None if dtype is None else dtypes.as_dtype(dtype)
        if wanted is not None and not nodes.is_python_data(value):
            array = nodes.as_array(value, wanted)
        else:
            array = nodes.strict_array(value, wanted)
        if shape is not None:
            fills = array.size == 1
            array = nodes.as_array(np.broadcast_to(array.reshape(()), shape)) if fills else array
            array = array.reshape(shape)
        if current.controls:
            source = nodes.add_constant(array)
            [tensor] = nodes.add_node("Identity", [source], {}, name or "Const").outputs
            tensor._dims = array.shape
            return tensor
        if name is not None:
            check_name(name)
        return nodes.add_constant(array, name)

    return user_call("zrt.constant", None, build)


def group(*inputs: Any, name: str | None = None) -> Operation:
    """An operation that runs all of `inputs`, which may be nested in lists."""

    def build() -> Operation:
        pending = list(inputs)
        for item in pending:
            if isinstance(item, list | tuple):
                pending += item
        members = [as_operation(item) for item in pending if not isinstance(item, list | tuple)]
        with setting(controls=(*current.controls, *members)):
            return nodes.add_node("NoOp", (), {}, name or "group_deps")

    return user_call("zrt.group", nodes.graph_of(inputs), build)
