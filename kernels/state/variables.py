"""Variables, in their resource and ref forms: handles, reads and whole-value updates.

A read hands out the variable's own buffer. So an update writes in place only while the variable
is the buffer's sole holder; otherwise it writes a new buffer, and readers keep the old one.
"""

from __future__ import annotations

import dataclasses
import functools
import re
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zrt.framework import dtypes, errors
from zrt.framework.dtypes import Array, DType
from zrt.framework.ops import OpDef
from zrt.framework.shapes import ANY_SHAPE, Shape
from zrt.kernels.blocks import map_blocks
from zrt.kernels.context import Context, Memory, ResourceKey
from zrt.kernels.indexing import blank, check_indices, check_rank
from zrt.kernels.registry import Kernel, amend, declare, kernel
from zrt.kernels.state import resources
from zrt.kernels.state.resources import Handle, Lifetime

_SOLE_HOLDER = 2  # references: the variable's, and the argument of `getrefcount`


@dataclasses.dataclass(frozen=True, slots=True)
class VariableHandle(Handle):
    value_dtype: DType
    value_shape: Shape
    is_ref: bool


class Variable:
    """A value behind a lock. A numeric scalar is kept as a numpy scalar, which never changes."""

    __slots__ = ("lock", "value")

    def __init__(self, value: Any) -> None:
        self.lock = threading.Lock()
        self.value = value

    def buffers(self, memory: Memory) -> tuple[Array, Array]:
        """The value, and the array to write its successor to: the same one, if that is safe.

        The caller holds the lock and no reference to the value, and ends with `commit`.
        """
        # Asking `is_lent` drops the references of finished sends. It is asked again after the
        # count, because a send in between could have come and gone, leaving only a peer's hold.
        unshared = self._is_sole_holder() or (
            not memory.is_lent(self.value) and self._is_sole_holder()
        )
        old = np.asarray(self.value)
        if unshared and old.flags.owndata and old.flags.carray and not memory.is_lent(old):
            return old, old
        return old, np.empty(old.shape, old.dtype)

    def _is_sole_holder(self) -> bool:
        return sys.getrefcount(self.value) == _SOLE_HOLDER

    def editable(self, memory: Memory) -> Array:
        """The value in a C-ordered array that no one else sees. Otherwise as `buffers`."""
        old, new = self.buffers(memory)
        if new is not old:
            np.copyto(new, old)
        return new

    def commit(self, new: Array) -> None:
        self.value = new[()] if new.ndim == 0 and new.dtype != dtypes.STRING else new


def _checked(handle: Any) -> VariableHandle:
    if type(handle) is not VariableHandle:
        raise errors.InvalidArgumentError("Its input must be a variable.")
    return handle


def find_variable(
    handle: VariableHandle, context: Context, missing: type[errors.OpError] = errors.NotFoundError
) -> Variable:
    """The initialised variable. `missing` is raised for a resource variable that is not."""
    variable = _checked(handle).store(context).get(handle.key)
    if type(variable) is not Variable:
        resources.refuse_if_lost(handle, context, "Variable", "Initialise or restore it.")
        kind = errors.FailedPreconditionError if handle.is_ref else missing
        raise kind(f"Variable {handle} is uninitialized. Run its initializer, or restore it.")
    if variable.value.dtype is not handle.value_dtype:
        check_dtype(handle, variable.value.dtype, handle.value_dtype)
    return variable


def check_dtype(handle: Handle, held: DType, used: DType) -> None:
    if held != used:
        raise errors.InvalidArgumentError(
            f"Variable {handle} holds {dtypes.name_of(held)}, not {dtypes.name_of(used)}."
        )


def check_shape(handle: Handle, held: Sequence[int], given: Sequence[int], what: str) -> None:
    if held != given:
        raise errors.InvalidArgumentError(
            f"Variable {handle} has shape {list(held)}, but {what} has shape {list(given)}."
        )


def declare_update(
    op: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    like: Callable[..., None],
    update: Callable[..., None],
) -> None:
    """Add an op whose attrs are those of `like`. If it has an output, that is its first input."""

    @functools.wraps(like)
    def run(*operands: Any, **keywords: Any) -> Any:
        update(*operands, **keywords)
        return operands[0] if outputs else None

    declare(op, inputs=inputs, outputs=outputs, function=like, stateful=True)

    def with_run(declared: OpDef) -> OpDef:
        keywords = tuple(dict.fromkeys([*declared.keywords, "context"]))
        return dataclasses.replace(declared, kernel=run, keywords=keywords)

    amend(op, with_run)


def update_kernel(
    op: str, operands: Sequence[str], handle: str = "ref", type_attr: str = "T"
) -> Callable[[Kernel], Kernel]:
    """Like `kernel`, for a ref op and its Resource twin, which may have two names of its own."""

    def register(function: Kernel) -> Kernel:
        declare_update(op, ["ref: Ref(T)", *operands], ["output_ref: Ref(T)"], function, function)
        inputs = [f"{handle}: resource", *(re.sub(r"\bT$", type_attr, x) for x in operands)]
        return kernel(f"Resource{op}", inputs=inputs, stateful=True)(function)

    return register


