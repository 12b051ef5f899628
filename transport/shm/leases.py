"""Leases keep arrays alive while their descriptors are in flight.

The lender writes a lease's number into a slot of its *ledger*, a small memory file. The receiver
takes its holds, and only then reads the slot. If the number is still there, the lender was alive
and had the arrays all along, so the holds are on the right data. It then clears the slot.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from io import FileIO
from typing import NamedTuple

from zrt.framework.dtypes import Array
from zrt.framework.errors import ResourceExhaustedError
from zrt.transport.shm import syscalls
from zrt.transport.shm.reclaimer import Reclaimer, ReclaimState, spot_check

MAX_LEASES = 1 << 16
_SLOT_BYTES = 8


class LeaseId(NamedTuple):
    ledger: syscalls.FileRef
    number: int


class Lease(NamedTuple):
    number: int
    arrays: list[Array]
    receiver: object
    tag: Hashable


def _is_running(ledger: FileIO, number: int) -> bool:
    slot = os.pread(ledger.fileno(), _SLOT_BYTES, number % MAX_LEASES * _SLOT_BYTES)
    return int.from_bytes(slot) == number


def _write(ledger: FileIO, number: int, value: int) -> None:
    os.pwrite(ledger.fileno(), value.to_bytes(_SLOT_BYTES), number % MAX_LEASES * _SLOT_BYTES)


class ReceivedLeases:
    """Leases to this process that are not yet acknowledged, in case an envelope is dropped."""

    def __init__(self, reclaimer: Reclaimer) -> None:
        self._reclaimer = reclaimer
        self._envelopes: dict[LeaseId, weakref.ref[object]] = {}

    def add(self, lease_id: LeaseId, envelope: object) -> None:
        self._envelopes[lease_id] = weakref.ref(envelope, self._reclaimer.notify)
        self._reclaimer.start()

    def acknowledge(self, lease_id: LeaseId) -> bool:
        """End a lease. Returns whether it was still running."""
        try:
            with syscalls.open_ref(lease_id.ledger) as ledger:
                if running := _is_running(ledger, lease_id.number):
                    _write(ledger, lease_id.number, 0)
        except syscalls.GONE:
            running = False
        self._envelopes.pop(lease_id, None)
        return running

    def reclaim(self) -> ReclaimState:
        for lease_id, envelope in list(self._envelopes.items()):
            if envelope() is None:
                self.acknowledge(lease_id)
        return ReclaimState.QUIET if self._envelopes else ReclaimState.EMPTY


class Leases:
    """The leases that this process has made."""

    def __init__(self, reclaimer: Reclaimer) -> None:
        self.by_slot: dict[int, Lease] = {}
        self._reclaimer = reclaimer
        self._lock = threading.RLock()
        self._ledger: tuple[FileIO, syscalls.FileRef] | None = None
        self._last_number = 0

    def lend(self, arrays: list[Array], receiver: object, tag: Hashable) -> LeaseId:
        if len(self.by_slot) >= MAX_LEASES:
            self.collect(None)
        with self._lock:
            if len(self.by_slot) >= MAX_LEASES:
                raise ResourceExhaustedError(
                    f"{MAX_LEASES} messages with large tensors have not been read yet, which is "
                    "the limit. Keep fewer steps in flight."
                )
            if self._ledger is None:
                file = syscalls.create_file("zrt-ledger", MAX_LEASES * _SLOT_BYTES)
                self._ledger = file, syscalls.ref_of(file)
            number = self._last_number + 1
            while number % MAX_LEASES in self.by_slot:
                number += 1
            self._last_number = number
            self._reclaimer.start()
            _write(self._ledger[0], number, number)
            self.by_slot[number % MAX_LEASES] = Lease(number, arrays, receiver, tag)
            return LeaseId(self._ledger[1], number)

    def collect(self, checks: int | None) -> None:
        """Let go of the arrays of acknowledged leases."""
        if not self.by_slot:
            return
        with self._lock:
            for slot, lease in spot_check(self.by_slot.items(), checks):
                if self._ledger is not None and not _is_running(self._ledger[0], lease.number):
                    self.by_slot.pop(slot, None)

    def cancel(self, chosen: Callable[[Lease], bool]) -> None:
        """End leases early. Their receivers get an error if they still come for them."""
        with self._lock:
            for slot, lease in list(self.by_slot.items()):
                if self._ledger is not None and chosen(lease):
                    _write(self._ledger[0], lease.number, 0)
                    self.by_slot.pop(slot, None)

    def reclaim(self) -> ReclaimState:
        self.collect(None)
        with self._lock:
            if self.by_slot:
                return ReclaimState.PENDING
            self.close_ledger()
            return ReclaimState.EMPTY

    def close_ledger(self) -> None:
        ledger, self._ledger = self._ledger, None
        if ledger is not None:
            ledger[0].close()
