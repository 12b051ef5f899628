"""Keeping Python's cycle collector out of work on large graphs."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is many small objects with no cycles, which each collection would walk again.

    Where threads overlap, the first to have entered decides when collecting resumes.
    """
    was_enabled = gc.isenabled()
    try:
        if was_enabled:  # or this could undo another thread's resuming, for good
            gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
