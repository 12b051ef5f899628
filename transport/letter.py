"""A received message, and taking hold of its tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import DataLossError, ResourceExhaustedError, UnavailableError
from zrt.transport import memory
from zrt.transport.copying import copy_into
from zrt.transport.frames import Shared
from zrt.transport.loans import Ticket, redeem

_MOST_MAPPED_RESULTS = 10_000  # Each takes up to three of the kernel's 65,530 mappings.
_MOST_WASTE = 4  # A result may pin a block this many times its size.


class Letter:
    __slots__ = ("_tensors", "_ticket", "message")

    def __init__(self, message: Any, tensors: list[Any], ticket: Ticket | None) -> None:
        self.message = message
        self._tensors = tensors
        self._ticket = ticket

    def open(self, *, private: bool = False) -> list[Array]:
        """Take the tensors out, once: read-only ones, or with `private` ordinary writable arrays.

        Read-only numeric tensors of rank 0 are numpy scalars.
        """
        tensors, self._tensors = self._tensors, []
        if self._ticket is not None:
            return self._open_shared(tensors, self._ticket, private)
        return [np.array(tensor) for tensor in tensors] if private else tensors

    def discard(self) -> None:
        """Tell the sender that the tensors are not wanted."""
        self._tensors = []
        if self._ticket is not None:
            redeem(self._ticket)
            self._ticket = None

    def _open_shared(self, tensors: list[Any], ticket: Ticket, private: bool) -> list[Array]:
        try:
            try:
                opened = [_take(tensor, private) for tensor in tensors]
            finally:
                valid = redeem(ticket)
                self._ticket = None
        except (FileNotFoundError, PermissionError, ProcessLookupError):
            valid = False
        except (OSError, MemoryError) as error:
            raise ResourceExhaustedError(f"Cannot map a tensor: {error}.") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise DataLossError(f"A tensor's descriptor is damaged: {error}.") from None
        if not valid:
            opened = []  # A traceback would keep these holds.
            raise UnavailableError(
                f"A tensor is gone: process {ticket.ledger.pid}, which sent it, has died or has "
                "given up the step."
            )
        return opened


def _take(tensor: Any, private: bool) -> Any:
    if type(tensor) is not Shared:
        return np.array(tensor) if private else tensor
    holds = memory.current().holds
    view = tensor.view(holds.take(tensor.place, private=private))
    if not private or (
        view.flags.c_contiguous
        and not tensor.place.user_writable  # A private mapping still shows the owner's writes.
        and tensor.place.size <= _MOST_WASTE * view.nbytes
        and len(holds) <= _MOST_MAPPED_RESULTS
    ):
        return view
    copy = np.empty(view.shape, view.dtype)
    copy_into(copy, view)
    return copy
