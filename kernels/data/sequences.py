"""Transformations that choose, repeat and join elements, and call no function."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from zrt.framework import errors
from zrt.framework.dtypes import RESOURCE, Array
from zrt.framework.errors import InvalidArgumentError, OpError
from zrt.kernels.data.background import read_ahead
from zrt.kernels.data.dataset import (
    AUTOTUNE,
    INFINITE,
    INPUT,
    PAUSED,
    UNKNOWN,
    Dataset,
    Element,
    Run,
    Stream,
    as_dataset,
    pull,
)
from zrt.kernels.data.ops import pipeline_kernel
from zrt.kernels.indexing import length_in, scalar
from zrt.kernels.state.variants import filler

_COUNT = [INPUT, "count: int64"]
_AUTOTUNED_BUFFER = 4


@pipeline_kernel("OptionsDataset", "ModelDataset", "FinalizeDataset", inputs=[INPUT])
@pipeline_kernel("NonSerializableDataset", inputs=[INPUT])
@pipeline_kernel("MaxIntraOpParallelismDataset", inputs=[INPUT, "max_intra_op_parallelism: int64"])
@pipeline_kernel("PrivateThreadPoolDataset", inputs=[INPUT, "num_threads: int64"])
@pipeline_kernel("RewriteDataset", inputs=[INPUT, "rewrite_name: string"])
@pipeline_kernel("OptimizeDataset", inputs=[INPUT, "optimizations: string"])
@pipeline_kernel(
    "OptimizeDatasetV2",
    inputs=[
        INPUT,
        *(f"optimizations_{kind}: string" for kind in ("enabled", "disabled", "default")),
    ],
)
def with_options(dataset: Dataset, *_settings: Array) -> Dataset:
    """These tune TensorFlow's own runtime, and change no element."""
    return as_dataset(dataset)


@pipeline_kernel("DummyMemoryCache", "DummySeedGenerator", outputs=["handle: resource"])
def dummy_resource() -> Any:
    """A dataset holds its own cache and its own seeds."""
    return filler((), RESOURCE)


@pipeline_kernel("PrefetchDataset", inputs=[INPUT, "buffer_size: int64"])
def prefetch(dataset: Dataset, buffer_size: Array) -> Dataset:
    source, size = as_dataset(dataset), length_in(buffer_size, "buffer_size", least=AUTOTUNE)
    if not size:
        return source
    capacity = _AUTOTUNED_BUFFER if size == AUTOTUNE else size
    return Dataset(lambda run: read_ahead(run, source.stream(run), capacity), source.cardinality)


@pipeline_kernel("RepeatDataset", inputs=_COUNT)
def repeat(dataset: Dataset, count: Array) -> Dataset:
    source, times = as_dataset(dataset), scalar(count, "count")

    def stream(run: Run) -> Stream:
        for _ in itertools.count() if times < 0 else range(times):
            is_empty = True
            for item in source.stream(run):
                is_empty = is_empty and item is PAUSED
                yield item
            if is_empty and times < 0:
                return
            while run.paused:  # an empty input never says so
                yield PAUSED

    if times == 0 or source.cardinality == 0:
        return Dataset(stream, 0)
    if times < 0:
        return Dataset(stream, INFINITE)
    return Dataset(stream, source.cardinality * (times if source.cardinality > 0 else 1))


@pipeline_kernel("TakeDataset", inputs=_COUNT)
def take(dataset: Dataset, count: Array) -> Dataset:
    source, wanted = as_dataset(dataset), scalar(count, "count")

    def stream(run: Run) -> Stream:
        left, items = wanted, source.stream(run)
        while left and (item := next(items, None)) is not None:
            left -= not isinstance(item, OpError)
            yield item

    if wanted < 0:
        return source
    known = source.cardinality
    return Dataset(stream, wanted if known == INFINITE else min(known, wanted))


def _by_index(source: Dataset, is_kept: Callable[[int], bool], cardinality: int) -> Dataset:
    def stream(run: Run) -> Stream:
        indices = itertools.count()
        for item in source.stream(run):
            if isinstance(item, OpError) or is_kept(next(indices)):
                yield item

    return Dataset(stream, source.cardinality if source.cardinality < 0 else cardinality)


@pipeline_kernel("SkipDataset", inputs=_COUNT)
def skip(dataset: Dataset, count: Array) -> Dataset:
    source, first = as_dataset(dataset), scalar(count, "count")
    if first < 0:
        return Dataset(lambda run: iter(()), min(source.cardinality, 0))
    return _by_index(source, lambda index: index >= first, max(source.cardinality - first, 0))


