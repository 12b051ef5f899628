"""Generators and coroutines that tasks give."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Coroutine, Iterator
from typing import Any


class Loop:
    """One event loop for all of a process's coroutines, so that an actor's state can rely on it."""

    def __init__(self) -> None:
        self._runner: Any = None

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        if self._runner is None:
            import asyncio

            self._runner = asyncio.new_event_loop()
        return self._runner.run_until_complete(coroutine)

    def is_running(self) -> bool:
        """This one, or one that user code has started on this thread."""
        try:
            return "asyncio" in sys.modules and bool(sys.modules["asyncio"].get_running_loop())
        except RuntimeError:
            return False


class Generator:
    """Any iterable, asynchronous or not."""

    def __init__(self, iterable: Any, loop: Loop) -> None:
        self.made = 0
        self._loop = loop
        self._is_async = hasattr(iterable, "__aiter__") and not hasattr(iterable, "__iter__")
        self._items: Any = aiter(iterable) if self._is_async else iter(iterable)

    def next(self) -> list[Any]:
        """A list of the next item, which is empty at the end."""
        if self._is_async:
            return self._loop.run(_awaited(self._next_async()))  # type: ignore[no-any-return]
        items: Iterator[Any] = self._items
        for item in items:
            return [item]
        return []

    async def _next_async(self) -> list[Any]:
        try:
            return [await anext(self._items)]
        except StopAsyncIteration:
            return []

    def close(self) -> None:
        if self._is_async and hasattr(self._items, "aclose"):
            self._loop.run(_awaited(self._items.aclose()))
        elif hasattr(self._items, "close"):
            self._items.close()


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
