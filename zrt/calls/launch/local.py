"""The processes of an executor that has no cluster: a template, and forks of it."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from zrt.calls import protocol
from zrt.calls.forking.fork import Fork
from zrt.calls.forking.unsafe import UnsafeFork
from zrt.calls.launch.folder import LOCAL_HOST, SocketFolder
from zrt.calls.launch.launcher import Events
from zrt.calls.launch.supervisor import TASK_INTERPRETER, Supervisor
from zrt.calls.launch.template import Template, TemplateArguments
from zrt.calls.launch.visible_gpus import visible_gpus
from zrt.calls.limits import STARTER_VARIABLE
from zrt.calls.mailbox import Mailbox
from zrt.calls.packer import Packer
from zrt.calls.scheduling.tasks import Gpu, GpusByPlace
from zrt.framework import cpus
from zrt.framework.errors import OpError, UnavailableError
from zrt.transport.endpoint import Address, Endpoint

PLACE = "/job:localhost/replica:0/task:0"
_START_SECONDS = 60.0


class LocalLauncher:
    is_near = True
    reseeds = True  # the program's generators, in each process

    def __init__(self, size: int, start_method: str | None = None) -> None:
        """`start_method` is that of the executor's `mp_context`."""
        self.id = int.from_bytes(os.urandom(7))
        self.places = self.places_on_one_host = (PLACE,) * size
        self._share = max(cpus.usable_cpus() // size, 1)
        self._start_method = start_method
        self.threads: int | None = self._share
        self.imports_script = start_method in ("spawn", "forkserver")
        self.kind, self.reason = "not started", ""
        self._gpus: tuple[Gpu, ...] = ()
        self._numbers = itertools.count(1)
        self._starting: dict[Address, Callable[[protocol.InterpreterInfo | OpError], object]] = {}
        self._resources = contextlib.ExitStack()

    def open(
        self, packer: Packer, initializer: Any, initargs: tuple[Any, ...]
    ) -> tuple[Endpoint, Path]:
        with contextlib.ExitStack() as undo:
            folder = SocketFolder()
            undo.callback(folder.remove)
            arguments = TemplateArguments(str(folder.path), LOCAL_HOST)
            self._template = self._start_template(arguments, packer, initializer, initargs)
            undo.callback(self._template.stop)
            self._endpoint = Endpoint(folder.path, LOCAL_HOST)
            undo.callback(self._endpoint.close)
            self._resources = undo.pop_all()
        return self._endpoint, folder.path

    def _start_template(
        self,
        arguments: TemplateArguments,
        packer: Packer,
        initializer: Any,
        initargs: tuple[Any, ...],
    ) -> Template:
        try:
            if self.imports_script:
                raise UnsafeFork(f"mp_context is {self._start_method}")
            with Fork(self._share, reseeds=self.reseeds) as fork:
                packer.before_fork(initializer, initargs)
                template = Template(arguments, fork=fork)
                packer.after_fork(template.pid)
        except UnsafeFork as refusal:
            packer.clear()
            packer.exporter.variables.script_is_imported = self.imports_script
            self.kind, self.reason = "new Python", str(refusal)
            variables = cpus.variables_for(self._share) | {STARTER_VARIABLE: str(os.getpid())}
            return Template(arguments, fork=False, environment={**os.environ, **variables})
        self.kind, self.reason = "fork", ""
        return template

    def listen(self, mailbox: Mailbox, events: Events) -> None:
        self._mailbox, self._events = mailbox, events
        self._supervisor = Supervisor(self._template, self._send, mailbox.after)
        self._endpoint.on_undelivered(lambda n: mailbox.post(partial(events.on_undelivered, n)))

    def start(
        self,
        place: str,
        setup: protocol.Setup,
        then: Callable[[protocol.InterpreterInfo | OpError], object],
    ) -> None:
        address = self._endpoint.address_of(f"python{next(self._numbers)}")
        self._starting[address] = then
        launch = protocol.Launch(address, True, self._mailbox.address)
        self._supervisor.launch(launch, TASK_INTERPRETER)
        self._mailbox.after(_START_SECONDS, partial(self._give_up, address))

    def _give_up(self, address: Address) -> None:
        if then := self._starting.pop(address, None):
            self._supervisor.stop(protocol.StopInterpreter(address, "kill"))
            then(UnavailableError(f"A process did not start in {_START_SECONDS:g} s."))

    def tell(self, interpreter: protocol.InterpreterInfo, message: protocol.ForSupervisor) -> None:
        if isinstance(message, protocol.Recall):
            self._supervisor.recall(message)
        elif isinstance(message, protocol.Interrupt):
            self._supervisor.interrupt(message)
        elif isinstance(message, protocol.AskStack):
            self._supervisor.give_stack(message)
        else:
            self._supervisor.stop(message)

    def _send(self, to: Address, message: Any) -> None:
        """For the supervisor. Its reports need no socket, so they arrive whatever has happened."""
        if to == self._mailbox.address:
            self._mailbox.post(partial(self._on_report, message))
        else:
            self._endpoint.send(to, message)

    def _on_report(
        self, message: protocol.Launched | protocol.Finished | protocol.Stack | protocol.Gone
    ) -> None:
        if isinstance(message, protocol.Finished):
            self._events.on_progress(message)
        elif isinstance(message, protocol.Stack):
            self._events.on_stack(message)
        elif isinstance(message, protocol.Launched):
            if then := self._starting.pop(message.address, None):
                then(protocol.InterpreterInfo(message.address, "", PLACE, message.pid))
        elif then := self._starting.pop(message.address, None):
            then(UnavailableError(f"A new process {message.cause}"))
        else:
            cause = f"Its process {message.cause}"
            self._events.on_gone(protocol.Gone(message.address, cause, message.progress))

    def gpus(self) -> GpusByPlace:
        if not self._gpus:
            self._gpus = tuple((LOCAL_HOST, name) for name in visible_gpus())
        return {PLACE: self._gpus}

    def share_of(self, limit: protocol.MemoryLimit) -> protocol.MemoryLimit:
        return limit

    def death_of(self, worker: Address) -> str | None:
        return None

    def close(self) -> None:
        self._starting.clear()
        self._resources.close()

    reset = close
