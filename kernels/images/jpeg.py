"""JPEG, on libjpeg-turbo as in TensorFlow.

Pillow encodes. simplejpeg decodes, because Pillow cannot choose the DCT apart from the upsampling.
But simplejpeg takes only the common samplings of colour. For the others, Pillow gives the stored
components, and `jpeg_color` does the rest.
"""

from __future__ import annotations

import contextlib
import io
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import INT32, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.images import jpeg_color, jpeg_header
from zrt.kernels.images.jpeg_header import Header, read_header
from zrt.kernels.images.sizes import check_size
from zrt.kernels.indexing import check_rank, scalar, shape_of
from zrt.kernels.registry import kernel

_MAX_SIDE = 65_500
_CM_PER_INCH = 2.54
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}  # Pillow's, by the number of components
_MAX_BYTES_PER_SAMPLE = 3  # black and white noise at quality 100 takes under 2
_buffer_lock = threading.Lock()


class JpegOptions(NamedTuple):
    ratio: int = 1
    fancy_upscaling: bool = True
    try_recover_truncated: bool = False
    dct_method: str = ""


def decode(data: bytes, channels: int, options: JpegOptions) -> Array:
    if channels not in (0, 1, 3):
        raise InvalidArgumentError(f"A JPEG decodes to 1 or 3 channels, not {channels}.")
    if options.ratio not in (1, 2, 4, 8):
        raise InvalidArgumentError(f"Attr 'ratio' must be 1, 2, 4 or 8, not {options.ratio}.")
    if options.dct_method not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise InvalidArgumentError(
            f"Attr 'dct_method' is {options.dct_method!r}; use INTEGER_FAST or INTEGER_ACCURATE."
        )
    header = read_header(data)
    check_size(header.height, header.width)
    count = len(header.sampling)
    if count not in _MODES or not all(1 <= n <= 4 for pair in header.sampling for n in pair):
        raise ValueError(f"its components are sampled as {list(header.sampling)}")
    is_gray = (channels or count) == 1
    if is_gray and count == 4:
        raise InvalidArgumentError("A CMYK JPEG decodes to 3 channels, not 1.")
    pixels = _by_simplejpeg(data, header, is_gray, options)
    if pixels is None:
        pixels = jpeg_color.convert(_by_pillow(data, header, options), header, is_gray)
    return jpeg_color.without_inks(pixels, header)


def redo_crop_edges(image: Array, data: bytes, left: int, right: int, options: JpegOptions) -> None:
    """Change the whole decoded image to what a decoder of the columns `left:right` gives.

    TensorFlow has libjpeg decode only a crop's columns, from the start of a unit on. So libjpeg
    has no samples past those to interpolate from.
    """
    header, width, is_gray = read_header(data), image.shape[1], image.shape[2] == 1
    growth = _growth(header, options)
    if not growth or right - left == width or (is_gray and header.is_ycbcr and 0 not in growth):
        return
    unit = max(header.sampling)[0] * jpeg_color.BLOCK // options.ratio
    start = left - left % unit
    columns = [left] * (0 < left == start) + [right - 1] * (right < width and right % 2 == 0)
    if right - start <= 2:
        growth = jpeg_color.interpolated_components(header, options.ratio, right - start)
        columns = list(range(left, right))
    if columns:
        unconverted = jpeg_header.marked_as_unconverted(data)
        repeating = options._replace(fancy_upscaling=False)
        stored = _by_simplejpeg(unconverted, header, False, repeating)
        stored = _by_pillow(data, header, repeating) if stored is None else stored
        edges = jpeg_color.interpolate(stored, growth, np.array(columns), start, right)
        edges = jpeg_color.convert(edges, header, is_gray)
        image[:, columns] = jpeg_color.without_inks(edges, header)


