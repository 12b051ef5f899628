"""The start of an interpreter, which is a fork of its template."""

from __future__ import annotations

import functools
import gc
import os
from io import FileIO
from pathlib import Path
from typing import NoReturn, Protocol

import msgspec

from zrt.calls import protocol
from zrt.calls.interpreter.process import UserProcess
from zrt.calls.interpreter.tasks import TaskInterpreter
from zrt.calls.journal import Journal
from zrt.calls.launch.child import announce_ready, note_stderr, print_stack_on_crash
from zrt.calls.launch.template import InterpreterArguments
from zrt.calls.status.process import ProcessStatus
from zrt.transport import wire
from zrt.transport.endpoint import Endpoint
from zrt.transport.shm import meminfo, memory

_decode = msgspec.json.Decoder(InterpreterArguments).decode


class Interpreter(Protocol):
    def serve(self) -> NoReturn: ...


@functools.cache
def prepare() -> object:
    """In the template: do once what every interpreter would otherwise do at its start."""
    meminfo.prepare()
    # msgspec keeps what it knows of a type only while some decoder needs it.
    return wire.Decoder(protocol.ForTasks)


def begin(encoded: bytes) -> tuple[InterpreterArguments, Endpoint, UserProcess, Journal]:
    arguments = _decode(encoded)
    os.set_inheritable(arguments.journal, False)
    print_stack_on_crash()
    memory.join_budget()
    memory.adopt_process()
    endpoint = Endpoint(Path(arguments.folder), arguments.host)
    journal = Journal(FileIO(arguments.journal, "r+"))
    status = ProcessStatus("interpreter", arguments.folder, f"{arguments.host}/{arguments.name}")
    process = UserProcess(endpoint, arguments.name, journal, status, note_stderr)
    return arguments, endpoint, process, journal


def serve(interpreter: Interpreter) -> NoReturn:
    gc.freeze()  # so that its end looks only at what user code has made
    announce_ready()
    interpreter.serve()


def main(encoded: bytes) -> None:
    """The settings are the address of the worker that keeps large values for other hosts."""
    arguments, endpoint, process, journal = begin(encoded)
    serve(TaskInterpreter(endpoint, arguments.name, arguments.settings.decode(), process, journal))
