"""The decoding ops. Each tells the format from the data, so a PNG that is named .jpg decodes."""

from __future__ import annotations

import struct

import numpy as np

from zrt.framework.dtypes import FLOAT32, Array, DType, name_of
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.images import bmp, gif, jpeg, png
from zrt.kernels.images.jpeg import JpegOptions
from zrt.kernels.images.png import UINT8, UINT16
from zrt.kernels.indexing import scalar, vector
from zrt.kernels.registry import kernel

_SIGNATURES = {"JPEG": b"\xff\xd8\xff", "PNG": png.SIGNATURE, "GIF": b"GIF8", "BMP": b"BM"}
_CONTENTS = ["contents: string"]
_DEFAULTS = JpegOptions()


def _decode(
    contents: Array,
    channels: int,
    dtype: DType = UINT8,
    options: JpegOptions = _DEFAULTS,
    first_only: bool = False,
) -> Array:
    """[height, width, channels]; a GIF has an axis of frames before those."""
    data = scalar(contents, "contents")
    if not 0 <= channels <= 4:
        raise InvalidArgumentError(f"Attr 'channels' must be from 0 to 4, not {channels}.")
    kind = next((kind for kind, start in _SIGNATURES.items() if data.startswith(start)), None)
    if kind is None:
        found = f"starts with {data[:16]!r}" if data else "is empty"
        raise InvalidArgumentError(f"The data is not a JPEG, PNG, GIF or BMP image: it {found}.")
    if kind == "GIF" and channels not in (0, 3):
        raise InvalidArgumentError(f"A GIF decodes to 3 channels, not {channels}.")
    try:
        if kind == "JPEG":
            image = jpeg.decode(data, channels, options)
        elif kind == "GIF":
            image = gif.decode(data, first_only)
        else:
            image = png.decode(data, channels) if kind == "PNG" else bmp.decode(data, channels)
    except (ValueError, struct.error) as error:
        cause = "its header is cut short" if isinstance(error, struct.error) else error
        raise InvalidArgumentError(f"The {kind} image is damaged: {cause}.") from None
    if kind == "PNG" and image.dtype == UINT8 != dtype:
        image = image * np.uint16(257)  # TensorFlow widens only a PNG so that white stays white
    return _converted(image, dtype)


def _still(image: Array) -> Array:
    if image.ndim == 4 and len(image) > 1:
        raise InvalidArgumentError(
            f"The data is a GIF of {len(image)} frames. Use DecodeGif or DecodeImage."
        )
    return image.reshape(image.shape[-3:])


def _converted(image: Array, dtype: DType) -> Array:
    """The same brightness in another type. float32 goes from 0 to 1."""
    if dtype == image.dtype:
        return image
    if dtype == UINT8:
        return (image >> 8).astype(UINT8)
    if dtype == UINT16:
        return np.asarray(image.astype(UINT16) << 8)
    if dtype != FLOAT32:
        raise InvalidArgumentError(
            f"An image decodes to uint8, uint16 or float32, not {name_of(dtype)}."
        )
    scaled: Array = image * np.float32(1 / np.iinfo(image.dtype).max)
    return scaled


@kernel("DecodeImage", inputs=_CONTENTS, outputs=["image: dtype"])
def decode_image(
    contents: Array, *, channels: int = 0, dtype: DType = UINT8, expand_animations: bool = True
) -> Array:
    image = _decode(contents, channels, dtype, first_only=not expand_animations)
    return image if expand_animations else _still(image)


@kernel("DecodeJpeg", inputs=_CONTENTS, outputs=["image: uint8"])
def decode_jpeg(
    contents: Array,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    dct_method: str = "",
) -> Array:
    options = JpegOptions(ratio, fancy_upscaling, try_recover_truncated, dct_method)
    return _still(_decode(contents, channels, UINT8, options))


@kernel("DecodeAndCropJpeg", inputs=[*_CONTENTS, "crop_window: int32"], outputs=["image: uint8"])
def decode_and_crop_jpeg(
    contents: Array,
    crop_window: Array,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    dct_method: str = "",
) -> Array:
    options = JpegOptions(ratio, fancy_upscaling, try_recover_truncated, dct_method)
    image = _still(_decode(contents, channels, UINT8, options))
    window = vector(crop_window, "crop_window")
    if len(window) == 4 and min(window[:2]) >= 0 and min(window[2:]) > 0:
        top, left, height, width = window
        crop = image[top : top + height, left : left + width]
        if crop.shape[:2] == (height, width):
            if (data := contents.item()).startswith(_SIGNATURES["JPEG"]):
                jpeg.redo_crop_edges(image, data, left, left + width, options)
            return crop
    raise InvalidArgumentError(
        f"crop_window is {window}, which is not the [top, left, height, width] of a part of an "
        f"image of shape {list(image.shape)}."
    )


@kernel("DecodePng", inputs=_CONTENTS, outputs=["image: dtype"])
def decode_png(contents: Array, *, channels: int = 0, dtype: DType = UINT8) -> Array:
    return _still(_decode(contents, channels, dtype))


@kernel("DecodeBmp", inputs=_CONTENTS, outputs=["image: uint8"])
def decode_bmp(contents: Array, *, channels: int = 0) -> Array:
    return decode_png(contents, channels=channels)


@kernel("DecodeGif", inputs=_CONTENTS, outputs=["image: uint8"])
def decode_gif(contents: Array) -> Array:
    image = _decode(contents, 0)
    return image if image.ndim == 4 else image[None]
