"""Transformations that call one of the graph's functions."""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any

import numpy as np

from zrt.framework import errors
from zrt.framework.dtypes import BOOL, Array
from zrt.framework.errors import InvalidArgumentError, OpError
from zrt.kernels import parallel
from zrt.kernels.context import Context
from zrt.kernels.data.background import Cost, read_ahead
from zrt.kernels.data.batching import batch
from zrt.kernels.data.dataset import (
    AUTOTUNE,
    CAPTURED,
    INPUT,
    PAUSED,
    UNKNOWN,
    Dataset,
    Element,
    Item,
    Run,
    Stream,
    as_dataset,
    bound,
    kept,
    of_items,
)
from zrt.kernels.data.ops import Function, pipeline_kernel
from zrt.kernels.indexing import length_in, scalar

_CALLS = "num_parallel_calls: int64"
_CYCLE = [INPUT, CAPTURED, "cycle_length: int64", "block_length: int64"]
_BUFFERS = ["buffer_output_elements: int64", "prefetch_input_elements: int64"]
_MAX_THREADS_PER_CORE = 4
_BUFFERED_PER_THREAD = 4
_MIN_INTERLEAVE_BUFFER = 16


def _calls(num_parallel_calls: Array) -> int:
    if scalar(num_parallel_calls, "num_parallel_calls") == AUTOTUNE:
        return AUTOTUNE
    return length_in(num_parallel_calls, "num_parallel_calls", least=1)


def applied(source: Dataset, function: Function, calls: Array | None = None) -> Dataset:
    """`function` of each element, on the reader's thread or, given `calls`, on several others."""

    def stream(run: Run) -> Stream:
        for item in source.stream(run):
            yield item if isinstance(item, OpError) else (yield from run.call(function, item))

    if calls is None:
        return Dataset(stream, source.cardinality)
    cores, asked = parallel.threads(), _calls(calls)
    threads = cores if asked == AUTOTUNE else min(asked, _MAX_THREADS_PER_CORE * cores)
    capacity = _BUFFERED_PER_THREAD * threads
    cost = Cost()
    timed = cost.timed(function)
    return Dataset(
        lambda run: read_ahead(run, source.stream(run), capacity, timed, threads, cost),
        source.cardinality,
    )


def _until_out_of_range(source: Dataset, preserve_cardinality: bool) -> Dataset:
    """In TensorFlow 1, a function ends its dataset by failing so. Later, it may not."""

    def stream(run: Run) -> Stream:
        for item in source.stream(run):
            if isinstance(item, errors.OutOfRangeError):
                if not preserve_cardinality:
                    return
                item = InvalidArgumentError(item.message, item.node)
            yield item

    return Dataset(stream, source.cardinality if preserve_cardinality else UNKNOWN)


@pipeline_kernel("ParallelMapDatasetV2", inputs=[INPUT, CAPTURED, _CALLS])
@pipeline_kernel("ParallelMapDataset", inputs=[INPUT, CAPTURED, "num_parallel_calls: int32"])
@pipeline_kernel("MapDataset", inputs=[INPUT, CAPTURED])
def map_dataset(
    dataset: Dataset,
    captured: Sequence[Any],
    calls: Array | None = None,
    *,
    f: Function,
    preserve_cardinality: bool = False,
    context: Context,
) -> Dataset:
    mapped = applied(as_dataset(dataset), bound(f, captured, context), calls)
    return _until_out_of_range(mapped, preserve_cardinality)


@pipeline_kernel(
    "MapAndBatchDataset",
    inputs=[INPUT, CAPTURED, "batch_size: int64", _CALLS, "drop_remainder: bool"],
)
def map_and_batch(
    dataset: Dataset,
    captured: Sequence[Any],
    batch_size: Array,
    calls: Array,
    drop_remainder: Array,
    *,
    f: Function,
    preserve_cardinality: bool = False,
    context: Context,
) -> Dataset:
    mapped = map_dataset(
        dataset, captured, calls, f=f, preserve_cardinality=preserve_cardinality, context=context
    )
    return batch(mapped, batch_size, drop_remainder)


