"""Ctrl-C, and any other signal whose Python handler raises.

Python runs signal handlers on the main thread, at any call or loop. zrt has one way to deal with
that: code that must not be cut in half runs inside `with deferred():`, and handlers run when the
block ends. Such a block is short, runs no user code, and waits for nothing without a limit.

A block costs some microseconds on the main thread, so a step that succeeds enters none. Its code
can be abandoned at any point: a message is one frame, an `RLock` is taken with `with`, and one
`except BaseException` calls a deferred function that undoes the step. Waits are not deferred. They
wake every `SIGNAL_CHECK_SECONDS`, as `take` does, because a signal that comes just before a system
call, or goes to another thread, does not end the call.

Rejected:

- A handler that stays installed and looks at the stack, as Trio's does. `asyncio.run` handles
  Ctrl-C only if it finds Python's default handler, ipykernel replaces the handler for each cell,
  and it would cover only SIGINT.
- `pthread_sigmask`. Another thread then takes the signal, and the handler still runs on this one.
- Running the block on another thread. A handler that closes a session would wait for that thread,
  which would wait for a lock that the interrupted code holds.
- Making all code safe to abandon. `Thread.start` and `threading.Condition` are not.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` converts to enums, at 50 times the cost
import _thread
import contextlib
import ctypes
import inspect
import itertools
import math
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

SIGNAL_CHECK_SECONDS = 0.25
# A second Ctrl-C, this long after one that is still deferred, is not deferred.
_INSIST_SECONDS = 1.0
_SIGNALS = range(1, signal.NSIG)
_SavedAction = ctypes.c_char * 256  # larger than `struct sigaction` on any architecture
_sigaction = ctypes.PyDLL(None).sigaction


class Interrupted(BaseException):
    """Raised in aborted code. Not an Exception, so that a retry loop does not swallow it."""


class _Deferral:
    """Stands in for every Python signal handler while the outermost block runs."""

    current: _Deferral | None = None

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
        self._arrived: dict[int, float] = {}

    def __enter__(self) -> None:
        handlers = map(_signal.getsignal, _SIGNALS)
        try:
            for number in itertools.compress(_SIGNALS, map(callable, handlers)):
                self._handlers[number] = _signal.getsignal(number)
                _swap_handler(number, self)
            _Deferral.current = self
        except BaseException:
            self.restore()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self.restore()
        except BaseException:  # from a handler that is back in place already
            self.restore()
            raise
        finally:
            if self._arrived:
                self._run_handlers()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        waited = now - self._arrived.setdefault(number, now)
        if _Deferral.current is not self or (number == signal.SIGINT and waited > _INSIST_SECONDS):
            del self._arrived[number]
            self._handlers[number](number, frame)

    def restore(self) -> None:
        _Deferral.current = None
        for number, handler in self._handlers.items():
            if _signal.getsignal(number) is self:
                _swap_handler(number, handler)

    def _run_handlers(self) -> None:
        """All, though one may raise. An ExitStack would keep the caller's frames in a cycle."""
        del self._arrived[number := next(iter(self._arrived))]
        try:
            self._handlers[number](number, inspect.currentframe())
        finally:
            if self._arrived:
                self._run_handlers()


def _swap_handler(number: int, handler: object) -> None:
    """Change only Python's handler: a C library's own, and `siginterrupt`, stay as they are."""
    action = _SavedAction()
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


_NOTHING_TO_DEFER = contextlib.nullcontext()


def deferred() -> contextlib.AbstractContextManager[None]:
    """Hold signal handlers back until the block ends. Blocks nest, and any thread may enter one."""
    if _Deferral.current is None and threading.get_ident() == threading.main_thread().ident:
        return _Deferral()
    return _NOTHING_TO_DEFER


class _GaplessRLock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 runs handlers after a built-in `__enter__`, before `with` protects the block."""

    def __enter__(self) -> bool:  # type: ignore[override]
        for acquired in map(_thread.RLock.acquire, (self,)):  # unlike a call, this runs no handler
            return acquired
        return False


# A reentrant lock that `with` never leaves held.
RLock: Callable[[], _thread.RLock] = _GaplessRLock if sys.version_info >= (3, 14) else _thread.RLock


def start_thread(name: str, work: Callable[..., object], *arguments: Any) -> threading.Thread:
    """Start a daemon thread. An interrupt inside a plain `Thread.start` can leave it stuck."""
    thread = threading.Thread(target=work, args=arguments, name=name, daemon=True)
    with deferred():
        thread.start()
    return thread


def take(items: queue.SimpleQueue[T], timeout: float | None = None) -> T:
    """`items.get(timeout=timeout)`, which an interrupt is sure to end."""
    end = time.monotonic() + (math.inf if timeout is None else timeout)
    while (left := end - time.monotonic()) > SIGNAL_CHECK_SECONDS:
        try:
            return items.get(timeout=SIGNAL_CHECK_SECONDS)
        except queue.Empty:
            pass
    return items.get(timeout=max(left, 0))


def _restore_in_child() -> None:
    if _Deferral.current is not None:
        _Deferral.current.restore()


os.register_at_fork(after_in_child=_restore_in_child)