@kernel("VarHandleOp", outputs=["resource: resource"], stateful=True)
def var_handle(
    *,
    dtype: DType,
    shape: Shape,
    container: str = "",
    shared_name: str = "",
    node: str,
    device: str,
) -> VariableHandle:
    key, lifetime = resources.locate(node, device, container, shared_name, True)
    return VariableHandle(key, lifetime, dtype, shape, False)


@kernel("VariableV2", outputs=["ref: Ref(dtype)"], stateful=True)
def ref_variable(
    *,
    dtype: DType,
    shape: Shape,
    container: str = "",
    shared_name: str = "",
    node: str,
    device: str,
) -> VariableHandle:
    key, lifetime = resources.locate(node, device, container, shared_name, True)
    return VariableHandle(key, lifetime, dtype, shape, True)


@kernel("Variable", outputs=["ref: Ref(dtype)"], stateful=True)
def legacy_variable(
    *,
    dtype: DType,
    shape: Shape,
    container: str = "",
    shared_name: str = "",
    node: str,
    device: str,
) -> VariableHandle:
    """As VariableV2, except that a scalar shape may stand for an unknown one."""
    key, lifetime = resources.locate(node, device, container, shared_name, True)
    return VariableHandle(key, lifetime, dtype, shape if shape.dims else ANY_SHAPE, True)


@kernel("TemporaryVariable", outputs=["ref: Ref(dtype)"], stateful=True)
def temporary_variable(
    *, shape: Shape, dtype: DType, var_name: str = "", node: str, context: Context
) -> VariableHandle:
    if shape.dims is None or not shape.is_known:
        raise errors.InvalidArgumentError(f"Attr 'shape' must be fully known, but is {shape}.")
    name = var_name or node
    # One node may make it again, in the next iteration of a loop.
    if (owner := context.step.get_or_create(_owner_key(name), lambda: node)) != node:
        raise errors.AlreadyExistsError(f"Node '{owner}' has made temporary variable '{name}'.")
    handle = VariableHandle(resources.step_key(name), Lifetime.STEP, dtype, shape, True)
    assign(handle, blank(shape.dims, dtype), context=context)
    return handle


def _owner_key(name: str) -> ResourceKey:
    return ResourceKey("", "owners of temporary variables", name)


@kernel("DestroyTemporaryVariable", inputs=["ref: Ref(T)"], outputs=["value: T"], stateful=True)
def destroy_temporary_variable(handle: VariableHandle, *, var_name: str, context: Context) -> Any:
    # A variable that is named after its node gains a prefix when its function is inlined.
    is_named = f"/{_checked(handle).key.name}".endswith(f"/{var_name}")
    if not is_named or context.step.get(handle.key) is None:
        raise errors.NotFoundError(f"Its input is no temporary variable named '{var_name}'.")
    value = read_variable(handle, dtype=handle.value_dtype, context=context)
    context.step.drop(handle.key)
    context.step.drop(_owner_key(handle.key.name))
    return value


@kernel("RefSelect", inputs=["index: int32", "inputs: N * Ref(T)"], outputs=["output: Ref(T)"])
def ref_select(index: Array, handles: Sequence[VariableHandle]) -> VariableHandle:
    check_rank(index, 0, "index")
    check_indices(index, len(handles), "index")
    return handles[int(index)]


@kernel("_AliasedValue", inputs=["earlier: T", "current: T"], outputs=["value: T"])
def aliased_value(earlier: Array, current: Array) -> Array:
    """What an earlier read of a ref now holds. An Assign of another size does not change it."""
    return current.reshape(earlier.shape) if current.size == earlier.size else earlier


def snapshot(handle: Any, context: Context) -> Any | None:
    """The variable's value; or None, in which case ReadVariableOp will say what is wrong."""
    if type(handle) is not VariableHandle:
        return None
    variable = handle.store(context).get(handle.key)
    if type(variable) is not Variable:
        return None
    with variable.lock:
        value = variable.value
    return value if value.dtype == handle.value_dtype else None


@kernel("ReadVariableOp", inputs=["resource: resource"], outputs=["value: dtype"], stateful=True)
def read_variable(handle: VariableHandle, *, dtype: DType, context: Context) -> Any:
    variable = find_variable(handle, context, errors.FailedPreconditionError)
    check_dtype(handle, handle.value_dtype, dtype)
    with variable.lock:
        return variable.value


