"""TensorLists: the immutable lists through which TensorFlow 2's loops collect their values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import ANY_SHAPE, UNKNOWN_SIZE, Shape
from zrt.kernels.boxing import array_of, items_of, map_items
from zrt.kernels.indexing import blank, check_rank, length_in, scalar, shape_of, vector
from zrt.kernels.registry import kernel
from zrt.kernels.state import elements
from zrt.kernels.state.elements import merge_shapes, partial_shape
from zrt.kernels.state.persistent import Vector
from zrt.kernels.state.variants import Variant, add_items, expect, filler

_LIST_IN = "input_handle: variant"
_LIST_OUT = "output_handle: variant"
_SHAPE_IN = "element_shape: shape_type"
_TENSOR = "tensor: element_dtype"
_UNLIMITED = -1


@dataclass(slots=True, eq=False)  # never changed, but a frozen class is slow to make
class TensorList(Variant):
    slots: Vector  # an empty slot reads as zeros
    element_dtype: DType
    element_shape: Shape
    max_length: int = _UNLIMITED

    def holding(self, slots: Vector) -> TensorList:
        return TensorList(slots, self.element_dtype, self.element_shape, self.max_length)

    def map(self, function: Callable[[Any], Any]) -> TensorList:
        return self.holding(self.slots.map(function))

    def __add__(self, other: Any) -> TensorList:
        slots = _list_of(other, self.element_dtype).slots
        if slots.length != self.slots.length:
            raise InvalidArgumentError(
                f"Cannot add lists of lengths {self.slots.length} and {slots.length}."
            )
        shape = merge_shapes(self.element_shape, other.element_shape)
        return TensorList(self.slots.merged(slots, add_items), self.element_dtype, shape)

    def check_index(self, index: int) -> int:
        if not 0 <= index < self.slots.length:
            raise InvalidArgumentError(
                f"Index {index} is outside a list of {self.slots.length} elements."
            )
        return index

    def read(self, index: int, element_shape: Array) -> Any:
        item = self.slots.get(self.check_index(index))
        if item is not None:
            return item
        if dtypes.is_opaque(self.element_dtype):
            return filler((), self.element_dtype)
        shape = merge_shapes(self.element_shape, partial_shape(element_shape))
        seen = () if shape.is_known else (other.shape for _, other in self.slots.items())
        return blank(elements.known_dims(shape, seen), self.element_dtype)

    def stacked(self, count: int, items: Sequence[tuple[int, Any]], element_shape: Array) -> Array:
        shape = merge_shapes(self.element_shape, partial_shape(element_shape))
        dims = elements.known_dims(shape, (item.shape for _, item in items))
        return elements.stacked(count, items, dims, self.element_dtype)


def _list_of(value: Any, dtype: DType) -> TensorList:
    elements.check_element_dtype(expect(value, TensorList).element_dtype, dtype)
    return value  # type: ignore[no-any-return]


def _from_items(items: Sequence[Any], dtype: DType, shape: Shape) -> TensorList:
    return TensorList(Vector().update(enumerate(items)), dtype, shape)


def _except_first(shape: Shape) -> Shape:
    if shape.dims == ():
        raise InvalidArgumentError("The elements must be at least vectors, but are scalars.")
    return shape if shape.dims is None else Shape(shape.dims[1:])


@kernel(
    "EmptyTensorList", inputs=[_SHAPE_IN, "max_num_elements: int32"], outputs=["handle: variant"]
)
def empty_list(element_shape: Array, max_length: Array, *, element_dtype: DType) -> TensorList:
    limit = scalar(max_length, "max_num_elements")
    return TensorList(Vector(), element_dtype, partial_shape(element_shape), limit)


@kernel("TensorListReserve", inputs=[_SHAPE_IN, "num_elements: int32"], outputs=["handle: variant"])
def reserve(element_shape: Array, length: Array, *, element_dtype: DType) -> TensorList:
    slots = Vector(length_in(length, "num_elements"))
    return TensorList(slots, element_dtype, partial_shape(element_shape))


@kernel("TensorListFromTensor", inputs=[_TENSOR, _SHAPE_IN], outputs=[_LIST_OUT])
def from_tensor(tensor: Array, element_shape: Array) -> TensorList:
    shape = partial_shape(element_shape)
    elements.check_element_shape(shape, tensor.shape[1:])
    return _from_items(elements.rows(tensor), tensor.dtype, shape)


@kernel("TensorListSplit", inputs=[_TENSOR, _SHAPE_IN, "lengths: int64"], outputs=[_LIST_OUT])
def split(tensor: Array, element_shape: Array, lengths: Array) -> TensorList:
    shape = partial_shape(element_shape)
    elements.check_element_shape(_except_first(shape), tensor.shape[1:])
    return _from_items(elements.pieces(tensor, lengths), tensor.dtype, shape)


@kernel("TensorListLength", inputs=[_LIST_IN], outputs=["length: int32"])
def length_of(tensors: TensorList) -> np.int32:
    return np.int32(expect(tensors, TensorList).slots.length)


@kernel("TensorListElementShape", inputs=[_LIST_IN], outputs=["element_shape: shape_type"])
def element_shape_of(tensors: TensorList, *, shape_type: DType) -> Array:
    dims = expect(tensors, TensorList).element_shape.dims
    return np.array(UNKNOWN_SIZE if dims is None else dims, shape_type)


@kernel("TensorListResize", inputs=[_LIST_IN, "size: int32"], outputs=[_LIST_OUT])
def resize(tensors: TensorList, size: Array) -> TensorList:
    length = length_in(size, "The size")
    return expect(tensors, TensorList).holding(tensors.slots.resized(length))


@kernel(
    "TensorListGetItem",
    inputs=[_LIST_IN, "index: int32", "element_shape: Tshape"],
    outputs=["item: element_dtype"],
)
def get_item(
    tensors: TensorList, index: Array, element_shape: Array, *, element_dtype: DType
) -> Any:
    return _list_of(tensors, element_dtype).read(scalar(index, "The index"), element_shape)


@kernel(
    "TensorListSetItem",
    inputs=[_LIST_IN, "index: int32", "item: element_dtype"],
    outputs=[_LIST_OUT],
)
def set_item(
    tensors: TensorList, index: Array, item: Any, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    elements.check_element_shape(_list_of(tensors, item.dtype).element_shape, item.shape)
    position = scalar(index, "The index")
    if position < 0 or not resize_if_index_out_of_bounds:
        tensors.check_index(position)
    return tensors.holding(tensors.slots.set(position, item))


@kernel("TensorListPushBack", inputs=[_LIST_IN, _TENSOR], outputs=[_LIST_OUT])
def push_back(tensors: TensorList, item: Any) -> TensorList:
    elements.check_element_shape(_list_of(tensors, item.dtype).element_shape, item.shape)
    length = tensors.slots.length
    if tensors.max_length != _UNLIMITED and length >= tensors.max_length:
        raise InvalidArgumentError(f"The list is full: max_num_elements is {tensors.max_length}.")
    return tensors.holding(tensors.slots.set(length, item))


@kernel(
    "TensorListPushBackBatch",
    inputs=["input_handles: variant", _TENSOR],
    outputs=["output_handles: variant"],
)
def push_back_batch(lists: Array, tensor: Array) -> Array:
    check_rank(lists, 1, "input_handles")
    return array_of(map(push_back, items_of(lists), elements.rows(tensor, len(lists))), lists.dtype)


@kernel(
    "TensorListPopBack", inputs=[_LIST_IN, "element_shape: int32"], outputs=[_LIST_OUT, _TENSOR]
)
def pop_back(
    tensors: TensorList, element_shape: Array, *, element_dtype: DType
) -> tuple[TensorList, Any]:
    last = _list_of(tensors, element_dtype).slots.length - 1
    if last < 0:
        raise InvalidArgumentError("Cannot pop from an empty list.")
    return tensors.holding(tensors.slots.resized(last)), tensors.read(last, element_shape)


@kernel("TensorListStack", inputs=[_LIST_IN, "element_shape: int32"], outputs=[_TENSOR])
def stack(
    tensors: TensorList, element_shape: Array, *, element_dtype: DType, num_elements: int = -1
) -> Array:
    slots = _list_of(tensors, element_dtype).slots
    if num_elements not in (-1, slots.length):
        raise InvalidArgumentError(f"The list has {slots.length} elements, not {num_elements}.")
    return tensors.stacked(slots.length, list(slots.items()), element_shape)


@kernel(
    "TensorListGather",
    inputs=[_LIST_IN, "indices: int32", "element_shape: int32"],
    outputs=["values: element_dtype"],
)
def gather(
    tensors: TensorList, indices: Array, element_shape: Array, *, element_dtype: DType
) -> Array:
    slots = _list_of(tensors, element_dtype).slots
    picked = [slots.get(tensors.check_index(index)) for index in np.ravel(indices).tolist()]
    present = [(row, item) for row, item in enumerate(picked) if item is not None]
    return tensors.stacked(len(picked), present, element_shape)


@kernel(
    "TensorListScatterIntoExistingList",
    inputs=[_LIST_IN, _TENSOR, "indices: int32"],
    outputs=[_LIST_OUT],
)
def scatter_into(tensors: TensorList, tensor: Array, indices: Array) -> TensorList:
    positions = vector(indices, "The indices")
    if min(positions, default=0) < 0:
        raise InvalidArgumentError(f"Index {min(positions)} is negative.")
    items = zip(positions, elements.rows(tensor, len(positions)), strict=True)
    return _list_of(tensors, tensor.dtype).holding(tensors.slots.update(items))


@kernel("TensorListScatter", inputs=[_TENSOR, "indices: int32", _SHAPE_IN], outputs=[_LIST_OUT])
def scatter(tensor: Array, indices: Array, element_shape: Array) -> TensorList:
    empty = TensorList(Vector(), tensor.dtype, partial_shape(element_shape))
    return scatter_into(empty, tensor, indices)


@kernel(
    "TensorListScatterV2",
    inputs=[_TENSOR, "indices: int32", _SHAPE_IN, "num_elements: int32"],
    outputs=[_LIST_OUT],
)
def scatter_sized(tensor: Array, indices: Array, element_shape: Array, size: Array) -> TensorList:
    length = length_in(size, "num_elements", least=-1)
    tensors = scatter(tensor, indices, element_shape)
    if length == -1:
        return tensors
    if tensors.slots.length > length:
        raise InvalidArgumentError(
            f"Index {tensors.slots.length - 1} is outside a list of {length} elements."
        )
    return tensors.holding(tensors.slots.resized(length))


def _concatenated(
    tensors: TensorList, element_shape: Shape, leading_dims: Sequence[int]
) -> tuple[Array, Array]:
    """An empty slot is as long as `leading_dims` says, or else as the other elements."""
    items = dict(tensors.slots.items())
    held = merge_shapes(tensors.element_shape, element_shape)
    rest = _except_first(held)
    if not tensors.element_shape.is_known:
        for item in items.values():
            elements.check_element_shape(held, item.shape)
    count = tensors.slots.length
    if len(items) < count:
        dims = elements.known_dims(rest, (item.shape[1:] for item in items.values()))
        lengths = {len(item) for item in items.values()}
        if held.dims and held.dims[0] != UNKNOWN_SIZE:
            lengths = {held.dims[0]}
        for index in range(count):
            if index in items:
                continue
            if len(lengths) != 1 and index >= len(leading_dims):
                raise InvalidArgumentError(f"Element {index} is unwritten and of unknown length.")
            length = leading_dims[index] if index < len(leading_dims) else min(lengths)
            items[index] = blank((length, *dims), tensors.element_dtype)
    return elements.joined([items[index] for index in range(count)], rest, tensors.element_dtype)


@kernel("TensorListConcat", inputs=[_LIST_IN], outputs=[_TENSOR, "lengths: int64"])
def concat(
    tensors: TensorList, *, element_dtype: DType, element_shape: Shape = ANY_SHAPE
) -> tuple[Array, Array]:
    return _concatenated(_list_of(tensors, element_dtype), element_shape, ())


@kernel(
    "TensorListConcatV2",
    inputs=[_LIST_IN, _SHAPE_IN, "leading_dims: int64"],
    outputs=[_TENSOR, "lengths: int64"],
)
def concat_with_lengths(
    tensors: TensorList, element_shape: Array, leading_dims: Array, *, element_dtype: DType
) -> tuple[Array, Array]:
    shape = partial_shape(element_shape)
    return _concatenated(_list_of(tensors, element_dtype), shape, np.ravel(leading_dims).tolist())


@kernel(
    "TensorListConcatLists",
    inputs=["input_a: variant", "input_b: variant"],
    outputs=["output: variant"],
)
def concat_lists(first: Any, second: Any, *, element_dtype: DType) -> Any:
    if first.shape != second.shape:
        raise InvalidArgumentError(f"The inputs have {shape_of(first)} and {shape_of(second)}.")
    return map_items(lambda a, b: _chained(a, b, element_dtype), first, second)


def _chained(first: TensorList, second: TensorList, element_dtype: DType) -> TensorList:
    head, tail = (_list_of(tensors, element_dtype).slots for tensors in (first, second))
    if first.element_shape != second.element_shape:
        raise InvalidArgumentError(
            f"The lists have element shapes {first.element_shape} and {second.element_shape}."
        )
    moved = ((head.length + index, item) for index, item in tail.items())
    return first.holding(head.resized(head.length + tail.length).update(moved))
