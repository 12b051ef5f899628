"""Calling any registered op by TensorFlow's names and dtype rules."""

from __future__ import annotations

import operator
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from zrt.framework import dtypes
from zrt.framework.attrs import text_of
from zrt.framework.errors import InvalidArgumentError, suggest
from zrt.framework.ops import ArgDef, OpDef, group
from zrt.framework.plain_arrays import check_plain_array
from zrt.framework.shapes import Shape
from zrt.graph import nodes, static
from zrt.graph.graph import Symbolic, Tensor, user_call
from zrt.graph.variables import Variable
from zrt.kernels.registry import OPS, RUNTIME_KEYWORDS


def _text(value: Any) -> str:
    if not isinstance(value, str | bytes):
        raise TypeError(f"{value!r} is not a string")
    return text_of(value) if isinstance(value, bytes) else value


def _flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{value!r} is not a bool")
    return bool(value)


def _function(_: Any) -> NoReturn:
    raise TypeError("it names a function of a graph file. Build such a graph with TensorFlow")


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "int": operator.index,
    "float": float,
    "bool": _flag,
    "str": _text,
    "DType": dtypes.as_dtype,
    "Shape": lambda value: Shape.of(static.parse(value)),
    "Array": lambda value: nodes.strict_array(value, None),
    "Function": _function,
}


# TensorFlow's attrs that no kernel declares: the runtime reads them, or they change no result.
_UNDECLARED = {
    "shape": "Shape",
    "max_load_factor": "float",
    "allowed_devices": "Sequence[str]",
    **dict.fromkeys(["initial_num_buckets", "parallel_iterations", "preferred_shard"], "int"),
    **dict.fromkeys(["debug_name", "frame_name", "message"], "str"),
    **dict.fromkeys(["stack_name", "tensor_array_name", "var_name"], "str"),
    **dict.fromkeys(["grad_a", "grad_b", "grad_x", "grad_y", "sparse_gradient"], "bool"),
    **dict.fromkeys(["init", "is_constant", "sorted", "swap_memory"], "bool"),
    **dict.fromkeys(["use_cudnn_on_gpu", "use_locking", "validate_indices"], "bool"),
}
# Keywords of tf.raw_ops that differ from the op's own names. Both are taken.
_RENAMED = {
    **{
        op: {"axis": "reduction_indices"}
        for op in ("All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum")
    },
    "Delay": {"in_": "in"},
    "Error": {"in_": "in"},
    "ExpandDims": {"axis": "dim"},
    "Select": {"x": "t", "y": "e"},
    "Split": {"axis": "split_dim"},
    "SplitV": {"axis": "split_dim"},
    "Squeeze": {"axis": "squeeze_dims"},
    "Where": {"condition": "input"},
}
# The ops that pass a value on without looking at it.
_OBJECT_OPS = frozenset({
    "Identity", "IdentityN", "Snapshot", "StopGradient", "PlaceholderWithDefault", "Delay",
    "Switch", "Merge", "Enter", "Exit", "NextIteration", "QueueEnqueue", "QueueEnqueueV2",
})  # fmt: skip


def converter_for(annotation: str) -> Callable[[Any], Any]:
    if not annotation.startswith("Sequence["):
        return _CONVERTERS[annotation]
    convert = _CONVERTERS[annotation.removeprefix("Sequence[").removesuffix("]")]
    return lambda items: tuple(map(convert, items))


def attr_annotations(op: OpDef) -> dict[str, str]:
    """The type of each attr that the op's signature or its kernel names."""
    found = {}
    for arg in (*op.inputs, *op.outputs):
        if arg.fixed_type is None:
            found[arg.type_attr] = "Sequence[DType]" if arg.is_mixed_list else "DType"
        if arg.count_attr:
            found[arg.count_attr] = "int"
    keywords = set(op.keywords) - RUNTIME_KEYWORDS
    return found | {key: op.kernel.__annotations__[key] for key in keywords}