def _judged(dataset: Dataset, predicate: Function, calls: Array | None, stops: bool) -> Dataset:
    """The elements that pass. If it `stops`, only those before the first that does not."""

    def judge(context: Context, element: Sequence[Any]) -> Element:
        verdict = predicate(context, element)
        if [(value.dtype, value.shape) for value in verdict] != [(BOOL, ())]:
            raise InvalidArgumentError("The predicate must give one bool scalar.")
        return (verdict[0], *element)

    source = applied(as_dataset(dataset), judge, calls)

    def stream(run: Run) -> Stream:
        for item in source.stream(run):
            if isinstance(item, OpError):
                yield item
            elif item[0]:
                yield item[1:]
            elif stops:
                return

    return Dataset(stream)


@pipeline_kernel("ParallelFilterDataset", inputs=[INPUT, CAPTURED, _CALLS])
@pipeline_kernel("FilterDataset", inputs=[INPUT, CAPTURED])
def filter_dataset(
    dataset: Dataset,
    captured: Sequence[Any],
    calls: Array | None = None,
    *,
    predicate: Function,
    context: Context,
) -> Dataset:
    return _judged(dataset, bound(predicate, captured, context), calls, stops=False)


@pipeline_kernel("TakeWhileDataset", inputs=[INPUT, CAPTURED])
def take_while(
    dataset: Dataset, captured: Sequence[Any], *, predicate: Function, context: Context
) -> Dataset:
    return _judged(dataset, bound(predicate, captured, context), None, stops=True)


@pipeline_kernel("ScanDataset", inputs=[INPUT, "initial_state: list(Tstate)", CAPTURED])
def scan(
    dataset: Dataset,
    initial_state: Sequence[Any],
    captured: Sequence[Any],
    *,
    f: Function,
    preserve_cardinality: bool = False,
    context: Context,
) -> Dataset:
    source, function = as_dataset(dataset), bound(f, captured, context)
    initial = kept(initial_state, context)

    def stream(run: Run) -> Stream:
        state = initial
        for item in source.stream(run):
            if not isinstance(item, OpError):
                item = yield from run.call(function, (*state, *item))
            if not isinstance(item, OpError):
                state, item = item[: len(state)], item[len(state) :]
            yield item

    return _until_out_of_range(Dataset(stream, source.cardinality), preserve_cardinality)


def _flattened(run: Run, made: Item) -> Stream:
    """The stream of the dataset that a function gave, or its error."""
    return iter([made]) if isinstance(made, OpError) else as_dataset(made[0]).stream(run)


@pipeline_kernel("FlatMapDataset", inputs=[INPUT, CAPTURED])
def flat_map(
    dataset: Dataset, captured: Sequence[Any], *, f: Function, context: Context
) -> Dataset:
    source = applied(as_dataset(dataset), bound(f, captured, context))

    def stream(run: Run) -> Stream:
        for made in source.stream(run):
            yield from _flattened(run, made)

    return Dataset(stream)


def _interleaved(source: Dataset, cycle: int, block: int, reads_ahead: bool) -> Dataset:
    """`source` gives datasets. `cycle` of them take turns, each with `block` elements."""
    cost = Cost()

    def opened(run: Run, inputs: Stream) -> Generator[Item, None, Stream | None]:
        while isinstance(made := next(inputs, None), OpError):
            yield made
        if made is None:
            return None
        inner = _flattened(run, made)
        if not reads_ahead:
            return inner
        timed = iter(cost.timed(partial(next, inner, None)), None)
        return read_ahead(run, timed, max(2 * block, _MIN_INTERLEAVE_BUFFER), cost=cost)

    def turn(inner: Stream) -> Generator[Item, None, Stream | None]:
        left = block
        while left:
            if (item := next(inner, None)) is None:
                return None
            left -= item is not PAUSED and (reads_ahead or not isinstance(item, OpError))
            yield item
        return inner

    def stream(run: Run) -> Stream:
        inputs = source.stream(run)
        places: list[Stream | None] = []
        while len(places) < cycle and (inner := (yield from opened(run, inputs))) is not None:
            places.append((yield from turn(inner)))
        while places:
            remaining = []
            for place in places:
                if (inner := place or (yield from opened(run, inputs))) is not None:
                    remaining.append((yield from turn(inner)))
            places = remaining

    return Dataset(stream)


