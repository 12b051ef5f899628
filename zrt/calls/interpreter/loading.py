"""Unpacking the functions and values of an executor's tasks, and packing their results."""

from __future__ import annotations

import functools
from typing import Any

from zrt.calls.interpreter.process import UserProcess
from zrt.calls.packer import Packer
from zrt.calls.protocol import RunTasks
from zrt.framework.dtypes import Array
from zrt.values import packing, payloads, serialization
from zrt.values.payloads import Payload
from zrt.values.program.parts import Part


class Loader:
    def __init__(self, process: UserProcess) -> None:
        self._process = process
        self._parts: dict[str, Part] = {}
        self._function: tuple[object, Any, object] | None = None  # its payload, it, its manifest

    @functools.cached_property
    def packer(self) -> Packer:
        """For the tasks that this process submits."""
        return Packer(self._process.exporter, self_contained=True)

    def clear(self) -> None:
        self._function = None

    def take_news(self, batch: RunTasks, tensors: list[Array]) -> None:
        for name in batch.dropped_parts:
            if part := self._parts.pop(name, None):
                self._process.importer.forget(part)
        if batch.new_parts is not None:
            packed = payloads.as_tensors(payloads.detach(batch.new_parts, tensors))
            self._parts.update((part.id, part) for part in serialization.unpack(packed))

    def function(self, payload: Payload, tensors: list[Array]) -> Any:
        importer = self._process.importer
        if (known := self._function) and known[0] == payload and known[2] is importer.active:
            return known[1]
        function = self.unpack(payloads.detach(payload, tensors))
        if isinstance(payload, list) and packing.is_reusable(function):
            self._function = payload, function, importer.active
        return function

    def unpack(self, value: list[Any]) -> Any:
        return packing.unpack_compact(value, self._process.importer, self._parts)

    def pack(self, returned: list[Any]) -> list[Any]:
        """`returned` has the caller's only reference to the value."""
        draft = packing.Draft(returned.pop(), self._process.exporter, is_result=True)
        return payloads.compact(draft.taken())
