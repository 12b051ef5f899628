"""Leases keep arrays alive while their descriptors are in flight.

The sender writes a lease's number into its ledger. The receiver takes its holds, and only then
reads the ledger. If the number is still there and the sender lives, the sender had the arrays all
along, so the holds are on the right data. The receiver then clears the number.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Hashable
from typing import Protocol

import msgspec

from zrt.framework import interrupts
from zrt.framework.dtypes import Array
from zrt.framework.errors import ResourceExhaustedError
from zrt.transport.shm import syscalls
from zrt.transport.shm.ledger import MAX_LEASES, LeaseId, Ledger, fetch, map_slots
from zrt.transport.shm.reclaimer import Reclaimer, ReclaimState, SpotChecks


class Receiver(Protocol):
    shares_memory: bool


class Lease(msgspec.Struct):
    number: int
    arrays: list[Array]
    receiver: Receiver
    tag: Hashable


class ReceivedLeases:
    """Leases to this process that are not yet acknowledged, in case an envelope is dropped."""

    def __init__(self, reclaimer: Reclaimer) -> None:
        self._reclaimer = reclaimer
        self._envelopes: dict[LeaseId, weakref.ref[object]] = {}
        self._ledgers: dict[syscalls.FileRef, memoryview] = {}  # Until the reclaimer's next round.

    def add(self, lease_id: LeaseId, envelope: object) -> None:
        self._envelopes[lease_id] = weakref.ref(envelope, self._reclaimer.notify)
        self._reclaimer.start()

    def is_running(self, lease_id: LeaseId) -> bool:
        """Raises OSError if the sender is dead or its files cannot be opened."""
        if self._slots(lease_id.ledger)[lease_id.number % MAX_LEASES] != lease_id.number:
            return False
        # A dying process loses its descriptors before its holds end.
        syscalls.check_open(lease_id.ledger)
        return True

    def acknowledge(self, lease_id: LeaseId) -> None:
        """End a lease."""
        try:
            slots = self._slots(lease_id.ledger)
            if slots[lease_id.number % MAX_LEASES] == lease_id.number:
                slots[lease_id.number % MAX_LEASES] = 0
        except (*syscalls.GONE, ValueError):
            fetch(lease_id, [])
        self._envelopes.pop(lease_id, None)

    def reclaim(self) -> ReclaimState:
        for lease_id, envelope in list(self._envelopes.items()):
            if envelope() is None:
                self.acknowledge(lease_id)
        self._ledgers.clear()
        return ReclaimState.QUIET if self._envelopes else ReclaimState.EMPTY

    def _slots(self, ledger: syscalls.FileRef) -> memoryview:
        if (slots := self._ledgers.get(ledger)) is None:
            slots = self._ledgers[ledger] = map_slots(ledger)
            self._reclaimer.start()
        return slots


class Leases:
    """The leases that this process has made."""

    def __init__(self, reclaimer: Reclaimer) -> None:
        self.by_slot: dict[int, Lease] = {}
        self._checks = SpotChecks(self.by_slot)
        self._reclaimer = reclaimer
        self._lock = interrupts.RLock()
        self._ledger: Ledger | None = None
        self._last_number = 0
        self._last_used = 0.0

    def lend(self, arrays: list[Array], receiver: Receiver, tag: Hashable) -> LeaseId:
        with self._lock:
            if len(self.by_slot) >= MAX_LEASES:
                self.collect(None)
                if len(self.by_slot) >= MAX_LEASES:
                    raise ResourceExhaustedError(
                        f"{MAX_LEASES} messages with large tensors have not been read yet, which "
                        "is the limit. Keep fewer steps in flight."
                    )
            self._last_used = time.monotonic()
            self._reclaimer.start()
            if (ledger := self._ledger) is None:
                ledger = self._ledger = Ledger(self._give_as_bytes)
            if not ledger.is_served:
                ledger.serve()
            number = self._last_number + 1
            while number % MAX_LEASES in self.by_slot:
                number += 1
            self._last_number = number
            ledger.slots[number % MAX_LEASES] = number
            self.by_slot[number % MAX_LEASES] = Lease(number, arrays, receiver, tag)
            return LeaseId(ledger.ref, ledger.contact, number)

    def collect(self, checks: int | None) -> None:
        """Let go of the arrays of acknowledged leases."""
        if not self.by_slot:
            return
        with self._lock:
            if (ledger := self._ledger) is not None:
                for slot in self._checks.pick(checks):
                    if not ledger.slots[slot]:
                        self.by_slot.pop(slot, None)

    def in_flight(self) -> list[Array]:
        """The arrays of the leases that are not yet collected. It takes no lock."""
        return [array for lease in list(self.by_slot.values()) for array in lease.arrays]

    def cancel(self, chosen: Callable[[Lease], bool]) -> None:
        """End leases early. Their receivers get an error if they still come for them."""
        with self._lock:
            for slot, lease in list(self.by_slot.items()):
                if self._ledger is not None and chosen(lease):
                    self._ledger.slots[slot] = 0
                    self.by_slot.pop(slot, None)

    def reclaim(self, idle_since: float) -> ReclaimState:
        self.collect(None)
        with self._lock:
            if self.by_slot or (self._ledger is not None and self._last_used > idle_since):
                return ReclaimState.PENDING
            ledger, self._ledger = self._ledger, None
        if ledger is not None:
            ledger.close()
        return ReclaimState.EMPTY

    def abandon(self) -> None:
        """In a forked child: forget the parent's leases."""
        self.by_slot.clear()
        if self._ledger is not None:
            self._ledger.abandon()
        self._ledger = None

    def _give_as_bytes(self, number: int) -> list[Array] | None:
        """A receiver could not map a lease's arrays, so its later ones will ride in the message."""
        if (lease := self.by_slot.get(number % MAX_LEASES)) is None or lease.number != number:
            return None
        lease.receiver.shares_memory = False
        return lease.arrays
