"""The programs that an aborted call has started. They may have left its process group."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterable
from typing import NamedTuple


class Program(NamedTuple):
    pid: int
    started_at: float  # which tells it from a later process with the same id


def started_by(pid: int) -> list[Program]:
    import psutil

    found = []
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found.append(Program(child.pid, child.create_time()))
    return found


def kill(programs: Iterable[Program]) -> None:
    for program in programs:
        import psutil

        with contextlib.suppress(psutil.Error, OSError):
            if psutil.Process(program.pid).create_time() == program.started_at:
                os.kill(program.pid, signal.SIGKILL)
