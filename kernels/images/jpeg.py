"""JPEG, on libjpeg-turbo as in TensorFlow.

Pillow encodes. simplejpeg decodes, because Pillow cannot choose the DCT apart from the upsampling.
"""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import INT32, Array, DType
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels.images.sizes import check_size
from zrt.kernels.indexing import check_rank, scalar, shape_of
from zrt.kernels.registry import kernel

_MAX_SIDE = 65_500
_CM_PER_INCH = 2.54
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_FRAME = struct.Struct(">5xHHB")
_JFIF_SEGMENT = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
_ADOBE_MARKER = 0xEE
_ADOBE_RGB_SEGMENT = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"
_MARKER = re.compile(rb"\xff[\xc0-\xfe]")
# libjpeg's warnings about files that cameras and editors write, whose pixels are whole.
_HARMLESS = ("extraneous bytes", "Invalid SOS parameters", "unknown JFIF")


class JpegOptions(NamedTuple):
    ratio: int = 1
    fancy_upscaling: bool = True
    try_recover_truncated: bool = False
    dct_method: str = ""


def _segments(data: bytes) -> Iterator[bytes]:
    """The header's segments without any stray bytes between them, and then the rest of the file."""
    place = 2
    while (found := _MARKER.search(data, place)) and found[0] != _START_OF_SCAN:
        place = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        yield data[found.start() : place]
    if found:
        yield data[found.start() :]


def _frame(data: bytes) -> bytes:
    for segment in _segments(data):
        if segment[1] in _START_OF_FRAME and len(segment) >= _FRAME.size:
            return segment
    raise ValueError("it has no frame header")


def _shape(data: bytes) -> tuple[int, int, int]:
    return _FRAME.unpack_from(_frame(data))


def sampling_factors(data: bytes) -> bytes:
    """A byte for each component: its blocks across, then down, in one unit of the image.

    It is empty if they are red, green and blue.
    """
    is_adobe_rgb = any(s[1] == _ADOBE_MARKER and s[15:16] == b"\0" for s in _segments(data))
    if is_adobe_rgb or _frame(data)[_FRAME.size :: 3] == b"RGB":
        return b""
    return _frame(data)[_FRAME.size + 1 :: 3]


def decode_ycbcr(data: bytes, options: JpegOptions) -> Array:
    """The stored components, not interpolated. Marked as RGB, they are not converted either."""
    kept = (s for s in _segments(data) if s[4:9] != b"JFIF\0" and s[1] != _ADOBE_MARKER)
    marked = data[:2] + _ADOBE_RGB_SEGMENT + b"".join(kept)
    return decode(marked, 3, options._replace(fancy_upscaling=False))


def decode(data: bytes, channels: int, options: JpegOptions) -> Array:
    if channels not in (0, 1, 3):
        raise InvalidArgumentError(f"A JPEG decodes to 1 or 3 channels, not {channels}.")
    if options.ratio not in (1, 2, 4, 8):
        raise InvalidArgumentError(f"Attr 'ratio' must be 1, 2, 4 or 8, not {options.ratio}.")
    if options.dct_method not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise InvalidArgumentError(
            f"Attr 'dct_method' is {options.dct_method!r}; use INTEGER_FAST or INTEGER_ACCURATE."
        )
    height, width, stored = _shape(data)
    check_size(height, width)
    is_gray = (channels or stored) == 1
    settings: dict[str, Any] = {
        "colorspace": "CMYK" if stored == 4 else "GRAY" if is_gray else "RGB",
        "fastdct": options.dct_method != "INTEGER_ACCURATE",
        "fastupsample": not options.fancy_upscaling,
    }
    if options.ratio > 1:
        settings["min_height"] = -(-height // options.ratio)
        settings["min_width"] = -(-width // options.ratio)
    pixels = _pixels(data, settings, options.try_recover_truncated)
    if settings["colorspace"] != "CMYK":
        return pixels
    if is_gray:
        raise InvalidArgumentError("A CMYK JPEG decodes to 3 channels, not 1.")
    inks = (pixels if b"\xff\xee\x00\x0eAdobe" in data else ~pixels).astype(np.uint16)
    return (inks[..., :3] * inks[..., 3:] // 255).astype(np.uint8)


def _pixels(data: bytes, settings: dict[str, Any], recover: bool) -> Array:
    try:
        import simplejpeg
    except ModuleNotFoundError:
        raise UnimplementedError("Decoding a JPEG needs `pip install simplejpeg`.") from None

    pixels: Array
    try:
        pixels = simplejpeg.decode_jpeg(data, strict=not recover, **settings)
    except ValueError as error:
        if not any(text in str(error) for text in _HARMLESS):
            raise
        if data.find(_END_OF_IMAGE, data.rfind(_START_OF_SCAN)) < 0:  # only one warning is told
            raise ValueError("Premature end of JPEG file") from None
        pixels = simplejpeg.decode_jpeg(_with_clean_header(data), strict=False, **settings)
    return pixels


def _with_clean_header(data: bytes) -> bytes:
    """simplejpeg stops at any warning about the header: stray bytes, or a JFIF version but 1."""
    kept = (segment for segment in _segments(data) if segment[4:9] != b"JFIF\0")
    return data[:2] + _JFIF_SEGMENT * (b"JFIF\0" in data[:32]) + b"".join(kept)


@kernel("ExtractJpegShape", inputs=["contents: string"], outputs=["image_shape: output_type"])
def extract_jpeg_shape(contents: Array, *, output_type: DType = INT32) -> Array:
    try:
        return np.array(_shape(scalar(contents, "contents")), output_type)
    except ValueError as error:
        raise InvalidArgumentError(f"The data is not a JPEG image: {error}.") from None


@kernel("EncodeJpeg", inputs=["image: uint8"], outputs=["contents: string"])
def encode_jpeg(
    image: Array,
    *,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> bytes:
    from PIL import Image

    check_rank(image, 3, "image")
    height, width, channels = image.shape
    if channels not in {"": (1, 3), "grayscale": (1,), "rgb": (3,)}.get(format, ()):
        raise InvalidArgumentError(
            f"A JPEG has 1 channel (format 'grayscale') or 3 ('rgb'), but the image has "
            f"{shape_of(image)} and the format is {format!r}."
        )
    if not 0 < min(height, width) <= max(height, width) <= _MAX_SIDE:
        raise InvalidArgumentError(
            f"A JPEG's sides are from 1 to {_MAX_SIDE:,}, but the image has {shape_of(image)}."
        )
    if not 0 <= quality <= 100:
        raise InvalidArgumentError(f"quality must be from 0 to 100, not {quality}.")
    if density_unit not in ("in", "cm"):
        raise InvalidArgumentError(f"Attr 'density_unit' is {density_unit!r}; use in or cm.")
    per_inch = _CM_PER_INCH if density_unit == "cm" else 1
    file = io.BytesIO()
    Image.fromarray(image[..., 0] if channels == 1 else image).save(
        file,
        "JPEG",
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        subsampling="4:2:0" if chroma_downsampling and channels == 3 else "4:4:4",
        dpi=(x_density * per_inch, y_density * per_inch),
        xmp=bytes_of(xmp_metadata),
    )
    return file.getvalue()


@kernel(
    "EncodeJpegVariableQuality",
    inputs=["images: uint8", "quality: int32"],
    outputs=["contents: string"],
)
def encode_jpeg_variable_quality(image: Array, quality: Array) -> bytes:
    return encode_jpeg(image, quality=scalar(quality, "quality"))
