"""What reaches a runtime from its inbox and its launcher, and which of its parts gets it."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

from zrt.calls import output, protocol
from zrt.calls.owner.base import Owner
from zrt.calls.owner.guests import Guests
from zrt.calls.owner.links import Links, Tensors
from zrt.calls.owner.table import Table
from zrt.framework import errors
from zrt.transport.endpoint import Address, Endpoint, Envelope
from zrt.transport.remote import Undelivered


class RuntimeEvents:
    def __init__(
        self,
        owner: Owner,
        change: Callable[..., Any],
        endpoint: Endpoint,
        links: Links,
        table: Table,
        direct: Address,
    ) -> None:
        self.guests = Guests(endpoint, links, table, self._watch)
        self.cut_off: errors.OpError | None = None  # from its cluster
        self._owner, self._change, self._endpoint = owner, change, endpoint
        self._links, self._table, self._direct = links, table, direct

    def on_message(self, envelope: Envelope) -> None:
        message = envelope.message
        kind = type(message)
        if kind is protocol.Output:
            output.handle(message, self._endpoint)
        elif kind is protocol.Value:
            self._table.receive(envelope)
            self._owner.wake_waiters()
        elif kind is protocol.Stack:
            self.on_stack(message)
        else:
            tensors: Tensors
            try:
                tensors = envelope.open()
            except errors.OpError as error:
                tensors = error.with_traceback(None)
            if kind is protocol.Finished:
                self._change(self._links.on_finished, message, tensors)
            elif kind is protocol.Item:
                self._on_item(message, tensors)
            else:
                self._change(self.guests.on_message, message, tensors)

    def _on_item(self, item: protocol.Item, tensors: Tensors) -> None:
        """A small one can fail nothing and free no process, so there is nothing to dispatch."""
        if type(item.payload) is not list:
            self._change(self._links.on_item, item, tensors)
            return
        with self._owner.lock:
            self._links.on_item(item, tensors)
        self._owner.wake_waiters()

    def on_alarm(self) -> None:
        self._change(self._links.scheduler.on_tick, time.monotonic())

    def on_progress(self, progress: protocol.Finished) -> None:
        self._change(self._links.on_finished, progress, [])

    def on_stack(self, stack: protocol.Stack) -> None:
        self._change(self._links.stacks.on_answer, stack)

    def on_gone(self, message: protocol.Gone) -> None:
        self._change(self._links.on_gone, message)
        self._change(self.guests.on_gone, message.address, message.cause)

    def on_undelivered(self, notice: Undelivered) -> None:
        if notice.to == self._direct:  # its caller will ask again
            return
        links, cause = self._links, notice.failure.as_error().message
        for address in (notice.to, notice.sender):
            self._change(links.on_unreachable, self.guests.host_of(address), cause)
        if notice.to == links.locator.address:
            self._change(links.on_worker_unheard, notice.sender, cause)

    def on_failure(self, error: errors.OpError) -> None:
        self.cut_off = error
        self._change(self._links.scheduler.fail_all, error)

    def _watch(self, guest: Address) -> None:
        gone = functools.partial(self._change, self.guests.on_gone, guest, "")
        self._endpoint.watch(guest, functools.partial(self._links.post, gone))