def _cycle_and_block(
    cycle_length: Array, block_length: Array, calls: int | None
) -> tuple[int, int]:
    """A cycle that is left open depends on the cores, by TensorFlow's rule."""
    block = length_in(block_length, "block_length", least=1)
    if scalar(cycle_length, "cycle_length") != AUTOTUNE:
        return length_in(cycle_length, "cycle_length", least=1), block
    cores = len(os.sched_getaffinity(0))
    return -(-cores // 3) if calls == AUTOTUNE else min(calls or cores, cores), block


@pipeline_kernel("InterleaveDataset", inputs=_CYCLE)
def interleave(
    dataset: Dataset,
    captured: Sequence[Any],
    cycle_length: Array,
    block_length: Array,
    *,
    f: Function,
    context: Context,
) -> Dataset:
    source = applied(as_dataset(dataset), bound(f, captured, context))
    return _interleaved(source, *_cycle_and_block(cycle_length, block_length, None), False)


@pipeline_kernel("ParallelInterleaveDatasetV4", inputs=[*_CYCLE, *_BUFFERS, _CALLS])
@pipeline_kernel(
    "ParallelInterleaveDatasetV2", "ParallelInterleaveDatasetV3", inputs=[*_CYCLE, _CALLS]
)
@pipeline_kernel("LegacyParallelInterleaveDatasetV2", inputs=[*_CYCLE, *_BUFFERS])
@pipeline_kernel("ParallelInterleaveDataset", inputs=[*_CYCLE, "sloppy: bool", *_BUFFERS])
def parallel_interleave(
    dataset: Dataset,
    captured: Sequence[Any],
    cycle_length: Array,
    block_length: Array,
    *settings: Array,
    f: Function,
    context: Context,
) -> Dataset:
    """Only the ops whose last input is `num_parallel_calls` may leave the cycle open."""
    source = applied(as_dataset(dataset), bound(f, captured, context))
    lengths = _cycle_and_block(cycle_length, block_length, int(settings[-1]))
    return _interleaved(source, *lengths, True)


@pipeline_kernel(
    "GroupByWindowDataset",
    inputs=[
        INPUT,
        *(
            f"{name}_func_other_arguments: list(T{name}_func_other_arguments)"
            for name in ("key", "reduce", "window_size")
        ),
    ],
)
def group_by_window(
    dataset: Dataset,
    key_captured: Sequence[Any],
    reduce_captured: Sequence[Any],
    size_captured: Sequence[Any],
    *,
    key_func: Function,
    reduce_func: Function,
    window_size_func: Function,
    context: Context,
) -> Dataset:
    key_of = bound(key_func, key_captured, context)
    size_of = bound(window_size_func, size_captured, context)
    reduce = bound(reduce_func, reduce_captured, context)

    def label(context: Context, element: Sequence[Any]) -> Element:
        (key,) = key_of(context, element)
        size = length_in(size_of(context, [key])[0], "The window size", least=1)
        return (scalar(key, "The key"), size, *element)

    source = applied(as_dataset(dataset), label)

    def reduced(run: Run, key: int, group: list[Item]) -> Stream:
        yield from _flattened(run, (yield from run.call(reduce, (np.int64(key), of_items(group)))))

    def stream(run: Run) -> Stream:
        groups: dict[int, list[Item]] = {}
        for item in source.stream(run):
            if isinstance(item, OpError):
                yield item
                continue
            key, size = item[:2]
            groups.setdefault(key, []).append(item[2:])
            if len(groups[key]) >= size:
                yield from reduced(run, key, groups.pop(key))
        for key in sorted(groups):
            yield from reduced(run, key, groups.pop(key))

    return Dataset(stream)
