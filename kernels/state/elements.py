"""What lists, TensorArrays and queues share: cutting tensors into elements, and joining them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import ANY_SHAPE, UNKNOWN_SIZE, Shape
from zrt.kernels.boxing import boxed, unboxed
from zrt.kernels.indexing import blank, vector


def check_element_dtype(held: DType, used: DType) -> None:
    if held is not used and held != used:
        raise InvalidArgumentError(
            f"The elements have type {dtypes.name_of(held)}, not {dtypes.name_of(used)}."
        )


def check_element_shape(held: Shape, given: Sequence[int]) -> None:
    if not held.admits(given):
        raise InvalidArgumentError(f"The elements have shape {held}, not {list(given)}.")


def partial_shape(sizes: Array) -> Shape:
    """A tensor as a shape: -1 is an unknown size, or, as a scalar, an unknown rank."""
    if sizes.ndim == 0 and sizes == UNKNOWN_SIZE:
        return ANY_SHAPE
    dims = tuple(vector(sizes, "An element shape other than -1"))
    if min(dims, default=0) < UNKNOWN_SIZE:
        raise InvalidArgumentError(f"{list(dims)} is not a shape.")
    return Shape(dims)


def merge_shapes(first: Shape, second: Shape) -> Shape:
    """All that is known of a shape that fits both."""
    if first.dims is None or second.dims is None or first.dims == second.dims:
        return second if first.dims is None else first
    merged = tuple(map(max, first.dims, second.dims))
    if not (first.admits(merged) and second.admits(merged)):
        raise InvalidArgumentError(f"Element shapes {first} and {second} are incompatible.")
    return Shape(merged)


def known_dims(shape: Shape, seen: Iterable[tuple[int, ...]] = ()) -> tuple[int, ...]:
    """The one full shape that fits `shape` and the shapes of the elements that were `seen`."""
    for dims in set(seen):
        shape = merge_shapes(shape, Shape(dims))
    if shape.dims is None or not shape.is_known:
        raise InvalidArgumentError(
            f"No element was written, and the element shape {shape} is not fully known. "
            "Give a full element_shape."
        )
    return shape.dims


def rows(tensor: Array, count: int | None = None) -> list[Any]:
    """The tensor's slices along its first axis, of which there must be `count`."""
    if not tensor.ndim:
        raise InvalidArgumentError("The tensor must be at least a vector, but is a scalar.")
    if count is not None and count != len(tensor):
        raise InvalidArgumentError(f"The tensor has {len(tensor)} rows, but {count} are needed.")
    if tensor.dtype.hasobject:
        return [unboxed(tensor[index, ...]) for index in range(len(tensor))]
    return list(tensor)


def pieces(tensor: Array, lengths: Array) -> list[Array]:
    """The tensor, cut along its first axis into runs of the given lengths."""
    sizes = vector(lengths, "The lengths")
    if not tensor.ndim or min(sizes, default=0) < 0 or sum(sizes) != len(tensor):
        raise InvalidArgumentError(
            f"Lengths {lengths} do not divide the rows of a tensor of shape {list(tensor.shape)}."
        )
    ends = itertools.accumulate(sizes)
    return [tensor[end - size : end] for size, end in zip(sizes, ends, strict=True)]


def stacked(
    count: int, items: Sequence[tuple[int, Any]], dims: tuple[int, ...], dtype: DType
) -> Array:
    """`count` rows of shape `dims`: each of `items` at its index, and zeros elsewhere."""
    if len(items) < count and dtypes.is_opaque(dtype):
        raise InvalidArgumentError(f"An element of type {dtypes.name_of(dtype)} was not written.")
    result = (np.empty if len(items) == count else blank)((count, *dims), dtype)
    for index, item in items:
        result[index, ...] = boxed(item)
    return result


def joined(items: Sequence[Array], rest: Shape, dtype: DType) -> tuple[Array, Array]:
    """The items joined along their first axis, and their lengths. `rest` fits the other axes."""
    if not all(item.ndim for item in items):
        raise InvalidArgumentError("Scalar elements cannot be concatenated; stack them.")
    dims = known_dims(rest, (item.shape[1:] for item in items))
    lengths = np.array([len(item) for item in items], np.int64)
    return np.concatenate(items) if items else blank((0, *dims), dtype), lengths