@kernel(
    "VarIsInitializedOp",
    inputs=["resource: resource"],
    outputs=["is_initialized: bool"],
    stateful=True,
)
@kernel(
    "IsVariableInitialized",
    inputs=["ref: Ref(dtype)"],
    outputs=["is_initialized: bool"],
    stateful=True,
)
def is_initialized(handle: VariableHandle, *, context: Context) -> np.bool_:
    return np.bool_(type(_checked(handle).store(context).get(handle.key)) is Variable)


@kernel("VariableShape", inputs=["input: resource"], outputs=["output: out_type"], stateful=True)
def variable_shape(
    handle: VariableHandle, *, out_type: DType = dtypes.INT32, context: Context
) -> Array:
    return np.array(find_variable(handle, context).value.shape, out_type)


@kernel("DisableCopyOnRead", inputs=["resource: resource"], stateful=True)
def disable_copy_on_read(handle: VariableHandle, *, context: Context) -> None:
    """Reads never copy, so only the check that the variable exists is left to do."""
    find_variable(handle, context, errors.FailedPreconditionError)


def _storable(value: Any, memory: Memory) -> Any:
    """Constants and strided views are copied too: workers share only plain, allocated arrays."""
    if isinstance(value, np.ndarray) and value.ndim and not value.flags.carray:
        return value.copy()
    return resources.retained(value, memory)


@kernel("Assign", inputs=["ref: Ref(T)", "value: T"], outputs=["output_ref: Ref(T)"], stateful=True)
def assign(
    handle: VariableHandle, value: Any, *, validate_shape: bool = True, context: Context
) -> VariableHandle:
    store = _checked(handle).store(context)
    check_dtype(handle, handle.value_dtype, value.dtype)
    value = _storable(value, context.scope.memory)

    def create() -> Variable:
        if validate_shape and handle.is_ref and not handle.value_shape.admits(value.shape):
            check_shape(handle, handle.value_shape.dims or (), value.shape, "the value")
        context.check()
        store.lost.pop(handle.key, None)
        return created

    created = Variable(value)
    variable = resources.find_or_create(handle, context, Variable, create)
    if variable is not created:
        with variable.lock:
            context.check()
            check_dtype(handle, variable.value.dtype, value.dtype)
            if validate_shape:
                check_shape(handle, variable.value.shape, value.shape, "the value")
            variable.value = value
    return handle


@kernel("AssignVariableOp", inputs=["resource: resource", "value: dtype"], stateful=True)
def assign_variable(
    handle: VariableHandle, value: Any, *, validate_shape: bool = False, context: Context
) -> None:
    assign(handle, value, validate_shape=validate_shape, context=context)


def _accumulate(
    handle: VariableHandle, delta: Any, adding: bool, context: Context
) -> VariableHandle:
    variable = find_variable(handle, context)
    if delta.dtype is not handle.value_dtype:
        check_dtype(handle, handle.value_dtype, delta.dtype)
    with variable.lock:
        context.check()
        if isinstance(variable.value, np.generic) and not delta.ndim:
            variable.value = variable.value + delta if adding else variable.value - delta
        else:
            check_shape(handle, variable.value.shape, delta.shape, "the update")
            old, new = variable.buffers(context.scope.memory)
            map_blocks(np.add if adding else np.subtract, old, delta, new)
            variable.commit(new)
    return handle


@kernel(
    "AssignAdd", inputs=["ref: Ref(T)", "value: T"], outputs=["output_ref: Ref(T)"], stateful=True
)
def assign_add(handle: VariableHandle, delta: Any, *, context: Context) -> VariableHandle:
    return _accumulate(handle, delta, True, context)


@kernel(
    "AssignSub", inputs=["ref: Ref(T)", "value: T"], outputs=["output_ref: Ref(T)"], stateful=True
)
def assign_sub(handle: VariableHandle, delta: Any, *, context: Context) -> VariableHandle:
    return _accumulate(handle, delta, False, context)


@kernel("AssignAddVariableOp", inputs=["resource: resource", "value: dtype"], stateful=True)
def assign_add_variable(handle: VariableHandle, delta: Any, *, context: Context) -> None:
    _accumulate(handle, delta, True, context)


@kernel("AssignSubVariableOp", inputs=["resource: resource", "value: dtype"], stateful=True)
def assign_sub_variable(handle: VariableHandle, delta: Any, *, context: Context) -> None:
    _accumulate(handle, delta, False, context)


@kernel("CountUpTo", inputs=["ref: Ref(T)"], outputs=["output: T"], stateful=True)
@kernel("ResourceCountUpTo", inputs=["resource: resource"], outputs=["output: T"], stateful=True)
def count_up_to(handle: VariableHandle, *, limit: int, context: Context) -> Any:
    variable = find_variable(handle, context)
    with variable.lock:
        context.check()
        count = variable.value
        if not isinstance(count, np.integer):
            raise errors.InvalidArgumentError(f"Variable {handle} must be an integer scalar.")
        if count >= limit:
            raise errors.OutOfRangeError(f"Reached limit of {limit}.")
        variable.value = count + 1
    return count
