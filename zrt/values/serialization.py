"""Python objects as lists of tensors: a pickle, then its large buffers, which go by shared memory.

`pack` and `unpack` are for zrt's own messages. Users' values go through `packing`, which builds on
`Writer`. Both run only between processes of one cluster, which trust each other.
"""

from __future__ import annotations

import copyreg
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array, DType
from zrt.transport.shm import memory
from zrt.transport.shm.memory import SHARED_FROM_BYTES
from zrt.values import buffers

PROTOCOL = 5


def as_tensor(data: bytes | memoryview) -> Array:
    return np.frombuffer(data, np.uint8)


class Writer:
    """The file of one pickle. It keeps the large buffers apart, and copies none of them."""

    def __init__(self) -> None:
        self.is_result = False  # so its process may end before the pickle is read
        self.kept: list[object] = []  # what must live in this process for the pickle to be read
        self.spent: list[object] = []  # what was copied, and may be slow to free
        self.chunks: list[Any] = []
        self.buffers: list[Array] = []
        self.write = self.chunks.append
        self._arrays: dict[int, Array] = {}

    def keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if (array := self._arrays.pop(id(buffer), None)) is None:
            if memoryview(buffer).nbytes < SHARED_FROM_BYTES:
                return True
            array = as_tensor(buffer.raw())
        self.buffers.append(array)
        return False

    def reduce_array(self, array: Array) -> Any:
        """numpy keeps strided arrays and many dtypes in band, however large they are."""
        if array.nbytes < SHARED_FROM_BYTES or array.dtype.hasobject:
            return NotImplemented
        axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        ordered = array.transpose(axes)
        if ordered.flags.c_contiguous or array.itemsize not in (1, 2, 4, 8):
            tensor = ordered.ravel().view(np.uint8)
        else:
            tensor = ordered.view(f"u{array.itemsize}")
        layout = array.dtype, ordered.shape, np.argsort(axes).tolist()
        return _rebuild_array, (self.apart(tensor), *layout)

    def apart(self, tensor: Array) -> pickle.PickleBuffer:
        """What to pickle, once, so that this array of unsigned integers goes as a buffer."""
        # A PickleBuffer must be contiguous, so an empty one stands for the tensor.
        marker = pickle.PickleBuffer(bytearray())
        self._arrays[id(marker)] = tensor
        return marker

    def finish(self) -> None:
        """Complete `buffers`."""
        if self.kept:
            self.buffers += buffers.keeping(self.kept)
            self.kept = []

    def stream(self) -> Array:
        """The pickle itself. A large one is put together in shared memory."""
        self.finish()
        pieces = [_bytes_of(chunk) for chunk in self.chunks]
        size = sum(map(len, pieces))
        block = memory.current().arena.empty(size) if size >= SHARED_FROM_BYTES else None
        if block is None:
            return as_tensor(b"".join(pieces))
        start = 0
        for piece in pieces:
            block.data[start : start + len(piece)] = piece
            start += len(piece)
        return block[:size]


def _bytes_of(chunk: Any) -> bytes | memoryview:
    return chunk.raw() if type(chunk) is pickle.PickleBuffer else chunk


def _rebuild_array(tensor: Array, dtype: DType, shape: tuple[int, ...], axes: list[int]) -> Array:
    return tensor.view(dtype).reshape(shape).transpose(axes)


def pack(value: object) -> list[Array]:
    writer = Writer()

    def reduce_array(array: Array) -> Any:
        if not array.ndim and not array.flags.writeable and not array.dtype.hasobject:
            return np.ndarray, (
                (),
                array.dtype,
                array.tobytes(),
            )  # quicker, for a graph's constants
        reduced = writer.reduce_array(array)
        return array.__reduce_ex__(PROTOCOL) if reduced is NotImplemented else reduced

    pickler = pickle.Pickler(writer, PROTOCOL, buffer_callback=writer.keep_in_band)
    # Unlike `reducer_override`, a table costs no call for each of a large graph's other objects.
    pickler.dispatch_table = {**copyreg.dispatch_table, np.ndarray: reduce_array}
    pickler.dump(value)
    return [writer.stream(), *writer.buffers]


def unpack(tensors: Sequence[Array]) -> Any:
    """Large arrays are views of the tensors."""
    return pickle.loads(tensors[0].data, buffers=tensors[1:])
