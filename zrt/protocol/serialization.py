"""Python objects as lists of tensors, so that the large arrays in them go through shared memory.

This is pickle. It runs only between processes of one cluster, which trust each other anyway.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.transport.shm.memory import SHARED_FROM_BYTES


def as_tensor(data: bytes | memoryview) -> Array:
    return np.frombuffer(data, np.uint8)


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Array] = []
        self._positions: dict[int, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not np.ndarray or value.nbytes < SHARED_FROM_BYTES:
            return None
        if id(value) not in self._positions:
            self._positions[id(value)] = len(self.arrays)
            self.arrays.append(value)
        return self._positions[id(value)]


class _Unpacker(pickle.Unpickler):
    def __init__(self, tensors: Sequence[Array]) -> None:
        super().__init__(io.BytesIO(tensors[0].data))
        self._arrays = tensors[1:]

    def persistent_load(self, position: int) -> Array:
        return self._arrays[position]


def pack(value: object) -> list[Array]:
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(value)
    return [as_tensor(file.getbuffer()), *packer.arrays]


def unpack(tensors: Sequence[Array]) -> Any:
    return _Unpacker(tensors).load()
