"""The processes of an executor that has a `target`: interpreters on that cluster's workers."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import os
import socket
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from zrt.calls import protocol
from zrt.calls.deadline import NEVER
from zrt.calls.launch import visible_gpus
from zrt.calls.launch.launcher import Events
from zrt.calls.mailbox import Mailbox
from zrt.calls.packer import Packer
from zrt.calls.scheduling.tasks import Gpu, GpusByPlace
from zrt.connection.connection import connect
from zrt.framework import errors
from zrt.framework.cpus import usable_cpus
from zrt.protocol import messages
from zrt.transport.endpoint import Address, Endpoint, Envelope
from zrt.transport.remote import Undelivered


class ClusterLauncher:
    kind, reason = "new Python", "it is on a cluster"
    imports_script = False
    wake_at = math.inf

    def __init__(self, target: str, size: int | None) -> None:
        with contextlib.ExitStack() as undo:
            self._connection = connection = undo.enter_context(connect(target))
            hosts = {worker.task: worker.host for worker in connection.status(NEVER).workers}
            self.id = connection.new_id()
            self.places = tuple(itertools.islice(itertools.cycle(hosts), size or len(hosts)))
            first = hosts[self.places[0]]
            self.places_on_one_host = tuple(p for p in self.places if hosts[p] == first)
            by_host = collections.Counter(map(hosts.get, set(self.places)))
            self._workers_on_a_host = max(by_host.values())
            crowd = max(collections.Counter(map(hosts.get, self.places)).values())
            self.threads = max(usable_cpus() // crowd, 1) if connection.access is None else None
            self.is_near = connection.is_near(NEVER)
            undo.pop_all()
        self._gpus: GpusByPlace = {}
        self._own: set[Address] = set()

    def open(
        self, packer: Packer, initializer: Any, initargs: tuple[Any, ...]
    ) -> tuple[Endpoint, Path]:
        return self._connection.endpoint, self._connection.endpoint.folder

    def listen(self, mailbox: Mailbox, events: Events) -> None:
        self._mailbox, self._events = mailbox, events
        self._connection.owners[self.id] = self
        self._connection.check()

    def start(
        self,
        place: str,
        setup: protocol.Setup,
        then: Callable[[protocol.InterpreterInfo | errors.OpError], object],
    ) -> None:
        connection = self._connection

        def on_answer(answer: messages.Answer) -> None:
            if answer.failure is not None:
                self._mailbox.post(partial(then, answer.failure.as_error()))
                return
            assert isinstance(answer.body, messages.Started)
            self._own.add((info := answer.body.interpreters[0]).address)
            self._mailbox.post(partial(then, info))
            if (death := connection.deaths.get(info.address)) is not None:
                self.on_gone(protocol.Gone(info.address, death))

        call = connection.new_id()
        connection.on_answer[call] = on_answer
        request = messages.StartInterpreters(call, connection.address, self.id, (place,), setup)
        self._send(connection.master, request)

    def tell(self, interpreter: protocol.InterpreterInfo, message: protocol.ForSupervisor) -> None:
        is_stop = isinstance(message, protocol.StopInterpreter)
        self._send(self._connection.master if is_stop else interpreter.worker, message)

    def _send(self, to: Address, message: Any) -> None:
        if self._connection.failure is None:
            with contextlib.suppress(errors.OpError):
                self._connection.endpoint.send(to, message)

    def gpus(self) -> GpusByPlace:
        if not any(self._gpus.values()):
            self._gpus = dict(self._ask_for_gpus())
        return self._gpus

    def _ask_for_gpus(self) -> Iterator[tuple[str, tuple[Gpu, ...]]]:
        """Where processes follow this one's environment, its own variable chooses the GPUs."""
        connection = self._connection
        for worker in connection.status(NEVER).workers:
            if worker.task in self.places and worker.ready:
                with connection.call() as call:
                    question = messages.Describe(call.id, connection.address)
                    connection.endpoint.send(worker.address, question)
                    load = call.wait({worker.address: worker.task}, NEVER)[0].message.body
                is_own = (
                    load.follows == socket.gethostname() and visible_gpus.VARIABLE in os.environ
                )
                names = visible_gpus.visible_gpus() if is_own else load.visible_gpus
                yield worker.task, tuple((worker.host, name) for name in names)

    def share_of(self, limit: protocol.MemoryLimit) -> protocol.MemoryLimit:
        processes = max(collections.Counter(self.places).values())
        return protocol.MemoryLimit(limit.bytes, limit.folder, processes, self._workers_on_a_host)

    def death_of(self, worker: Address) -> str | None:
        return self._connection.deaths.get(worker)

    def reset(self) -> None:
        pass

    def close(self) -> None:
        self._send(self._connection.master, messages.CloseSession(self.id))
        self._connection.owners.pop(self.id, None)
        self._connection.release()

    # For the connection

    def on_gone(self, message: protocol.Gone) -> None:
        if message.address in self._own:
            self._own.remove(message.address)
            self._connection.deaths.pop(message.address, None)  # nobody else knows of it
        self._mailbox.post(partial(self._events.on_gone, message))

    def on_undelivered(self, notice: Undelivered) -> None:
        connection = self._connection
        is_cut_off = notice.to == connection.address and notice.sender not in self._own
        if is_cut_off or (notice.to, notice.sender) == (connection.master, connection.address):
            self.on_failure(notice.failure.as_error())
        else:
            self._mailbox.post(partial(self._events.on_undelivered, notice))

    def on_failure(self, error: errors.OpError) -> None:
        self._mailbox.post(partial(self._events.on_failure, error))

    def on_tick(self) -> None:
        pass

    def on_message(self, envelope: Envelope) -> None:
        pass
