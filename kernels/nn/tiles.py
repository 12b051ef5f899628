"""Cutting a windowed op's output into tiles, so that scratch memory is bounded and stays cached."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from zrt.framework.dtypes import Array
from zrt.kernels.blas import spans
from zrt.kernels.nn.windows import Index, Window


class Tile(NamedTuple):
    """A run of output pixels that is contiguous in memory, and the input that it reads."""

    window: Window
    outputs: Index
    shape: tuple[int, ...]  # of the outputs, less the channels
    inputs: Index
    padded: tuple[int, ...]  # the shape of the inputs with their padding, less the channels
    interior: Index | None  # where the inputs lie in that; None if there is no padding

    def region(self, images: Array) -> Array:
        """The inputs, padded with zeros."""
        if self.interior is None:
            return images[self.inputs]
        region = np.zeros((*self.padded, images.shape[-1]), images.dtype)
        region[self.interior] = images[self.inputs]
        return region

    def patches(self, images: Array) -> Array:
        """A view of every window: [batch, *outputs, *window, channels]."""
        region = self.region(images)
        batch, *steps, channel = region.strides
        shape = (*self.shape, *[axis.size for axis in self.window], images.shape[-1])
        strides = (
            batch,
            *[step * axis.stride for step, axis in zip(steps, self.window, strict=True)],
            *[step * axis.dilation for step, axis in zip(steps, self.window, strict=True)],
            channel,
        )
        if region.flags.c_contiguous:  # the same view, at a tenth of the cost
            return np.ndarray(shape, region.dtype, region, 0, strides)
        return as_strided(region, shape, strides)


@functools.lru_cache(maxsize=256)
def cut(batch: int, window: Window, count: int) -> tuple[Tile, ...]:
    """About `count` tiles that cover an output, which must not be empty."""
    shape = (batch, *[axis.places for axis in window])
    parts = []
    for length in shape:
        parts.append(spans(length, count))
        count = math.ceil(count / length)
    return tuple(_tile(window, outputs) for outputs in itertools.product(*parts))


def _tile(window: Window, outputs: Sequence[slice]) -> Tile:
    shape = tuple(part.stop - part.start for part in outputs)
    inputs, padded, interior = [outputs[0]], [shape[0]], [slice(0, shape[0])]
    for axis, part in zip(window, outputs[1:], strict=True):
        start, end = axis.reach(part.start, part.stop)
        first = max(start, 0)
        stop = max(min(end, axis.length), first)
        inputs.append(slice(first, stop))
        padded.append(end - start)
        interior.append(slice(first - start, stop - start))
    exact = all(part.stop - part.start == n for part, n in zip(interior, padded, strict=True))
    inside = None if exact else tuple(interior)
    return Tile(window, tuple(outputs), shape, tuple(inputs), tuple(padded), inside)
