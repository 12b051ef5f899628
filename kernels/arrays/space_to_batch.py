"""Moving blocks of an image between its spatial axes and its batch or its channels."""

from __future__ import annotations

import math

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels.arrays.padding import pad_with, read_margins
from zrt.kernels.indexing import blank, check_least_rank, check_rank, shape_of, vector
from zrt.kernels.registry import kernel


def _read_blocks(value: Array, block_shape: Array) -> list[int]:
    blocks = vector(block_shape, "block_shape")
    check_least_rank(value, 1 + len(blocks), "input")
    if min(blocks, default=1) < 1:
        raise InvalidArgumentError(f"block_shape must be positive, but is {blocks}.")
    return blocks


@kernel(
    "SpaceToBatchND",
    inputs=["input: T", "block_shape: Tblock_shape", "paddings: Tpaddings"],
    outputs=["output: T"],
)
def space_to_batch_nd(value: Array, block_shape: Array, paddings: Array) -> Array:
    blocks = _read_blocks(value, block_shape)
    rank = len(blocks)
    batch, inner = value.shape[0], value.shape[1 + rank :]
    margins = [[0, 0], *read_margins(paddings, rank), *[[0, 0]] * len(inner)]
    padded = pad_with(value, margins, blank((), value.dtype))
    spatial = list(zip(padded.shape[1:], blocks, strict=False))
    if any(size % block for size, block in spatial):
        raise InvalidArgumentError(f"Blocks {blocks} do not divide the padded {shape_of(padded)}.")
    grid = [size // block for size, block in spatial]
    cut = [n for pair in zip(grid, blocks, strict=True) for n in pair]
    tiles = np.moveaxis(padded.reshape(batch, *cut, *inner), range(2, 2 * rank + 1, 2), range(rank))
    return tiles.reshape(batch * math.prod(blocks), *grid, *inner)


@kernel(
    "BatchToSpaceND",
    inputs=["input: T", "block_shape: Tblock_shape", "crops: Tcrops"],
    outputs=["output: T"],
)
def batch_to_space_nd(value: Array, block_shape: Array, crops: Array) -> Array:
    blocks = _read_blocks(value, block_shape)
    rank = len(blocks)
    batch, remainder = divmod(value.shape[0], math.prod(blocks))
    if remainder:
        raise InvalidArgumentError(f"Blocks {blocks} do not divide the batch of {shape_of(value)}.")
    spatial = [size * block for size, block in zip(value.shape[1:], blocks, strict=False)]
    kept = [slice(None)]
    for size, (before, after) in zip(spatial, read_margins(crops, rank, "crops"), strict=True):
        if before + after > size:
            raise InvalidArgumentError(f"crops {crops.tolist()} exceed the sizes {spatial}.")
        kept.append(slice(before, size - after))
    tiles = value.reshape(*blocks, batch, *value.shape[1:])
    interleaved = np.moveaxis(tiles, range(rank), range(2, 2 * rank + 1, 2))
    return interleaved.reshape(batch, *spatial, *value.shape[1 + rank :])[tuple(kept)]


def _check_image(value: Array, block_size: int, data_format: str = "NHWC") -> None:
    if data_format not in ("NHWC", "NCHW"):
        raise UnimplementedError(f"Attr 'data_format' may be NHWC or NCHW, not {data_format!r}.")
    check_rank(value, 4, "input")
    if block_size < 2:
        raise InvalidArgumentError(f"Attr 'block_size' must be 2 or more, not {block_size}.")


@kernel("SpaceToBatch", inputs=["input: T", "paddings: Tpaddings"], outputs=["output: T"])
def space_to_batch(value: Array, paddings: Array, *, block_size: int) -> Array:
    _check_image(value, block_size)
    return space_to_batch_nd(value, np.full(2, block_size), paddings)


@kernel("BatchToSpace", inputs=["input: T", "crops: Tidx"], outputs=["output: T"])
def batch_to_space(value: Array, crops: Array, *, block_size: int) -> Array:
    _check_image(value, block_size)
    return batch_to_space_nd(value, np.full(2, block_size), crops)


@kernel("SpaceToDepth", inputs=["input: T"], outputs=["output: T"])
def space_to_depth(value: Array, *, block_size: int, data_format: str = "NHWC") -> Array:
    _check_image(value, block_size, data_format)
    image = value if data_format == "NHWC" else value.transpose(0, 2, 3, 1)
    batch, height, width, depth = image.shape
    if height % block_size or width % block_size:
        raise InvalidArgumentError(
            f"block_size {block_size} does not divide height {height} and width {width}."
        )
    rows, columns = height // block_size, width // block_size
    tiles = image.reshape(batch, rows, block_size, columns, block_size * depth).swapaxes(2, 3)
    image = tiles.reshape(batch, rows, columns, block_size**2 * depth)
    return image if data_format == "NHWC" else image.transpose(0, 3, 1, 2)


@kernel("DepthToSpace", inputs=["input: T"], outputs=["output: T"])
def depth_to_space(value: Array, *, block_size: int, data_format: str = "NHWC") -> Array:
    _check_image(value, block_size, data_format)
    image = value if data_format == "NHWC" else value.transpose(0, 2, 3, 1)
    batch, rows, columns, channels = image.shape
    depth, remainder = divmod(channels, block_size**2)
    if remainder:
        raise InvalidArgumentError(
            f"The square of block_size {block_size} does not divide depth {channels}."
        )
    tiles = image.reshape(batch, rows, columns, block_size, block_size * depth).swapaxes(2, 3)
    image = tiles.reshape(batch, rows * block_size, columns * block_size, depth)
    return image if data_format == "NHWC" else image.transpose(0, 3, 1, 2)
