"""TensorArrays: the write-once arrays of TensorFlow 1's loops. They end with their step.

Their `flow` values carry nothing; they only order the ops.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.framework.shapes import ANY_SHAPE, Shape
from zrt.kernels.context import Context
from zrt.kernels.indexing import blank, length_in, scalar, vector
from zrt.kernels.registry import Kernel, kernel
from zrt.kernels.state import elements, resources
from zrt.kernels.state.elements import merge_shapes
from zrt.kernels.state.resources import Handle

_FLOW = np.float32(0)
_FLOW_IN = "flow_in: float32"
_FLOW_OUT = "flow_out: float32"
_HANDLE_TYPES = {"": "Ref(string)", "V2": "string", "V3": "resource"}


@dataclass(eq=False)
class TensorArray:
    dtype: DType
    size: int
    element_shape: Shape
    grows: bool = False
    clears_after_read: bool = True
    has_identical_shapes: bool = False
    sums_writes: bool = False  # as a gradient does
    has_summed: bool = False
    is_closed: bool = False
    filled_size: int | None = None  # how many elements a split or an unpack wrote
    values: dict[int, Any] = field(default_factory=dict)
    # Of all that was written. A gradient starts with the shapes of its array, and no values.
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)
    was_read: set[int] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def _check_index(self, index: int) -> None:
        if not 0 <= index < self.size:
            raise InvalidArgumentError(f"Index {index} is outside an array of size {self.size}.")

    def write(self, dtype: DType, items: Iterable[tuple[int, Any]]) -> None:
        elements.check_element_dtype(self.dtype, dtype)
        with self.lock:
            for index, value in items:
                self._write(index, value)

    def _write(self, index: int, value: Any) -> None:
        if self.grows:
            self.size = max(self.size, index + 1)
        self._check_index(index)
        elements.check_element_shape(self.element_shape, value.shape)
        if self.has_identical_shapes and self.element_shape.dims != value.shape:
            self.element_shape = Shape(value.shape)
        if index in self.was_read:
            raise InvalidArgumentError(f"Cannot write index {index}: it was read already.")
        if index in self.shapes:
            if not self.sums_writes:
                raise InvalidArgumentError(f"Cannot write index {index}: it was written already.")
            elements.check_element_shape(Shape(self.shapes[index]), value.shape)
            if index in self.values:
                value = self.values[index] + value
                self.has_summed = True
        self.values[index] = value
        self.shapes[index] = value.shape

    def read(self, dtype: DType, indices: Iterable[int]) -> list[Any]:
        elements.check_element_dtype(self.dtype, dtype)
        with self.lock:
            return [self._read(index) for index in indices]

    def _read(self, index: int) -> Any:
        self._check_index(index)
        if self.clears_after_read and index in self.was_read:
            raise InvalidArgumentError(
                f"Index {index} was cleared by an earlier read. Set clear_after_read=False."
            )
        self.was_read.add(index)
        if index in self.values:
            return self.values.pop(index) if self.clears_after_read else self.values[index]
        dims = self.shapes.get(index)
        if dims is None:
            dims = elements.known_dims(self.element_shape)
        return blank(dims, self.dtype)

    def stacked(self, dtype: DType, indices: Sequence[int], element_shape: Shape) -> Array:
        with self.lock:
            shape = self.element_shape = merge_shapes(self.element_shape, element_shape)
        items = self.read(dtype, indices)
        _check_shape_of_empty(items, shape)
        dims = elements.known_dims(shape, (item.shape for item in items))
        return elements.stacked(len(items), list(enumerate(items)), dims, dtype)

    def fill(self, dtype: DType, items: Sequence[Any]) -> None:
        if len(items) < self.size or (len(items) > self.size and not self.grows):
            raise InvalidArgumentError(f"The array has size {self.size}, not {len(items)}.")
        self.write(dtype, enumerate(items))
        if not self.sums_writes:
            self.filled_size = len(items)

    def whole(self) -> range:
        """What a concat or a pack reads. As the gradient of a split, it omits later elements."""
        is_marked = self.sums_writes and self.filled_size is not None
        return range(self.size)[: self.filled_size if is_marked else None]

    def gradient(self, prefix: tuple[int, ...]) -> TensorArray:
        with self.lock:
            if self.has_summed:
                raise InvalidArgumentError("An array that summed its writes has no gradient.")
            self.grows = False
            dims = self.element_shape.dims
            return TensorArray(
                self.dtype,
                self.size,
                ANY_SHAPE if dims is None else Shape(prefix + dims),
                has_identical_shapes=self.has_identical_shapes,
                sums_writes=True,
                filled_size=self.filled_size,
                shapes={index: prefix + shape for index, shape in self.shapes.items()},
            )


def _check_shape_of_empty(items: Sequence[Any], shape: Shape) -> None:
    if not items and not shape.is_known:
        raise UnimplementedError(
            f"There are no elements, and their shape {shape} is not fully known. "
            "Give a full element_shape."
        )


def _find(handle: Handle, context: Context) -> TensorArray:
    array = resources.find(handle, context, TensorArray)
    if array.is_closed:
        raise InvalidArgumentError(f"TensorArray {handle} is closed.")
    return array


def _all_versions(
    op: str, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> Callable[[Kernel], Kernel]:
    """Like `kernel`, for the three versions of an op, which differ in their handle's type."""

    def register(function: Kernel) -> Kernel:
        for version, handle in _HANDLE_TYPES.items():
            signature = [f"handle: {handle}", *inputs]
            kernel(op + version, inputs=signature, outputs=outputs, stateful=True)(function)
        return function

    return register


