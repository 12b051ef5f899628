"""Pillow's images. The pixels are copied once, as Pillow keeps them, and a reader maps that copy.

All else goes by the class's own `__getstate__` and `__setstate__`.
"""

from __future__ import annotations

from typing import Any

from PIL import Image, ImageMode

from zrt.framework.dtypes import Array
from zrt.transport.shm.memory import SHARED_FROM_BYTES
from zrt.values import buffers
from zrt.values.libraries import pickles_as_in
from zrt.values.serialization import Writer


def reduce_value(image: Any, writer: Writer) -> Any:
    if not pickles_as_in("PIL", type(image)):
        return NotImplemented
    image.load()
    size = _row_bytes(image) * image.height
    if size < SHARED_FROM_BYTES or image.mode == "1":  # Its own pickle has a bit for each pixel.
        return NotImplemented
    block = buffers.empty(size)
    _mapped(block, image).paste(image.im, (0, 0, *image.size))
    writer.spent.append(image)
    twin = object.__new__(type(image))
    vars(twin).update(vars(image), _size=(0, 0), load=bytes, tobytes=bytes)  # with no pixels
    pixels = writer.apart(buffers.seal(block, image))
    return _rebuild, (type(image), twin.__getstate__(), image.size, pixels)


def _row_bytes(image: Any) -> int:
    mode = ImageMode.getmode(image.mode)
    # Pillow gives four bytes to a pixel of several bands.
    return int(image.width * (4 if len(mode.bands) > 1 else int(mode.typestr[-1])))


def _mapped(block: Array, image: Any) -> Any:
    """`Image.frombuffer` does this too, but copies for some modes, RGB among them."""
    core = vars(Image)["core"]
    return core.map_buffer(block, image.size, "raw", 0, (image.mode, _row_bytes(image), 1))


def _rebuild(kind: Any, state: Any, size: tuple[int, int], block: Array) -> Any:
    image = kind.__new__(kind)
    image.__setstate__(state)
    image._size = size
    image.im = _mapped(block, image)
    if image.palette is not None:
        image.palette.dirty = 1
        Image.Image.load(image)  # This gives the palette to the new pixels.
    return image
