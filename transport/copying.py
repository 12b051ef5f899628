"""Large copies, split over the cores."""

from __future__ import annotations

import os
import threading

import numpy as np

from zrt.framework.dtypes import Array

_LEAST_BYTES_A_THREAD = 4 << 20
_MOST_THREADS = 8  # More than this would only queue for the memory bus.


def copy_into(target: Array, source: Array) -> None:
    """Copy between arrays of one shape and dtype."""
    parts = min(source.nbytes // _LEAST_BYTES_A_THREAD, _MOST_THREADS)
    if parts > 1:
        parts = min(parts, len(os.sched_getaffinity(0)))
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
    # After Ctrl-C the threads' views keep the target's block from reuse until they finish.
    threads = [threading.Thread(target=np.copyto, args=pair, name="zrt-copy") for pair in others]
    for thread in threads:
        thread.start()
    np.copyto(*first)
    for thread in threads:
        thread.join()
