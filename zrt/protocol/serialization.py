"""Python objects as lists of tensors: a pickle, then its large buffers, which go by shared memory.

`pack` and `unpack` are for zrt's own messages. Users' values go through `pickling`, which builds on
`Writer`. Both run only between processes of one cluster, which trust each other.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array, DType
from zrt.transport.shm import memory
from zrt.transport.shm.memory import SHARED_FROM_BYTES

PROTOCOL = 5


def as_tensor(data: bytes | memoryview) -> Array:
    return np.frombuffer(data, np.uint8)


class Writer:
    """The file of one pickle. It keeps the large buffers apart, and copies none of them."""

    def __init__(self) -> None:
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
        # A PickleBuffer must be contiguous, so an empty one stands for the tensor.
        marker = pickle.PickleBuffer(bytearray())
        self._arrays[id(marker)] = tensor
        return _rebuild_array, (marker, array.dtype, ordered.shape, np.argsort(axes).tolist())

    def stream(self) -> Array:
        """The pickle itself. A large one is put together in shared memory."""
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


class _Pickler(pickle.Pickler):
    def __init__(self, writer: Writer) -> None:
        super().__init__(writer, PROTOCOL, buffer_callback=writer.keep_in_band)
        self._writer = writer

    def reducer_override(self, value: Any) -> Any:
        return self._writer.reduce_array(value) if type(value) is np.ndarray else NotImplemented


def pack(value: object) -> list[Array]:
    writer = Writer()
    _Pickler(writer).dump(value)
    return [writer.stream(), *writer.buffers]


def unpack(tensors: Sequence[Array]) -> Any:
    """Large arrays are views of the tensors."""
    return pickle.loads(tensors[0].data, buffers=tensors[1:])
