"""Calling any registered op by TensorFlow's names and dtype rules."""

from __future__ import annotations

import operator
import re
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from zrt.client.building import nodes, static
from zrt.client.building.state import on_behalf
from zrt.client.building.tensor import Symbolic, Tensor
from zrt.client.building.variables import Variable
from zrt.framework import dtypes
from zrt.framework.attrs import text_of
from zrt.framework.errors import InvalidArgumentError, suggest
from zrt.framework.ops import ArgDef, OpDef, group
from zrt.framework.shapes import Shape
from zrt.kernels.registry import OPS, RUNTIME_KEYWORDS

_ANNOTATION = re.compile(r"(?P<list>Sequence\[)?(?P<kind>\w+)")


def _text(value: Any) -> str:
    if not isinstance(value, str | bytes):
        raise TypeError(f"{value!r} is not a string")
    return text_of(value) if isinstance(value, bytes) else value


def _flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{value!r} is not a bool")
    return bool(value)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "int": operator.index,
    "float": float,
    "bool": _flag,
    "str": _text,
    "DType": dtypes.as_dtype,
    "Shape": lambda value: Shape.of(static.parse(value)),
    "Array": lambda value: nodes.strict_array(value, None),
}


def attr_annotations(op: OpDef) -> dict[str, str]:
    """The type of each attr that the op's signature or its kernel names."""
    found = {"shape": "Shape"} if op.name.startswith("Placeholder") else {}
    for arg in (*op.inputs, *op.outputs):
        if arg.fixed_type is None:
            found[arg.type_attr] = "Sequence[DType]" if arg.is_mixed_list else "DType"
        if arg.count_attr:
            found[arg.count_attr] = "int"
    keywords = set(op.keywords) - RUNTIME_KEYWORDS
    return found | {key: op.kernel.__annotations__[key] for key in keywords}


def convert_attrs(op: OpDef, given: Mapping[str, Any]) -> dict[str, Any]:
    """The attrs as the IR holds them. None stands for the default."""
    annotations = attr_annotations(op)
    attrs = {}
    for key, value in given.items():
        if key not in annotations:
            if key in _HINTS:
                continue
            known = [*(arg.name for arg in op.inputs), *annotations]
            raise InvalidArgumentError(
                f"There is no argument '{key}'.{suggest(key, known)} It takes: {', '.join(known)}."
            )
        if value is None:
            continue
        match = _ANNOTATION.match(annotations[key])
        assert match is not None
        convert = _CONVERTERS[match["kind"]]
        try:
            attrs[key] = tuple(map(convert, value)) if match["list"] else convert(value)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(
                f"Attr '{key}' must be {annotations[key]}: {error}"
            ) from None
    return attrs


# TensorFlow's attrs that cannot change a result here, and that kernels therefore do not declare.
_HINTS = frozenset(
    {
        *("Truncate", "allowed_devices", "debug_name", "grad_a", "grad_b", "grad_x", "grad_y"),
        *("sorted", "timeout_ms", "use_cudnn_on_gpu", "use_locking", "validate_indices"),
    }
)


def op_names() -> list[str]:
    return [name for name in OPS if not name.startswith("_")]


def function_for(op_name: str) -> Callable[..., Any]:
    if op_name not in OPS or op_name.startswith("_"):
        raise AttributeError(f"zrt has no op '{op_name}'.{suggest(op_name, op_names())}")
    op = OPS[op_name]

    def function(*args: Any, name: str | None = None, **arguments: Any) -> Any:
        if args:
            raise TypeError(f"Pass the arguments by keyword: {function.__doc__}")
        return _call(op, name, arguments)

    keywords = [*(arg.name for arg in op.inputs), *sorted(set(op.keywords) - RUNTIME_KEYWORDS)]
    function.__name__ = function.__qualname__ = op_name
    function.__doc__ = f"{op_name}({', '.join(f'{keyword}=' for keyword in keywords)})"
    return function


def _call(op: OpDef, name: str | None, arguments: dict[str, Any]) -> Any:
    """Add a node. It gives its output, a tuple of several, or the operation if it has none."""

    def build() -> Any:
        if missing := [arg.name for arg in op.inputs if arg.name not in arguments]:
            raise InvalidArgumentError(f"Input '{missing[0]}' is missing.")
        values = {arg: _listed(arg, arguments.pop(arg.name)) for arg in op.inputs}
        if op.name == "Const" and arguments.get("dtype") is not None:
            dtype = dtypes.as_dtype(arguments["dtype"])
            arguments["value"] = nodes.strict_array(arguments.get("value"), dtype)
        attrs = convert_attrs(op, arguments)
        inputs = _inputs(values, attrs)
        required = set(op.keywords) - RUNTIME_KEYWORDS - op.defaults.keys()
        if absent := required - attrs.keys():
            raise InvalidArgumentError(f"Attr '{min(absent)}' is missing.")
        operation = nodes.add_node(op.name, inputs, attrs, name)
        for tensor in operation.outputs:
            tensor._dims = (
                inputs[0]._dims if op.name == "Identity" else static.declared(operation._node)
            )
        outputs = group(op.outputs, operation._node.attrs, operation.outputs)
        if len(outputs) < 2:
            return outputs[0] if outputs else operation
        return namedtuple(op.name, [arg.name for arg in op.outputs], rename=True)(*outputs)

    return on_behalf(f"raw_ops.{op.name}", nodes.graph_of(*arguments.values()), build)


def _listed(arg: ArgDef, value: Any) -> list[Any]:
    if not arg.is_list:
        return [value]
    if not isinstance(value, list | tuple):
        raise InvalidArgumentError(f"Input '{arg.name}' must be a list.")
    return list(value)


def _inputs(values: Mapping[ArgDef, list[Any]], attrs: dict[str, Any]) -> list[Tensor]:
    """Tensors for the inputs, whose dtypes and numbers are entered in `attrs`."""
    # Tensors settle a shared dtype first, then arrays; Python numbers follow them.
    shared = [
        (a, v) for a in values if a.fixed_type is None and not a.is_mixed_list for v in values[a]
    ]
    for arg, value in sorted(shared, key=lambda pair: not isinstance(pair[1], Symbolic)):
        has_type = getattr(value, "dtype", dtypes.INVALID) != dtypes.INVALID
        if has_type and not nodes.is_python_data(value):
            attrs.setdefault(arg.type_attr, dtypes.as_dtype(value.dtype))
    inputs: list[Tensor] = []
    for arg, items in values.items():
        if arg.count_attr:
            attrs.setdefault(arg.count_attr, len(items))
        try:
            if arg.is_mixed_list:
                types = attrs.get(arg.type_attr, [None] * len(items))
                tensors = [nodes.strict_tensor(*pair) for pair in zip(items, types, strict=True)]
                attrs[arg.type_attr] = tuple(tensor.dtype for tensor in tensors)
                inputs += tensors
                continue
            for item in items:
                if arg.fixed_type is not None:
                    inputs.append(_handle_or_tensor(item, arg.fixed_type))
                else:
                    inputs.append(nodes.strict_tensor(item, attrs.get(arg.type_attr)))
                    attrs.setdefault(arg.type_attr, inputs[-1].dtype)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"Input '{arg.name}': {error.message}") from None
    return inputs


def _handle_or_tensor(value: Any, dtype: dtypes.DType) -> Tensor:
    if dtype == dtypes.RESOURCE and isinstance(value, Variable):
        return value.handle
    return nodes.strict_tensor(value, dtype)
