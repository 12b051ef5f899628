"""Transformations that gather elements into batches and windows, and take batches apart."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import DataLossError, InvalidArgumentError, OpError
from zrt.kernels.data.dataset import (
    INPUT,
    PAUSED,
    Dataset,
    Element,
    Item,
    Run,
    Stream,
    as_dataset,
    detached,
    of_items,
    pull,
)
from zrt.kernels.data.ops import pipeline_kernel
from zrt.kernels.data.sources import length_of, slices_of
from zrt.kernels.indexing import length_in, scalar, vector
from zrt.kernels.state import elements

_BATCH = [INPUT, "batch_size: int64"]
_PADDED = [*_BATCH, "padded_shapes: N * int64", "padding_values: list(Toutput_types)"]
_DROP = "drop_remainder: bool"

# Makes a batch of the component with this index.
_Join: TypeAlias = Callable[[int, Sequence[Any]], Any]


def _batches(
    source: Dataset, sizes: list[int], drops: bool, join: _Join
) -> Callable[[Run], Stream]:
    """The batches have these sizes in turn."""

    def joined(group: list[Element]) -> Item:
        try:
            return tuple(itertools.starmap(join, enumerate(zip(*group, strict=True))))
        except OpError as error:
            return detached(error)
        finally:
            group.clear()

    def stream(run: Run) -> Stream:
        group: list[Element] = []
        turns = itertools.cycle(sizes)
        size = next(turns)
        for item in source.stream(run):
            if isinstance(item, OpError):
                if item is not PAUSED:  # as in TensorFlow, the error stands for the whole batch
                    group.clear()
                yield item
                continue
            group.append(item)
            if len(group) == size:
                yield joined(group)
                size = next(turns)
        if group and not drops:
            yield joined(group)

    return stream


def _batched(dataset: Dataset, batch_size: Array, drop: Array | None, join: _Join) -> Dataset:
    source, size = as_dataset(dataset), length_in(batch_size, "batch_size", least=1)
    drops = drop is not None and scalar(drop, "drop_remainder")
    stream, count = _batches(source, [size], drops, join), source.cardinality
    return Dataset(stream, count if count < 0 else (count + (size - 1) * (not drops)) // size)


def _stack(component: int, values: Sequence[Any]) -> Any:
    first = values[0]
    for index, value in enumerate(values):
        if value.shape != first.shape:
            raise InvalidArgumentError(
                f"Cannot batch tensors with different shapes in component {component}: element 0 "
                f"has shape {list(first.shape)}, and element {index} has {list(value.shape)}. "
                "Resize them, or use padded_batch."
            )
    return elements.stacked(len(values), list(enumerate(values)), first.shape, first.dtype)


@pipeline_kernel("BatchDatasetV2", inputs=[*_BATCH, _DROP])
@pipeline_kernel("BatchDataset", inputs=_BATCH)
def batch(dataset: Dataset, batch_size: Array, drop_remainder: Array | None = None) -> Dataset:
    return _batched(dataset, batch_size, drop_remainder, _stack)


@pipeline_kernel("ParallelBatchDataset", inputs=[*_BATCH, "num_parallel_calls: int64", _DROP])
def parallel_batch(dataset: Dataset, batch_size: Array, _calls: Array, drop: Array) -> Dataset:
    return batch(dataset, batch_size, drop)


@pipeline_kernel("PaddedBatchDatasetV2", inputs=[*_PADDED, _DROP])
@pipeline_kernel("PaddedBatchDataset", inputs=_PADDED)
def padded_batch(
    dataset: Dataset,
    batch_size: Array,
    padded_shapes: Sequence[Array],
    padding_values: Sequence[Array],
    drop_remainder: Array | None = None,
) -> Dataset:
    shapes = [vector(shape, "A padded shape") for shape in padded_shapes]
    fills = [scalar(value, "A padding value") for value in padding_values]
    if len(shapes) != len(fills):
        raise InvalidArgumentError(f"There are {len(shapes)} shapes but {len(fills)} paddings.")

    def pad(component: int, values: Sequence[Array]) -> Array:
        limits = shapes[component]
        for value in values:
            fits = (
                limit < 0 or size <= limit for size, limit in zip(value.shape, limits, strict=True)
            )
            if value.ndim != len(limits) or not all(fits):
                kind = DataLossError if value.ndim == len(limits) else InvalidArgumentError
                raise kind(
                    f"Component {component} has shape {list(value.shape)}, which cannot be padded "
                    f"to {limits}."
                )
        largest = map(max, zip(*(value.shape for value in values), strict=True))
        dims = map(max, limits, largest)
        padded = np.empty((len(values), *dims), values[0].dtype)
        padded.fill(fills[component])
        for index, value in enumerate(values):
            corner: tuple[Any, ...] = (index, *map(slice, value.shape), ...)
            padded[corner] = value
        return padded

    return _batched(dataset, batch_size, drop_remainder, pad)


@pipeline_kernel("UnbatchDataset", inputs=[INPUT])
def unbatch(dataset: Dataset) -> Dataset:
    source = as_dataset(dataset)

    def stream(run: Run) -> Stream:
        for item in source.stream(run):
            if isinstance(item, OpError):
                yield item
                continue
            try:
                length_of(item)
            except OpError as error:
                yield detached(error)
            else:
                yield from run.source(slices_of(item))

    return Dataset(stream)


@pipeline_kernel("RebatchDatasetV2", inputs=[INPUT, "batch_sizes: int64", _DROP])
def rebatch(dataset: Dataset, batch_sizes: Array, drop_remainder: Array) -> Dataset:
    sizes = [length_in(size, "A batch size", least=1) for size in batch_sizes.ravel()]
    if not sizes:
        raise InvalidArgumentError("batch_sizes is empty.")
    return Dataset(
        _batches(unbatch(dataset), sizes, scalar(drop_remainder, "drop_remainder"), _stack)
    )


@pipeline_kernel(
    "WindowDataset", inputs=[INPUT, "size: int64", "shift: int64", "stride: int64", _DROP]
)
def window(dataset: Dataset, size: Array, shift: Array, stride: Array, drop: Array) -> Dataset:
    source, drops = as_dataset(dataset), scalar(drop, "drop_remainder")
    advance, step = length_in(shift, "shift", least=1), length_in(stride, "stride", least=1)
    span = (length_in(size, "size", least=1) - 1) * step + 1

    def windows(members: list[Item]) -> Item:
        """One dataset for each component."""
        found = [member for member in members if not isinstance(member, OpError)]
        if len(found) < len(members):
            return next(member for member in members if isinstance(member, OpError))
        return tuple(of_items(list(zip(values))) for values in zip(*found, strict=True))

    def stream(run: Run) -> Stream:
        items = source.stream(run)
        buffer: collections.deque[Item] = collections.deque()
        unwanted = 0
        while True:
            while len(buffer) < span and (item := (yield from pull(items))) is not None:
                if unwanted:
                    unwanted -= 1
                else:
                    buffer.append(item)
            if not buffer or (drops and len(buffer) < span):
                return
            yield windows(list(buffer)[::step])
            unwanted = max(advance - len(buffer), 0)
            for _ in range(advance - unwanted):
                buffer.popleft()

    count = source.cardinality
    starts = range(0, count - (span - 1) * drops, advance)
    return Dataset(stream, count if count < 0 else len(starts))
