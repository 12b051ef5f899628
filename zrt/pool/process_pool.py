"""`multiprocessing.Pool`'s interface, on an executor."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any, Self

from zrt.calls.packer import name_of
from zrt.pool import remote
from zrt.pool.executor import Executor, runtime_of
from zrt.pool.pool_results import AsyncResult, Callback, Calls, Feed, ImapIterator

_CHUNKS_FOR_EACH_PROCESS = 4


class Pool:
    """`multiprocessing.Pool`'s arguments and methods. `target` is the executor's."""

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: Any = None,
        *,
        target: str = "",
    ) -> None:
        if processes is not None and processes < 1:
            raise ValueError("Number of processes must be at least 1")
        if maxtasksperchild is not None and (
            not isinstance(maxtasksperchild, int) or maxtasksperchild <= 0
        ):
            raise ValueError("maxtasksperchild must be a positive int or None")
        options: Any = {"max_tasks_per_child": maxtasksperchild, "target": target}
        self._executor = Executor(processes, context, initializer, initargs, **options)
        self._runtime = runtime = runtime_of(self._executor)
        self._processes = len(runtime.places)  # programs read this of the standard pool
        self._calls = Calls(runtime)
        self._is_running = True
        self._feeds: dict[Feed, threading.Thread] = {}
        runtime.finishes_at_exit = False
        runtime.open()

    def apply(
        self, func: Callable[..., Any], args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}
    ) -> Any:
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Callable[..., Any],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult:
        self._check_running()
        task = self._calls.start(func, tuple(args), dict(kwds))
        return AsyncResult(self, self._calls, [task], callback, error_callback, is_map=False)

    def map(
        self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: int | None = None
    ) -> Any:
        return self.map_async(func, iterable, chunksize).get()

    def starmap(
        self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: int | None = None
    ) -> Any:
        return self.starmap_async(func, iterable, chunksize).get()

    def map_async(
        self,
        func: Callable[..., Any],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult:
        return self._map(remote.map_chunk, func, iterable, chunksize, callback, error_callback)

    def starmap_async(
        self,
        func: Callable[..., Any],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult:
        return self._map(remote.starmap_chunk, func, iterable, chunksize, callback, error_callback)

    def _map(
        self,
        run: Callable[..., Any],
        func: Callable[..., Any],
        iterable: Iterable[Any],
        chunksize: int | None,
        callback: Callback,
        error_callback: Callback,
    ) -> AsyncResult:
        self._check_running()
        items: Any = iterable if isinstance(iterable, Sized) else list(iterable)
        if chunksize is None:
            chunksize = max(-(-len(items) // (_CHUNKS_FOR_EACH_PROCESS * self._processes)), 1)
        start = self._calls.starter(functools.partial(run, func), f"{name_of(func)} (chunks)")
        chunks, tasks = _chunks_of(items, size := _checked(chunksize)), []
        if type(items) in (list, tuple, range):
            chunks = (items[at : at + size] for at in range(0, len(items), size))
        try:
            for chunk in chunks:
                tasks.append(start(chunk, None))
        except Exception as error:
            tasks.append(self._calls.failed(error))
        return AsyncResult(self, self._calls, tasks, callback, error_callback, is_map=True)

    def imap(
        self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: int = 1
    ) -> ImapIterator:
        """The input is read on a thread, a bounded way ahead of the results that were taken."""
        return self._imap(func, iterable, chunksize, ordered=True)

    def imap_unordered(
        self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: int = 1
    ) -> ImapIterator:
        return self._imap(func, iterable, chunksize, ordered=False)

    def _imap(
        self, func: Callable[..., Any], items: Iterable[Any], chunksize: int, *, ordered: bool
    ) -> ImapIterator:
        self._check_running()
        name = name_of(func)
        if is_chunked := _checked(chunksize) > 1:
            func, name = functools.partial(remote.map_chunk, func), f"{name} (chunks)"
            items = _chunks_of(items, chunksize)
        feed = Feed(self._calls, self._processes, ordered=ordered)
        work = feed, self._calls.starter(func, name), items
        # Its name is not one of zrt's, since it runs the user's code and a fork must know that.
        self._feeds[feed] = thread = threading.Thread(None, self._feed, "imap", work, daemon=True)
        thread.start()
        return ImapIterator(self, feed, is_chunked=is_chunked)

    def _feed(self, feed: Feed, start: Any, items: Iterable[Any]) -> None:
        try:
            feed.run(start, items)
        finally:
            del self._feeds[feed]
            self._end_when_done()

    def close(self) -> None:
        """Take no more work. The processes end once they have done what they were given."""
        self._is_running = False
        self._end_when_done()

    def _end_when_done(self) -> None:
        if not self._is_running and not self._feeds and not self._runtime.is_shut_down:
            self._executor.shutdown(wait=False)

    def terminate(self) -> None:
        """End the processes now. Results that are not there yet raise `CancelledError`."""
        self._is_running = False
        self._calls.is_terminated = True
        self._runtime.terminate()
        for feed in list(self._feeds):
            feed.lift_limit()

    def join(self) -> None:
        if self._is_running:
            raise ValueError("Pool is still running")
        if not self._calls.is_terminated:  # or a feed may wait for its input for ever
            feeds = dict(self._feeds)
            for feed in feeds:
                feed.lift_limit()
            for thread in feeds.values():
                thread.join()
        self._executor.shutdown()
        self._calls.finish_callbacks()

    def _check_running(self) -> None:
        if not self._is_running:
            raise ValueError("Pool not running")

    def __enter__(self) -> Self:
        self._check_running()
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()

    def __reduce__(self) -> Any:
        """A task takes along the globals that its class names, even those that it never uses."""
        return remote.AbsentPool, ()

    def __repr__(self) -> str:
        return f"<zrt.Pool: {self._processes} processes{'' if self._is_running else ', closed'}>"


def _checked(chunksize: int) -> int:
    if chunksize < 1:
        raise ValueError(f"Chunksize must be 1+, not {chunksize!r}")
    return chunksize


def _chunks_of(items: Iterable[Any], size: int) -> Iterable[Sequence[Any]]:
    rest = iter(items)
    while chunk := tuple(itertools.islice(rest, size)):
        yield chunk
