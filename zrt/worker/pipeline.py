"""The order of a `map`'s steps on one worker: a function with state sees the items in turn."""

from __future__ import annotations

import threading
from collections.abc import Hashable

from zrt.kernels.context import Context


class Pipeline:
    """Steps are numbered from 0, and may arrive in any order.

    None waits for a later one. If one never arrives, the client aborts those that follow it.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._oldest = 0  # every earlier step has ended
        self._ended: set[int] = set()
        self._passed: dict[int, set[Hashable]] = {}  # the nodes that each step is done with

    def wait_for_turn(self, index: int, node: Hashable, context: Context) -> None:
        """Wait until no earlier step can still run the node."""

        def is_next() -> bool:
            return context.aborted or all(
                earlier in self._ended or node in self._passed.get(earlier, ())
                for earlier in range(self._oldest, index)
            )

        with context.on_abort(self._wake), self._changed:
            self._changed.wait_for(is_next)
        context.check()

    def mark_passed(self, index: int, node: Hashable) -> None:
        with self._changed:
            self._passed.setdefault(index, set()).add(node)
            self._changed.notify_all()

    def mark_ended(self, index: int) -> None:
        with self._changed:
            self._ended.add(index)
            while self._oldest in self._ended:
                self._ended.remove(self._oldest)
                self._passed.pop(self._oldest, None)
                self._oldest += 1
            self._changed.notify_all()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
