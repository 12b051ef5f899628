"""Writing slices into a tensor by index."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.arrays.gather import ignores_bad_indices
from zrt.kernels.indexing import (
    blank,
    check_coordinates,
    check_indices,
    check_least_rank,
    check_rank,
    inside,
    shape_of,
    sizes,
)
from zrt.kernels.math.precision import FLOATS
from zrt.kernels.registry import kernel

_BLOCK = 1 << 15  # elements whose indices fit the cache


def _misfit(shape: Sequence[int], indices: Array, updates: Array) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"indices ({shape_of(indices)}) and updates ({shape_of(updates)}) do not fit shape "
        f"{list(shape)}: updates needs indices.shape[:-1] + shape[indices.shape[-1]:]."
    )


def scatter_nd_index(
    shape: Sequence[int], indices: Array, updates: Array, bad_indices_policy: str = ""
) -> tuple[tuple[Array, ...], Array]:
    """Check an N-d scatter into a tensor of `shape`.

    The index and updates that come back suit `target[index] = updates` and `ufunc.at`.
    """
    check_least_rank(indices, 1, "indices")
    if not shape:
        raise InvalidArgumentError("The tensor to scatter into must have rank 1 or more.")
    ignores = ignores_bad_indices(bad_indices_policy)
    if len(indices) == 0 and updates.size == 0:
        return (np.empty(0, np.intp),), np.empty((0, *shape[1:]), updates.dtype)
    coordinates = indices[:, None] if indices.ndim == 1 else indices
    batch, depth = coordinates.shape[:-1], coordinates.shape[-1]
    if 0 in shape or not 0 < depth <= len(shape) or updates.shape != (*batch, *shape[depth:]):
        raise _misfit(shape, indices, updates)
    if indices.ndim == 1:  # TensorFlow checks a vector as a column, but uses only its first index
        coordinates, updates = coordinates[:1], updates[:1]
    if ignores:
        valid = inside(coordinates, shape[:depth])
        return tuple(coordinates[valid].T), updates[valid]
    check_coordinates(coordinates, shape)
    return tuple(coordinates.reshape(-1, depth).T), updates.reshape(-1, *shape[depth:])


def combine_rows(combine: np.ufunc, target: Array, rows: Array, updates: Array) -> None:
    """`combine.at(target, rows, updates)`, for a contiguous target and a vector of rows."""
    # `ufunc.at` is quick only on vectors, so each element gets an index, a block at a time.
    width = math.prod(target.shape[1:])
    step = max(_BLOCK // max(width, 1), 1)
    for start in range(0, len(rows) if width else 0, step):
        block = slice(start, start + step)
        places = rows[block, None].astype(np.intp, copy=False) * width + np.arange(width)
        combine.at(target.reshape(-1), places.ravel(), updates[block].ravel())


def effective_updates(combine: object, updates: Array) -> Array:
    """Scattering a minimum or a maximum passes over the NaNs among the updates."""
    if combine not in (np.minimum, np.maximum) or updates.dtype not in FLOATS:
        return updates
    neutral = np.array(np.inf if combine is np.minimum else -np.inf, updates.dtype)
    return np.where(np.isnan(updates), neutral, updates)


def _check_even_if_empty(shape: tuple[int, ...], indices: Array, updates: Array) -> None:
    if indices.ndim > 1 and updates.shape != indices.shape[:-1] + shape[indices.shape[-1] :]:
        raise _misfit(shape, indices, updates)


def _scatter_into(
    target: Array, indices: Array, updates: Array, combine: np.ufunc | None, policy: str
) -> Array:
    if indices.size:  # only the ops on variables take a vector of indices
        check_least_rank(indices, 2, "indices")
    index, slices = scatter_nd_index(target.shape, indices, updates, policy)
    if combine is None:
        target[index] = slices
    elif slices.size:
        rows = np.ravel_multi_index(index, target.shape[: len(index)])
        slices = effective_updates(combine, slices)
        combine_rows(combine, target.reshape(-1, *slices.shape[1:]), rows, slices)
    return target


@kernel(
    "ScatterNd",
    inputs=["indices: Tindices", "updates: T", "shape: Tindices"],
    outputs=["output: T"],
)
def scatter_nd(
    indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str = ""
) -> Array:
    zeros = blank(sizes(shape, "shape"), updates.dtype)
    if zeros.size:
        _check_even_if_empty(zeros.shape, indices, updates)
    return _scatter_into(zeros, indices, updates, np.add, bad_indices_policy)


def _declare_tensor_scatter(name: str, combine: np.ufunc | None, first: str = "tensor") -> None:
    @kernel(name, inputs=[f"{first}: T", "indices: Tindices", "updates: T"], outputs=["output: T"])
    def tensor_scatter(
        tensor: Array, indices: Array, updates: Array, *, bad_indices_policy: str = ""
    ) -> Array:
        if first == "tensor":
            _check_even_if_empty(tensor.shape, indices, updates)
        return _scatter_into(
            np.array(tensor, order="C"), indices, updates, combine, bad_indices_policy
        )


_declare_tensor_scatter("TensorScatterUpdate", None)
_declare_tensor_scatter("TensorScatterAdd", np.add)
_declare_tensor_scatter("ScatterNdNonAliasingAdd", np.add, "input")
_declare_tensor_scatter("TensorScatterSub", np.subtract)
_declare_tensor_scatter("TensorScatterMin", np.minimum)
_declare_tensor_scatter("TensorScatterMax", np.maximum)


def _declare_inplace(name: str, combine: np.ufunc | None) -> None:
    """Tensors never change here, so only the output has the new rows."""

    @kernel(name, inputs=["x: T", "i: int32", "v: T"], outputs=["y: T"])
    def inplace(tensor: Array, rows: Array, updates: Array) -> Array:
        check_rank(rows, 1, "i")
        check_least_rank(tensor, 1, "x")
        if updates.shape != (len(rows), *tensor.shape[1:]):
            raise InvalidArgumentError(
                f"v has {shape_of(updates)}, but must be {len(rows)} rows of x, "
                f"which has {shape_of(tensor)}."
            )
        if not tensor.size:
            return tensor
        wrapped = rows[:, None] % len(tensor)
        return _scatter_into(np.array(tensor, order="C"), wrapped, updates, combine, "")


_declare_inplace("InplaceUpdate", None)
_declare_inplace("InplaceAdd", np.add)
_declare_inplace("InplaceSub", np.subtract)


@kernel("DeepCopy", inputs=["x: T"], outputs=["y: T"], stateful=True)
def deep_copy(value: Array) -> Array:
    return value.copy()


def _check_prefix(data: Array, indices: Array, name: str) -> None:
    if data.shape[: indices.ndim] != indices.shape:
        raise InvalidArgumentError(
            f"data has {shape_of(data)}, which must start with {shape_of(indices)} of {name}."
        )


@kernel(
    "DynamicPartition",
    inputs=["data: T", "partitions: int32"],
    outputs=["outputs: num_partitions * T"],
)
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    if num_partitions < 1:
        raise InvalidArgumentError(f"Attr 'num_partitions' must be positive, not {num_partitions}.")
    _check_prefix(data, partitions, "partitions")
    check_indices(partitions, num_partitions, "partitions")
    owners = partitions.ravel()
    rows = data.reshape(owners.size, *data.shape[partitions.ndim :])
    ends = np.bincount(owners, minlength=num_partitions).cumsum()
    return np.split(rows[owners.argsort(kind="stable")], ends[:-1])


@kernel(
    "DynamicStitch",
    "ParallelDynamicStitch",
    inputs=["indices: N * int32", "data: N * T"],
    outputs=["merged: T"],
)
def dynamic_stitch(indices: Sequence[Array], data: Sequence[Array]) -> Array:
    length = 1 + max(int(positions.max(initial=-1)) for positions in indices)
    inner = data[0].shape[indices[0].ndim :]
    merged = blank((length, *inner), data[0].dtype)
    for positions, part in zip(indices, data, strict=True):
        _check_prefix(part, positions, "indices")
        if part.shape[positions.ndim :] != inner:
            raise InvalidArgumentError(
                f"The slices to stitch must have one shape, not both {list(inner)} "
                f"and {list(part.shape[positions.ndim :])}."
            )
        check_indices(positions, length)
        merged[positions.ravel()] = part.reshape(positions.size, *inner)
    return merged
