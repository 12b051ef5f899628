"""The start of an interpreter, which is a fork of its worker's fork server."""

from __future__ import annotations

import functools
import gc
import os
from io import FileIO
from pathlib import Path

import msgspec

from zrt.calls import protocol
from zrt.calls.interpreter.process import UserProcess
from zrt.calls.interpreter.tasks import TaskInterpreter
from zrt.calls.journal import Journal
from zrt.calls.launch.child import announce_ready, note_stderr, print_stack_on_crash
from zrt.cluster.fork_server import ServerArguments
from zrt.framework.devices import INTERPRETER
from zrt.interpreter.session import SessionInterpreter
from zrt.kernels import parallel
from zrt.protocol import messages
from zrt.transport import wire
from zrt.transport.endpoint import Endpoint
from zrt.transport.shm import meminfo, memory

_decode = msgspec.json.Decoder(tuple[ServerArguments, str, bool, int]).decode


@functools.cache
def prepare() -> object:
    """In the fork server: do once what every interpreter would otherwise do at its start."""
    meminfo.prepare()
    # msgspec keeps what it knows of a type only while some decoder needs it.
    return wire.Decoder(messages.ToInterpreter), wire.Decoder(protocol.ForTasks)


def main(encoded: bytes) -> None:
    arguments, name, runs_tasks, descriptor = _decode(encoded)
    os.set_inheritable(descriptor, False)
    print_stack_on_crash()
    memory.join_budget()
    memory.adopt_process()
    parallel.set_threads(arguments.threads)
    endpoint, journal = (
        Endpoint(Path(arguments.folder), arguments.host),
        Journal(FileIO(descriptor, "r+")),
    )
    process = UserProcess(endpoint, name, journal, note_stderr)
    interpreter = (
        TaskInterpreter(endpoint, name, endpoint.address_of(arguments.worker), process, journal)
        if runs_tasks
        else SessionInterpreter(endpoint, name, arguments.task + INTERPRETER, process, journal)
    )
    gc.freeze()  # so that its end looks only at what user code has made
    announce_ready()
    interpreter.serve()
