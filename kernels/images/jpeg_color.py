"""From a JPEG's stored components to its pixels, with the arithmetic of libjpeg.

A component that is stored at half the width or height is interpolated: three parts of the nearer
sample, and one of the farther. At any other ratio its samples are repeated.
"""

from __future__ import annotations

import numpy as np

from zrt.framework.dtypes import Array
from zrt.kernels.images.jpeg_header import Header

BLOCK = 8
# JFIF's coefficients in units of 2**-16: of Cb and Cr in red, green and blue; of those in grey.
_TO_RGB = np.array([[0, -22554, 116130], [91881, -46802, 0]], np.int32)
_TO_GRAY = np.array([19595, 38470, 7471], np.int32)
_HALF = 1 << 15


def interpolated_components(header: Header, ratio: int, width: int) -> dict[int, tuple[int, int]]:
    """How many times, across and down, each grows, in an image or a crop that is `width` wide."""
    most_across, most_down = map(max, zip(*header.sampling, strict=True))
    found = {}
    for index, (across, down) in enumerate(header.sampling if ratio < BLOCK else ()):
        x, y, spare = most_across // across, most_down // down, ratio
        while spare > 1 and x % 2 == y % 2 == 0:  # when it scales down, it has a larger DCT
            x, y, spare = x // 2, y // 2, spare // 2
        if (x, y) in ((2, 1), (2, 2), (1, 2)) and (x == 1 or width > 2):
            found[index] = x, y
    return found


def interpolate(
    stored: Array, growth: dict[int, tuple[int, int]], columns: Array, start: int, stop: int
) -> Array:
    """These columns of an image with repeated samples. It sees none outside `start:stop`."""
    result = stored[:, columns]
    rows = np.arange(len(stored))
    for index, (across, down) in growth.items():
        plane = stored[..., index]
        near = plane[:, columns].astype(np.int16)
        if across == 2:
            farther = np.clip(columns + np.where(columns % 2, 1, -1), start, stop - 1)
            near = 3 * near + plane[:, farther]
        if down == 2:
            near = 3 * near + near[np.clip(rows + np.where(rows % 2, 1, -1), 0, len(rows) - 1)]
        if across == down:
            result[..., index] = (near + 8 - columns % 2) >> 4
        else:
            result[..., index] = (near + 1 + (columns if across == 2 else rows[:, None]) % 2) >> 2
    return result


def convert(stored: Array, header: Header, is_gray: bool) -> Array:
    """Grey, red, green and blue, or the four inks."""
    if stored.shape[2] == 1 or (is_gray and header.is_ycbcr):
        return np.repeat(stored[..., :1], 1 if is_gray else 3, axis=2)
    if is_gray:
        return np.asarray((stored @ _TO_GRAY + _HALF) >> 16, np.uint8)[..., None]
    if not header.is_ycbcr:
        return stored
    offsets = ((stored[..., 1:3].astype(np.int32) - 128) @ _TO_RGB + _HALF) >> 16
    colors: Array = np.clip(stored[..., :1] + offsets, 0, 255).astype(np.uint8)
    return colors if stored.shape[2] == 3 else np.concatenate([~colors, stored[..., 3:]], axis=2)


def without_inks(pixels: Array, header: Header) -> Array:
    if pixels.shape[2] != 4:
        return pixels
    inks = (pixels if header.is_adobe else ~pixels).astype(np.uint16)
    return (inks[..., :3] * inks[..., 3:] // 255).astype(np.uint8)
