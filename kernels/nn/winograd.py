"""3 by 3 convolutions with a quarter of the multiplications: Winograd's F(4x4, 3x3).

A 6 by 6 block of input and a filter are each turned into their values at 36 points, where
convolving is multiplying. The 36 products are turned back into a 4 by 4 block of output.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from zrt.framework.dtypes import Array, DType
from zrt.kernels.blas import for_each_product, spans
from zrt.kernels.nn.convolving import TILE_BYTES, convolve, share_count
from zrt.kernels.nn.epilogue import Epilogue
from zrt.kernels.nn.tiles import Tile, cut
from zrt.kernels.nn.windows import Window, output_shape

_FILTER, _OUT, _IN = 3, 4, 6
# With infinity, the six points an axis. These round several times less than 0, ±1 and ±2 do.
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
_MIN_CHANNELS = 48
_MIN_BLOCKS = 48  # with fewer, transforming the filters costs more than is saved
_MAX_FILTER_SIZE = 9 << 20
_TILE_BLOCKS = 64


def suits(batch: int, channels: int, filters: tuple[int, ...], window: Window) -> bool:
    if len(window) != 2 or filters[:3] != (_FILTER, _FILTER, channels):
        return False
    blocks = batch * math.prod(math.ceil(axis.places / _OUT) for axis in window)
    return (
        all(axis.stride == axis.dilation == 1 and axis.places >= _IN for axis in window)
        and blocks >= _MIN_BLOCKS
        and min(filters[2:]) >= _MIN_CHANNELS
        and math.prod(filters) <= _MAX_FILTER_SIZE
    )


@functools.cache
def _transforms(dtype: DType) -> list[Array]:
    """Matrices that take a flattened block of input, a filter, and the products."""

    def values_at_points(terms: int) -> Array:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = (
        np.linalg.inv(values_at_points(_IN)).T,
        values_at_points(_FILTER),
        values_at_points(_OUT).T,
    )
    return [np.kron(matrix, matrix).astype(dtype) for matrix in along_one_axis]


def convolve_blocks(images: Array, filters: Array, window: Window, epilogue: Epilogue) -> Array:
    depth, outputs = filters.shape[2:]
    from_input, from_filter, to_output = _transforms(images.dtype)
    result = np.empty(output_shape(len(images), window, outputs), images.dtype)
    matrices = np.empty((_IN * _IN, depth, outputs), images.dtype)
    blocks = tuple(
        axis._replace(size=_IN, stride=_OUT, places=math.ceil(axis.places / _OUT))
        for axis in window
    )
    spoiled = []

    def transform_filters(rows: slice) -> None:
        taps = filters[:, :, rows].reshape(_FILTER * _FILTER, -1)
        np.matmul(from_filter, taps, out=matrices[:, rows].reshape(_IN * _IN, -1))

    def run(tile: Tile) -> None:
        values = from_input @ tile.patches(images).transpose(3, 4, 0, 1, 2, 5).reshape(_IN**2, -1)
        values = values.reshape(_IN * _IN, -1, depth) @ matrices
        values = to_output @ values.reshape(_IN * _IN, -1)
        if not math.isfinite(np.vdot(values, values)):
            spoiled.append(tile)
        batch, rows, columns = tile.shape
        values = values.reshape(_OUT, _OUT, *tile.shape, outputs).transpose(2, 3, 0, 4, 1, 5)
        pixels = (
            tile.outputs[0],
            *[slice(p.start * _OUT, p.stop * _OUT) for p in tile.outputs[1:]],
        )
        out = result[pixels]
        values = values.reshape(batch, rows * _OUT, columns * _OUT, outputs)
        out[...] = values[:, : out.shape[1], : out.shape[2]]
        epilogue.apply(out, pixels)

    count = math.ceil(len(images) * blocks[0].places * blocks[1].places / _TILE_BLOCKS)
    for_each_product(transform_filters, spans(depth, matrices.nbytes // TILE_BYTES))
    for_each_product(run, cut(len(images), blocks, share_count(count, result.size * depth)))
    # An infinity or a NaN spreads over its whole block, beyond the windows that hold it.
    return convolve(images, filters, window, epilogue) if spoiled else result
