"""Stacks, where a TensorFlow 1 loop keeps values for its gradient. They end with their step."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Any

from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.context import Context
from zrt.kernels.indexing import scalar
from zrt.kernels.registry import kernel
from zrt.kernels.state import elements, resources
from zrt.kernels.state.resources import Handle


@dataclass(eq=False)
class Stack:
    dtype: DType
    max_size: int = -1  # negative: unlimited
    is_closed: bool = False
    items: list[Any] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)


def _find(handle: Handle, dtype: DType, context: Context) -> Stack:
    stack = resources.find(handle, context, Stack)
    if stack.is_closed:
        raise InvalidArgumentError(f"Stack {handle} is closed.")
    elements.check_element_dtype(stack.dtype, dtype)
    return stack


@kernel("Stack", outputs=["handle: Ref(string)"], stateful=True)
def create(*, elem_type: DType, node: str, context: Context) -> Handle:
    return resources.create_for_step(Stack(elem_type), node, context)


@kernel("StackV2", inputs=["max_size: int32"], outputs=["handle: resource"], stateful=True)
def create_bounded(max_size: Array, *, elem_type: DType, node: str, context: Context) -> Handle:
    stack = Stack(elem_type, scalar(max_size, "max_size"))
    return resources.create_for_step(stack, node, context)


@resources.handle_kernel("StackPush", "handle", ["elem: T"], ["output: T"])
def push(handle: Handle, item: Any, *, context: Context) -> Any:
    stack = _find(handle, item.dtype, context)
    with stack.lock:
        if len(stack.items) == stack.max_size:
            raise InvalidArgumentError(f"Stack {handle} is full: max_size is {stack.max_size}.")
        stack.items.append(item)
    return item


@resources.handle_kernel("StackPop", "handle", outputs=["elem: elem_type"])
def pop(handle: Handle, *, elem_type: DType, context: Context) -> Any:
    stack = _find(handle, elem_type, context)
    with stack.lock:
        if not stack.items:
            raise InvalidArgumentError(f"Stack {handle} is empty.")
        return stack.items.pop()


@resources.handle_kernel("StackClose", "handle")
def close(handle: Handle, *, context: Context) -> None:
    stack = resources.find(handle, context, Stack)
    with stack.lock:
        stack.is_closed = True
        stack.items.clear()
