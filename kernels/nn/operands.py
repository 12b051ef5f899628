"""Checks on operands that the neural-network kernels share."""

from __future__ import annotations

from typing import Any

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError


def check_rank(name: str, tensor: Array, rank: int) -> None:
    if tensor.ndim != rank:
        raise InvalidArgumentError(
            f"{name} must have rank {rank}, but has shape {list(tensor.shape)}."
        )


def check_shape(name: str, tensor: Array, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise InvalidArgumentError(
            f"{name} must have shape {list(shape)}, but has shape {list(tensor.shape)}."
        )


def scalar(name: str, tensor: Array) -> Any:
    check_rank(name, tensor, 0)
    return tensor[()]


def sizes_in(name: str, tensor: Array, count: int, least: int = 0) -> tuple[int, ...]:
    """The sizes that a vector holds."""
    check_shape(name, tensor, (count,))
    sizes = tuple(tensor.tolist())
    if min(sizes) < least:
        raise InvalidArgumentError(f"{name} is {list(sizes)}, but none may be under {least}.")
    return sizes
