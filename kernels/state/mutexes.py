"""Mutexes, from which `tf.CriticalSection` is built.

Locking gives a variant. The mutex is held until that is consumed or dropped, or its step aborts.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn, Self

from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.context import Context
from zrt.kernels.registry import kernel
from zrt.kernels.state import resources
from zrt.kernels.state.resources import Handle
from zrt.kernels.state.variants import Variant, expect


class Mutex:
    """Steps hold it in the order that they asked."""

    def __init__(self) -> None:
        # Reentrant, since the collector may drop a `MutexLock` on any thread at any time.
        self._lock = threading.RLock()
        self._turns: deque[threading.Event] = deque()  # the holder's is first

    def join(self) -> threading.Event:
        """An event that is set once the caller holds the mutex, or has left."""
        turn = threading.Event()
        with self._lock:
            self._turns.append(turn)
            if self._turns[0] is turn:
                turn.set()
        return turn

    def leave(self, turn: threading.Event) -> None:
        with self._lock:
            if turn in self._turns:
                self._turns.remove(turn)
                turn.set()
                if self._turns:
                    self._turns[0].set()


class MutexLock(Variant):
    def __init__(self, release: Callable[[], None]) -> None:
        self.release = weakref.finalize(self, release)

    def map(self, function: Callable[[Any], Any]) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise InvalidArgumentError("A mutex's lock cannot leave the mutex's worker.")


@kernel("MutexV2", outputs=["resource: resource"], stateful=True)
def mutex(*, container: str = "", shared_name: str = "", node: str, device: str) -> Handle:
    return Handle(*resources.locate(node, device, container, shared_name, False))


@kernel("MutexLock", inputs=["mutex: resource"], outputs=["mutex_lock: variant"], blocking=True)
def lock(handle: Handle, *, context: Context) -> MutexLock:
    found = resources.find_or_create(resources.checked(handle), context, Mutex, Mutex)
    with contextlib.ExitStack() as stack:
        turn = found.join()
        stack.callback(found.leave, turn)
        stack.enter_context(context.on_abort(lambda: found.leave(turn)))
        context.check()
        turn.wait()
        context.check()
        return MutexLock(stack.pop_all().close)


@kernel("ConsumeMutexLock", inputs=["mutex_lock: variant"], stateful=True)
def unlock(held: MutexLock) -> None:
    expect(held, MutexLock).release()
