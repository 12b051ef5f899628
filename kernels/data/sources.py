"""Datasets that are made of tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from zrt.framework.dtypes import INT64, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.boxing import unboxed
from zrt.kernels.context import Context
from zrt.kernels.data.dataset import INFINITE, Dataset, Element, kept, of_items
from zrt.kernels.data.ops import pipeline_kernel
from zrt.kernels.indexing import scalar

_COMPONENTS = ["components: list(Toutput_types)"]
_INT64_LIMIT = 1 << 63


def _rows(tensor: Any) -> Iterator[Any]:
    if tensor.dtype.hasobject:
        return (unboxed(tensor[index, ...]) for index in range(len(tensor)))
    rows: Iterator[Any] = iter(tensor)
    return rows


def length_of(components: Element) -> int:
    """The length that the components share along their first axis."""
    lengths = {tensor.shape[:1] for tensor in components}
    if len(lengths) != 1 or () in lengths:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in components)
        raise InvalidArgumentError(
            f"The components must have first axes of one length, but have shapes {shapes}."
        )
    return len(components[0])


def slices_of(components: Element) -> Iterator[Element]:
    return zip(*map(_rows, components), strict=True)


@pipeline_kernel("TensorDataset", inputs=_COMPONENTS)
def from_tensors(components: Sequence[Any], *, context: Context) -> Dataset:
    return of_items([kept(components, context)])


@pipeline_kernel("TensorSliceDataset", inputs=_COMPONENTS)
def from_tensor_slices(components: Sequence[Any], *, context: Context) -> Dataset:
    tensors = kept(components, context)
    return Dataset(lambda run: run.source(slices_of(tensors)), length_of(tensors))


@pipeline_kernel("ListDataset", inputs=["tensors: list(Tinput_types)"])
def from_list(
    tensors: Sequence[Any], *, output_types: Sequence[DType], context: Context
) -> Dataset:
    flat, width = kept(tensors, context), len(output_types)
    return of_items([flat[start : start + width] for start in range(0, len(flat), width)])


@pipeline_kernel("RangeDataset", inputs=["start: int64", "stop: int64", "step: int64"])
def range_dataset(
    start: Array, stop: Array, step: Array, *, output_types: Sequence[DType] = (INT64,)
) -> Dataset:
    first, end, stride = scalar(start, "start"), scalar(stop, "stop"), scalar(step, "step")
    if not stride:
        raise InvalidArgumentError("step must not be zero.")
    numbers, make = range(first, end, stride), output_types[0].type
    count = max(-((first - end) // stride), 0)
    is_endless = count >= _INT64_LIMIT or end in (-_INT64_LIMIT, _INT64_LIMIT - 1)
    return Dataset(
        lambda run: run.source((make(number),) for number in numbers),
        INFINITE if is_endless else count,
    )
