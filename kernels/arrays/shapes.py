"""Ops that read a tensor's shape, or give its elements another."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import INT32, STRING, Array, DType, is_opaque, name_of
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import Shape
from zrt.kernels.boxing import boxed, map_items, unboxed
from zrt.kernels.indexing import axis_in, blank, shape_of, sizes, vector
from zrt.kernels.registry import kernel


def _dims(value: Any) -> tuple[int, ...]:
    """Handles and variants are scalars, though they are not numpy's."""
    return value.shape if isinstance(value, np.ndarray) else ()


@kernel("Shape", inputs=["input: T"], outputs=["output: out_type"])
def shape(value: Any, *, out_type: DType = INT32) -> Array:
    return np.array(_dims(value), out_type)


@kernel("ShapeN", inputs=["input: N * T"], outputs=["output: N * out_type"])
def shape_n(values: Sequence[Any], *, out_type: DType = INT32) -> list[Array]:
    return [shape(value, out_type=out_type) for value in values]


@kernel("Size", inputs=["input: T"], outputs=["output: out_type"])
def size(value: Any, *, out_type: DType = INT32) -> Any:
    return out_type.type(math.prod(_dims(value)))


@kernel("Rank", inputs=["input: T"], outputs=["output: int32"])
def rank(value: Any) -> np.int32:
    return np.int32(len(_dims(value)))


@kernel("EnsureShape", inputs=["input: T"], outputs=["output: T"])
def ensure_shape(value: Any, *, shape: Shape) -> Any:
    if not shape.admits(_dims(value)):
        raise InvalidArgumentError(
            f"Shape {list(_dims(value))} is not compatible with the expected shape {shape}."
        )
    return value


@kernel("Reshape", inputs=["tensor: T", "shape: Tshape"], outputs=["output: T"])
def reshape(value: Array, shape: Array) -> Any:
    dims = [shape.item()] if shape.ndim == 0 else vector(shape, "shape")
    if dims and min(dims) < -1:
        raise InvalidArgumentError(f"Sizes must be -1 or more, but shape is {dims}.")
    if 0 in dims and dims.count(-1) == 1:
        # numpy finds this ambiguous; TensorFlow leaves the zeros out of the count on both sides.
        missing = math.prod(filter(None, value.shape)) // -math.prod(filter(None, dims))
        dims[dims.index(-1)] = missing
    return value.reshape(dims) if value.ndim and dims else unboxed(boxed(value).reshape(dims))


@kernel("ExpandDims", inputs=["input: T", "dim: Tdim"], outputs=["output: T"])
def expand_dims(value: Array, dim: Array) -> Any:
    if dim.size != 1:
        raise InvalidArgumentError(f"dim must hold one value, but has {shape_of(dim)}.")
    axis = axis_in(dim.item(), value.ndim + 1, "dim")
    return boxed(value).reshape((*value.shape[:axis], 1, *value.shape[axis:]))


@kernel("Squeeze", inputs=["input: T"], outputs=["output: T"])
def squeeze(value: Array, *, squeeze_dims: Sequence[int] = ()) -> Any:
    axes = tuple({axis_in(axis, value.ndim) for axis in squeeze_dims})
    return unboxed(boxed(value).squeeze(axes or None))


@kernel("ZerosLike", inputs=["x: T"], outputs=["y: T"])
def zeros_like(value: Any) -> Any:
    if value.dtype.names and is_opaque(value.dtype):
        return map_items(lambda item: item.zeros_like(), value)
    return blank(value.shape, value.dtype)


@kernel("OnesLike", inputs=["x: T"], outputs=["y: T"])
def ones_like(value: Array) -> Array:
    return np.ones(value.shape, value.dtype)


@kernel("Empty", inputs=["shape: int32"], outputs=["output: dtype"])
def empty(shape: Array, *, dtype: DType) -> Array:
    return blank(sizes(shape, "shape"), dtype)


@kernel("BroadcastTo", inputs=["input: T", "shape: Tidx"], outputs=["output: T"])
def broadcast_to(value: Array, shape: Array) -> Any:
    return unboxed(np.broadcast_to(boxed(value), sizes(shape, "shape")))


def _aligned(first: Array, second: Array) -> list[tuple[int, int]]:
    """The sizes that meet when two shapes are broadcast, outermost first."""
    left, right = vector(first, "s0"), vector(second, "s1")
    pairs = list(itertools.zip_longest(left[::-1], right[::-1], fillvalue=1))[::-1]
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise InvalidArgumentError(f"Incompatible shapes: {left} vs. {right}.")
    return pairs


@kernel("BroadcastArgs", inputs=["s0: T", "s1: T"], outputs=["r0: T"])
def broadcast_args(first: Array, second: Array) -> Array:
    return np.array([b if a == 1 else a for a, b in _aligned(first, second)], first.dtype)


@kernel("BroadcastGradientArgs", inputs=["s0: T", "s1: T"], outputs=["r0: T", "r1: T"])
def broadcast_gradient_args(first: Array, second: Array) -> tuple[Array, Array]:
    pairs = _aligned(first, second)
    if first.tolist() == second.tolist():
        pairs = []
    return (
        np.array([axis for axis, (a, _) in enumerate(pairs) if a == 1], first.dtype),
        np.array([axis for axis, (_, b) in enumerate(pairs) if b == 1], first.dtype),
    )


@kernel("Bitcast", inputs=["input: T"], outputs=["output: type"])
def bitcast(value: Array, *, type: DType) -> Array:
    if STRING in (value.dtype, type):
        raise InvalidArgumentError("Strings cannot be bitcast; use DecodeRaw.")
    have, want = value.dtype.itemsize, type.itemsize
    if have == want:
        return value.view(type)
    if have > want:
        dims = (*value.shape, have // want)
    elif value.shape[-1:] == (want // have,):
        dims = value.shape[:-1]
    else:
        raise InvalidArgumentError(
            f"To bitcast {name_of(value.dtype)} to {name_of(type)}, the last size must be "
            f"{want // have}, but the input has {shape_of(value)}."
        )
    return value.ravel().view(type).reshape(dims)
