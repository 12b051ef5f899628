"""Messages as they cross one link: in pieces, taking turns, and no faster than they are taken in.

A parcel is a run of byte strings: its manifest, then each large tensor in C order. The manifest is
an ordinary frame, with the message and the other tensors. Nothing here touches a socket.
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
from zrt.transport import wire
from zrt.transport.remote import Forward, Recall
from zrt.transport.shm import memory
from zrt.transport.wire import Loss

PIECE_BYTES = 1 << 20
WINDOW_BYTES = 8 << 20  # Sent and not yet taken in. A small message waits for at most this much.
_CREDIT_BYTES = WINDOW_BYTES // 8
_FASTEST_COMPRESSION = 1


class Parcel(NamedTuple):
    forward: Forward
    tensors: list[Array]
    loss: Loss | None = None


class Piece(msgspec.Struct, tag=0, array_like=True, gc=False):
    """The next bytes of a parcel. An empty piece ends a parcel that was recalled."""

    number: int
    sizes: list[int]  # of the parcel's byte strings; only in its first piece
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


class _Departure:
    def __init__(self, number: int, parcel: Parcel) -> None:
        self.forward = forward = parcel.forward
        self.lanes = [(forward.sender, address) for address in dict.fromkeys(forward.to)]
        self.recalled = False
        self._number = number
        entries, bulk, large = [], [], []
        for position, tensor in enumerate(parcel.tensors):
            if tensor.nbytes < memory.SHARED_FROM_BYTES or tensor.dtype.hasobject:
                entries.append(wire.inline(tensor))
            else:
                bulk.append(_Bulk(position, dtypes.to_enum(tensor.dtype), tensor.shape))
                large.append(tensor)
        manifest = memoryview(wire.encode(_Manifest(forward, bulk), entries, parcel.loss))
        self._sizes = [len(manifest), *(tensor.nbytes for tensor in large)]
        self._bulk_bytes = sum(self._sizes[1:])
        self._stretches = _stretches(manifest, large)
        self.left = sum(self._sizes)

    def next_piece(self) -> tuple[Piece, int]:
        """The piece, and its size before compression."""
        sizes, self._sizes = self._sizes, []
        if self.recalled and self.left <= self._bulk_bytes:
            self.left = 0
            return Piece(self._number, sizes, False, memoryview(b"")), 0
        data = next(self._stretches)
        self.left -= len(data)
        if self.forward.compress:
            zipped = zlib.compress(data, _FASTEST_COMPRESSION)
            if len(zipped) < len(data):
                return Piece(self._number, sizes, True, memoryview(zipped)), len(data)
        return Piece(self._number, sizes, False, data), len(data)


def _stretches(manifest: memoryview, tensors: list[Array]) -> Iterator[memoryview]:
    """Each is good until the next is asked for. A strided tensor is gathered piece by piece."""
    for start in range(0, len(manifest), PIECE_BYTES):
        yield manifest[start : start + PIECE_BYTES]
    for tensor in tensors:
        length = PIECE_BYTES // tensor.itemsize
        for part in np.nditer(tensor, ["external_loop", "buffered"], order="C", buffersize=length):
            yield np.ascontiguousarray(part).view(np.uint8).data


class Departures:
    """Parcels from one sender to one inbox go in order. All others take turns, piece by piece."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._lanes: dict[tuple[str, str], collections.deque[_Departure]] = {}
        self._turns: collections.deque[_Departure] = collections.deque()
        self._credit = WINDOW_BYTES

    def add(self, parcel: Parcel) -> None:
        departure = _Departure(next(self._numbers), parcel)
        for lane in departure.lanes:
            self._lanes.setdefault(lane, collections.deque()).append(departure)
        if self._is_first(departure):
            self._turns.append(departure)

    def grant(self, credit: Credit) -> None:
        self._credit += credit.taken

    def recall(self, recall: Recall) -> None:
        for departure in itertools.chain.from_iterable(self._lanes.values()):
            if (departure.forward.sender, departure.forward.tag) == (recall.sender, recall.tag):
                departure.recalled = True

    def pieces(self) -> Iterator[Piece]:
        """Those that may go now. Each must be encoded before the next is asked for."""
        while self._turns and self._credit > 0:
            departure = self._turns.popleft()
            piece, size = departure.next_piece()
            self._credit -= size
            if departure.left:
                self._turns.append(departure)
            else:
                self._finish(departure)
            yield piece

    def _is_first(self, departure: _Departure) -> bool:
        return all(self._lanes[lane][0] is departure for lane in departure.lanes)

    def _finish(self, departure: _Departure) -> None:
        followers: dict[_Departure, None] = {}
        for lane in departure.lanes:
            self._lanes[lane].popleft()
            if self._lanes[lane]:
                followers[self._lanes[lane][0]] = None
            else:
                del self._lanes[lane]
        self._turns.extend(filter(self._is_first, followers))


class _Arrival:
    """If its tensors do not fit, their bytes are thrown away and the message goes on without."""

    def __init__(self, sizes: list[int]) -> None:
        self.is_whole = False
        self._sizes = sizes
        self._buffers: list[Array] = [np.empty(sizes[0], np.uint8)]
        self._index = self._offset = 0
        self._loss: Loss | None = None
        try:
            self._buffers += [_room_for(size) for size in sizes[1:]]
        except OpError as error:
            self._loss = Loss.of(error)

    def write(self, data: bytes | memoryview) -> None:
        if not data:
            self._loss = Loss.of(UnavailableError("A tensor is gone: its step was given up."))
            self.is_whole = True
            return
        end = self._offset + len(data)
        if self._index < len(self._buffers):
            self._buffers[self._index].data[self._offset : end] = data
        self._offset = end
        if end >= self._sizes[self._index]:
            self._index, self._offset = self._index + 1, 0
            self.is_whole = self._index == len(self._sizes)

    def parcel(self) -> Parcel:
        first: Any = self._buffers[0].data
        manifest, tensors, loss = _decode_manifest(first)
        if isinstance(loss := self._loss or loss, Loss):
            return Parcel(manifest.forward, [], loss)
        for bulk, buffer in zip(manifest.bulk, self._buffers[1:], strict=True):
            tensor = np.ndarray(bulk.shape, dtypes.from_enum(bulk.dtype), buffer)
            tensors.insert(bulk.position, tensor)
        return Parcel(manifest.forward, tensors)


def _room_for(size: int) -> Array:
    block = memory.current().arena.empty(size)
    try:
        return np.empty(size, np.uint8) if block is None else block
    except MemoryError:
        raise ResourceExhaustedError(f"Cannot take in a tensor of {size} bytes.") from None


class Arrivals:
    def __init__(self) -> None:
        self._open: dict[int, _Arrival] = {}
        self._taken = 0

    def take(self, piece: Piece) -> Parcel | None:
        """The parcel, if this is its last piece."""
        if piece.sizes:
            self._open[piece.number] = _Arrival(piece.sizes)
        data = zlib.decompress(piece.data) if piece.zipped else piece.data
        self._taken += len(data)
        self._open[piece.number].write(data)
        return self._open.pop(piece.number).parcel() if self._open[piece.number].is_whole else None

    def credit(self) -> Credit | None:
        """What to give back to the sender, once that is worth a message."""
        if self._taken < _CREDIT_BYTES:
            return None
        taken, self._taken = self._taken, 0
        return Credit(taken)
