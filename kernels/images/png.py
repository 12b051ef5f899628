"""PNG. Pillow undoes the compression and the filters.

Samples become pixels here, by libpng's rules: Pillow has no 16-bit colour, and another grey.
"""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.images.sizes import check_size
from zrt.kernels.indexing import check_least_rank, shape_of
from zrt.kernels.registry import kernel
from zrt.kernels.text.string_arrays import tensor_of

SIGNATURE = b"\x89PNG\r\n\x1a\n"
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)

_HEADER = struct.Struct(">IIBBxxB")
_PALETTE = 3
# By colour type: the samples in a pixel, and the bits that a sample may have.
_LAYOUTS = {
    0: (1, (1, 2, 4, 8, 16)),
    2: (3, (8, 16)),
    _PALETTE: (1, (1, 2, 4, 8)),
    4: (2, (8, 16)),
    6: (4, (8, 16)),
}
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_GRAY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)  # in 32,768ths
_SRGB_GAMMA = 0.45455
_SUB_FILTER = 1


class _Header(NamedTuple):
    width: int
    height: int
    bits: int
    colour_type: int
    interlace: int


def _chunks(data: bytes) -> dict[bytes, bytes]:
    """The contents of each kind of chunk, joined."""
    found: dict[bytes, list[memoryview]] = {}
    view, place = memoryview(data), len(SIGNATURE)
    while b"IEND" not in found:
        end = place + 8 + int.from_bytes(view[place : place + 4])
        if end + 4 > len(data):
            raise ValueError("it is cut short")
        kind = data[place + 4 : place + 8]
        if zlib.crc32(view[place + 4 : end]) == int.from_bytes(view[end : end + 4]):
            found.setdefault(kind, []).append(view[place + 8 : end])
        elif kind[:1].isupper():  # the others are optional
            raise ValueError(f"chunk {kind!r} fails its checksum")
        place = end + 4
    return {kind: b"".join(parts) for kind, parts in found.items()}


def _samples(header: _Header, compressed: bytes) -> Array:
    """[height, width, samples], as they are stored."""
    from PIL import Image

    count, allowed = _LAYOUTS.get(header.colour_type, (0, ()))
    if header.bits not in allowed:
        raise ValueError(f"no PNG has colour type {header.colour_type} and {header.bits} bits")

    def read(mode: str, layout: str) -> Array:
        size = header.width, header.height
        image = Image.frombytes(mode, size, compressed, "zip", layout, header.interlace)
        return np.asarray(image).reshape(header.height, header.width, -1)

    if header.bits < 8:
        return read("P", f"P;{header.bits}")
    if header.bits == 8:
        return read(_MODES[count], _MODES[count])
    if count <= 2:
        return read(_MODES[2 * count], _MODES[2 * count]).view(">u2").astype(UINT16)
    # Pillow keeps only a sample's high byte. Told that the order is the other, it gives the low.
    high, low = (read(_MODES[count], f"{_MODES[count]};16{order}") for order in "BL")
    return np.asarray(high.astype(UINT16) << 8 | low)


