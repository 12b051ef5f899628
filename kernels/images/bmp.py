"""Uncompressed BMP: rows of bytes, which need no codec."""

from __future__ import annotations

import struct

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.images.sizes import check_size

_HEADER = struct.Struct("<10xI4xii2xHI")
_UNCOMPRESSED = (0, 3)  # without masks for the channels, and with them


def decode(data: bytes, channels: int) -> Array:
    """As in TensorFlow, an 8-bit file is grey: its palette is not applied."""
    start, width, height, bits, compression = _HEADER.unpack_from(data)
    if bits not in (8, 24, 32) or compression not in _UNCOMPRESSED:
        raise InvalidArgumentError(
            f"A BMP must be uncompressed, with 8, 24 or 32 bits a pixel. This one has {bits} bits "
            f"and compression {compression}."
        )
    check_size(abs(height), width)
    stored = bits // 8
    channels = channels or stored
    if channels == 2 or channels == 1 != stored:
        raise InvalidArgumentError(f"A BMP of {stored} channels cannot be decoded to {channels}.")
    stride = (width * stored + 3) // 4 * 4
    if start + stride * abs(height) > len(data):
        raise ValueError("it is cut short")
    rows = np.frombuffer(data, np.uint8, stride * abs(height), start).reshape(-1, stride)
    pixels = rows[:: -1 if height > 0 else 1, : width * stored].reshape(-1, width, stored)
    image = np.full((abs(height), width, channels), 255, np.uint8)
    image[..., :3] = pixels[..., 2::-1]
    if channels == stored == 4:
        image[..., 3] = pixels[..., 3]
    return image
