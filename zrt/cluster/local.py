"""A cluster of processes on this host."""

from __future__ import annotations

import os
import queue
import signal
import sys
import weakref
from collections.abc import Mapping
from typing import Self

import msgspec

from zrt.cluster.child import Child
from zrt.cluster.connection import connect
from zrt.cluster.folder import SocketFolder
from zrt.cluster.options import Options, check_options
from zrt.framework.errors import UnavailableError, UnimplementedError
from zrt.master.fleet import START_TIMEOUT_SECONDS

_STOP_SECONDS = 3.0


class LocalCluster:
    """A master and its workers. They end with `close()`, and never outlive this process.

    `jobs` maps job names to worker counts, in place of `workers`. `device_count` gives each worker
    logical devices. `memory_limit` bounds the bytes of large tensors on each worker.
    """

    def __init__(
        self,
        workers: int = 2,
        *,
        jobs: Mapping[str, int] | None = None,
        device_count: Mapping[str, int] | None = None,
        threads_per_worker: int | None = None,
        memory_limit: int | None = None,
    ) -> None:
        if sys.platform != "linux":
            raise UnimplementedError(f"zrt runs only on Linux, and this is {sys.platform}.")
        options = check_options(workers, jobs, device_count, threads_per_worker, memory_limit)
        folder = SocketFolder()
        started: list[Child] = []
        self._close = weakref.finalize(self, _stop, os.getpid(), folder, started)
        self.target = f"ipc://{folder.path}"
        try:
            _start_master(folder, options, started)
        except BaseException:
            self.close()
            raise

    @property
    def pids(self) -> dict[str, int]:
        """The process ids of "master" and of each task, as they are now. Empty once closed."""
        if not self._close.alive:
            return {}
        with connect(self.target) as connection:
            return connection.pids()

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _start_master(folder: SocketFolder, options: Options, started: list[Child]) -> None:
    arguments = msgspec.json.encode({"folder": str(folder.path), "options": options})
    environment = options.environment(sum(options.jobs.values()))
    outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    try:
        started.append(Child("zrt.cluster.master_main", arguments, environment=environment))
        started[0].follow(lambda: outcome.put(None), outcome.put)
        cause = outcome.get(timeout=START_TIMEOUT_SECONDS)
    except OSError as error:
        cause = f"could not be run: {error}."
    except queue.Empty:
        cause = f"was not ready after {START_TIMEOUT_SECONDS:g} s."
    if cause is not None:
        raise UnavailableError(f"The cluster did not start. Its master {cause}")


def _stop(owner: int, folder: SocketFolder, started: list[Child]) -> None:
    if os.getpid() != owner:
        return  # a forked child leaves its parent's cluster alone
    try:
        for master in started:
            master.signal(signal.SIGTERM)
            master.signal(signal.SIGCONT)
            master.wait(_STOP_SECONDS)
    finally:
        for master in started:
            master.kill()
            master.wait(_STOP_SECONDS)
        folder.remove()
