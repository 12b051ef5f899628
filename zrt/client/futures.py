"""A step as a `concurrent.futures.Future`."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from typing import Any

from zrt.client.run import Run
from zrt.framework.errors import CancelledError, OpError

# Users' callbacks run here, where a slow one cannot hold up reports and deadlines.
_finishers = {os.getpid(): ThreadPoolExecutor(1, "zrt-future")}


def submit(run: Run, finish: Callable[[Run], Any], owner: object) -> Future[Any]:
    """Start a run. The future stays pending until the end, so that `cancel()` can stop the step."""
    future: Future[Any] = Future()
    if os.getpid() not in _finishers:
        _finishers[os.getpid()] = ThreadPoolExecutor(1, "zrt-future")
    finisher = _finishers[os.getpid()]

    def resolve(owner: object) -> None:
        """`owner` is only held, so that the session outlives the step."""
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(finish(run))
        except OpError as error:
            future.set_exception(error.with_traceback(None))
        except InvalidStateError:
            pass
        except Exception as error:
            future.set_exception(error)

    def on_end() -> None:
        try:
            finisher.submit(resolve, owner)
        except RuntimeError:  # the interpreter is shutting down
            resolve(owner)

    running = weakref.ref(run)

    def stop_if_cancelled(done: Future[Any]) -> None:
        if done.cancelled() and (live := running()) is not None:
            live.abandon(CancelledError("The run was cancelled."))

    future.add_done_callback(stop_if_cancelled)
    run.start(on_end)
    return future
