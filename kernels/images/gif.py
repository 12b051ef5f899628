"""GIF. Pillow undoes the compression.

As in TensorFlow, each frame is drawn over the one before, whatever disposal the file asks for.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import Array
from zrt.kernels.images.sizes import check_size

_SCREEN = struct.Struct("<6xHHB2x")
_DESCRIPTOR = struct.Struct("<HHHHB")
_EXTENSION, _IMAGE, _TRAILER = b"!", b",", b";"
_GRAPHIC_CONTROL = b"\xf9"
_HAS_PALETTE, _INTERLACED = 0x80, 0x40
_OPAQUE = -1


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    interlaced: bool
    palette: bytes
    transparent: int
    code_bits: int
    blocks: bytes


def _read(file: io.BytesIO, count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise ValueError("it is cut short")
    return data


def _palette(file: io.BytesIO, flags: int) -> bytes:
    return _read(file, 6 << (flags & 7)) if flags & _HAS_PALETTE else b""


def _blocks(file: io.BytesIO) -> bytes:
    """A run of blocks, each after its length."""
    data = bytearray()
    while (length := _read(file, 1)) != b"\0":
        data += length + _read(file, length[0])
    return bytes(data)


def _frames(file: io.BytesIO, shared_palette: bytes) -> Iterator[_Frame]:
    transparent = _OPAQUE
    while (kind := file.read(1)) not in (_TRAILER, b""):
        if kind == _EXTENSION:
            label, data = _read(file, 1), _blocks(file)
            if label == _GRAPHIC_CONTROL and len(data) >= 5:
                transparent = data[4] if data[1] & 1 else _OPAQUE
        elif kind == _IMAGE:
            left, top, width, height, flags = _DESCRIPTOR.unpack(_read(file, _DESCRIPTOR.size))
            palette = _palette(file, flags) or shared_palette
            box = left, top, width, height, bool(flags & _INTERLACED)
            yield _Frame(*box, palette, transparent, _read(file, 1)[0], _blocks(file))
            transparent = _OPAQUE
        else:
            raise ValueError(f"it has a block of unknown kind {kind!r}")


def _draw(frame: _Frame, canvas: Array) -> None:
    from PIL import Image

    size, settings = (frame.width, frame.height), (frame.code_bits, frame.interlaced, _OPAQUE)
    area = canvas[frame.top : frame.top + frame.height, frame.left : frame.left + frame.width]
    indices = np.asarray(Image.frombytes("L", size, frame.blocks, "gif", *settings))
    indices = indices[: area.shape[0], : area.shape[1]]
    drawn = indices != frame.transparent
    palette = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
    if int(indices.max(initial=0, where=drawn)) >= len(palette):
        raise ValueError("a pixel's colour is not in its palette")
    np.copyto(area, palette.take(indices, axis=0, mode="clip"), where=drawn[..., None])


def decode(data: bytes, first_only: bool) -> Array:
    """[frames, height, width, 3]"""
    file = io.BytesIO(data)
    *_, flags = _SCREEN.unpack(_read(file, _SCREEN.size))
    frames = list(_frames(file, _palette(file, flags)))
    if not frames:
        raise ValueError("it has no frame")
    # TensorFlow's size: that of the largest frame, and not the one that the header states.
    height, width = max(f.height for f in frames), max(f.width for f in frames)
    frames = frames[:1] if first_only else frames
    check_size(height, width, len(frames))
    images = np.zeros((len(frames), height, width, 3), np.uint8)
    for index, frame in enumerate(frames):
        if index:
            images[index] = images[index - 1]
        _draw(frame, images[index])
    return images