def convert_attrs(op: OpDef, given: Mapping[str, Any]) -> dict[str, Any]:
    """The attrs as the IR holds them. None stands for the default, or an unknown shape."""
    annotations = _UNDECLARED | attr_annotations(op)
    attrs = {}
    for key, value in given.items():
        if key not in annotations:
            known = _keywords(op)
            raise InvalidArgumentError(
                f"There is no argument '{key}'.{suggest(key, known)} It takes: {', '.join(known)}."
            )
        if value is None and (key in op.defaults or annotations[key] != "Shape"):
            continue
        try:
            attrs[key] = converter_for(annotations[key])(value)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(
                f"Attr '{key}' must be {annotations[key]}: {error}"
            ) from None
    return attrs


def with_own_names(op: OpDef, arguments: Mapping[str, Any]) -> dict[str, Any]:
    own_names = _RENAMED.get(op.name, {})
    return {own_names.get(key, key): value for key, value in arguments.items()}


def _keywords(op: OpDef) -> list[str]:
    public = {own: keyword for keyword, own in _RENAMED.get(op.name, {}).items()}
    attrs = [key for key in op.keywords if key not in RUNTIME_KEYWORDS]
    return [public.get(key, key) for key in (*(arg.name for arg in op.inputs), *attrs)]


def op_names() -> list[str]:
    return [name for name in OPS if not name.startswith("_")]


def function_for(op_name: str) -> Callable[..., Any]:
    if op_name not in OPS or op_name.startswith("_"):
        raise AttributeError(f"zrt has no op '{op_name}'.{suggest(op_name, op_names())}")
    op = OPS[op_name]

    def function(*args: Any, name: str | None = None, **arguments: Any) -> Any:
        if args:
            raise TypeError(f"Pass the arguments by keyword: {function.__doc__}")
        return _call(op, name, with_own_names(op, arguments))

    function.__name__ = function.__qualname__ = op_name
    function.__doc__ = f"{op_name}({', '.join(f'{keyword}=' for keyword in _keywords(op))})"
    return function


def _call(op: OpDef, name: str | None, arguments: dict[str, Any]) -> Any:
    """Add a node. It gives its output, a tuple of several, or the operation if it has none."""

    def build() -> Any:
        if missing := [arg.name for arg in op.inputs if arg.name not in arguments]:
            raise InvalidArgumentError(
                f"Input '{missing[0]}' is missing. It takes: {', '.join(_keywords(op))}."
            )
        values = {arg: _listed(arg, arguments.pop(arg.name)) for arg in op.inputs}
        if op.name == "Const" and arguments.get("dtype") is not None:
            dtype = dtypes.as_dtype(arguments["dtype"])
            arguments["value"] = nodes.strict_array(arguments.get("value"), dtype)
        attrs = convert_attrs(op, arguments)
        inputs = _inputs(values, attrs)
        if op.name not in _OBJECT_OPS and any(t.dtype == dtypes.OBJECT for t in inputs):
            raise InvalidArgumentError(
                "It cannot take a zrt.Object, which is not an array. Work on it in a py_func."
            )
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

    return user_call(f"raw_ops.{op.name}", nodes.graph_of(*arguments.values()), build)


def _listed(arg: ArgDef, value: Any) -> list[Any]:
    if not arg.is_list:
        return [value]
    if not isinstance(value, list | tuple):
        raise InvalidArgumentError(f"Input '{arg.name}' must be a list.")
    return list(value)


def _inputs(values: Mapping[ArgDef, list[Any]], attrs: dict[str, Any]) -> list[Tensor]:
    """The inputs as tensors. Sets the type and count attrs."""
    # A shared dtype comes from the tensors, or else the arrays. Python numbers take it.
    shared = [
        (a, v) for a in values if a.fixed_type is None and not a.is_mixed_list for v in values[a]
    ]
    for arg, value in sorted(shared, key=lambda pair: not isinstance(pair[1], Symbolic)):
        has_type = getattr(value, "dtype", dtypes.INVALID) != dtypes.INVALID
        if has_type and not nodes.is_python_data(value):
            check_plain_array(value)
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
