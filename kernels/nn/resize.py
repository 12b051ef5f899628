"""Resizing and cropping images. Every method weighs a few source rows, then a few columns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError, OutOfRangeError
from zrt.kernels.nn.operands import check_rank, check_shape, sizes_in
from zrt.kernels.registry import kernel

try:
    from zrt.kernels.nn import _bilinear
except ImportError:  # zrt was installed without a C compiler
    _bilinear = None  # type: ignore[assignment]

_HALF = np.float32(0.5)
# TensorFlow looks its cubic weights up in a table with this many steps to a pixel.
_CUBIC_STEPS = 1024


class Grid(NamedTuple):
    """How one axis of the output lies over the input. Positions are float32, as TensorFlow's."""

    length: int
    resized: int
    align_corners: bool
    half_pixel_centers: bool

    @property
    def scale(self) -> np.float32:
        trim = self.align_corners and self.resized > 1
        return np.float32(self.length - trim) / np.float32(self.resized - trim)

    def positions(self) -> Array:
        steps = np.arange(self.resized, dtype=np.float32)
        positions: Array = (
            (steps + _HALF) * self.scale - _HALF if self.half_pixel_centers else steps * self.scale
        )
        return positions

    def clamp(self, positions: Array) -> Array:
        return positions.astype(np.intp).clip(0, self.length - 1)


# Source indices and their weights, both [taps, resized].
Taps: TypeAlias = tuple[Array, Array]


def _grids(
    lengths: tuple[int, ...], resized: tuple[int, ...], align_corners: bool, half_pixel: bool
) -> list[Grid]:
    if align_corners and half_pixel:
        raise InvalidArgumentError("Set only one of 'align_corners' and 'half_pixel_centers'.")
    if 0 in lengths:
        raise InvalidArgumentError(f"An image of size {list(lengths)} cannot be resized.")
    return [Grid(*sizes, align_corners, half_pixel) for sizes in zip(lengths, resized, strict=True)]


def _forward_grids(images: Array, size: Array, align_corners: bool, half_pixel: bool) -> list[Grid]:
    check_rank("images", images, 4)
    if not images.shape[3]:
        raise InvalidArgumentError("images must have at least one channel.")
    return _grids(images.shape[1:3], sizes_in("size", size, 2, least=1), align_corners, half_pixel)


def _nearest(grid: Grid) -> Taps:
    steps = np.arange(grid.resized, dtype=np.float32)
    positions = (steps + _HALF * grid.half_pixel_centers) * grid.scale
    rounded = np.floor(positions.astype(np.float64) + 0.5 * grid.align_corners)
    return grid.clamp(rounded)[None], np.ones((1, grid.resized), np.float32)


def _linear(grid: Grid) -> Taps:
    positions = grid.positions()
    below = np.floor(positions)
    fraction = positions - below
    return grid.clamp(np.stack([below, np.ceil(positions)])), np.stack([1 - fraction, fraction])