@kernel(
    "TensorArrayV3",
    inputs=["size: int32"],
    outputs=["handle: resource", "flow: float32"],
    stateful=True,
)
def create(
    size: Array,
    *,
    dtype: DType,
    element_shape: Shape = ANY_SHAPE,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
    node: str,
    context: Context,
) -> tuple[Handle, np.float32]:
    length = length_in(size, "The size")
    array = TensorArray(
        dtype, length, element_shape, dynamic_size, clear_after_read, identical_element_shapes
    )
    return resources.create_for_step(array, node, context), _FLOW


@kernel("TensorArray", inputs=["size: int32"], outputs=["handle: Ref(string)"], stateful=True)
@kernel("TensorArrayV2", inputs=["size: int32"], outputs=["handle: string"], stateful=True)
def create_without_flow(
    size: Array,
    *,
    dtype: DType,
    element_shape: Shape = ANY_SHAPE,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    node: str,
    context: Context,
) -> Handle:
    length = length_in(size, "The size")
    array = TensorArray(dtype, length, element_shape, dynamic_size, clear_after_read)
    return resources.create_for_step(array, node, context)


@_all_versions("TensorArrayWrite", ["index: int32", "value: T", _FLOW_IN], [_FLOW_OUT])
def write(handle: Handle, index: Array, value: Any, flow: Array, *, context: Context) -> Array:
    _find(handle, context).write(value.dtype, [(scalar(index, "The index"), value)])
    return flow


@_all_versions("TensorArrayRead", ["index: int32", _FLOW_IN], ["value: dtype"])
def read(handle: Handle, index: Array, flow: Array, *, dtype: DType, context: Context) -> Any:
    return _find(handle, context).read(dtype, [scalar(index, "The index")])[0]


@_all_versions("TensorArrayScatter", ["indices: int32", "value: T", _FLOW_IN], [_FLOW_OUT])
def scatter(
    handle: Handle, indices: Array, value: Array, flow: Array, *, context: Context
) -> Array:
    positions = vector(indices, "The indices")
    items = zip(positions, elements.rows(value, len(positions)), strict=True)
    _find(handle, context).write(value.dtype, items)
    return flow


