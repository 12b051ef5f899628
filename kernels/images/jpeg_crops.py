"""The first and last columns of a crop of a JPEG.

TensorFlow has libjpeg decode only a crop's columns, from the start of a block on. Where colour is
stored at half the width, libjpeg interpolates it from the neighbours, but has none past those
columns. So the two edges differ from the same pixels of the whole image.
"""

from __future__ import annotations

import numpy as np

from zrt.framework.dtypes import Array
from zrt.kernels.images import jpeg

_BLOCK_WIDTH = 16
_HALF_WIDTH, _HALF_SIZE = b"\x21\x11\x11", b"\x22\x11\x11"
# JFIF's coefficients of Cb and Cr in red, green and blue, in units of 2**-16.
_TO_RGB = np.array([[0, -22554, 116130], [91881, -46802, 0]])


def redo_edges(image: Array, data: bytes, left: int, right: int, options: jpeg.JpegOptions) -> None:
    """Change the whole decoded image to what a decoder of the columns left to right gives."""
    sampling, width = jpeg.sampling_factors(data), image.shape[1]
    # When it scales down, libjpeg gets the colour from a larger DCT instead, or repeats it.
    interpolates = options.ratio in {_HALF_WIDTH: (1, 2, 4), _HALF_SIZE: (1,)}.get(sampling, ())
    if not interpolates or not options.fancy_upscaling or image.shape[2] == 1:
        return
    start = left - left % (_BLOCK_WIDTH // options.ratio)
    is_narrow = right - start <= 2 and right - left < width  # then it interpolates nothing
    columns = [left] * (0 < left == start) + [right - 1] * (right < width and right % 2 == 0)
    if is_narrow:
        columns = list(range(left, right))
    if not columns:
        return
    stored = jpeg.decode_ycbcr(data, options)[:, columns].astype(np.int64)
    colour = stored[..., 1:]
    if sampling == _HALF_SIZE and not is_narrow:
        rows = np.arange(len(image))
        neighbours = np.clip(rows + np.where(rows % 2, 1, -1), 0, len(image) - 1)
        rounding = 8 - np.array(columns)[:, None] % 2
        colour = (4 * (3 * colour + colour[neighbours]) + rounding) >> 4
    offsets = ((colour - 128) @ _TO_RGB + (1 << 15)) >> 16
    image[:, columns] = np.clip(stored[..., :1] + offsets, 0, 255)
