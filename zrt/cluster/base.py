"""The base class of clusters: a socket folder on this host, and the child processes in it.

The transport is imported late, so that the master is spawned first and starts meanwhile.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Callable
from typing import Self

from zrt.calls.limits import grace_seconds
from zrt.cluster.supervisor import ProcessSpec, Supervisor
from zrt.framework.errors import CancelledError, UnavailableError, UnimplementedError


class Cluster:
    target = ""

    def __init__(
        self, *specs: ProcessSpec, on_end: Callable[[str, str], object] = lambda name, cause: None
    ) -> None:
        if sys.platform != "linux":
            raise UnimplementedError(f"zrt runs only on Linux, and this is {sys.platform}.")
        grace_seconds()
        self._supervisor = Supervisor(on_end)
        weakref.finalize(self, self._supervisor.stop)
        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            for spec in specs:
                self.target = f"ipc://{self._supervisor.start(spec)}"
            undo.pop_all()

    @property
    def pids(self) -> dict[str, int]:
        """The process ids of "master" and of each task, as they are now. Empty after the end."""
        from zrt.connection.connection import connect

        try:
            with connect(self.target) as connection:
                return connection.pids()
        except (UnavailableError, CancelledError):
            return {}

    def close(self) -> None:
        from zrt.transport.shm import memory

        self._supervisor.stop()
        memory.trim()  # a worker that had to be killed left its memory pinned by our results

    def __repr__(self) -> str:
        return f"<zrt.{type(self).__name__} at {self.target}>"

    def _repr_html_(self) -> str:
        import html

        from zrt.connection.status import status_html

        title = (
            f"<p><b>zrt.{type(self).__name__}</b> at <code>{html.escape(self.target)}</code></p>"
        )
        return title + status_html(self.target)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
