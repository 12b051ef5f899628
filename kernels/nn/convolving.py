"""Convolving channels-last images with filters of shape [*window, group depth, outputs].

Inference mostly runs in native regions. These kernels serve training, float64 and eager ops.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from zrt.framework.dtypes import Array
from zrt.kernels.blas import MIN_THREAD_WORK, for_each_product, multiply_here, spans
from zrt.kernels.math.precision import sum_dtype
from zrt.kernels.nn.tiles import Tile, cut
from zrt.kernels.nn.windows import Window, output_shape, taps
from zrt.kernels.parallel import for_each, threads

# Smaller tiles gain less from the cache than they lose to handing over the GIL.
TILE_BYTES = 1 << 21
MAX_SCRATCH_BYTES = 1 << 23
# BLAS packs the filters anew for every product, which costs about as much as 15 pixels do.
MIN_TILE_PIXELS = 384
EINSUM_COST = 8  # of a multiplication, against BLAS


def convolve(images: Array, filters: Array, window: Window) -> Array:
    result = np.empty(output_shape(len(images), window, filters.shape[-1]), images.dtype)
    if not result.size:
        return result
    groups = images.shape[-1] // filters.shape[-2]
    if groups == 1:
        _dense(images, filters, window, result)
    elif filters.shape[-2] == 1:
        _depthwise(images, filters, window, result)
    else:
        _grouped(images, filters, window, result)
    return result


def _share_count(wanted: int, work: int) -> int:
    """`wanted`, raised so that all threads get as much, if `work` multiplications repay that."""
    busy = max(1, min(threads(), work // MIN_THREAD_WORK))
    return math.ceil(wanted / busy) * busy


def _tile_count(result: Array, depth: int) -> int:
    """How many tiles suit a product that reads `depth` values for each output pixel."""
    pixel_bytes = (depth + result.shape[-1]) * result.itemsize
    least = min(MIN_TILE_PIXELS, MAX_SCRATCH_BYTES // pixel_bytes)
    wanted = math.ceil(math.prod(result.shape[:-1]) / max(TILE_BYTES // pixel_bytes, least, 1))
    return _share_count(wanted, result.size * depth)


def _dense(images: Array, filters: Array, window: Window, result: Array) -> None:
    matrix = filters.reshape(-1, filters.shape[-1])
    depth, outputs = matrix.shape
    count = _tile_count(result, depth)

    def multiply(tile: Tile, patches: Array, channels: slice) -> None:
        out = result[tile.outputs].reshape(-1, outputs)
        multiply_here(patches, matrix[:, channels], out[:, channels])

    def run(tile: Tile) -> None:
        multiply(tile, tile.patches(images).reshape(-1, depth), slice(None))

    if result.size // outputs < min(outputs, MIN_TILE_PIXELS):
        # The filters outweigh the pixels, so let each thread read only a part of them.
        (whole,) = cut(len(images), window, 1)
        patches = whole.patches(images).reshape(-1, depth)
        for_each_product(functools.partial(multiply, whole, patches), spans(outputs, count))
    else:
        for_each_product(run, cut(len(images), window, count))


def _depthwise(images: Array, filters: Array, window: Window, result: Array) -> None:
    if result.shape[-1] > images.shape[-1]:
        images = images.repeat(result.shape[-1] // images.shape[-1], axis=-1)
    matrix = filters.reshape(-1, 1, filters.shape[-1])
    # Strided patches are copied, and a very long row would make `repeated` as large as they are.
    in_place = window[-1].stride == 1 and window[-1].places * matrix.nbytes <= MAX_SCRATCH_BYTES
    copied = 1 if in_place else len(matrix)
    wanted = math.ceil(result.nbytes * (1 + copied) / TILE_BYTES)
    tiles = cut(len(images), window, _share_count(wanted, result.size * len(matrix) * EINSUM_COST))
    # With the filters repeated along a row, einsum's inner loop spans the row, not one pixel.
    sizes, rank = filters.shape[:-2], len(window)
    repeated = matrix.repeat(max(tile.shape[-1] for tile in tiles), axis=1).reshape(*sizes, -1)
    offsets = "ijk"[:rank]
    equation = f"...{offsets}r,{offsets}r->...r"
    pixel_by_channel = (*range(rank), *range(rank + 1, 2 * rank + 1), rank, -1)
    dtype = sum_dtype(result.dtype, len(matrix))

    def run(tile: Tile) -> None:
        out, rows = result[tile.outputs], tile.shape[:-1]
        patches = tile.patches(images).transpose(pixel_by_channel).reshape(*rows, *sizes, -1)
        operands, out = (patches, repeated[..., : patches.shape[-1]]), out.reshape(*rows, -1)
        if dtype == result.dtype:
            np.einsum(equation, *operands, out=out)
        else:
            out[...] = np.einsum(equation, *operands, dtype=dtype)

    for_each(run, tiles)


def _grouped(images: Array, filters: Array, window: Window, result: Array) -> None:
    groups = images.shape[-1] // filters.shape[-2]
    matrices = _by_group(filters, groups)

    def run(tile: Tile) -> None:
        out = result[tile.outputs]
        multiply_here(_grouped_patches(tile, images, groups), matrices, _by_group(out, groups))

    for_each_product(run, cut(len(images), window, _tile_count(result, groups * matrices.shape[1])))


def _by_group(tensor: Array, groups: int) -> Array:
    """[groups, all the leading axes, channels of a group]: a view, if the tensor is contiguous."""
    return tensor.reshape(-1, groups, tensor.shape[-1] // groups).transpose(1, 0, 2)


def _grouped_patches(tile: Tile, images: Array, groups: int) -> Array:
    """[groups, pixels, what a group's window holds]"""
    patches = tile.patches(images)
    split = patches.reshape(*patches.shape[:-1], groups, -1)
    return np.moveaxis(split, -2, 0).reshape(groups, math.prod(tile.shape), -1)


def input_gradient(shape: Sequence[int], filters: Array, gradient: Array, window: Window) -> Array:
    result = np.zeros(shape, gradient.dtype)
    if not result.size or not gradient.size:
        return result
    groups = shape[-1] // filters.shape[-2]
    one_to_one = groups == filters.shape[-1] == shape[-1]

    def run(batch: slice) -> None:
        gradients, sums = gradient[batch], result[batch]
        for tap, outputs, inputs in taps(window):
            if one_to_one:
                sums[inputs] += gradients[outputs] * filters[tap]
            else:
                matrices = _by_group(filters[tap], groups).transpose(0, 2, 1)
                products = _by_group(gradients[outputs], groups) @ matrices
                sums[inputs] += products.transpose(1, 0, 2).reshape(sums[inputs].shape)

    for_each_product(run, spans(len(result), _tile_count(gradient, shape[-1])))
    return result


def filter_gradient(images: Array, shape: Sequence[int], gradient: Array, window: Window) -> Array:
    result = np.zeros(shape, gradient.dtype)
    if not images.size or not gradient.size:
        return result
    groups = images.shape[-1] // shape[-2]
    sums = _by_group(result, groups)
    pixels, offsets = "bxyz"[: len(window) + 1], "ijk"[: len(window)]
    for tile in cut(len(images), window, _tile_count(gradient, groups * sums.shape[1])):
        gradients = gradient[tile.outputs]
        if groups == shape[-1] == images.shape[-1]:
            equation = f"{pixels}{offsets}c,{pixels}c->{offsets}c"
            result[..., 0, :] += np.einsum(equation, tile.patches(images), gradients)
        else:
            patches = _grouped_patches(tile, images, groups)
            sums += patches.transpose(0, 2, 1) @ _by_group(gradients, groups)
    return result
