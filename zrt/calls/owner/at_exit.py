"""Ending the executors that are still open when the program does."""

from __future__ import annotations

import functools
import sys
from typing import Any

from zrt.calls import internals
from zrt.calls.owner import base


@functools.cache
def register() -> None:
    """Pending work is finished while threads can still be started; closing comes after that."""
    internals.before_threads_end(_finish_all)
    internals.at_exit(_close_all)


def _open_runtimes() -> list[Any]:
    return [owner for owner in list(base.owners.values()) if not owner.is_guest]


def _finish_all() -> None:
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for runtime in _open_runtimes():
        try:
            if was_interrupted:
                runtime.terminate()
            elif runtime.finishes_at_exit:
                runtime.finish_work()
        except KeyboardInterrupt:
            was_interrupted = True
            runtime.terminate()


def _close_all() -> None:
    for runtime in _open_runtimes():
        if runtime.finishes_at_exit:
            runtime.shutdown(wait=True, cancel=False)
        else:
            runtime.terminate()
