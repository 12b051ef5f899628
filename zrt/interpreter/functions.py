"""A session's functions in its interpreter: loading them, and making one call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from zrt.calls.interpreter.process import UserProcess
from zrt.calls.protocol import Surroundings
from zrt.framework.errors import OpError
from zrt.framework.graph import Node
from zrt.framework.interrupts import Interrupted
from zrt.interpreter.results import outputs_of
from zrt.protocol.assignment import Function
from zrt.transport.shm import memory
from zrt.values import exceptions, packing
from zrt.values.payloads import Packed
from zrt.values.program.parts import Part

_NUMPY_DEFAULTS: dict[str, Any] = {"all": "warn", "under": "ignore"}


class Functions:
    def __init__(self, process: UserProcess) -> None:
        self._process = process
        self._numpy_errors: dict[str, Any] = dict(_NUMPY_DEFAULTS)
        self._loaded: dict[str, tuple[Function, Callable[..., Any], object]] = {}
        self._kept: set[Part] = set()  # with the objects made of them, and their state

    def clear(self) -> None:
        self._loaded.clear()
        self._kept.clear()

    def follow(self, surroundings: Surroundings | None) -> None:
        """The client's settings for numpy's errors are for functions: kernels ignore all errors."""
        with np.errstate(**self._numpy_errors):
            self._process.update(surroundings)
            self._numpy_errors = {**np.geterr(), "call": np.geterrcall()}

    def call(self, function: Function, node: Node, inputs: list[Any], step: int) -> list[Any]:
        """`inputs` is emptied. With a `step`, the worker's signal for it interrupts the call."""
        process = self._process
        try:
            returned = [self._invoke(function, node.attrs["token"], inputs, step)]
            process.end_if_forked()
            return outputs_of(returned, node.types, function.name, process.exporter)
        finally:
            memory.detach_kept_inputs()
            if process.output is not None:
                process.output.finish_call()

    def _invoke(self, function: Function, token: str, inputs: list[Any], step: int) -> Any:
        process, doing = self._process, "Unpickling an input of function '{}' raised"
        try:
            try:
                if step:
                    process.interruptible = step
                with np.errstate(**self._numpy_errors):
                    arguments = [self._argument(value) for value in inputs]
                    inputs.clear()
                    doing = "Unpickling function '{}' raised"
                    call = self._load(function, token, step)
                    doing = "Function '{}' raised"
                    return call(*arguments)
            finally:
                if step:
                    process.interruptible = 0
        except BaseException as error:
            if step:
                process.interruptible = 0  # again: the signal may have come inside `finally`
            process.end_if_forked(error)
            if isinstance(error, Interrupted):
                raise
            raise self._reported(doing.format(function.name), error) from None

    def _argument(self, value: Any) -> Any:
        if type(value) is Packed:
            self._process.importer.follows_values = True  # no call's manifest covers a feed
            return packing.unpack(value.tensors, self._process.importer)
        return memory.private_view(value)

    def _load(self, function: Function, token: str, step: int) -> Callable[..., Any]:
        importer, known = self._process.importer, self._loaded.get(token)
        if known is not None and importer.active is known[2]:
            return known[1]
        if known is not None:
            function = known[0]  # each plan brings a copy
        if step:  # an update is applied whole
            self._process.interruptible = 0
        with importer.loading(token, lambda: function.manifest) as loader:
            call: Callable[..., Any] = loader.roots[0]
            self._loaded[token] = function, call, importer.active
            self._kept.update(loader.used.parts.values())
        if step:
            self._process.interruptible = step
            self._process.raise_if_interrupted()
        return call

    def _reported(self, what: str, error: BaseException) -> OpError:
        report = exceptions.describe(what, error)
        report.raised = exceptions.to_bytes(exceptions.pack(error, self._process.exporter))
        if isinstance(error, MemoryError) and (refusal := memory.last_refusal()):
            report.message = f"{refusal}\n{report.message}"
        return report
