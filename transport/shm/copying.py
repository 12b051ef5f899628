"""Large copies, split over the cores."""

from __future__ import annotations

import queue

import numpy as np

from zrt.framework import interrupts
from zrt.framework.cpus import usable_cpus
from zrt.framework.dtypes import Array

_MIN_BYTES_A_THREAD = 4 << 20
_MAX_THREADS = 8  # More than this would only queue for the memory bus.


def copy_into(target: Array, source: Array) -> None:
    """Copy between arrays of one shape and dtype."""
    parts = min(source.nbytes // _MIN_BYTES_A_THREAD, _MAX_THREADS)
    if parts > 1:
        parts = min(parts, usable_cpus())
    if parts <= 1:
        np.copyto(target, source)
        return
    if source.flags.c_contiguous and target.flags.c_contiguous:
        target, source = target.reshape(-1), source.reshape(-1)
    axis = next(
        (axis for axis, length in enumerate(source.shape) if length >= 4 * parts),
        int(np.argmax(source.shape)),
    )
    first, *others = zip(
        np.array_split(target, parts, axis), np.array_split(source, parts, axis), strict=True
    )
    # If the caller is interrupted, the threads' views keep the target's block from reuse.
    outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
    for pair in others:
        interrupts.start_thread("zrt-copy", _copy_part, [*pair], outcomes)
    np.copyto(*first)
    for _ in others:
        if (error := outcomes.get()) is not None:
            raise error


def _copy_part(pair: list[Array], outcomes: queue.SimpleQueue[Exception | None]) -> None:
    try:
        np.copyto(pair.pop(0), pair.pop())  # No view is left here once the caller goes on.
    except Exception as error:
        outcomes.put(error)
    else:
        outcomes.put(None)
