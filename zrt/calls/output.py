"""Handing what other processes print, log and warn of to this one's streams, handlers and filters.

A write can block for as long as the reader likes, so it is done on a thread of its own.
"""

from __future__ import annotations

import contextlib
import logging
import pickle
import queue
import sys
import warnings
from functools import partial
from typing import Any, TextIO

from zrt.calls.deadline import Deadline
from zrt.calls.protocol import Output, OutputDone
from zrt.calls.work_queue import WorkQueue
from zrt.framework import interrupts
from zrt.framework.errors import OpError
from zrt.transport.endpoint import Endpoint

_MIN_WAIT_SECONDS = 0.01
_writes = WorkQueue("zrt-output")
_shown: dict[str, dict[Any, Any]] = {}  # by file: the warnings that are shown only once


def handle(message: Output, endpoint: Endpoint) -> None:
    if message.kind in ("stdout", "stderr"):
        write(message.data, to_stderr=message.kind == "stderr")
    else:
        _writes.put(partial(_handle, message, endpoint))


def _handle(message: Output, endpoint: Endpoint) -> None:
    is_error = False
    try:
        if message.kind == "log":
            record = logging.makeLogRecord(pickle.loads(message.data))
            logging.getLogger(record.name if record.name != "root" else None).handle(record)
        elif message.kind == "warning":
            is_error = _warn(*pickle.loads(message.data))
    finally:
        if message.reply_to is not None:
            with contextlib.suppress(OpError):
                endpoint.send(message.reply_to, OutputDone(message.number, is_error))


def _warn(packed: bytes | None, text: str, file: str, line: int, module: str | None) -> bool:
    """Returns whether the filters make it an error."""
    from zrt.values import packing

    warning: Warning = UserWarning(text)
    with contextlib.suppress(Exception):  # its class is unknown here
        warning = packing.unpack(pickle.loads(packed or b""))
    registry = _shown.setdefault(file, {})
    try:
        warnings.warn_explicit(warning, None, file, line, module or file, registry)
    except Warning:
        registry.clear()  # or it would be an error only the first time
        return True
    return False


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
