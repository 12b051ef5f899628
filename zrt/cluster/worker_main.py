"""The start of a worker process, and its handle in the process that starts it."""

from __future__ import annotations

import gc
import socket
from pathlib import Path

import msgspec

from zrt.calls.launch.child import Child, announce_ready, print_stack_on_crash
from zrt.calls.launch.template import Template, TemplateArguments
from zrt.framework.cpus import usable_cpus
from zrt.kernels import parallel
from zrt.transport.endpoint import Endpoint
from zrt.transport.shm import memory
from zrt.worker.service import Worker


class WorkerArguments(msgspec.Struct, frozen=True):
    folder: str
    host: str
    inbox: str
    task: str
    threads: int | None
    memory_limit: int | None


class WorkerProcess(Child):
    def __init__(self, arguments: WorkerArguments, *, fork: bool = False) -> None:
        super().__init__(__name__, msgspec.json.encode(arguments), fork=fork)
        self.address = f"{arguments.host}/{arguments.inbox}"
        self.host = socket.gethostname()


def main(encoded: bytes) -> None:
    arguments = msgspec.json.decode(encoded, type=WorkerArguments)
    print_stack_on_crash()
    memory.configure(limit=arguments.memory_limit)
    # A kernel may split its work over every core, since stages seldom all compute at once.
    threads = arguments.threads or usable_cpus()
    given = TemplateArguments(arguments.folder, arguments.host, arguments.memory_limit)
    template = Template(given, fork=True)
    parallel.set_threads(threads)
    memory.adopt_process()
    endpoint = Endpoint(Path(arguments.folder), arguments.host)
    settings = msgspec.json.encode((arguments.task, threads))
    worker = Worker(endpoint, arguments.inbox, arguments.task, template, settings)
    worker.status.set_details({"limit_bytes": arguments.memory_limit})
    gc.freeze()
    announce_ready()
    worker.serve()