def _cubic(grid: Grid) -> Taps:
    positions = grid.positions()
    below = np.floor(positions)
    offsets = np.arange(-1, 3)[:, None]
    x = np.abs(np.rint((positions - below) * _CUBIC_STEPS) / _CUBIC_STEPS - offsets)
    a = -0.5 if grid.half_pixel_centers else -0.75
    weights = np.where(x <= 1, ((a + 2) * x - a - 3) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    sources = grid.clamp(below + offsets)
    if grid.half_pixel_centers:
        weights *= sources == below + offsets
        weights /= weights.sum(axis=0)
    return sources, weights.astype(np.float32)


def _area(grid: Grid) -> Taps:
    if not grid.scale:
        return _nearest(grid)
    edges = np.arange(grid.resized + 1, dtype=np.float32) * grid.scale
    starts, ends = edges[:-1], edges[1:]
    reach = int((np.ceil(ends) - np.floor(starts)).max())
    pixels = np.floor(starts) + np.arange(max(reach, 1), dtype=np.float32)[:, None]
    covered = (np.minimum(pixels + 1, ends) - np.maximum(pixels, starts)).clip(min=0)
    return grid.clamp(pixels), covered / grid.scale


def _gather(images: Array, sources: Array, axis: int) -> Array:
    return images.take(sources, axis).astype(np.float32, copy=False)


def _per_row(weights: Array, axis: int) -> Array:
    return weights.reshape(-1, *[1] * (3 - axis))


def _weigh(images: Array, grids: list[Grid], method: Callable[[Grid], Taps]) -> Array:
    for axis, grid in enumerate(grids, 1):
        total = np.zeros((*images.shape[:axis], grid.resized, *images.shape[axis + 1 :]), "float32")
        for sources, weights in zip(*method(grid), strict=True):
            total += _gather(images, sources, axis) * _per_row(weights, axis)
        images = total
    return images


def _spread(gradient: Array, grids: list[Grid], method: Callable[[Grid], Taps]) -> Array:
    """The transpose of `_weigh`."""
    for axis, grid in enumerate(grids, 1):
        shape = (*gradient.shape[:axis], grid.length, *gradient.shape[axis + 1 :])
        total = np.zeros(shape, np.result_type(gradient, np.float32))
        for sources, weights in zip(*method(grid), strict=True):
            shares = gradient * _per_row(weights, axis)
            runs = np.flatnonzero(np.diff(sources, prepend=-1))  # sources never decrease
            total.swapaxes(0, axis)[sources[runs]] += np.add.reduceat(
                shares.swapaxes(0, axis), runs
            )
        gradient = total
    return gradient


def _between(low: Array, high: Array, fraction: Array) -> Array:
    """Interpolate, in `high`. Unlike a weighted sum, this keeps a flat area exactly flat."""
    high -= low
    high *= fraction
    high += low
    return high


@functools.lru_cache(maxsize=128)
def _flat_taps(grid: Grid, depth: int) -> Taps:
    """Each output's two sources and the weight of the second, with `depth` values a place."""
    sources, (_, fraction) = _linear(grid)
    return (sources[..., None] * depth + np.arange(depth)).reshape(2, -1), fraction.repeat(depth)


_RESIZE_INPUTS = ["images: T", "size: int32"]


@kernel("ResizeBilinear", inputs=_RESIZE_INPUTS, outputs=["resized_images: float32"])
def resize_bilinear(
    images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    rows, columns = _forward_grids(images, size, align_corners, half_pixel_centers)
    if images.shape[1:3] == (rows.resized, columns.resized):
        return images.astype(np.float32, copy=False)
    batch, height, width, depth = images.shape
    # With a row's channels laid flat, numpy's inner loops are a row long rather than a pixel.
    flat = images.reshape(batch, height, width * depth)
    (ys, down), (xs, across) = _flat_taps(rows, 1), _flat_taps(columns, depth)
    if images.dtype == np.uint8 and _bilinear is not None:
        resized = np.empty((batch, len(down), len(across)), np.float32)
        for image, out in zip(np.ascontiguousarray(flat), resized, strict=True):
            _bilinear.resize(image, width * depth, ys, down, xs, across, out)
    else:
        if height > ys.size:  # only some rows count
            flat, ys = flat.take(ys.ravel(), 1), np.arange(ys.size).reshape(ys.shape)
        flat = _between(_gather(flat, xs[0], 2), _gather(flat, xs[1], 2), across)
        resized = _between(flat.take(ys[0], 1), flat.take(ys[1], 1), down[:, None])
    return resized.reshape(batch, rows.resized, columns.resized, depth)


@kernel("ResizeNearestNeighbor", inputs=_RESIZE_INPUTS, outputs=["resized_images: T"])
def resize_nearest_neighbor(
    images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    rows, columns = _forward_grids(images, size, align_corners, half_pixel_centers)
    stretched: Array = images.take(_nearest(columns)[0][0], axis=2)
    resized: Array = stretched.take(_nearest(rows)[0][0], axis=1)
    return resized


@kernel("ResizeBicubic", inputs=_RESIZE_INPUTS, outputs=["resized_images: float32"])
def resize_bicubic(
    images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    return _weigh(images, _forward_grids(images, size, align_corners, half_pixel_centers), _cubic)


@kernel("ResizeArea", inputs=_RESIZE_INPUTS, outputs=["resized_images: float32"])
def resize_area(images: Array, size: Array, *, align_corners: bool = False) -> Array:
    return _weigh(images, _forward_grids(images, size, align_corners, False), _area)


def _declare_gradient(name: str, method: Callable[[Grid], Taps]) -> None:
    @kernel(name, inputs=["grads: float32", "original_image: T"], outputs=["output: T"])
    def resize_grad(
        gradient: Array,
        images: Array,
        *,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> Array:
        check_rank("grads", gradient, 4)
        check_rank("original_image", images, 4)
        grids = _grids(images.shape[1:3], gradient.shape[1:3], align_corners, half_pixel_centers)
        return _spread(gradient, grids, method).astype(images.dtype, copy=False)


_declare_gradient("ResizeBilinearGrad", _linear)
_declare_gradient("ResizeBicubicGrad", _cubic)


@kernel("ResizeNearestNeighborGrad", inputs=["grads: T", "size: int32"], outputs=["output: T"])
def resize_nearest_neighbor_grad(
    gradient: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    check_rank("grads", gradient, 4)
    lengths = sizes_in("size", size, 2, least=1)
    grids = _grids(lengths, gradient.shape[1:3], align_corners, half_pixel_centers)
    return _spread(gradient, grids, _nearest).astype(gradient.dtype, copy=False)


def _crop_positions(first: Array, last: Array, length: int, count: int) -> Array:
    """Where a box's `count` samples lie along one axis: [boxes, count]."""
    first, last = first[:, None], last[:, None]
    if count == 1:
        positions = (first + last) * _HALF * (length - 1)
    else:
        step = (last - first) * (length - 1) / (count - 1)
        positions = first * (length - 1) + np.arange(count, dtype=np.float32) * step
    return np.asarray(positions)


@kernel(
    "CropAndResize",
    inputs=["image: T", "boxes: float32", "box_ind: int32", "crop_size: int32"],
    outputs=["crops: float32"],
)
def crop_and_resize(
    images: Array,
    boxes: Array,
    owners: Array,
    size: Array,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Array:
    if method not in ("bilinear", "nearest"):
        raise InvalidArgumentError(f"Attr 'method' is {method!r}; use bilinear or nearest.")
    check_rank("image", images, 4)
    batch, height, width, depth = images.shape
    if not height or not width:
        raise InvalidArgumentError(f"An image of size {[height, width]} cannot be cropped.")
    rows, columns = sizes_in("crop_size", size, 2, least=1)
    if not boxes.size and not owners.size:
        return np.empty((0, rows, columns, depth), np.float32)
    check_rank("box_ind", owners, 1)
    check_shape("boxes", boxes, (len(owners), 4))
    if not np.isfinite(boxes).all():
        raise InvalidArgumentError("boxes must be finite.")
    if not 0 <= owners.min() <= owners.max() < batch:
        raise OutOfRangeError(f"box_ind has values outside the range [0, {batch}).")
    y = _crop_positions(boxes[:, 0], boxes[:, 2], height, rows)[:, :, None]
    x = _crop_positions(boxes[:, 1], boxes[:, 3], width, columns)[:, None, :]

    def sample(y: Array, x: Array) -> Array:
        row, column = y.astype(np.intp).clip(0, height - 1), x.astype(np.intp).clip(0, width - 1)
        return np.asarray(images[owners[:, None, None], row, column], np.float32)

    def along(y: Array) -> Array:
        return _between(sample(y, np.floor(x)), sample(y, np.ceil(x)), (x % 1)[..., None])

    if method == "nearest":
        crops = sample(y + 0.5, x + 0.5)
    else:
        crops = _between(along(np.floor(y)), along(np.ceil(y)), (y % 1)[..., None])
    crops[(y < 0) | (y > height - 1) | (x < 0) | (x > width - 1)] = extrapolation_value
    return crops
