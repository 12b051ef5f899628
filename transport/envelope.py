"""A received message, and taking hold of its tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import DataLossError, ResourceExhaustedError, UnavailableError, from_code
from zrt.transport.shm import memory, syscalls
from zrt.transport.shm.copying import copy_into
from zrt.transport.shm.leases import Ticket
from zrt.transport.wire import Loss, Shared

_MOST_MAPPED_RESULTS = 10_000  # Each takes up to three of the kernel's 65,530 mappings.
_MOST_WASTE = 4  # A result may pin a block this many times its size.


class Letter:
    __slots__ = ("__weakref__", "_tensors", "_ticket", "message")

    def __init__(self, message: Any, tensors: list[Any], ticket: Ticket | Loss | None) -> None:
        self.message = message
        self._tensors = tensors
        self._ticket = ticket
        if type(ticket) is Ticket:
            memory.current().claims.add(ticket, self)

    def open(self, *, private: bool = False) -> list[Array]:
        """Take the tensors out, once: read-only ones, or with `private` ordinary writable arrays.

        Read-only numeric tensors of rank 0 are numpy scalars.
        """
        tensors, self._tensors = self._tensors, []
        if self._ticket is not None:
            if isinstance(self._ticket, Loss):
                raise from_code(self._ticket.code, self._ticket.message)
            return self._open_shared(tensors, self._ticket, private)
        return [np.asarray(tensor).copy() for tensor in tensors] if private else tensors

    def discard(self) -> None:
        """End the sender's loan at once. Dropping the letter ends it within a second or two."""
        self._tensors = []
        if type(self._ticket) is Ticket:
            memory.current().claims.redeem(self._ticket)
            self._ticket = None

    def _open_shared(self, tensors: list[Any], ticket: Ticket, private: bool) -> list[Array]:
        try:
            views = self._hold(tensors, ticket, private)
            if views is None:
                raise UnavailableError(
                    f"A tensor is gone: process {ticket.ledger.pid}, which sent it, has died or "
                    "has given up the step."
                )
            return list(map(_as_result, tensors, views)) if private else views
        except (OSError, MemoryError) as error:
            raise ResourceExhaustedError(f"Cannot take in a tensor: {error}.") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise DataLossError(f"A tensor's descriptor is damaged: {error}.") from None

    def _hold(self, tensors: list[Any], ticket: Ticket, private: bool) -> list[Array] | None:
        """Views of the tensors, unless the loan ended before the holds were in place."""
        process = memory.current()
        try:
            views = [
                tensor.view(process.holds.take(tensor.place, private=private))
                if type(tensor) is Shared
                else tensor
                for tensor in tensors
            ]
        except syscalls.GONE:
            return None
        finally:
            running = process.claims.redeem(ticket)
            self._ticket = None
        return views if running else None


def _as_result(tensor: object, view: Array) -> Array:
    """An ordinary array: the private mapping itself where it is one, or else a copy."""
    if type(tensor) is not Shared:
        return np.asarray(view).copy()
    if (
        view.flags.c_contiguous
        and not tensor.place.user_writable  # A private mapping still shows the owner's writes.
        and tensor.place.size <= _MOST_WASTE * view.nbytes
        and len(memory.current().holds) <= _MOST_MAPPED_RESULTS
    ):
        return view
    copy = np.empty(view.shape, view.dtype)
    copy_into(copy, view)
    return copy
