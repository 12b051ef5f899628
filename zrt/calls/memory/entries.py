"""A packed value as the limit sees it: the blocks under its large tensors, and the rest."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from zrt.framework.dtypes import Array
from zrt.transport.shm import memory, syscalls
from zrt.transport.shm.mappings import OnDisk
from zrt.values.serialization import as_tensor

MIN_BYTES = 1 << 10  # a smaller value takes less memory than its task, and is not counted


class Buffer:
    """A stretch of memory, which several values may share. It is written to disk once."""

    __slots__ = ("__weakref__", "address", "on_disk", "size")

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size
        self.on_disk: Array | None = None

    def data(self) -> memoryview:
        """Valid while an entry has this buffer."""
        return memoryview((ctypes.c_ubyte * self.size).from_address(self.address)).cast("B")


class Entry:
    """Its value counts for as long as this object lives."""

    __slots__ = ("__weakref__", "key", "large", "on_spill", "reading", "size", "task", "value")

    def __init__(self, value: list[Any], buffer_at: Callable[[int, int], Buffer]) -> None:
        self.value = value
        self.large: list[tuple[int, Array, Buffer]] = []
        self.key = 0  # its store's
        self.size = size_of(value)
        self.task: Callable[[], Any] | None = None  # the latest that took it
        self.reading: Callable[[], Any] | None = None  # of its future
        self.on_spill: Callable[[], object] | None = None
        for index, tensor in enumerate(value) if self.size >= memory.SHARED_FROM_BYTES else ():
            if tensor.nbytes >= memory.SHARED_FROM_BYTES and (extent := _extent_of(tensor)):
                self.large.append((index, tensor, buffer_at(*extent)))

    def small(self) -> Iterator[tuple[int, Array]]:
        for index, tensor in enumerate(self.value):
            tensor = as_tensor(tensor) if type(tensor) is bytes else tensor
            is_there = type(tensor) is OnDisk
            if MIN_BYTES <= tensor.nbytes < memory.SHARED_FROM_BYTES and not is_there:
                yield index, tensor

    def used_by(self, task: object) -> None:
        self.task = weakref.ref(task)

    def is_mapped(self) -> bool:
        """Whether a running task or the user has it, so that spilling would free nothing."""
        if not self.large:
            return False
        if (task := self.task and self.task()) and task.process is not None:
            return True
        return bool((reading := self.reading and self.reading()) and not reading.forget())

    def move(self, small: dict[int, Array]) -> None:
        """Have the value, in place, refer to what has been written."""
        value = [as_tensor(one) if type(one) is bytes else one for one in self.value]
        value = [one.copy() if one.nbytes < MIN_BYTES else one for one in value]  # out of a message
        for index, tensor in small.items():
            value[index] = tensor
        for index, tensor, buffer in self.large:
            offset = syscalls.address_of(tensor) - buffer.address
            value[index] = np.ndarray(
                tensor.shape, tensor.dtype, buffer.on_disk, offset, tensor.strides
            )
        self.value[:], self.large = value, []


def size_of(value: list[Any]) -> int:
    return sum([len(one) if type(one) is bytes else one.nbytes for one in value])


def may_count(value: list[Any]) -> bool:
    return size_of(value) >= MIN_BYTES


def _extent_of(tensor: Array) -> tuple[int, int] | None:
    """A view keeps its whole block. None for what is on disk, or stands for a descriptor."""
    process, (low, high) = memory.current(), byte_bounds(tensor)
    if high - low == 1:
        return None
    if (mapping := process.mappings.find(tensor)) is not None:
        return None if mapping.hold.source.is_on_disk else (mapping.address, mapping.hold.ref.size)
    block = process.arena.block_at(low)
    return (low, high - low) if block is None else (block.address, block.size)
