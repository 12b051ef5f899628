"""Python objects as lists of tensors, so that the large arrays in them go through shared memory.

This is pickle. It runs only between processes of one cluster, which trust each other anyway.
"""

from __future__ import annotations

import copyreg
import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.transport.shm.memory import SHARED_FROM_BYTES


def as_tensor(data: bytes | memoryview) -> Array:
    return np.frombuffer(data, np.uint8)


def _large_array(position: int) -> Array:
    """A name in the pickle, which `_Unpacker` replaces with a look-up among its tensors."""
    raise pickle.UnpicklingError("This pickle must be read with its tensors.")


class _Unpacker(pickle.Unpickler):
    def __init__(self, tensors: Sequence[Array]) -> None:
        super().__init__(io.BytesIO(tensors[0].data))
        self._arrays = tensors[1:]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._arrays.__getitem__ if found is _large_array else found


def pack(value: object) -> list[Array]:
    file = io.BytesIO()
    large: list[Array] = []

    def reduce_array(array: Array) -> Any:
        if array.nbytes >= SHARED_FROM_BYTES:
            large.append(array)
            return _large_array, (len(large) - 1,)
        if array.flags.writeable or array.dtype.hasobject:
            return array.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return np.ndarray, (array.shape, array.dtype, array.tobytes())  # quicker, for constants

    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    # Unlike `persistent_id`, a table costs no call for each of a large graph's other objects.
    pickler.dispatch_table = {**copyreg.dispatch_table, np.ndarray: reduce_array}
    pickler.dump(value)
    return [as_tensor(file.getbuffer()), *large]


def unpack(tensors: Sequence[Array]) -> Any:
    return _Unpacker(tensors).load()
