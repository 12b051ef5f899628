"""A received message, and taking hold of its tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import DataLossError, ResourceExhaustedError, UnavailableError
from zrt.framework.failure import Failure
from zrt.transport.shm import memory, syscalls
from zrt.transport.shm.copying import copy_into
from zrt.transport.shm.leases import LeaseId
from zrt.transport.wire import Shared

_MAX_MAPPED_RESULTS = 10_000  # Each takes up to three of the kernel's 65,530 mappings.
_MAX_WASTE = 4  # A result may pin a block this many times its size.


class Envelope:
    __slots__ = ("__weakref__", "_lease_id", "_tensors", "message")

    def __init__(
        self, message: Any, tensors: list[Any], lease_id: LeaseId | Failure | None
    ) -> None:
        self.message = message
        self._tensors = tensors
        self._lease_id = lease_id
        if type(lease_id) is LeaseId:
            memory.current().received_leases.add(lease_id, self)

    def open(self, *, private: bool = False) -> list[Array]:
        """Take the tensors out, once: read-only ones, or with `private` ordinary writable arrays.

        Read-only numeric tensors of rank 0 are numpy scalars.
        """
        tensors, self._tensors = self._tensors, []
        if self._lease_id is not None:
            if isinstance(self._lease_id, Failure):
                raise self._lease_id.as_error()
            return self._open_shared(tensors, self._lease_id, private)
        return [np.asarray(tensor).copy() for tensor in tensors] if private else tensors

    def discard(self) -> None:
        """End the sender's lease at once. Dropping the envelope ends it within a second or two."""
        self._tensors = []
        if type(self._lease_id) is LeaseId:
            memory.current().received_leases.acknowledge(self._lease_id)
            self._lease_id = None

    def _open_shared(self, tensors: list[Any], lease_id: LeaseId, private: bool) -> list[Array]:
        try:
            views = self._hold(tensors, lease_id, private)
            if views is None:
                raise UnavailableError(
                    f"A tensor is gone: process {lease_id.ledger.pid}, which sent it, has died or "
                    "has given up the step."
                )
            return list(map(_as_result, tensors, views)) if private else views
        except (OSError, MemoryError) as error:
            raise ResourceExhaustedError(f"Cannot take in a tensor: {error}.") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise DataLossError(f"A tensor's descriptor is damaged: {error}.") from None

    def _hold(self, tensors: list[Any], lease_id: LeaseId, private: bool) -> list[Array] | None:
        """Views of the tensors, unless the lease ended before the holds were in place."""
        process = memory.current()
        try:
            views = [
                tensor.view(process.mappings.take(tensor.ref, private=private))
                if type(tensor) is Shared
                else tensor
                for tensor in tensors
            ]
        except syscalls.GONE:
            return None
        finally:
            running = process.received_leases.acknowledge(lease_id)
            self._lease_id = None
        return views if running else None


def _as_result(tensor: object, view: Array) -> Array:
    """An ordinary array: the private mapping itself where it is one, or else a copy."""
    if type(tensor) is not Shared:
        return np.asarray(view).copy()
    if (
        view.flags.c_contiguous
        and not tensor.ref.user_writable  # A private mapping still shows the owner's writes.
        and tensor.ref.size <= _MAX_WASTE * view.nbytes
        and len(memory.current().mappings) <= _MAX_MAPPED_RESULTS
    ):
        return view
    copy = np.empty(view.shape, view.dtype)
    copy_into(copy, view)
    return copy