@pipeline_kernel("ShardDataset", inputs=[INPUT, "num_shards: int64", "index: int64"])
def shard(dataset: Dataset, num_shards: Array, index: Array) -> Dataset:
    source = as_dataset(dataset)
    shards, own = length_in(num_shards, "num_shards", least=1), length_in(index, "index")
    if own >= shards:
        raise InvalidArgumentError(f"index is {own}, but there are only {shards} shards.")
    count = len(range(own, source.cardinality, shards))
    return _by_index(source, lambda position: position % shards == own, count)


@pipeline_kernel("ConcatenateDataset", inputs=[INPUT, "another_dataset: variant"])
def concatenate(first: Dataset, second: Dataset) -> Dataset:
    parts = as_dataset(first), as_dataset(second)

    def stream(run: Run) -> Stream:
        for part in parts:
            yield from part.stream(run)

    counts = [part.cardinality for part in parts]
    return Dataset(
        stream, INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)
    )


@pipeline_kernel("ZipDataset", inputs=["input_datasets: N * variant"])
def zip_datasets(datasets: Sequence[Dataset]) -> Dataset:
    sources = list(map(as_dataset, datasets))

    def stream(run: Run) -> Stream:
        streams = [source.stream(run) for source in sources]
        while streams:
            element: Element = ()
            failure = None
            for items in streams:  # after an error too, so that they stay in step
                item = yield from pull(items)
                if item is None:
                    if failure is not None:
                        yield failure
                    return
                if isinstance(item, OpError):
                    failure = failure or item
                else:
                    element += item
            yield failure or element

    finite = [source.cardinality for source in sources if source.cardinality != INFINITE]
    return Dataset(stream, min(finite, default=INFINITE))


@pipeline_kernel("UniqueDataset", inputs=[INPUT])
def unique(dataset: Dataset) -> Dataset:
    source = as_dataset(dataset)

    def stream(run: Run) -> Stream:
        seen: set[Any] = set()
        for item in source.stream(run):
            if isinstance(item, OpError):
                yield item
            elif (key := (item[0].shape, *item[0].ravel().tolist())) not in seen:
                seen.add(key)
                yield item

    return Dataset(stream)


@pipeline_kernel("IgnoreErrorsDataset", inputs=[INPUT])
def ignore_errors(dataset: Dataset, *, log_warning: bool = False) -> Dataset:
    source = as_dataset(dataset)

    def stream(run: Run) -> Stream:
        for item in source.stream(run):
            if item is PAUSED or not isinstance(item, OpError):
                yield item
            elif log_warning:
                import logging

                logging.getLogger(__name__).warning("Ignored an error: %s", item.message)

    return Dataset(stream)


@pipeline_kernel("AssertCardinalityDataset", inputs=[INPUT, "cardinality: int64"])
def assert_cardinality(dataset: Dataset, cardinality: Array) -> Dataset:
    source, expected = as_dataset(dataset), scalar(cardinality, "cardinality")
    claim = f"The dataset should have {'endless' if expected == INFINITE else expected} elements"

    def stream(run: Run) -> Stream:
        count = 0
        for item in source.stream(run):
            count += not isinstance(item, OpError)
            if count > expected != INFINITE:
                raise errors.FailedPreconditionError(f"{claim}, but has more.")
            yield item
        if count != expected:
            yield errors.FailedPreconditionError(f"{claim}, but has {count}.")

    return Dataset(stream, expected)


@pipeline_kernel(
    "DirectedInterleaveDataset",
    inputs=["selector_input_dataset: variant", "data_input_datasets: N * variant"],
)
def choose_from_datasets(
    selector: Dataset, datasets: Sequence[Dataset], *, stop_on_empty_dataset: bool = False
) -> Dataset:
    choices, sources = as_dataset(selector), list(map(as_dataset, datasets))

    def stream(run: Run) -> Stream:
        unfinished = {index: source.stream(run) for index, source in enumerate(sources)}
        for choice in choices.stream(run):
            if isinstance(choice, OpError):
                yield choice
            elif not 0 <= (index := int(choice[0])) < len(sources):
                yield InvalidArgumentError(f"The choice {index} is not in [0, {len(sources)}).")
            elif index in unfinished:
                if (item := (yield from pull(unfinished[index]))) is not None:
                    yield item
                    continue
                del unfinished[index]
                if stop_on_empty_dataset or not unfinished:
                    return

    is_endless = any(source.cardinality == INFINITE for source in sources)
    return Dataset(stream, INFINITE if is_endless else UNKNOWN)
