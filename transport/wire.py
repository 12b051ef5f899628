"""The wire format. A message is one ZeroMQ frame, which holds one msgpack array:

    [version, body, tensors, lease_id]

The body is one element, so a relay can take it as `msgspec.Raw` and send it on undecoded. Each
tensor is `Dense`, `Strings` or `Shared`. The `LeaseId` names the lease on the shared ones.
In its place, a `Failure` says why a relay could not pass the tensors on.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import GenericAlias
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError, ResourceExhaustedError
from zrt.framework.failure import Failure
from zrt.transport import VERSION as VERSION
from zrt.transport.shm.ledger import LeaseId
from zrt.transport.shm.mappings import BlockRef

MAX_FRAME_BYTES = (4 << 30) - 1

_NUMBERS = {
    dtype: dtypes.to_enum(dtype) for dtype in dtypes.BY_NAME.values() if not dtype.hasobject
}
_DTYPES = {number: dtype for dtype, number in _NUMBERS.items()}
_COPIED_UP_TO_BYTES = 16 << 10


class Dense(msgspec.Struct, tag=0, array_like=True, gc=False):
    dtype: int
    shape: tuple[int, ...]
    data: bytes


class Strings(msgspec.Struct, tag=1, array_like=True, gc=False):
    shape: tuple[int, ...]
    items: list[bytes]


class Shared(msgspec.Struct, tag=2, array_like=True, gc=False):
    dtype: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    ref: BlockRef

    def empty(self) -> Array:
        return np.empty(self.shape, _DTYPES[self.dtype])

    def view(self, block: Array) -> Array:
        return np.ndarray(self.shape, _DTYPES[self.dtype], block, self.offset, self.strides)


Entry: TypeAlias = Dense | Strings | Shared
_ThisVersion: TypeAlias = Annotated[int, msgspec.Meta(ge=VERSION, le=VERSION)]


class MalformedFrameError(Exception):
    pass


def _number_of(dtype: DType) -> int:
    try:
        return _NUMBERS[dtype]
    except KeyError:
        raise InvalidArgumentError(f"A tensor of dtype {dtype} cannot be sent.") from None


def encode_small(message: object, tensors: Sequence[Array]) -> bytes | None:
    """The frame of a message whose tensors are all small and numeric, or else None."""
    entries = []
    for tensor in tensors:
        number = _NUMBERS.get(tensor.dtype)
        if number is None or tensor.nbytes > _COPIED_UP_TO_BYTES:
            return None
        entries.append(Dense(number, tensor.shape, tensor.tobytes()))
    frame = _encode((VERSION, message, entries, None))
    return frame if len(frame) <= MAX_FRAME_BYTES else None


def inline(tensor: Array) -> Entry:
    if tensor.dtype.kind == "O":
        return Strings(tensor.shape, _strings_of(tensor))
    number = _number_of(tensor.dtype)
    if tensor.nbytes <= _COPIED_UP_TO_BYTES:
        return Dense(number, tensor.shape, tensor.tobytes())
    _check_size(tensor.nbytes)
    data: Any = np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).data
    return Dense(number, tensor.shape, data)


def shared(tensor: Array, ref: BlockRef, offset: int) -> Entry:
    return Shared(_number_of(tensor.dtype), tensor.shape, tensor.strides, offset, ref)


def _strings_of(tensor: Array) -> list[bytes]:
    items: list[bytes] = tensor.ravel().tolist()
    kinds = set(map(type, items))
    for kind in kinds:
        if not issubclass(kind, bytes):
            raise InvalidArgumentError(f"A string tensor must hold bytes, not {kind.__name__}.")
    _check_size(sum(map(len, items)))
    return items if kinds <= {bytes} else list(map(bytes, items))


def _check_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise ResourceExhaustedError(
            f"A message of {size} bytes passes the limit of {MAX_FRAME_BYTES}. "
            "Split its strings, or its tensors that cannot go by shared memory."
        )


_encode = msgspec.msgpack.Encoder().encode


def encode(message: object, entries: list[Entry], lease_id: LeaseId | Failure | None) -> bytes:
    frame = _encode((VERSION, message, entries, lease_id))
    if len(frame) > MAX_FRAME_BYTES:
        _check_size(len(frame))
    return frame


class Decoder:
    def __init__(self, message_type: Any) -> None:
        layout = _ThisVersion, message_type, list[Entry], LeaseId | Failure | None
        self._decode = msgspec.msgpack.Decoder(GenericAlias(tuple, layout)).decode

    def decode(self, frame: bytes) -> tuple[Any, list[Any], LeaseId | Failure | None]:
        """The body, the tensors and the lease. Shared tensors are left as their descriptors."""
        try:
            _, message, tensors, lease_id = self._decode(frame)
            for index, entry in enumerate(tensors):
                if type(entry) is Dense:
                    flat = np.frombuffer(entry.data, _DTYPES[entry.dtype])
                    scalar = not entry.shape and len(flat) == 1
                    tensors[index] = flat[0] if scalar else flat.reshape(entry.shape)
                elif type(entry) is Strings:
                    tensors[index] = np.array(entry.items, object).reshape(entry.shape)
                    tensors[index].flags.writeable = False
                elif lease_id is None or entry.dtype not in _DTYPES:
                    raise ValueError("a shared tensor lacks its lease or its dtype")
        except (msgspec.DecodeError, ValueError, KeyError, RecursionError) as error:
            raise MalformedFrameError(_diagnose(frame, error)) from None
        return message, tensors, lease_id


def _diagnose(frame: bytes, error: Exception) -> str:
    # Every version starts with a short msgpack array whose first element is a small integer.
    if len(frame) > 1 and frame[0] >> 4 == 9 and frame[1] < 128 and frame[1] != VERSION:
        return f"it has protocol version {frame[1]}, and this process has {VERSION}"
    return f"{type(error).__name__}: {error}"
