"""Color spaces, and adjustments of contrast, hue and saturation."""

from __future__ import annotations

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.math.precision import widen
from zrt.kernels.nn.operands import scalar
from zrt.kernels.registry import kernel


def _planes(images: Array, least_rank: int = 1) -> list[Array]:
    if images.ndim < least_rank or images.shape[-1] != 3:
        raise InvalidArgumentError(
            f"images must have rank {least_rank} or more and 3 channels, "
            f"but has shape {list(images.shape)}."
        )
    return list(np.moveaxis(widen(images), -1, 0))


def _hue_and_range(red: Array, green: Array, blue: Array) -> tuple[Array, Array, Array]:
    """The hue, from 0 to 1; the largest component; and how far below that the smallest lies."""
    value = np.maximum(np.maximum(red, green), blue)
    spread = value - np.minimum(np.minimum(red, green), blue)
    sixth = 1 / spread / 6
    hue = np.select(
        [~(spread > 0), red == value, green == value],
        [0, (green - blue) * sixth, (blue - red) * sixth + 2 / 6],
        (red - green) * sixth + 4 / 6,
    )
    return np.where(hue < 0, hue + 1, hue), value, spread


def _to_rgb(hue: Array, value: Array, spread: Array, like: Array) -> Array:
    sector = hue * 6
    levels = abs(sector - 3) - 1, 2 - abs(sector - 2), 2 - abs(sector - 4)
    planes = [value - spread * (1 - level.clip(0, 1)) for level in levels]
    return np.stack(planes, axis=-1).astype(like.dtype, copy=False)


@kernel("RGBToHSV", inputs=["images: T"], outputs=["output: T"])
def rgb_to_hsv(images: Array) -> Array:
    hue, value, spread = _hue_and_range(*_planes(images))
    saturation = np.where(value > 0, spread / value, 0)
    return np.stack([hue, saturation, value], axis=-1).astype(images.dtype, copy=False)


@kernel("HSVToRGB", inputs=["images: T"], outputs=["output: T"])
def hsv_to_rgb(images: Array) -> Array:
    hue, saturation, value = _planes(images)
    return _to_rgb(hue, value, saturation * value, images)


@kernel("AdjustHue", inputs=["images: T", "delta: float32"], outputs=["output: T"])
def adjust_hue(images: Array, delta: Array) -> Array:
    hue, value, spread = _hue_and_range(*_planes(images, least_rank=3))
    return _to_rgb((hue + scalar("delta", delta)) % 1, value, spread, images)


@kernel("AdjustSaturation", inputs=["images: T", "scale: float32"], outputs=["output: T"])
def adjust_saturation(images: Array, scale: Array) -> Array:
    hue, value, spread = _hue_and_range(*_planes(images, least_rank=3))
    saturation = np.where(value > 0, spread / value, 0) * scalar("scale", scale)
    return _to_rgb(hue, value, saturation.clip(0, 1) * value, images)


@kernel("AdjustContrastv2", inputs=["images: T", "contrast_factor: float32"], outputs=["output: T"])
def adjust_contrast(images: Array, factor: Array) -> Array:
    if images.ndim < 3:
        raise InvalidArgumentError(f"images must have rank 3 or more, not {images.ndim}.")
    factor = scalar("contrast_factor", factor)
    if not images.size:
        return images
    mean = images.mean(axis=(-3, -2), dtype=np.float64, keepdims=True).astype(np.float32)
    return np.asarray((widen(images) - mean) * factor + mean, images.dtype)