def _colour_and_alpha(header: _Header, chunks: dict[bytes, bytes]) -> tuple[Array, Array | None]:
    samples = _samples(header, chunks.get(b"IDAT", b""))
    transparent = chunks.get(b"tRNS", b"")
    if header.colour_type == _PALETTE:
        if b"PLTE" not in chunks:
            raise ValueError("it has no palette")
        palette = np.frombuffer(chunks[b"PLTE"][:768].ljust(768, b"\0"), UINT8).reshape(256, 3)
        opacity = np.frombuffer(transparent[:256].ljust(256, b"\xff"), UINT8)
        return palette.take(samples[..., 0], axis=0), opacity[samples] if transparent else None
    if samples.shape[2] % 2 == 0:
        return samples[..., :-1], samples[..., -1:]
    alpha = None
    if len(transparent) == 2 * samples.shape[2]:
        differs = (samples != np.frombuffer(transparent, ">u2")).any(axis=2, keepdims=True)
        alpha = differs * samples.dtype.type(np.iinfo(samples.dtype).max)
    return samples * (255 // ((1 << header.bits) - 1)) if header.bits < 8 else samples, alpha


def _gray(colour: Array, chunks: dict[bytes, bytes]) -> Array:
    """If the file states its gamma, the weights apply to linear light."""
    gamma = _SRGB_GAMMA if b"sRGB" in chunks else int.from_bytes(chunks.get(b"gAMA", b"")) / 1e5
    top = np.iinfo(colour.dtype).max
    if not gamma or abs(gamma - 1) <= 0.05:
        gray = (colour @ _GRAY_WEIGHTS + (1 << 14) * (colour.dtype == UINT16)) >> 15
    else:
        levels = np.arange(top + 1) / top
        to_linear, from_linear = (
            np.floor(top * levels**power + 0.5).astype(colour.dtype) for power in (1 / gamma, gamma)
        )
        mixed = from_linear[(to_linear[colour] @ _GRAY_WEIGHTS + (1 << 14)) >> 15]
        gray = np.where(np.ptp(colour, axis=2), mixed, colour[..., 0])
    return np.asarray(gray, colour.dtype)[..., None]


def decode(data: bytes, channels: int) -> Array:
    """uint16 if the file has 16 bits a sample, and otherwise uint8."""
    chunks = _chunks(data)
    header = _Header(*_HEADER.unpack(chunks.get(b"IHDR", b"")))
    check_size(header.height, header.width)
    colour, alpha = _colour_and_alpha(header, chunks)
    if not channels:
        stored = _LAYOUTS[header.colour_type][0]
        channels = 3 + (alpha is not None) if header.colour_type == _PALETTE else stored
    if channels < 3 and colour.shape[2] == 3:
        colour = _gray(colour, chunks)
    elif channels >= 3 and colour.shape[2] == 1:
        colour = colour.repeat(3, axis=2)
    if channels % 2:
        return colour
    if alpha is None:  # as in TensorFlow, this is not 255 for a file of under 8 bits
        alpha = np.full((*colour.shape[:2], 1), (1 << header.bits) - 1, colour.dtype)
    return np.concatenate([colour, alpha], axis=2)


def _chunk(kind: bytes, contents: bytes) -> bytes:
    return len(contents).to_bytes(4) + kind + contents + zlib.crc32(kind + contents).to_bytes(4)


def encode(image: Array, compression: int = -1) -> bytes:
    """`image` is [height, width, 1 to 4 channels], of uint8 or uint16."""
    height, width, channels = image.shape
    stored = np.ascontiguousarray(image, image.dtype.newbyteorder(">")).view(UINT8)
    filtered = np.diff(stored, axis=1, prepend=np.uint8(0)).reshape(height, -1)
    rows = np.insert(filtered, 0, _SUB_FILTER, axis=1)
    header = _HEADER.pack(width, height, 8 * image.itemsize, _COLOUR_TYPES[channels], 0)
    pixels = zlib.compress(rows.tobytes(), compression)
    return SIGNATURE + _chunk(b"IHDR", header) + _chunk(b"IDAT", pixels) + _chunk(b"IEND", b"")


@kernel("EncodePng", inputs=["image: T"], outputs=["contents: string"])
def encode_png(images: Array, *, compression: int = -1) -> Array:
    check_least_rank(images, 3, "image")
    if images.dtype not in (UINT8, UINT16):
        raise InvalidArgumentError(f"A PNG holds uint8 or uint16, not {images.dtype}.")
    if images.shape[-1] not in _COLOUR_TYPES or 0 in images.shape[-3:]:
        raise InvalidArgumentError(
            f"A PNG has 1 to 4 channels and at least one pixel, but image has {shape_of(images)}."
        )
    if not -1 <= compression <= 9:
        raise InvalidArgumentError(f"Attr 'compression' must be from -1 to 9, not {compression}.")
    batch = images.shape[:-3]
    return tensor_of((encode(images[index], compression) for index in np.ndindex(batch)), batch)
