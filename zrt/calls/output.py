"""Handing what other processes print, log and warn of to this one's streams, handlers and filters.

A write can block for as long as the reader likes, so it is done on a thread of its own.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import sys
import warnings
import weakref
from functools import partial
from typing import Any, TextIO

from zrt.calls import logs
from zrt.calls.protocol import Output, OutputDone
from zrt.calls.work_queue import WorkQueue
from zrt.framework import interrupts
from zrt.framework.errors import OpError
from zrt.transport.endpoint import Endpoint

_writes = WorkQueue("zrt-output")
_shown: dict[str, dict[Any, Any]] = {}  # by file: the warnings that are shown only once
_streams: weakref.WeakValueDictionary[int, TextIO] = weakref.WeakValueDictionary()
_numbers = itertools.count(1)

# A fork holds this, so that it copies no stream or handler in the middle of a write.
writing = interrupts.RLock()


def handle(message: Output, endpoint: Endpoint) -> None:
    if message.kind in ("stdout", "stderr"):
        stream = _streams.get(message.stream)
        if stream is None or getattr(stream, "closed", False):
            write(message.data, to_stderr=message.kind == "stderr")
        else:
            _writes.put(partial(_write, stream, message.data))
    else:
        _writes.put(partial(_handle, message, endpoint))


def number_of(stream: TextIO | None) -> int:
    """By which a call's output finds the stream that was current when it was submitted."""
    for number, known in _streams.items():
        if known is stream:
            return number
    try:
        _streams[number := next(_numbers)] = stream  # type: ignore[assignment]
    except TypeError:  # it allows no weak reference
        return 0
    return number


def _handle(message: Output, endpoint: Endpoint) -> None:
    is_error = False
    try:
        with writing:
            if message.kind == "log":
                logs.write(message.data)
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


def _write(stream: TextIO, text: bytes) -> None:
    with writing, contextlib.suppress(OSError, ValueError):  # a closed stream fails no step
        stream.write(text.decode(errors="replace"))
        getattr(stream, "flush", tuple)()  # its process has flushed it, and a reader may be waiting


def _renew_in_child() -> None:
    global writing
    writing = interrupts.RLock()


os.register_at_fork(after_in_child=_renew_in_child)
