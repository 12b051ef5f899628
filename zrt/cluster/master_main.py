"""The entry point of a local cluster's master, which is also the parent of its workers."""

from __future__ import annotations

import importlib
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import TextIO

import msgspec

from zrt.calls.launch.child import announce_ready
from zrt.calls.launch.folder import LOCAL_HOST
from zrt.cluster.options import Options
from zrt.cluster.supervisor import exit_on_thread_errors, refuse_to_start
from zrt.cluster.worker_main import WorkerArguments, WorkerProcess
from zrt.framework.collector import collector_paused
from zrt.framework.errors import OpError
from zrt.master.worker_set import WorkerSet
from zrt.transport.endpoint import Endpoint
from zrt.transport.remote import Undelivered


class MasterArguments(msgspec.Struct, frozen=True):
    folder: str
    options: Options
    gpus: tuple[int, ...]


class _ExitOnError(logging.StreamHandler[TextIO]):
    """Threads log their callbacks' errors and go on. During the start, that would be a hang."""

    def emit(self, record: logging.LogRecord) -> None:
        super().emit(record)
        if record.levelno >= logging.ERROR:
            os._exit(1)


def main(encoded: bytes) -> None:
    arguments = msgspec.json.decode(encoded, type=MasterArguments)
    options = arguments.options
    with collector_paused():  # nearly every graph uses these, so the forks inherit them
        importlib.import_module("zrt.kernels.math.arithmetic")
    # Until this process has threads, a worker is a fork of it: no imports, and shared pages.
    may_fork = True

    def launch(task: str, inbox: str) -> WorkerProcess:
        limits = options.threads, options.memory_limit
        return WorkerProcess(
            WorkerArguments(arguments.folder, LOCAL_HOST, inbox, task, *limits), fork=may_fork
        )

    worker_set = WorkerSet(options.layout(arguments.gpus), launch)
    may_fork = False
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    exit_on_thread_errors()
    with collector_paused():  # the workers do not need the planner, and start meanwhile
        from zrt.master.service import Master

    folder, is_ready = Path(arguments.folder), threading.Event()

    def fail_start(notice: Undelivered) -> None:
        if not is_ready.is_set():
            refuse_to_start(folder, notice.failure.as_error())

    def on_started() -> None:
        is_ready.set()
        logging.root.removeHandler(exit_on_error)
        announce_ready()

    logging.root.addHandler(exit_on_error := _ExitOnError())
    try:
        endpoint = Endpoint(folder, LOCAL_HOST)
        endpoint.on_undelivered(fail_start)
        Master(endpoint, worker_set).serve(on_started)
    except OpError as error:
        sys.exit(error.message)
