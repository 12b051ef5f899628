"""Padding a tensor with a constant or with its own reflection."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import along, blank, check_rank, shape_of
from zrt.kernels.registry import kernel

_INPUTS = ["input: T", "paddings: Tpaddings"]

# How many elements at the edge a mirror leaves out.
_SKIPPED = {"REFLECT": 1, "SYMMETRIC": 0}


def read_margins(paddings: Array, rank: int, name: str = "paddings") -> list[list[int]]:
    """The amounts before and after each of `rank` axes."""
    if paddings.shape != (rank, 2):
        raise InvalidArgumentError(
            f"{name} must have shape [{rank}, 2], but has {shape_of(paddings)}."
        )
    margins: list[list[int]] = paddings.tolist()
    if any(before < 0 or after < 0 for before, after in margins):
        raise InvalidArgumentError(f"{name} must not be negative, but is {margins}.")
    return margins


def pad_with(value: Array, margins: Sequence[Sequence[int]], fill: Array) -> Array:
    if not any(map(any, margins)):
        return value
    spans = [(a, a + size, b) for (a, b), size in zip(margins, value.shape, strict=True)]
    result = np.empty([stop + after for _, stop, after in spans], value.dtype)
    interior = result
    for axis, (start, stop, after) in enumerate(spans):
        if start or after:
            interior[along(axis, slice(start))] = fill
            interior[along(axis, slice(stop, None))] = fill
            interior = interior[along(axis, slice(start, stop))]
    interior[...] = value
    return result


@kernel("PadV2", inputs=[*_INPUTS, "constant_values: T"], outputs=["output: T"])
def pad_v2(value: Array, paddings: Array, fill: Array) -> Array:
    check_rank(fill, 0, "constant_values")
    return pad_with(value, read_margins(paddings, value.ndim), fill)


@kernel("Pad", inputs=_INPUTS, outputs=["output: T"])
def pad(value: Array, paddings: Array) -> Array:
    return pad_v2(value, paddings, blank((), value.dtype))


def _check_mirror(shape: Sequence[int], margins: Sequence[Sequence[int]], mode: str) -> None:
    if mode not in _SKIPPED:
        raise InvalidArgumentError(f"Attr 'mode' must be REFLECT or SYMMETRIC, not {mode!r}.")
    for size, pair in zip(shape, margins, strict=True):
        if max(pair) > size - _SKIPPED[mode]:
            raise InvalidArgumentError(
                f"Paddings {pair} are too large to mirror an axis of size {size} in mode {mode}."
            )


@kernel("MirrorPad", inputs=_INPUTS, outputs=["output: T"])
def mirror_pad(value: Array, paddings: Array, *, mode: str) -> Array:
    margins = read_margins(paddings, value.ndim)
    _check_mirror(value.shape, margins, mode)
    if not any(map(any, margins)):
        return value
    return np.pad(value, paddings, "reflect" if mode == "REFLECT" else "symmetric")


@kernel("MirrorPadGrad", inputs=_INPUTS, outputs=["output: T"])
def mirror_pad_grad(gradient: Array, paddings: Array, *, mode: str) -> Array:
    margins = read_margins(paddings, gradient.ndim)
    shape = [size - sum(pair) for size, pair in zip(gradient.shape, margins, strict=True)]
    _check_mirror(shape, margins, mode)
    skipped = _SKIPPED[mode]
    for axis, ((before, after), size) in enumerate(zip(margins, shape, strict=True)):
        if before or after:
            head, body, tail = np.split(gradient, [before, before + size], axis)
            gradient = body.copy()
            end = size - skipped
            gradient[along(axis, slice(skipped, skipped + before))] += np.flip(head, axis)
            gradient[along(axis, slice(end - after, end))] += np.flip(tail, axis)
    return gradient
