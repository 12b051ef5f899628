"""Serialized `Summary` messages, which training graphs fetch for TensorBoard."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import DecodeError

from zrt.framework import tensor_proto
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import scalar, shape_of
from zrt.kernels.registry import kernel

_LARGEST = sys.float_info.max


@kernel("ScalarSummary", inputs=["tags: string", "values: T"], outputs=["summary: string"])
def scalar_summary(tags: Array, values: Array) -> bytes:
    from zrt.proto.summary_pb2 import Summary

    if tags.shape != values.shape:
        raise InvalidArgumentError(f"tags has {shape_of(tags)}, but values has {shape_of(values)}.")
    summary = Summary()
    for tag, value in zip(tags.flat, values.astype(np.float32).flat, strict=True):
        summary.value.add(tag=tag, simple_value=value)
    return summary.SerializeToString()


@functools.cache
def _bucket_limits() -> Array:
    """TensorBoard's usual buckets: each a tenth wider than the last, on both sides of zero."""
    positive = [1e-12]
    while positive[-1] < 1e20:
        positive.append(positive[-1] * 1.1)
    positive[-1] = _LARGEST
    return np.array([*(-limit for limit in reversed(positive)), 0.0, *positive])


@kernel("HistogramSummary", inputs=["tag: string", "values: T"], outputs=["summary: string"])
def histogram_summary(tag: Array, values: Array) -> bytes:
    from zrt.proto.summary_pb2 import HistogramProto, Summary

    name = scalar(tag, "tag")
    numbers = values.ravel().astype(np.float64)
    if not np.isfinite(numbers).all():
        raise InvalidArgumentError(f"The values for histogram {name!r} hold NaN or infinity.")
    limits = _bucket_limits()
    counts = np.bincount(limits[:-1].searchsorted(numbers, "right"), minlength=limits.size)
    kept = counts + np.append(counts[1:], 1) > 0  # a run of empty buckets shrinks to its last
    histogram = HistogramProto(
        min=numbers.min(initial=_LARGEST),
        max=numbers.max(initial=-_LARGEST),
        num=numbers.size,
        sum=numbers.sum(),
        sum_squares=np.square(numbers).sum(),
        bucket_limit=limits[kept].tolist(),
        bucket=counts[kept].tolist(),
    )
    return Summary(value=[Summary.Value(tag=name, histo=histogram)]).SerializeToString()


@kernel(
    "TensorSummaryV2",
    inputs=["tag: string", "tensor: T", "serialized_summary_metadata: string"],
    outputs=["summary: string"],
)
def tensor_summary_v2(tag: Array, value: Array, metadata: Array) -> bytes:
    from zrt.proto.summary_pb2 import Summary

    entry = Summary.Value(
        tag=scalar(tag, "tag"),
        tensor=tensor_proto.from_array(value),
        metadata=scalar(metadata, "serialized_summary_metadata"),
    )
    return Summary(value=[entry]).SerializeToString()


@kernel("MergeSummary", inputs=["inputs: N * string"], outputs=["summary: string"])
def merge_summary(summaries: Sequence[Array]) -> bytes:
    from zrt.proto.summary_pb2 import Summary

    items = [item for summary in summaries for item in summary.flat]
    try:
        tags = [value.tag for item in items for value in Summary.FromString(item).value]
    except DecodeError:
        raise InvalidArgumentError("An input is not a serialized Summary.") from None
    for tag, count in collections.Counter(filter(None, tags)).items():
        if count > 1:
            raise InvalidArgumentError(f"Tag {tag!r} is in the summaries {count} times.")
    return b"".join(items)  # messages laid end to end are their merge
