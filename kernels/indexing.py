"""Reading sizes, axes and indices out of operands, as strictly as TensorFlow does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import STRING, Array, DType
from zrt.framework.errors import InvalidArgumentError

_MAX_ELEMENTS = (1 << 63) - 1


def check_rank(value: Array, rank: int, name: str) -> None:
    if value.ndim != rank:
        raise InvalidArgumentError(f"{name} must have rank {rank}, but has {shape_of(value)}.")


def check_least_rank(value: Array, rank: int, name: str) -> None:
    if value.ndim < rank:
        raise InvalidArgumentError(
            f"{name} must have rank {rank} or more, but has {shape_of(value)}."
        )


def shape_of(value: Array) -> str:
    return f"shape {list(value.shape)}"


def scalar(value: Array, name: str) -> Any:
    check_rank(value, 0, name)
    return value.item()


def length_in(value: Array, name: str, least: int = 0) -> int:
    length: int = scalar(value, name)
    if length < least:
        raise InvalidArgumentError(f"{name} must be at least {least}, but is {length}.")
    return length


def vector(value: Array, name: str) -> list[Any]:
    check_rank(value, 1, name)
    items: list[Any] = value.tolist()
    return items


def sizes(value: Array, name: str) -> tuple[int, ...]:
    """A vector of sizes, as a shape."""
    dims = vector(value, name)
    if min(dims, default=0) < 0:
        raise InvalidArgumentError(f"{name} must not hold negative sizes, but is {dims}.")
    if math.prod(dims) > _MAX_ELEMENTS:
        raise InvalidArgumentError(f"{name} is {dims}, which has too many elements.")
    return tuple(dims)


def axis_in(axis: int, rank: int, name: str = "axis") -> int:
    """`axis`, counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"{name} is {axis}, which is not in [{-rank}, {rank}).")
    return axis % rank


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The numpy index that applies `index` to one axis, and always gives an array."""
    return (*(slice(None),) * axis, index, ...)


def check_indices(indices: Array, limit: int, name: str = "indices") -> None:
    """Refuse indices outside [0, limit): numpy would count negative ones from the end."""
    if indices.ndim == 0:
        if not 0 <= int(indices) < limit:
            raise InvalidArgumentError(f"{name} = {indices} is not in [0, {limit}).")
    elif indices.size and (indices.min() < 0 or int(indices.max()) >= limit):
        first = np.argwhere((indices < 0) | (indices >= limit))[0]
        raise InvalidArgumentError(
            f"{name}{first.tolist()} = {indices[tuple(first)]} is not in [0, {limit})."
        )


def inside(indices: Array, shape: Sequence[int]) -> Array:
    """Which of the coordinates, held along the last axis, lie within `shape`."""
    valid = np.ones(indices.shape[:-1], bool)
    for axis, size in enumerate(shape):
        valid &= (indices[..., axis] >= 0) & (indices[..., axis] < size)
    return valid


def check_coordinates(indices: Array, shape: Sequence[int], name: str = "indices") -> None:
    """Refuse coordinates, held along the last axis, that miss the leading axes of `shape`."""
    valid = inside(indices, shape[: indices.shape[-1]])
    if not valid.all():
        first = np.argwhere(~valid)[0]
        raise InvalidArgumentError(
            f"{name}{first.tolist()} = {indices[tuple(first)].tolist()} "
            f"does not index into shape {list(shape)}."
        )


def blank(shape: Sequence[int], dtype: DType) -> Array:
    """Zeros, or empty strings."""
    return np.full(shape, b"", STRING) if dtype == STRING else np.zeros(shape, dtype)
