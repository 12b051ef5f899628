"""Converting the arguments of `execute` to an op, complete attrs and a flat list of handles."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.eager.handle import TensorHandle
from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError, NotFoundError, UnimplementedError, suggest
from zrt.framework.ops import ArgDef, OpDef, group, per_port
from zrt.framework.plain_arrays import check_plain_array
from zrt.graph import nodes, raw
from zrt.kernels.registry import OPS, RUNTIME_KEYWORDS
from zrt.transport.shm import memory
from zrt.transport.shm.copying import copy_into


class Call(NamedTuple):
    op: OpDef
    inputs: Sequence[TensorHandle]
    attrs: dict[str, Any]
    types: tuple[DType, ...]  # of its outputs


def make_call(op_name: str, inputs: Sequence[Any], given: Mapping[str, Any]) -> Call:
    """Build the call. The runner checks later that the inputs' dtypes agree."""
    if not isinstance(op_name, str) or op_name not in OPS or op_name.startswith("_"):
        raise NotFoundError(f"zrt has no op {op_name!r}.{suggest(str(op_name), raw.op_names())}")
    op = OPS[op_name]
    try:
        attrs = raw.convert_attrs(op, raw.with_own_names(op, given)) if given else {}
        handles = _handles(_by_argument(op, inputs, attrs), attrs)
        attrs = op.complete(attrs, [handle.dtype for handle in handles])
        if absent := set(op.keywords) - RUNTIME_KEYWORDS - attrs.keys():
            raise InvalidArgumentError(f"Attr '{min(absent)}' is missing.")
        if op_name == "Const":
            attrs["value"] = nodes.strict_array(given.get("value"), attrs.get("dtype"))
            attrs["dtype"] = attrs["value"].dtype
        call = Call(op, handles, attrs, op.output_types(attrs))
    except (InvalidArgumentError, ValueError, TypeError, OverflowError) as error:
        raise InvalidArgumentError(f"{op_name}: {error}") from None
    _check_can_run(call)
    return call


def makes_resource(call: Call) -> bool:
    return call.types == (dtypes.RESOURCE,) and not call.inputs


def _check_can_run(call: Call) -> None:
    op = call.op
    taken = (arg.fixed_type for arg in per_port(op.inputs, call.attrs))
    if any(h._resource and t is None for h, t in zip(call.inputs, taken, strict=True)):
        raise InvalidArgumentError(f"{op.name} takes no resource. Read it, as by ReadVariableOp.")
    has_ref = any(arg.is_ref for arg in (*op.inputs, *op.outputs))
    stays_on_worker = any(map(dtypes.is_opaque, call.types)) and not makes_resource(call)
    if op.kernel is None or has_ref or stays_on_worker:
        advice = " Its resource form (VarHandleOp, or a name with V2) does not." * has_ref
        raise UnimplementedError(f"{op.name} needs a graph and a session.{advice}")


def _by_argument(
    op: OpDef, inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> list[tuple[ArgDef, Sequence[Any]]]:
    """A list input may be one entry of `inputs`, or be spread out among them."""
    if not isinstance(inputs, list | tuple):
        raise InvalidArgumentError(f"The inputs must be a list, not {type(inputs).__name__}.")
    if len(inputs) != len(op.inputs) or not all(
        isinstance(value, list | tuple)
        for arg, value in zip(op.inputs, inputs, strict=True)
        if arg.is_list
    ):
        inputs = group(op.inputs, op.complete(attrs, [dtypes.INVALID] * len(inputs)), inputs)
    pairs = zip(op.inputs, inputs, strict=True)
    return [(arg, value if arg.is_list else [value]) for arg, value in pairs]


def _handles(
    values: Sequence[tuple[ArgDef, Sequence[Any]]], attrs: dict[str, Any]
) -> list[TensorHandle]:
    """The inputs as handles. Sets type and count attrs, from handles first and then from arrays."""
    shared = [
        (arg, item)
        for arg, items in values
        if arg.fixed_type is None and not arg.is_mixed_list
        for item in items
    ]
    for arg, item in sorted(shared, key=lambda pair: not isinstance(pair[1], TensorHandle)):
        if arg.type_attr not in attrs and isinstance(item, TensorHandle | np.ndarray | np.generic):
            check_plain_array(item)
            is_handle = isinstance(item, TensorHandle)
            attrs[arg.type_attr] = item.dtype if is_handle else dtypes.as_dtype(item.dtype)
    handles: list[TensorHandle] = []
    for arg, items in values:
        if arg.is_mixed_list:
            types = attrs.get(arg.type_attr, [None] * len(items))
            if len(types) != len(items):
                raise InvalidArgumentError(f"Input '{arg.name}' takes {len(types)} tensors.")
            made = list(map(as_handle, items, types))
            attrs.setdefault(arg.type_attr, tuple(handle.dtype for handle in made))
            handles += made
            continue
        if arg.count_attr:
            attrs.setdefault(arg.count_attr, len(items))
        for item in items:
            if arg.fixed_type is not None:
                handles.append(as_handle(item, arg.fixed_type))
            else:
                handles.append(as_handle(item, attrs.get(arg.type_attr)))
                attrs.setdefault(arg.type_attr, handles[-1].dtype)
    return handles


def as_handle(value: Any, dtype: DType | None, device: str = "") -> TensorHandle:
    """Return a handle unchanged. Copy any other value, converting it as `raw_ops` does."""
    if isinstance(value, TensorHandle):
        return value
    check_plain_array(value)
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind not in "SUTO"
    own = dtypes.as_dtype(value.dtype) if is_numeric else None
    if own is None or (dtype is not None and dtype != own):
        value = nodes.strict_array(value, dtype)
        own = value.dtype
    handle = TensorHandle(own, device)
    handle._value = _snapshot(value, own)
    return handle


def _snapshot(array: Array, dtype: DType) -> Array:
    """A read-only copy. A large one is in shared memory, where workers read it in place."""
    size = math.prod(array.shape) * dtype.itemsize
    is_shared = size >= memory.SHARED_FROM_BYTES and not dtype.hasobject
    buffer = memory.current().arena.empty(size) if is_shared else None
    copy: Array = np.ndarray(array.shape, dtype, buffer)
    copy_into(copy, array)
    copy.flags.writeable = False
    return copy