def _scaled_size(header: Header, options: JpegOptions) -> tuple[int, int]:
    return -(-header.height // options.ratio), -(-header.width // options.ratio)


def _growth(header: Header, options: JpegOptions) -> dict[int, tuple[int, int]]:
    if not options.fancy_upscaling:
        return {}
    # libjpeg does not interpolate between just two samples.
    samples = -(-_scaled_size(header, options)[1] // 2)
    return jpeg_color.interpolated_components(header, options.ratio, samples)


def _by_simplejpeg(
    data: bytes, header: Header, is_gray: bool, options: JpegOptions
) -> Array | None:
    """None if it cannot decode this file, or is not installed."""
    try:
        import simplejpeg
    except ModuleNotFoundError:
        return None
    size = _scaled_size(header, options)
    settings: dict[str, Any] = {
        "colorspace": "CMYK" if len(header.sampling) == 4 else "GRAY" if is_gray else "RGB",
        "fastdct": options.dct_method != "INTEGER_ACCURATE",
        "fastupsample": not options.fancy_upscaling,
    }
    if options.ratio > 1:
        if max(header.height, header.width) <= jpeg_color.BLOCK:
            return None  # it is told the size and not the ratio, which several would give
        settings["min_height"], settings["min_width"] = size
    pixels: Array
    try:
        pixels = simplejpeg.decode_jpeg(data, **settings)
    except ValueError:  # also at a warning, which TensorFlow only prints
        if jpeg_header.is_cut_short(data) and not options.try_recover_truncated:
            return None
        try:
            pixels = simplejpeg.decode_jpeg(
                jpeg_header.with_clean_header(data), strict=False, **settings
            )
        except ValueError:
            return None
    return pixels if pixels.shape[:2] == size else None


def _by_pillow(data: bytes, header: Header, options: JpegOptions) -> Array:
    """The components, each at the image's size."""
    from PIL import Image

    height, width = _scaled_size(header, options)
    mode, growth = _MODES[len(header.sampling)], _growth(header, options)
    # Its draft mode has the fast DCT and repeats samples. Its other is accurate, and interpolates.
    is_draft = options.dct_method != "INTEGER_ACCURATE" or (
        not options.fancy_upscaling
        and bool(_growth(header, options._replace(fancy_upscaling=True)))
    )
    whole = jpeg_header.with_end(data) if options.try_recover_truncated else data
    try:
        settings = mode, mode, options.ratio, is_draft
        image = Image.frombytes(mode, (width, height), whole, "jpeg", *settings)
    except ValueError:
        problem = "it is cut short" if jpeg_header.is_cut_short(data) else "libjpeg cannot read it"
        raise ValueError(problem) from None
    stored = np.array(image).reshape(height, width, -1)
    if not (is_draft and growth):
        return stored
    return jpeg_color.interpolate(stored, growth, np.arange(width), 0, width)


@kernel("ExtractJpegShape", inputs=["contents: string"], outputs=["image_shape: output_type"])
def extract_jpeg_shape(contents: Array, *, output_type: DType = INT32) -> Array:
    try:
        header = read_header(scalar(contents, "contents"))
    except ValueError as error:
        raise InvalidArgumentError(f"The data is not a JPEG image: {error}.") from None
    return np.array([header.height, header.width, len(header.sampling)], output_type)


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
    padded = (height + 16) * (width + 16) * channels
    room = _buffer_of(_MAX_BYTES_PER_SAMPLE * padded + len(xmp_metadata))
    with room if progressive or optimize_size else contextlib.nullcontext():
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


@contextlib.contextmanager
def _buffer_of(size: int) -> Iterator[None]:
    """An encoder with two passes needs room for the whole file, and Pillow guesses too little."""
    from PIL import ImageFile

    with _buffer_lock:
        usual = ImageFile.MAXBLOCK
        try:
            ImageFile.MAXBLOCK = min(usual + size, 2**31 - 1)
            yield
        finally:
            ImageFile.MAXBLOCK = usual


@kernel(
    "EncodeJpegVariableQuality",
    inputs=["images: uint8", "quality: int32"],
    outputs=["contents: string"],
)
def encode_jpeg_variable_quality(image: Array, quality: Array) -> bytes:
    return encode_jpeg(image, quality=scalar(quality, "quality"))
