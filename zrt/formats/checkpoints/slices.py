"""Rectangular parts of a tensor, in which checkpoints store partitioned variables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.proto.bundle_pb2 import TensorSliceProto

_WHOLE_AXIS = (0, -1)


@dataclass(frozen=True)
class Slice:
    """A start and a length for each axis of a tensor of `full_shape`. Bad ones raise ValueError."""

    full_shape: tuple[int, ...]
    extents: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        fits = len(self.extents) == len(self.full_shape) and all(
            0 <= axis.start <= axis.stop <= size < 2**63
            for axis, size in zip(self.axes, self.full_shape, strict=True)
        )
        if not fits:
            raise ValueError(f"slice {self.extents} does not fit shape {list(self.full_shape)}")

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Slice:
        return cls(shape, (_WHOLE_AXIS,) * len(shape))

    @classmethod
    def from_proto(cls, proto: TensorSliceProto, full_shape: tuple[int, ...]) -> Slice:
        extents = [(e.start, e.length if e.HasField("length") else -1) for e in proto.extent]
        return cls(full_shape, tuple(extents))

    @classmethod
    def parse(cls, spec: str) -> Slice | None:
        """Read a save or restore op's spec: '4 6 0,2:-' is two rows of a 4 by 6 matrix."""
        if not spec:
            return None
        try:
            *sizes, axes = spec.split()
            pairs = [_WHOLE_AXIS if axis == "-" else axis.split(",") for axis in axes.split(":")]
            return cls(tuple(map(int, sizes)), tuple((int(a), int(b)) for a, b in pairs))
        except ValueError as error:
            raise InvalidArgumentError(f"{spec!r} is not a shape and slice: {error}.") from None

    @property
    def axes(self) -> list[range]:
        return [
            range(size) if (start, length) == _WHOLE_AXIS else range(start, start + length)
            for (start, length), size in zip(self.extents, self.full_shape, strict=True)
        ]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    def overlap(self, other: Slice) -> tuple[slice, ...] | None:
        """Where the elements that `other` has too lie in this slice's own array."""
        index = tuple(
            slice(max(theirs.start - mine.start, 0), min(mine.stop, theirs.stop) - mine.start)
            for mine, theirs in zip(self.axes, other.axes, strict=True)
        )
        return index if all(axis.start < axis.stop for axis in index) else None

    def to_proto(self) -> TensorSliceProto:
        proto = TensorSliceProto()
        for start, length in self.extents:
            proto.extent.add(start=start, length=None if length < 0 else length)
        return proto

    def key(self, name: bytes) -> bytes:
        """The table key of this slice of a tensor, in TensorFlow's order-preserving code."""
        escaped = b"\0\xff".join(part.replace(b"\xff", b"\xff\0") for part in name.split(b"\0"))
        rank = bytes([1, len(self.extents)]) if self.extents else b"\0"
        numbers = b"".join(_ordered(number) for extent in self.extents for number in extent)
        return b"\0" + escaped + b"\0\x01" + rank + numbers


def assemble(wanted: Slice, pieces: Sequence[tuple[Slice, Array]]) -> Array:
    """The `wanted` part of a tensor, from one or more stored pieces that each overlap it."""
    if len(pieces) == 1 and pieces[0][0].axes == wanted.axes:
        return pieces[0][1]
    parts = [(wanted.overlap(piece), array[piece.overlap(wanted)]) for piece, array in pieces]
    if sum(part.size for _, part in parts) != math.prod(wanted.shape):
        raise ValueError("its slices do not add up to the whole")
    result = np.empty(wanted.shape, parts[0][1].dtype)
    filled = np.zeros(wanted.shape, bool)
    for index, part in parts:
        result[index] = part
        filled[index] = True
    if not filled.all():
        raise ValueError("its slices overlap")
    return result


def _ordered(number: int) -> bytes:
    """Two's complement in n bytes, with the top n bits flipped."""
    size = max(number, ~number).bit_length() // 7 + 1
    flipped_bits = ((1 << size) - 1) << 7 * size
    return (number % (1 << 8 * size) ^ flipped_bits).to_bytes(size)
