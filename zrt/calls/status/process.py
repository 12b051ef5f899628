"""The status file of a worker or an interpreter, and the thread that gives its stacks.

An observer sends both signals to that thread alone, so no system call of another is interrupted.
At ASK the thread takes the GIL like any other, and appends a line of JSON to the file. If C code
keeps the GIL, no frame can change, and at DUMP faulthandler appends them all.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TypeAlias

import msgspec

from zrt.calls import internals
from zrt.calls.status.file import ASKED, THREAD, Kind, StatusFile
from zrt.framework import interrupts

ASK_SIGNAL = signal.SIGRTMIN + 6
DUMP_SIGNAL = signal.SIGRTMIN + 7

Walked: TypeAlias = list[tuple[bytes, int, str]]  # files, lines and functions, from the innermost

_MAX_FRAMES = 10_000

own: ProcessStatus  # in a worker or an interpreter


class ProcessStatus(StatusFile):
    def __init__(self, kind: Kind, folder: str, name: str) -> None:
        global own
        super().__init__(kind, folder, name)
        own = self
        self.describe: Callable[[], Sequence[str]] = tuple  # what it is doing, in words
        if self.file is not None:
            faulthandler.register(DUMP_SIGNAL, self.file, all_threads=True)
            interrupts.start_thread("zrt-stacks", self._serve)

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {DUMP_SIGNAL})
        self.fields[THREAD] = threading.get_native_id()
        while True:
            signal.sigwait([ASK_SIGNAL])
            append_stacks(self, self.describe)


def append_stacks(status: StatusFile, describe: Callable[[], Sequence[str]] = tuple) -> None:
    """Those of the other threads, as the answer to the latest request."""
    with contextlib.suppress(Exception):  # such as at the recursion limit
        answer = status.fields[ASKED], _stacks(), describe()
        if status.file is not None:
            status.file.write(b"\n%b\n" % msgspec.json.encode(answer))


def _stacks() -> list[tuple[str, Walked]]:
    """For each thread: its name, and its frames."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    frames = internals.frames_of_other_threads()
    return [(names.get(ident, ""), walk(frame)) for ident, frame in frames.items()]


def walk(frame: FrameType | None) -> Walked:
    found: Walked = []
    while frame is not None and len(found) < _MAX_FRAMES:
        code = frame.f_code
        found.append((os.fsencode(code.co_filename), frame.f_lineno or 0, code.co_name))
        frame = frame.f_back
    return found
