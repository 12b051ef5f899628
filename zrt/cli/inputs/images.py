"""An image file as the pixels that an input takes."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from zrt.cli.inputs.records import Input
from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import UNKNOWN_SIZE, Shape

ENDINGS = (".jpg", ".jpeg", ".png", ".gif", ".bmp")

# A height and a width, or the input's own.
Resize: TypeAlias = tuple[int, int] | Literal["model"] | None

_MAX_CHANNELS = 4


def size_for(fed: Input, resize: Resize) -> tuple[int, int] | None:
    """The height and width to resize to."""
    if resize is None:
        return None
    if fed.dtype == dtypes.STRING:
        raise InvalidArgumentError(
            f"--resize does not apply: '{fed.name}' takes a file's bytes, not its pixels."
        )
    taken = _size_taken(fed.shape)
    if resize == "model" and UNKNOWN_SIZE in taken:
        raise InvalidArgumentError(
            f"'{fed.name}' (shape {fed.shape}) has no fixed size. Give one: --resize WIDTHxHEIGHT."
        )
    size = taken if resize == "model" else resize
    if not Shape(taken).admits(size):
        raise InvalidArgumentError(
            f"--resize asks for {_in_words(size)}, but '{fed.name}' takes {_in_words(taken)}."
        )
    return size


def pixels_of(data: bytes, fed: Input, size: tuple[int, int] | None) -> Array:
    """One image, with the input's channels. Its values are not scaled."""
    from zrt.kernels.images.decoding import decode_png

    dims, dtype = fed.shape.dims or (), fed.dtype
    is_flat = _is_flat(fed.shape)
    channels = 1 if is_flat else dims[-1] if dims and 0 < dims[-1] <= _MAX_CHANNELS else 0
    # Despite its name, the op decodes every format.
    stored = dtype if dtype == "u2" else np.dtype("B")
    pixels = decode_png(np.array(data, object), channels=channels, dtype=stored)
    if size is not None and size != pixels.shape[:2]:
        from zrt.kernels.nn.resize import resize_bilinear

        pixels = resize_bilinear(pixels[None], np.array(size), half_pixel_centers=True)[0]
        pixels = pixels if dtypes.is_float(dtype) else np.rint(pixels).astype(stored)
    if not Shape(taken := _size_taken(fed.shape)).admits(pixels.shape[:2]):
        how = "--resize" + " WIDTHxHEIGHT" * (UNKNOWN_SIZE in taken)
        raise InvalidArgumentError(
            f"The image has {_in_words(pixels.shape[:2])}, but '{fed.name}' takes "
            f"{_in_words(taken)}. Pass {how}."
        )
    return pixels[..., 0] if is_flat else pixels


def _is_flat(shape: Shape) -> bool:
    """Whether the input has no axis of channels."""
    dims = shape.dims or ()
    return len(dims) == 2 or (len(dims) == 3 and dims[-1] > _MAX_CHANNELS)


def _size_taken(shape: Shape) -> tuple[int, int]:
    dims = shape.dims or ()
    if len(dims) < 2:
        return UNKNOWN_SIZE, UNKNOWN_SIZE
    return (dims[-2], dims[-1]) if _is_flat(shape) else (dims[-3], dims[-2])


def _in_words(size: tuple[int, ...]) -> str:
    return "x".join("?" if side == UNKNOWN_SIZE else str(side) for side in size[::-1]) + " pixels"
