"""Splitting messages into chunks for one link, with round-robin order and credit-based flow.

A transfer is a list of byte strings: its manifest, then each large tensor in C order. The manifest
is an ordinary frame, with the message and the other tensors. Nothing here touches a socket.
"""

from __future__ import annotations

import collections
import itertools
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import OpError, ResourceExhaustedError, UnavailableError
from zrt.framework.failure import Failure
from zrt.transport import wire
from zrt.transport.remote import CancelSends, Forward
from zrt.transport.shm import memory

# libzmq counts only a whole chunk as a sign of life, so a slow link must carry one in seconds.
CHUNK_BYTES = 128 << 10
WINDOW_BYTES = 8 << 20  # Sent and not yet received. A small message waits for at most this much.
_CREDIT_BYTES = WINDOW_BYTES // 8
_FASTEST_COMPRESSION = 1


class Transfer(NamedTuple):
    forward: Forward
    tensors: list[Array]
    failure: Failure | None = None


class Chunk(msgspec.Struct, tag=0, array_like=True, gc=False):
    """The next bytes of a transfer. An empty chunk ends a transfer that was cancelled."""

    number: int
    sizes: list[int]  # of the transfer's byte strings; only in its first chunk
    zipped: bool
    data: memoryview


class Credit(msgspec.Struct, tag=1, array_like=True, gc=False):
    taken: int


class _Bulk(NamedTuple):
    position: int
    dtype: int
    shape: tuple[int, ...]


class _Manifest(msgspec.Struct, array_like=True, gc=False):
    forward: Forward
    bulk: list[_Bulk]


_decode_manifest = wire.Decoder(_Manifest).decode


class _Outgoing:
    def __init__(self, number: int, transfer: Transfer) -> None:
        self.forward = forward = transfer.forward
        self.streams = [(forward.sender, address) for address in dict.fromkeys(forward.to)]
        self.cancelled = False
        self._number = number
        entries, bulk, large = [], [], []
        for position, tensor in enumerate(transfer.tensors):
            if tensor.nbytes < memory.SHARED_FROM_BYTES or tensor.dtype.hasobject:
                entries.append(wire.inline(tensor))
            else:
                bulk.append(_Bulk(position, dtypes.to_enum(tensor.dtype), tensor.shape))
                large.append(tensor)
        manifest = memoryview(wire.encode(_Manifest(forward, bulk), entries, transfer.failure))
        self._sizes = [len(manifest), *(tensor.nbytes for tensor in large)]
        self._bulk_bytes = sum(self._sizes[1:])
        self._slices = _slices(manifest, large)
        self.left = sum(self._sizes)

    def next_chunk(self) -> tuple[Chunk, int]:
        """The chunk, and its size before compression."""
        sizes, self._sizes = self._sizes, []
        if self.cancelled and self.left <= self._bulk_bytes:
            self.left = 0
            return Chunk(self._number, sizes, False, memoryview(b"")), 0
        data = next(self._slices)
        self.left -= len(data)
        if self.forward.compress:
            zipped = zlib.compress(data, _FASTEST_COMPRESSION)
            if len(zipped) < len(data):
                return Chunk(self._number, sizes, True, memoryview(zipped)), len(data)
        return Chunk(self._number, sizes, False, data), len(data)


def _slices(manifest: memoryview, tensors: list[Array]) -> Iterator[memoryview]:
    """Each is good until the next is asked for. A strided tensor is gathered chunk by chunk."""
    for start in range(0, len(manifest), CHUNK_BYTES):
        yield manifest[start : start + CHUNK_BYTES]
    for tensor in tensors:
        length = CHUNK_BYTES // tensor.itemsize
        for part in np.nditer(tensor, ["external_loop", "buffered"], order="C", buffersize=length):
            yield np.ascontiguousarray(part).view(np.uint8).data


