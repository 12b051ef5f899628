"""The streams of stateful random ops. Each node has its own, which ends with the session."""

from __future__ import annotations

import threading

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import FailedPreconditionError
from zrt.kernels.context import Context
from zrt.kernels.state.distributions import Source
from zrt.kernels.state.philox import WORDS_PER_BLOCK, Philox
from zrt.kernels.state.resources import stream_key


class Stream:
    def __init__(self, seed: int, seed2: int) -> None:
        self._lock = threading.Lock()
        self._next = Philox.seeded(seed, seed2)

    def reserve(self, blocks: int) -> Philox:
        """The start of a run of blocks that no other call gets."""
        with self._lock:
            start, self._next = self._next, self._next.skipped(blocks)
        return start


class _Unseeded:
    """Words that need not repeat, from a generator that numpy runs faster than Philox."""

    def __init__(self) -> None:
        self._bits = np.random.SFC64()

    def blocks(self, offsets: Array) -> Array:
        words = self._bits.random_raw(2 * len(offsets)).view(np.uint32)
        return words.reshape(-1, WORDS_PER_BLOCK)


def stream_of(seed: int, seed2: int, node: str, context: Context) -> Stream:
    scope, key = context.scope, stream_key(node, seed, seed2)
    store = scope.session if scope.streams is None else scope.streams
    if (reason := store.lost.get(key)) is not None:
        raise FailedPreconditionError(
            f"Its random stream was lost with its worker: {reason.rstrip('.')}. "
            "To start the stream again, open a new session or call Session.reset."
        )
    return store.get_or_create(key, lambda: Stream(seed, seed2))


def reserve(blocks: int, seed: int, seed2: int, node: str, context: Context) -> Source:
    if seed or seed2:
        return stream_of(seed, seed2, node, context).reserve(blocks)
    return context.scope.session.get_or_create(stream_key("", 0, 0), _Unseeded)
