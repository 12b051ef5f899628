"""Resampling images through a filter, and warping them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from zrt.framework.dtypes import FLOAT32, Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import check_rank, scalar, shape_of, sizes
from zrt.kernels.registry import kernel

Choice = TypeVar("Choice")

_MIN_WEIGHT = 1e-35
_WARP_INPUTS = ["images: dtype", "transforms: float32", "output_shape: int32"]
_ZERO = np.array(0, FLOAT32)


def _lanczos(radius: int, x: Array) -> Any:
    return np.where(x > radius, 0, np.sinc(x) * np.sinc(x / radius))


def _cubic(b: float, c: float, x: Array) -> Any:
    """Mitchell and Netravali's family."""
    near = np.polyval([12 - 9 * b - 6 * c, 12 * b + 6 * c - 18, 0, 6 - 2 * b], x)
    far = np.polyval([-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c], x)
    return np.select([x < 1, x < 2], [near, far]) / 6


# Each filter's radius, and its weight at a distance.
_FILTERS: dict[str, tuple[float, Callable[[Array], Any]]] = {
    **{f"lanczos{radius}": (radius, functools.partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.where(x < 1.5, np.exp(-2 * x * x), 0)),
    "box": (1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, functools.partial(_cubic, 0, 1 / 2)),
    "mitchellcubic": (2, functools.partial(_cubic, 1 / 3, 1 / 3)),
}


def _choose(choices: Mapping[str, Choice], name: str, attr: str) -> Choice:
    if name not in choices:
        raise InvalidArgumentError(f"Attr '{attr}' must be one of {list(choices)}, not {name!r}.")
    return choices[name]


def _output_size(images: Array, size: Array) -> tuple[int, ...]:
    check_rank(images, 4, "images")
    dims = sizes(size, "The size")
    if len(dims) != 2 or 0 in (*dims, *images.shape[1:3]):
        raise InvalidArgumentError(f"Images of {shape_of(images)} cannot take size {list(dims)}.")
    return dims


def _resample(images: Array, axis: int, centres: Array, spread: Any, kernel_type: str) -> Array:
    """The weighted means around `centres`, with the filter widened by `spread`."""
    radius, weigh = _choose(_FILTERS, kernel_type.lower(), "kernel_type")
    length = images.shape[axis]
    taps = int(min(2 * np.ceil(radius * spread) + 1, length))
    first = np.ceil(centres - radius * spread - 0.5).clip(0, length - taps).astype(np.intp)
    sources = first + np.arange(taps)[:, None]
    weights = weigh(abs((sources.astype(FLOAT32) + 0.5 - centres) * (1 / spread)))
    totals = weights.sum(axis=0)
    usable = (abs(totals) >= _MIN_WEIGHT) & (centres >= 0) & (centres <= length)
    weights = np.where(usable, weights / totals, 0).astype(FLOAT32)
    result = np.zeros((*images.shape[:axis], centres.size, *images.shape[axis + 1 :]), FLOAT32)
    for source, weight in zip(sources, weights, strict=True):
        result += images.take(source, axis) * weight.reshape(-1, *[1] * (3 - axis))
    return result


@kernel(
    "ScaleAndTranslate",
    inputs=["images: T", "size: int32", "scale: float32", "translation: float32"],
    outputs=["resized_images: float32"],
    heavy=True,
)
def scale_and_translate(
    images: Array,
    size: Array,
    scale: Array,
    translation: Array,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Array:
    dims = _output_size(images, size)
    if not (
        scale.shape == translation.shape == (2,)
        and (scale > 0).all()
        and np.isfinite(translation / scale).all()
    ):
        raise InvalidArgumentError(
            "scale must be two positive numbers, and translation two finite."
        )
    for axis, count, step, shift in zip((1, 2), dims, 1 / scale, translation, strict=True):
        centres = (np.arange(count, dtype=FLOAT32) + 0.5) * step - step * shift
        images = _resample(images, axis, centres, max(step, 1) if antialias else 1, kernel_type)
    return images


def _reflect(places: Array, length: int) -> Any:
    within = np.mod(places + 0.5, 2 * length)
    return (np.minimum(within, 2 * length - within) - 0.5).clip(0, length - 1)


def _wrap(places: Array, length: int) -> Any:
    # TensorFlow counts turns in units of one less than the length.
    turns = np.trunc(places / max(length - 1, 1))
    turns = np.select([places < 0, places > length - 1], [turns - 1, turns])
    return (places - length * turns).clip(0, length - 1)


_FILL_MODES: dict[str, Callable[[Array, int], Any]] = {
    "CONSTANT": lambda places, length: places,
    "NEAREST": lambda places, length: places.clip(0, length - 1),
    "REFLECT": _reflect,
    "WRAP": _wrap,
}
# The pixels that a place draws on, and the weight of each.
_INTERPOLATIONS: dict[str, Callable[[Array], list[tuple[Any, Any]]]] = {
    "NEAREST": lambda x: [(np.trunc(x + np.copysign(0.5, x)), np.ones_like(x))],
    "BILINEAR": lambda x: [(np.floor(x), 1 - x % 1), (np.floor(x) + 1, x % 1)],
}


@kernel("ImageProjectiveTransformV2", inputs=_WARP_INPUTS, outputs=["transformed_images: dtype"])
@kernel(
    "ImageProjectiveTransformV3",
    inputs=[*_WARP_INPUTS, "fill_value: float32"],
    outputs=["transformed_images: dtype"],
)
def projective_transform(
    images: Array,
    transforms: Array,
    size: Array,
    fill_value: Array = _ZERO,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Array:
    """Each transform takes a pixel of the output to the place in the input that it shows."""
    fold = _choose(_FILL_MODES, fill_mode, "fill_mode")
    neighbours = _choose(_INTERPOLATIONS, interpolation, "interpolation")
    y, x = np.indices(_output_size(images, size), FLOAT32)
    batch, height, width, _ = images.shape
    if transforms.shape not in ((1, 8), (batch, 8)):
        raise InvalidArgumentError(
            f"transforms must be 1 or {batch} rows of 8, but has {shape_of(transforms)}."
        )
    fill = np.array(scalar(fill_value, "fill_value")).astype(images.dtype)
    a = transforms.T[..., None, None]
    depth = a[6] * x + a[7] * y + 1
    rows = fold((a[3] * x + a[4] * y + a[5]) / depth, height)
    columns = fold((a[0] * x + a[1] * y + a[2]) / depth, width)
    total: Any = 0
    for (row, up), (column, across) in itertools.product(neighbours(rows), neighbours(columns)):
        shown = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        place = np.where(shown, [row, column], 0).astype(np.intp)
        pixels = images[np.arange(batch)[:, None, None], *place]
        total += np.where(shown[..., None], pixels, fill) * (up * across)[..., None]
    return np.where(depth[..., None] == 0, fill, total.astype(images.dtype))
