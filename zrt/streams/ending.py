"""Ending the work of an iterator that was dropped, or is still open when the program ends."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from zrt.framework import interrupts

_open: weakref.WeakSet[_Ending] = weakref.WeakSet()
_collector: list[int] = []  # the thread that is collecting garbage


def register(owner: object, end: Callable[[], object]) -> Callable[[], None]:
    """`end` runs once: when the result is called, when `owner` is dropped, or at exit."""
    _watch_collector()
    return _Ending(owner, end)


class _Ending:
    def __init__(self, owner: object, end: Callable[[], object]) -> None:
        self._pid = os.getpid()
        self._end = [end]
        self._finalizer = weakref.finalize(owner, self._on_drop)
        self._finalizer.atexit = False
        _open.add(self)

    def __call__(self) -> None:
        self._finalizer.detach()
        try:
            end = self._end.pop()
        except IndexError:
            return
        if os.getpid() == self._pid:
            end()

    def _on_drop(self) -> None:
        """The collector may run in the middle of the scheduler's work, which `end` waits for."""
        if _collector == [threading.get_ident()]:
            with contextlib.suppress(RuntimeError):  # the program is exiting
                interrupts.start_thread("zrt-shutdown", self)
        else:
            self()


@functools.cache
def _watch_collector() -> None:
    def note(phase: str, _: Any) -> None:
        _collector[:] = [threading.get_ident()] * (phase == "start")

    gc.callbacks.append(note)


@functools.cache
def end_all_at_exit() -> None:
    """Call it once an executor has been made, so that this runs before that finishes its work."""

    def end_all() -> None:
        if not any(
            t is not threading.current_thread() and not t.daemon for t in threading.enumerate()
        ):
            for ending in list(_open):
                ending()

    with contextlib.suppress(RuntimeError):
        threading._register_atexit(end_all)  # type: ignore[attr-defined]