@_all_versions("TensorArrayGather", ["indices: int32", _FLOW_IN], ["value: dtype"])
def gather(
    handle: Handle,
    indices: Array,
    flow: Array,
    *,
    dtype: DType,
    element_shape: Shape = ANY_SHAPE,
    context: Context,
) -> Array:
    return _find(handle, context).stacked(dtype, vector(indices, "The indices"), element_shape)


@kernel(
    "TensorArrayUnpack",
    inputs=["handle: Ref(string)", "value: T", _FLOW_IN],
    outputs=[_FLOW_OUT],
    stateful=True,
)
def unpack(handle: Handle, value: Array, flow: Array, *, context: Context) -> Array:
    _find(handle, context).fill(value.dtype, elements.rows(value))
    return flow


@kernel(
    "TensorArrayPack",
    inputs=["handle: Ref(string)", _FLOW_IN],
    outputs=["value: dtype"],
    stateful=True,
)
def pack(
    handle: Handle, flow: Array, *, dtype: DType, element_shape: Shape = ANY_SHAPE, context: Context
) -> Array:
    array = _find(handle, context)
    return array.stacked(dtype, array.whole(), element_shape)


@_all_versions("TensorArraySplit", ["value: T", "lengths: int64", _FLOW_IN], [_FLOW_OUT])
def split(handle: Handle, value: Array, lengths: Array, flow: Array, *, context: Context) -> Array:
    _find(handle, context).fill(value.dtype, elements.pieces(value, lengths))
    return flow


@_all_versions("TensorArrayConcat", [_FLOW_IN], ["value: dtype", "lengths: int64"])
def concat(
    handle: Handle,
    flow: Array,
    *,
    dtype: DType,
    element_shape_except0: Shape = ANY_SHAPE,
    context: Context,
) -> tuple[Array, Array]:
    array = _find(handle, context)
    items = array.read(dtype, array.whole())
    _check_shape_of_empty(items, element_shape_except0)
    return elements.joined(items, element_shape_except0, dtype)


@_all_versions("TensorArraySize", [_FLOW_IN], ["size: int32"])
def size_of(handle: Handle, flow: Array, *, context: Context) -> np.int32:
    return np.int32(_find(handle, context).size)


@_all_versions("TensorArrayClose")
def close(handle: Handle, *, context: Context) -> None:
    array = resources.find(handle, context, TensorArray)
    with array.lock:
        array.is_closed = True
        array.values.clear()


def _gradient(handle: Handle, source: str, prefix: tuple[int, ...], context: Context) -> Handle:
    """Every op of one gradient computation, which `source` names, gets the same array."""
    array = _find(handle, context)
    gradient = Handle(handle.key._replace(name=f"{handle.key.name}@{source}"), handle.lifetime)
    resources.find_or_create(gradient, context, TensorArray, lambda: array.gradient(prefix))
    return gradient


@kernel(
    "TensorArrayGradV3",
    inputs=["handle: resource", _FLOW_IN],
    outputs=["grad_handle: resource", _FLOW_OUT],
    stateful=True,
)
def gradient_of(
    handle: Handle, flow: Array, *, source: str, context: Context
) -> tuple[Handle, Array]:
    return _gradient(handle, source, (), context), flow


@kernel(
    "TensorArrayGradV2",
    inputs=["handle: string", _FLOW_IN],
    outputs=["grad_handle: string"],
    stateful=True,
)
def gradient_without_flow(handle: Handle, flow: Array, *, source: str, context: Context) -> Handle:
    return _gradient(handle, source, (), context)


@kernel(
    "TensorArrayGradWithShape",
    inputs=["handle: resource", _FLOW_IN, "shape_to_prepend: int32"],
    outputs=["grad_handle: resource", _FLOW_OUT],
    stateful=True,
)
def gradient_with_shape(
    handle: Handle, flow: Array, prefix: Array, *, source: str, context: Context
) -> tuple[Handle, Array]:
    return _gradient(handle, source, tuple(vector(prefix, "The shape")), context), flow
