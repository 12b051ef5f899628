"""Several packed values in one message."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.transport.endpoint import TransferStats
from zrt.values.serialization import as_tensor

# A packed value: its tensors as bytes; where they lie among the message's; or a kept value's id.
Payload: TypeAlias = list[bytes] | dict[Literal["start", "end"], int] | int

_MAX_INLINE_BYTES = 64 << 10


class Packed:
    """A value of dtype `zrt.Object`, on its way to a consumer."""

    __slots__ = ("tensors",)
    dtype = dtypes.OBJECT
    shape: tuple[int, ...] = ()
    ndim = 0
    size = 1

    def __init__(self, tensors: Sequence[Array]) -> None:
        self.tensors = tensors


def flatten(values: Sequence[Any]) -> tuple[list[Array], tuple[int, ...]]:
    """A step's values as tensors, and how many each `Packed` one has. An array counts as 0."""
    tensors: list[Array] = []
    for value in values:
        tensors += value.tensors if type(value) is Packed else [value]
    return tensors, tuple(len(v.tensors) if type(v) is Packed else 0 for v in values)


def unflatten(tensors: list[Array], counts: Sequence[int]) -> list[Any]:
    values: list[Any] = []
    start = 0
    for count in counts:
        values.append(Packed(tensors[start : start + count]) if count else tensors[start])
        start += count or 1
    return values


def merge_stats(stats: Sequence[TransferStats], counts: Sequence[int]) -> Sequence[TransferStats]:
    """One for each value. A packed one travels as its largest tensor does."""
    merged, start = [], 0
    for count in counts:
        own = stats[start : start + (count or 1)]
        largest = max(own, key=lambda sent: sent.nbytes)
        copies = max(sent.copies for sent in own if sent.route == largest.route)
        merged.append(TransferStats(sum(sent.nbytes for sent in own), largest.route, copies))
        start += len(own)
    return merged or stats


def compact(tensors: list[Array]) -> list[Any]:
    """A small value as bytes, which cost less to keep and to send than arrays."""
    if sum([tensor.nbytes for tensor in tensors]) > _MAX_INLINE_BYTES:
        return tensors
    return [tensor.tobytes() for tensor in tensors]


def attach(value: list[Any], tensors: list[Array]) -> Payload:
    """The payload for a `compact` value. A large one is added to the message's tensors."""
    if type(value[0]) is bytes:
        return value
    tensors += value
    return {"start": len(tensors) - len(value), "end": len(tensors)}


def detach(payload: Payload, tensors: list[Array]) -> list[Any]:
    """The `compact` value that was attached."""
    assert not isinstance(payload, int)
    return payload if isinstance(payload, list) else tensors[payload["start"] : payload["end"]]


def as_tensors(value: list[Any]) -> list[Array]:
    return list(map(as_tensor, value)) if type(value[0]) is bytes else value
