"""What an executor's runtime needs of whatever starts its processes, and what it is told."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from zrt.calls import protocol
from zrt.calls.mailbox import Mailbox
from zrt.calls.packer import Packer
from zrt.calls.scheduling.tasks import GpusByPlace
from zrt.framework.errors import OpError
from zrt.transport.endpoint import Address, Endpoint
from zrt.transport.remote import Undelivered


class Events(Protocol):
    """A launcher calls these on the mailbox's thread."""

    def on_progress(self, progress: protocol.Finished) -> None: ...
    def on_stack(self, stack: protocol.Stack) -> None: ...
    def on_gone(self, message: protocol.Gone) -> None: ...
    def on_undelivered(self, notice: Undelivered) -> None: ...
    def on_failure(self, error: OpError) -> None: ...


class Launcher(Protocol):
    id: int  # its executor's
    places: tuple[str, ...]  # where each process goes: the task of a worker
    places_on_one_host: tuple[str, ...]
    threads: int | None  # a process's share of the CPUs
    is_near: bool  # whether some process is on this machine
    imports_script: bool  # whether each process runs the script's top level
    kind: str  # what the processes are copies of
    reason: str  # and why

    def open(
        self, packer: Packer, initializer: Any, initargs: tuple[Any, ...]
    ) -> tuple[Endpoint, Path]:
        """At the first task, on its thread. Gives the endpoint to use, and its folder."""

    def listen(self, mailbox: Mailbox, events: Events) -> None: ...

    def start(
        self,
        place: str,
        setup: protocol.Setup,
        then: Callable[[protocol.InterpreterInfo | OpError], object],
    ) -> None: ...

    def tell(self, interpreter: protocol.InterpreterInfo, message: protocol.ForSupervisor) -> None:
        """Pass it to the interpreter's supervisor."""

    def gpus(self) -> GpusByPlace:
        """The same at every call. The first may have to wait for other hosts."""

    def share_of(self, limit: protocol.MemoryLimit) -> protocol.MemoryLimit:
        """The limit as each worker that keeps values has it."""

    def death_of(self, worker: Address) -> str | None: ...
    def reset(self) -> None:
        """Undo `open`, after a failed start."""

    def close(self) -> None: ...