class SendQueue:
    """Transfers from one sender to one inbox go in order. All others take turns, chunk by chunk."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._streams: dict[tuple[str, str], collections.deque[_Outgoing]] = {}
        self._ready: collections.deque[_Outgoing] = collections.deque()
        self._credit = WINDOW_BYTES

    def add(self, transfer: Transfer) -> None:
        outgoing = _Outgoing(next(self._numbers), transfer)
        for stream in outgoing.streams:
            self._streams.setdefault(stream, collections.deque()).append(outgoing)
        if self._is_first(outgoing):
            self._ready.append(outgoing)

    def grant(self, credit: Credit) -> None:
        self._credit += credit.taken

    def cancel_sends(self, request: CancelSends) -> None:
        for outgoing in itertools.chain.from_iterable(self._streams.values()):
            if (outgoing.forward.sender, outgoing.forward.tag) == (request.sender, request.tag):
                outgoing.cancelled = True

    def chunks(self) -> Iterator[Chunk]:
        """Those that may go now. Each must be encoded before the next is asked for."""
        while self._ready and self._credit > 0:
            outgoing = self._ready.popleft()
            chunk, size = outgoing.next_chunk()
            self._credit -= size
            if outgoing.left:
                self._ready.append(outgoing)
            else:
                self._finish(outgoing)
            yield chunk

    def _is_first(self, outgoing: _Outgoing) -> bool:
        return all(self._streams[stream][0] is outgoing for stream in outgoing.streams)

    def _finish(self, outgoing: _Outgoing) -> None:
        followers: dict[_Outgoing, None] = {}
        for stream in outgoing.streams:
            self._streams[stream].popleft()
            if self._streams[stream]:
                followers[self._streams[stream][0]] = None
            else:
                del self._streams[stream]
        self._ready.extend(filter(self._is_first, followers))


class _Incoming:
    """If its tensors do not fit, their bytes are thrown away and the message goes on without."""

    def __init__(self, sizes: list[int]) -> None:
        self.is_complete = False
        self._sizes = sizes
        self._buffers: list[Array] = [np.empty(sizes[0], np.uint8)]
        self._index = self._offset = 0
        self._failure: Failure | None = None
        try:
            self._buffers += [_allocate(size) for size in sizes[1:]]
        except OpError as error:
            self._failure = Failure.of(error)

    def write(self, data: bytes | memoryview) -> None:
        if not data:
            self._failure = Failure.of(
                UnavailableError("A tensor is gone: its step was cancelled.")
            )
            self.is_complete = True
            return
        end = self._offset + len(data)
        if self._index < len(self._buffers):
            self._buffers[self._index].data[self._offset : end] = data
        self._offset = end
        if end >= self._sizes[self._index]:
            self._index, self._offset = self._index + 1, 0
            self.is_complete = self._index == len(self._sizes)

    def transfer(self) -> Transfer:
        first: Any = self._buffers[0].data
        manifest, tensors, failure = _decode_manifest(first)
        if isinstance(failure := self._failure or failure, Failure):
            return Transfer(manifest.forward, [], failure)
        for bulk, buffer in zip(manifest.bulk, self._buffers[1:], strict=True):
            tensor = np.ndarray(bulk.shape, dtypes.from_enum(bulk.dtype), buffer)
            tensors.insert(bulk.position, tensor)
        return Transfer(manifest.forward, tensors)


def _allocate(size: int) -> Array:
    block = memory.current().arena.empty(size)
    try:
        return np.empty(size, np.uint8) if block is None else block
    except MemoryError:
        raise ResourceExhaustedError(f"Cannot receive a tensor of {size} bytes.") from None


class Reassembler:
    def __init__(self) -> None:
        self._open: dict[int, _Incoming] = {}
        self._taken = 0

    def take(self, chunk: Chunk) -> Transfer | None:
        """The transfer, if this is its last chunk."""
        if chunk.sizes:
            self._open[chunk.number] = _Incoming(chunk.sizes)
        data = zlib.decompress(chunk.data) if chunk.zipped else chunk.data
        self._taken += len(data)
        self._open[chunk.number].write(data)
        return (
            self._open.pop(chunk.number).transfer()
            if self._open[chunk.number].is_complete
            else None
        )

    def credit(self) -> Credit | None:
        """What to give back to the sender, once that is worth a message."""
        if self._taken < _CREDIT_BYTES:
            return None
        taken, self._taken = self._taken, 0
        return Credit(taken)
