"""Loans keep arrays alive while their descriptors are in flight.

The lender writes a loan's number into a slot of its *ledger*, a small memory file. The receiver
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
from zrt.transport.shm.reclaimer import Janitor, Outlook, spot_check

MOST_LOANS = 1 << 16
_SLOT_BYTES = 8


class Ticket(NamedTuple):
    ledger: syscalls.Handle
    number: int


class Loan(NamedTuple):
    number: int
    arrays: list[Array]
    receiver: object
    tag: Hashable


def _is_running(ledger: FileIO, number: int) -> bool:
    slot = os.pread(ledger.fileno(), _SLOT_BYTES, number % MOST_LOANS * _SLOT_BYTES)
    return int.from_bytes(slot) == number


def _write(ledger: FileIO, number: int, value: int) -> None:
    os.pwrite(ledger.fileno(), value.to_bytes(_SLOT_BYTES), number % MOST_LOANS * _SLOT_BYTES)


class Claims:
    """The loans made to this process and not yet redeemed, in case their letters are dropped."""

    def __init__(self, janitor: Janitor) -> None:
        self._janitor = janitor
        self._letters: dict[Ticket, weakref.ref[object]] = {}

    def add(self, ticket: Ticket, letter: object) -> None:
        self._letters[ticket] = weakref.ref(letter, self._janitor.ring)
        self._janitor.start()

    def redeem(self, ticket: Ticket) -> bool:
        """End a loan. Returns whether it was still running."""
        try:
            with syscalls.open_handle(ticket.ledger) as ledger:
                if running := _is_running(ledger, ticket.number):
                    _write(ledger, ticket.number, 0)
        except syscalls.GONE:
            running = False
        self._letters.pop(ticket, None)
        return running

    def tidy(self) -> Outlook:
        for ticket, letter in list(self._letters.items()):
            if letter() is None:
                self.redeem(ticket)
        return Outlook.QUIET if self._letters else Outlook.EMPTY


class Loans:
    """The loans that this process has made."""

    def __init__(self, janitor: Janitor) -> None:
        self.by_slot: dict[int, Loan] = {}
        self._janitor = janitor
        self._lock = threading.RLock()
        self._ledger: tuple[FileIO, syscalls.Handle] | None = None
        self._last_number = 0

    def lend(self, arrays: list[Array], receiver: object, tag: Hashable) -> Ticket:
        if len(self.by_slot) >= MOST_LOANS:
            self.collect(None)
        with self._lock:
            if len(self.by_slot) >= MOST_LOANS:
                raise ResourceExhaustedError(
                    f"{MOST_LOANS} messages with large tensors have not been read yet, which is "
                    "the limit. Keep fewer steps in flight."
                )
            if self._ledger is None:
                file = syscalls.create_file("zrt-ledger", MOST_LOANS * _SLOT_BYTES)
                self._ledger = file, syscalls.handle_of(file)
            number = self._last_number + 1
            while number % MOST_LOANS in self.by_slot:
                number += 1
            self._last_number = number
            self._janitor.start()
            _write(self._ledger[0], number, number)
            self.by_slot[number % MOST_LOANS] = Loan(number, arrays, receiver, tag)
            return Ticket(self._ledger[1], number)

    def collect(self, checks: int | None) -> None:
        """Let go of the arrays of redeemed loans."""
        if not self.by_slot:
            return
        with self._lock:
            for slot, loan in spot_check(self.by_slot.items(), checks):
                if self._ledger is not None and not _is_running(self._ledger[0], loan.number):
                    self.by_slot.pop(slot, None)

    def cancel(self, chosen: Callable[[Loan], bool]) -> None:
        """End loans early. Their receivers get an error if they still come for them."""
        with self._lock:
            for slot, loan in list(self.by_slot.items()):
                if self._ledger is not None and chosen(loan):
                    _write(self._ledger[0], loan.number, 0)
                    self.by_slot.pop(slot, None)

    def tidy(self) -> Outlook:
        self.collect(None)
        with self._lock:
            if self.by_slot:
                return Outlook.PENDING
            self.close_ledger()
            return Outlook.EMPTY

    def close_ledger(self) -> None:
        ledger, self._ledger = self._ledger, None
        if ledger is not None:
            ledger[0].close()
