"""Writing what users' functions print to this process's stdout and stderr.

A write can block for as long as the reader likes, so it is done on a thread of its own.
"""

from __future__ import annotations

import contextlib
import queue
import sys
from functools import partial
from typing import TextIO

from zrt.connection.deadline import Deadline
from zrt.connection.work_queue import WorkQueue
from zrt.framework import interrupts

_MIN_WAIT_SECONDS = 0.01
_writes = WorkQueue("zrt-output")


def write(text: bytes, *, to_stderr: bool) -> None:
    if stream := sys.stderr if to_stderr else sys.stdout:
        _writes.put(partial(_write, stream, text))


def wait_until_written(deadline: Deadline) -> None:
    """Wait for the writes so far. Those that outlast the deadline go on in the background."""
    written: queue.SimpleQueue[None] = queue.SimpleQueue()
    _writes.put(partial(written.put, None))
    remaining = deadline.remaining()
    with contextlib.suppress(queue.Empty):
        interrupts.take(written, None if remaining is None else max(remaining, _MIN_WAIT_SECONDS))


def _write(stream: TextIO, text: bytes) -> None:
    with contextlib.suppress(OSError, ValueError):  # a closed stream fails no step
        stream.write(text.decode(errors="replace"))
