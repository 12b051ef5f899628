"""What kernels print and log, on its way to the user."""

from __future__ import annotations

import logging
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, TextIO

from zrt.calls import recent_warnings

_MAX_BUFFERED = 1 << 16


class _Destination(threading.local):
    forward: Callable[[bool, str], None] | None = None

    def __init__(self) -> None:
        self.unsent = {False: "", True: ""}

    def flush(self, to_stderr: bool) -> None:
        text, self.unsent[to_stderr] = self.unsent[to_stderr], ""
        if text and self.forward is not None:
            self.forward(to_stderr, text)


_destination = _Destination()


class _Stream:
    """Stands in for a standard stream. Text goes, a line at a time, where its thread says."""

    def __init__(
        self, original: TextIO, to_stderr: bool, note: Callable[[str], None] | None = None
    ) -> None:
        self._note = note
        self._original = original
        self._to_stderr = to_stderr

    def write(self, text: str) -> int:
        if _destination.forward is None:
            return self._original.write(text)
        if self._note is not None:
            self._note(text)
        unsent = _destination.unsent[self._to_stderr] = _destination.unsent[self._to_stderr] + text
        if "\n" in text or len(unsent) > _MAX_BUFFERED:
            _destination.flush(self._to_stderr)
        return len(text)

    def flush(self) -> None:
        _destination.flush(self._to_stderr)
        self._original.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def capture(note_stderr: Callable[[str], None]) -> None:
    """Take over the standard streams, and remember warnings, however logging is configured.

    `note_stderr` gets what is forwarded from stderr, at once, in case the worker is about to die.
    """
    sys.stdout, sys.stderr = _Stream(sys.stdout, False), _Stream(sys.stderr, True, note_stderr)
    make_record, show_warning = logging.getLogRecordFactory(), warnings.showwarning

    def remember_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (record.levelno or 0) >= logging.WARNING:
            try:
                recent_warnings.remember(record.getMessage())
            except (TypeError, ValueError):
                recent_warnings.remember(str(record.msg))
        return record

    def remember_and_show(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        recent_warnings.remember(str(message))
        show_warning(message, *args, **kwargs)

    logging.setLogRecordFactory(remember_record)
    warnings.showwarning = remember_and_show


def redirect(forward: Callable[[bool, str], None] | None) -> None:
    """Hand what this thread prints to `forward(to_stderr, text)`, until `restore`."""
    _destination.forward = forward


def restore() -> None:
    if _destination.forward is not None:
        _destination.flush(False)
        _destination.flush(True)
        _destination.forward = None
