"""Unpacking the functions and values of an executor's tasks, and packing their results."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from zrt.calls.interpreter.process import UserProcess
from zrt.calls.packer import Packer
from zrt.calls.protocol import RunTasks
from zrt.framework.dtypes import Array
from zrt.values import packing, payloads, serialization
from zrt.values.payloads import Payload
from zrt.values.program.exporter import Exporter
from zrt.values.program.parts import Part

if TYPE_CHECKING:
    from zrt.values.unchanged import Watch

_MAX_KEPT_BYTES = 256 << 20  # of `put` values as they are packed, beside the latest one


class Loader:
    def __init__(self, process: UserProcess) -> None:
        self._process = process
        self._parts: dict[str, Part] = {}
        self._function: tuple[object, Any, object] | None = None  # its payload, it, its manifest
        self._puts: dict[int, tuple[Watch, int]] = {}  # with their sizes, the latest last
        self._put_bytes = 0
        self.spent: list[Any] = []  # The last result's own memory. Freeing it can wait.

    @functools.cached_property
    def packer(self) -> Packer:
        """For the tasks that this process submits."""
        return Packer(Exporter.for_tasks_of(self._process.importer), self_contained=True)

    def clear(self) -> None:
        self._function = None
        self._puts.clear()

    def take_news(self, batch: RunTasks, tensors: list[Array]) -> None:
        for name in batch.dropped_parts:
            if part := self._parts.pop(name, None):
                self._process.importer.forget(part)
        if batch.new_parts is not None:
            packed = payloads.as_tensors(payloads.detach(batch.new_parts, tensors))
            self._parts.update((part.id, part) for part in serialization.unpack(packed))

    def call(self, payload: Payload, arguments: Payload, tensors: list[Array]) -> tuple[Any, Any]:
        """A task's function, and its arguments with its keywords."""
        importer = self._process.importer
        if (known := self._function) and known[0] == payload and known[2] is importer.active:
            function = known[1]
        else:
            function = self.unpack(payloads.detach(payload, tensors))
            if isinstance(payload, list) and packing.is_reusable(function):
                self._function = payload, function, importer.active
        packed = arguments if type(arguments) is list else payloads.detach(arguments, tensors)
        return function, packing.unpack_compact(packed, importer, self._parts)

    def unpack(self, value: list[Any]) -> Any:
        return packing.unpack_compact(value, self._process.importer, self._parts)

    def input(self, value: list[Any], put: int) -> Any:
        """A `put` value is unpacked again only if a task has changed it or kept part of it."""
        if not put:
            return self.unpack(value)
        from zrt.values.unchanged import Watch

        watch = self.forget(put)
        if watch is not None and watch.is_as_new():
            packing.load_code(value, self._process.importer, self._parts)
        else:
            watch = None  # It is freed first.
            holder = [self.unpack(value)]
            if type(holder[0]) is not np.ndarray or holder[0].dtype.hasobject:  # or it is mapped
                with contextlib.suppress(Exception):
                    watch = Watch(holder)
            if watch is None:
                return holder[0]
        while self._put_bytes > _MAX_KEPT_BYTES:
            self.forget(next(iter(self._puts)))
        self._puts[put] = watch, (size := sum(t.nbytes for t in payloads.as_tensors(value)))
        self._put_bytes += size
        return watch.holder[0]

    def forget(self, put: int) -> Watch | None:
        watch, size = self._puts.pop(put, (None, 0))
        self._put_bytes -= size
        return watch

    def pack(self, returned: list[Any]) -> list[Any]:
        """`returned` has the caller's only reference to the value."""
        draft = packing.Draft(returned.pop(), self._process.exporter, is_result=True)
        self.spent = draft.spent
        return payloads.compact(draft.taken())
