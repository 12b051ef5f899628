"""Shuffled and random datasets. With a seed, they draw what TensorFlow draws."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import OpError
from zrt.kernels.context import Context
from zrt.kernels.data.dataset import (
    INFINITE,
    INPUT,
    UNKNOWN,
    Dataset,
    Element,
    Run,
    Stream,
    as_dataset,
)
from zrt.kernels.data.ops import pipeline_kernel
from zrt.kernels.data.sequences import repeat
from zrt.kernels.indexing import length_in, scalar
from zrt.kernels.state.philox import Philox
from zrt.kernels.state.resources import Handle

_SEEDS = ["seed: int64", "seed2: int64"]
_SHUFFLE = [INPUT, "buffer_size: int64", *_SEEDS]
_GENERATOR = "seed_generator: resource"


def _passes(seed: Array, seed2: Array, differ: bool) -> Callable[[], Iterator[int]]:
    """Gives the random words of each pass over a dataset. Passes that `differ` draw their seeds."""
    origin = Philox.seeded(scalar(seed, "seed"), scalar(seed2, "seed2"))
    seeds, lock = origin.words(), threading.Lock()

    def next_pass() -> Iterator[int]:
        with lock:
            return Philox.seeded(next(seeds), next(seeds)).words()

    return next_pass if differ else origin.words


# These kernels take `context` so that twin nodes, which have their own seeds, are not merged.
@pipeline_kernel("ShuffleDatasetV3", inputs=[*_SHUFFLE, _GENERATOR])
@pipeline_kernel("ShuffleDataset", inputs=_SHUFFLE)
def shuffle(
    dataset: Dataset,
    buffer_size: Array,
    seed: Array,
    seed2: Array,
    _generator: Handle | None = None,
    *,
    reshuffle_each_iteration: bool = True,
    context: Context,
) -> Dataset:
    source = as_dataset(dataset)
    is_whole = scalar(buffer_size, "buffer_size") == UNKNOWN
    size = None if is_whole else length_in(buffer_size, "buffer_size", least=1)
    next_pass = _passes(seed, seed2, reshuffle_each_iteration)

    def shuffled(items: Stream, words: Iterator[int]) -> Stream:
        # The buffer is a queue: the drawn element's place goes to the oldest one.
        buffer: dict[int, Element] = {}
        oldest = 0

        def draw() -> Element:
            nonlocal oldest
            place = oldest + next(words) % len(buffer)
            element, buffer[place] = buffer[place], buffer[oldest]
            del buffer[oldest]
            oldest += 1
            return element

        for item in items:
            if isinstance(item, OpError):
                yield item
                continue
            buffer[oldest + len(buffer)] = item
            if len(buffer) == size:
                yield draw()
        while buffer:
            yield draw()

    return Dataset(lambda run: shuffled(source.stream(run), next_pass()), source.cardinality)


@pipeline_kernel("ShuffleAndRepeatDatasetV2", inputs=[*_SHUFFLE, "count: int64", _GENERATOR])
@pipeline_kernel("ShuffleAndRepeatDataset", inputs=[*_SHUFFLE, "count: int64"])
def shuffle_and_repeat(
    dataset: Dataset,
    buffer_size: Array,
    seed: Array,
    seed2: Array,
    count: Array,
    _generator: Handle | None = None,
    *,
    reshuffle_each_iteration: bool = True,
    context: Context,
) -> Dataset:
    shuffled = shuffle(
        dataset,
        buffer_size,
        seed,
        seed2,
        reshuffle_each_iteration=reshuffle_each_iteration,
        context=context,
    )
    return repeat(shuffled, count)


@pipeline_kernel("RandomDatasetV2", inputs=[*_SEEDS, _GENERATOR])
@pipeline_kernel("RandomDataset", inputs=_SEEDS)
def random_dataset(
    seed: Array,
    seed2: Array,
    _generator: Handle | None = None,
    *,
    rerandomize_each_iteration: bool = False,
    context: Context,
) -> Dataset:
    next_pass = _passes(seed, seed2, rerandomize_each_iteration)

    def stream(run: Run) -> Stream:
        return run.source((np.int64(word),) for word in next_pass())

    return Dataset(stream, INFINITE)
