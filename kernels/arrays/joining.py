"""Joining tensors end to end, stacking them, and repeating one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import Shape
from zrt.kernels.boxing import boxed
from zrt.kernels.indexing import along, axis_in, scalar, shape_of, sizes, vector
from zrt.kernels.registry import kernel


@kernel("ConcatV2", inputs=["values: N * T", "axis: Tidx"], outputs=["output: T"])
def concat_v2(values: Sequence[Array], axis: Array) -> Array:
    if axis.shape not in ((), (1,)):
        raise InvalidArgumentError(f"axis must be a scalar, but has {shape_of(axis)}.")
    return np.concatenate(values, axis_in(axis.item(), values[0].ndim))


@kernel("Concat", inputs=["concat_dim: int32", "values: N * T"], outputs=["output: T"])
def concat(axis: Array, values: Sequence[Array]) -> Array:
    return concat_v2(values, axis)


@kernel(
    "ConcatOffset",
    inputs=["concat_dim: int32", "shape: N * shape_type"],
    outputs=["offset: N * shape_type"],
)
def concat_offset(concat_dim: Array, shapes: Sequence[Array]) -> list[Array]:
    dims = [vector(shape, "shape") for shape in shapes]
    axis = axis_in(scalar(concat_dim, "concat_dim"), len(dims[0]), "concat_dim")
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in dims}) > 1:
        raise InvalidArgumentError(f"Shapes {dims} may differ only along axis {axis}.")
    offsets = np.zeros((len(dims), len(dims[0])), shapes[0].dtype)
    offsets[1:, axis] = list(itertools.accumulate(shape[axis] for shape in dims[:-1]))
    return list(offsets)


@kernel("Pack", inputs=["values: N * T"], outputs=["output: T"])
def pack(values: Sequence[Array], *, axis: int = 0) -> Array:
    first = values[0]
    axis = axis_in(axis, first.ndim + 1)
    for position, value in enumerate(values):
        if value.shape != first.shape:
            raise InvalidArgumentError(
                f"Shapes of all inputs must match: input 0 has {shape_of(first)}, "
                f"but input {position} has {shape_of(value)}."
            )
    if first.ndim == 0 and not first.dtype.hasobject:  # a shape being put together: keep it cheap
        return np.array(values, first.dtype)
    with_axis = along(axis, None)
    return np.concatenate([boxed(value)[with_axis] for value in values], axis)


@kernel("ParallelConcat", inputs=["values: N * T"], outputs=["output: T"])
def parallel_concat(values: Sequence[Array], *, shape: Shape) -> Array:
    result = np.concatenate(values)
    if any(len(value) != 1 for value in values) or shape.dims != result.shape:
        raise InvalidArgumentError(f"Each input must be one row of shape {shape}.")
    return result


@kernel("Tile", inputs=["input: T", "multiples: Tmultiples"], outputs=["output: T"])
def tile(value: Array, multiples: Array) -> Array:
    counts = sizes(multiples, "multiples")
    if len(counts) != value.ndim:
        raise InvalidArgumentError(
            f"multiples must have one entry for each axis of {shape_of(value)}, "
            f"but is {list(counts)}."
        )
    if all(count == 1 for count in counts):
        return value
    pairs = list(zip(counts, value.shape, strict=True))
    result = np.empty([count * size for count, size in pairs], value.dtype)
    # One broadcast copy, where np.tile would make one for each axis.
    result.reshape([n for pair in pairs for n in pair])[...] = value[
        (None, slice(None)) * len(pairs)
    ]
    return result
