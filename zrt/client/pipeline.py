"""`map`: several steps at once, with the results in the order of the items."""

from __future__ import annotations

import collections
import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future
from typing import Any

from zrt.calls import futures
from zrt.framework.errors import OpError
from zrt.values import exceptions

_GUESS_SECONDS = 0.2  # for how long a source takes, until it has been asked twice
_FAST_SOURCE_SECONDS = 0.001


def run_pipeline(
    start: Callable[[Any], Future[Any]],
    items: Iterable[Any],
    in_flight: int,
    *,
    progress: bool = False,
    return_exceptions: bool = False,
) -> Iterator[Any]:
    results = _results(start, iter(items), isinstance(items, Sized), in_flight, return_exceptions)
    if not progress:
        return results
    from tqdm.auto import tqdm

    return iter(tqdm(results, total=len(items) if isinstance(items, Sized) else None))


def _results(
    start: Callable[[Any], Future[Any]],
    items: Iterator[Any],
    is_at_hand: bool,
    in_flight: int,
    return_exceptions: bool,
) -> Iterator[Any]:
    """The items are read on this thread, so no result can be yielded while the source is asked.

    Before asking a slow source, it therefore waits for a result that is expected much sooner.
    """
    started: collections.deque[Future[Any]] = collections.deque()
    numbers = itertools.count()
    source_seconds = 0.0 if is_at_hand else _GUESS_SECONDS
    step_seconds = [0.0]

    def take_first() -> Any:
        number, error = next(numbers), started[0].exception()
        if error is None:
            return started.popleft().result()
        started.popleft()
        if isinstance(error, OpError):
            error = exceptions.prefixed(error, f"Item {number} of the map: ")
        if return_exceptions:
            return error
        try:
            raise error
        finally:
            del error  # or its traceback would form a cycle with this frame

    def is_worth_waiting() -> bool:
        if source_seconds > _FAST_SOURCE_SECONDS and step_seconds[0] < source_seconds / 2:
            with contextlib.suppress(TimeoutError):
                started[0].exception(source_seconds / 2)
        return started[0].done()

    def note_time(began: float) -> Callable[[Future[Any]], None]:
        return lambda _: step_seconds.__setitem__(0, time.monotonic() - began)

    try:
        for count in itertools.count():
            asked = time.monotonic()
            try:
                item = next(items)
            except StopIteration:
                break
            except Exception:  # it belongs after the results of the earlier items
                while started:
                    yield take_first()
                raise
            now = time.monotonic()
            source_seconds = max(now - asked, 0 if count else source_seconds)
            try:
                started.append(start(item))
            except Exception as error:
                started.append(futures.failed(error))
                if not return_exceptions:
                    break
            del item
            if source_seconds > _FAST_SOURCE_SECONDS:
                started[-1].add_done_callback(note_time(now))
            while started and (len(started) >= in_flight or is_worth_waiting()):
                yield take_first()
        while started:
            yield take_first()
    finally:
        for future in reversed(started):  # the last first, or each would start in its turn
            future.cancel()
