"""The result of an eager op."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from zrt.framework import dtypes, errors
from zrt.framework.dtypes import Array, DType
from zrt.framework.graph import Node
from zrt.transport.shm.copying import copy_into


@dataclass(frozen=True, eq=False)
class Resource:
    """A variable, queue or table, as the node that names it. Each op that uses it gets a copy."""

    node: Node
    target: str


class TensorHandle:
    """An immutable tensor. A large one refers to its worker's shared memory."""

    __slots__ = ("__weakref__", "_device", "_dtype", "_error", "_ready", "_resource", "_value")

    def __init__(self, dtype: DType, device: str, resource: Resource | None = None) -> None:
        self._dtype = dtype
        self._device = device
        self._resource = resource
        self._value: Any = None
        self._error: errors.OpError | None = None
        self._ready: threading.Event | None = None  # set for an op that was queued

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def device(self) -> str:
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        """Waits for the op, as `numpy` does."""
        return tuple(getattr(self._resolve(), "shape", ()))

    def numpy(self) -> Array:
        """Wait for the op, and return a writable copy of its value or raise its error."""
        view = self._view()
        copy = np.empty(view.shape, view.dtype)
        copy_into(copy, view)
        return copy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """A read-only view, unless a copy is needed. A session can feed it with no copy."""
        return np.asarray(self._view(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self._view())

    def _view(self) -> Array:
        value = self._resolve()
        if self._resource is not None:
            raise errors.InvalidArgumentError(
                "A resource has no value of its own. Use an op such as ReadVariableOp."
            )
        view: Array = np.asarray(value).view()
        view.flags.writeable = False
        return view

    def _resolve(self) -> Any:
        if self._ready is not None:
            self._ready.wait()
        if self._error is not None:
            raise copy_of(self._error)
        return self._value

    def __repr__(self) -> str:
        if self._ready is not None and not self._ready.is_set():
            state = "pending"
        else:
            state = "failed" if self._error else f"shape={self.shape}"
        return f"<zrt handle {state} dtype={dtypes.name_of(self._dtype)} device={self._device}>"


def copy_of(error: errors.OpError) -> errors.OpError:
    """The error without its traceback, whose frames would keep tensors alive."""
    return errors.from_code(error.code, error.message, error.node)
