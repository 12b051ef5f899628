"""A cluster of processes on this host."""

from __future__ import annotations

import _thread
import os
import queue
import signal
import sys
import threading
import weakref
from collections.abc import Mapping
from typing import Self

import msgspec

from zrt.cluster.child import Child
from zrt.cluster.connection import connect
from zrt.cluster.folder import SocketFolder
from zrt.cluster.options import Options, check_options
from zrt.framework.errors import CancelledError, UnavailableError, UnimplementedError
from zrt.master.fleet import START_TIMEOUT_SECONDS
from zrt.protocol.grace import grace_seconds
from zrt.transport import memory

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
        grace_seconds()
        self._master = _Master()
        weakref.finalize(self, self._master.stop)
        try:
            self.target = self._master.start(options)
        except BaseException:
            self.close()
            raise

    @property
    def pids(self) -> dict[str, int]:
        """The process ids of "master" and of each task, as they are now. Empty once over."""
        try:
            with connect(self.target) as connection:
                return connection.pids()
        except (UnavailableError, CancelledError):
            return {}

    def close(self) -> None:
        self._master.stop()
        memory.trim()  # a worker that had to be killed left its memory pinned by our results

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Master:
    """The master's process and its folder. Ctrl-C may cut `start` or `stop` short at any point."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._stopped = False
        self._folder: SocketFolder | None = None
        self._child: Child | None = None

    def start(self, options: Options) -> str:
        """Gives the target."""
        outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        # On a bare thread, out of KeyboardInterrupt's reach.
        _thread.start_new_thread(self._launch, (options, outcome))
        try:
            cause = outcome.get(timeout=START_TIMEOUT_SECONDS)
        except queue.Empty:
            cause = f"was not ready after {START_TIMEOUT_SECONDS:g} s."
        if cause is not None or self._folder is None:
            raise UnavailableError(f"The cluster did not start. Its master {cause}")
        return f"ipc://{self._folder.path}"

    def _launch(self, options: Options, outcome: queue.SimpleQueue[str | None]) -> None:
        with self._lock:
            if self._stopped:
                return
            try:
                self._folder = folder = SocketFolder()
                arguments = msgspec.json.encode({"folder": str(folder.path), "options": options})
                environment = options.environment(sum(options.jobs.values()))
                self._child = Child("zrt.cluster.master_main", arguments, environment=environment)
                self._child.follow(lambda: outcome.put(None), outcome.put)
            except Exception as error:
                outcome.put(f"could not be run: {error}.")

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return  # a forked child leaves its parent's cluster alone
        with self._lock:
            self._stopped = True
            child = self._child
            try:
                if child is not None:
                    child.signal(signal.SIGCONT)
                    child.signal(signal.SIGTERM)
                    child.wait(_STOP_SECONDS)
            finally:
                if child is not None:
                    child.kill()
                    child.wait(_STOP_SECONDS)
                folder, self._folder, self._child = self._folder, None, None
                if folder is not None:
                    folder.remove()
