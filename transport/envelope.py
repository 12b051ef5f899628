"""A received message, and opening its tensors."""

from __future__ import annotations

import errno
import functools
import operator
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import DataLossError, ResourceExhaustedError, UnavailableError
from zrt.framework.failure import Failure
from zrt.transport.shm import data_limit, memory, syscalls
from zrt.transport.shm.copying import copy_into
from zrt.transport.shm.ledger import LeaseId, fetch
from zrt.transport.wire import Shared

_MAX_MAPPED_RESULTS = 10_000  # Each takes up to three of the kernel's 65,530 mappings.
_MAX_WASTE = 4  # A result may pin a block this many times its size.
_SMALL_BYTES = 64 << 10
_nbytes = operator.attrgetter("nbytes")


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

    def is_small(self) -> bool:
        """Whether its tensors came in the message itself, and take no time to copy."""
        return self._lease_id is None and sum(map(_nbytes, self._tensors)) <= _SMALL_BYTES

    def open(self, *, private: bool = False) -> list[Array]:
        """Take the tensors out, once: read-only ones, or with `private` ordinary writable arrays.

        Read-only numeric tensors of rank 0 are numpy scalars.
        """
        if data_limit.current.is_on:
            memory.current().arena.renew_data_limit()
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
            try:
                memory.current().received_leases.acknowledge(self._lease_id)
            except OSError as error:  # Out of descriptors. The reclaimer tries again.
                syscalls.raise_if_foreign(error)
            self._lease_id = None

    def _open_shared(self, tensors: list[Any], lease_id: LeaseId, private: bool) -> list[Array]:
        try:
            try:
                opened = _map_tensors(tensors, lease_id, private)
            except OSError as error:
                syscalls.raise_if_foreign(error)
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    raise
                opened = _fetch_tensors(tensors, lease_id, private)
            finally:
                memory.current().received_leases.acknowledge(lease_id)
                self._lease_id = None
        except (OSError, MemoryError) as error:
            if isinstance(error, OSError):
                syscalls.raise_if_foreign(error)
            raise ResourceExhaustedError(f"Cannot take in a tensor: {error}.") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise DataLossError(f"A tensor's descriptor is damaged: {error}.") from None
        if opened is None:
            raise UnavailableError(
                f"A tensor is gone: process {lease_id.ledger.pid}, which sent it, has died or "
                "has given up the step."
            )
        return opened


def _map_tensors(tensors: list[Any], lease_id: LeaseId, private: bool) -> list[Array] | None:
    """The tensors, unless the lease ended before the holds were in place."""
    process = memory.current()
    refs = [tensor.ref for tensor in tensors if type(tensor) is Shared]
    is_leased = functools.partial(process.received_leases.is_running, lease_id)
    if (blocks := process.mappings.take(refs, is_leased, private=private)) is None:
        return None
    blocks.reverse()
    views = [tensor.view(blocks.pop()) if type(tensor) is Shared else tensor for tensor in tensors]
    return list(map(_as_result, tensors, views)) if private else views


def _fetch_tensors(tensors: list[Any], lease_id: LeaseId, private: bool) -> list[Array] | None:
    """Copies of the tensors, for a process that cannot map them. None if the sender has none."""
    copies = {at: tensor.empty() for at, tensor in enumerate(tensors) if type(tensor) is Shared}
    if not fetch(lease_id, list(copies.values())):
        return None
    for copy in copies.values():
        copy.flags.writeable = private
    return [
        copies[at] if at in copies else np.array(tensor) if private else tensor
        for at, tensor in enumerate(tensors)
    ]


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
