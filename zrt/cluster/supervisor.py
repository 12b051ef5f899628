"""Starting and stopping the child processes that serve in one socket folder."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec

from zrt.calls.launch.child import Child
from zrt.calls.launch.folder import SocketFolder
from zrt.framework import interrupts
from zrt.framework.errors import OpError, UnavailableError
from zrt.framework.failure import Failure
from zrt.master.worker_set import START_TIMEOUT_SECONDS
from zrt.transport import socket_limits

_STOP_SECONDS = 3.0
_FAILURE_FILE = "failure.msgpack"


class ProcessSpec(NamedTuple):
    """One of a cluster's processes, before it is started in a folder."""

    name: str
    spawn: Callable[[Path], Child]
    timeout: float = START_TIMEOUT_SECONDS
    meanwhile: Callable[[], object] = lambda: None  # done while the process starts


class Supervisor:
    """Unless it is given a folder, it makes one and removes it in the end.

    `on_end` is told, on another thread, the name of each process that ends and the cause.
    """

    def __init__(self, on_end: Callable[[str, str], object], folder: Path | None = None) -> None:
        self.children: list[Child] = []
        self._on_end = on_end
        self._path = folder
        self._owner = os.getpid()
        self._lock = interrupts.RLock()
        self._stopped = False
        self._own_folder: SocketFolder | None = None

    def start(self, spec: ProcessSpec) -> Path:
        """Wait until it is ready. Gives the folder."""
        outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        socket_limits.require_descriptors(socket_limits.TO_START)
        with interrupts.deferred():
            self._launch(spec, outcome)
            # Imports run `exec`, and an interrupt in that ends Python with SIGINT even if caught.
            spec.meanwhile()
        try:
            cause = interrupts.take(outcome, spec.timeout)
        except queue.Empty:
            self.children[-1].kill()  # its end comes with its stderr
            cause = f"was not ready after {spec.timeout:g} s"
            with contextlib.suppress(queue.Empty):
                cause += f", so it {interrupts.take(outcome, _STOP_SECONDS) or 'was killed.'}"
        if self._path is not None:
            if cause is None:
                return self._path
            if (report := self._path / _FAILURE_FILE).exists():
                raise msgspec.msgpack.decode(report.read_bytes(), type=Failure).as_error()
        raise UnavailableError(f"The cluster did not start. Its {spec.name} {cause}")

    def _launch(self, spec: ProcessSpec, outcome: queue.SimpleQueue[str | None]) -> None:
        def on_exit(cause: str) -> None:
            outcome.put(cause)
            self._on_end(spec.name, cause)

        with self._lock:
            if self._stopped:
                outcome.put("was stopped.")
                return
            try:
                if self._path is None:
                    self._own_folder = SocketFolder()
                    self._path = self._own_folder.path
                self.children.append(spec.spawn(self._path))
                self.children[-1].follow(lambda: outcome.put(None), on_exit)
            except Exception as error:
                outcome.put(f"could not be run: {error}.")

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return  # a forked child leaves its parent's cluster alone
        with interrupts.deferred(), self._lock:
            self._stopped = True
            try:
                for child in self.children:
                    child.signal(signal.SIGCONT)
                    child.signal(signal.SIGTERM)
                    child.wait(_STOP_SECONDS)
            finally:
                for child in self.children:
                    child.kill()
                    child.wait(_STOP_SECONDS)
                folder, self._own_folder, self.children = self._own_folder, None, []
                if folder is not None:
                    folder.remove()


def refuse_to_start(folder: Path, error: OpError) -> NoReturn:
    """In a child, on any thread: end, and have `Supervisor.start` raise this error."""
    try:
        (folder / _FAILURE_FILE).write_bytes(msgspec.msgpack.encode(Failure.of(error)))
    except OSError:
        print(error.message, file=sys.stderr, flush=True)
    os._exit(1)


def exit_on_thread_errors() -> None:
    """In a child that runs no user code: end if a thread fails, or its parent would wait on."""

    def report_and_exit(failure: threading.ExceptHookArgs) -> None:
        traceback.print_exception(failure.exc_value)
        sys.stderr.flush()
        os._exit(1)

    threading.excepthook = report_and_exit
