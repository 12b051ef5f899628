"""Serialized `Summary` messages, which training graphs fetch for TensorBoard."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Iterable, Sequence

import numpy as np
from google.protobuf.message import DecodeError

from zrt.framework import tensor_proto
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.images import png
from zrt.kernels.indexing import scalar, shape_of
from zrt.kernels.nn.audio import encode_wav
from zrt.kernels.registry import kernel

_LARGEST = sys.float_info.max
_RED = np.array([255, 0, 0, 255], np.uint8)
_LEAST_RANGE = 1e-6  # of an image that is not taken for blank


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


def _numbered(tag: Array, kind: str, most: int) -> Iterable[bytes]:
    if most < 1:
        raise InvalidArgumentError(f"It must be allowed at least one {kind}, not {most}.")
    stem = b"%s/%s" % (scalar(tag, "tag"), kind.encode())
    return [stem] if most == 1 else (b"%s/%d" % (stem, index) for index in range(most))


def _as_bytes(image: Array, bad_color: Array) -> Array:
    """Zero becomes 0, or 128 if any value is negative. A pixel with NaN or inf is `bad_color`."""
    if image.dtype == np.uint8:
        return image
    finite = np.isfinite(image).all(axis=-1, keepdims=True)
    low, high = (float(end(image, where=finite, initial=0)) for end in (np.min, np.max))
    reach, offset, largest = (127, 128, max(-low, high)) if low < 0 else (255, 0, high)
    scale = np.float32(reach) / np.float32(largest) if largest >= _LEAST_RANGE else 0
    scaled = (image * image.dtype.type(scale) + offset).astype(np.uint8)
    return np.where(finite, scaled, bad_color[: image.shape[-1]])


@kernel("ImageSummary", inputs=["tag: string", "tensor: T"], outputs=["summary: string"])
def image_summary(
    tag: Array, images: Array, *, max_images: int = 3, bad_color: Array = _RED
) -> bytes:
    from zrt.proto.summary_pb2 import Summary

    if images.ndim != 4 or images.shape[-1] not in (1, 3, 4) or 0 in images.shape[1:]:
        raise InvalidArgumentError(
            f"The input must be a batch of images of 1, 3 or 4 channels, not {shape_of(images)}."
        )
    _, height, width, depth = images.shape
    if bad_color.dtype != np.uint8 or bad_color.ndim != 1 or len(bad_color) < depth:
        raise InvalidArgumentError(f"Attr 'bad_color' must hold {depth} values of type uint8.")
    summary = Summary()
    for name, image in zip(_numbered(tag, "image", max_images), images, strict=False):
        encoded = png.encode(_as_bytes(image, bad_color))
        fields = Summary.Image(
            height=height, width=width, colorspace=depth, encoded_image_string=encoded
        )
        summary.value.add(tag=name, image=fields)
    return summary.SerializeToString()


@kernel(
    "AudioSummaryV2",
    inputs=["tag: string", "tensor: float32", "sample_rate: float32"],
    outputs=["summary: string"],
)
def audio_summary(tag: Array, clips: Array, sample_rate: Array, *, max_outputs: int = 3) -> bytes:
    from zrt.proto.summary_pb2 import Summary

    rate = scalar(sample_rate, "sample_rate")
    if clips.ndim not in (2, 3) or not rate > 0:
        raise InvalidArgumentError("The input must have rank 2 or 3, and the rate be positive.")
    summary = Summary()
    for name, clip in zip(_numbered(tag, "audio", max_outputs), np.atleast_3d(clips), strict=False):
        fields = Summary.Audio(
            sample_rate=rate,
            num_channels=clip.shape[1],
            length_frames=len(clip),
            encoded_audio_string=encode_wav(clip, np.array(max(round(rate), 1))),
            content_type="audio/wav",
        )
        summary.value.add(tag=name, audio=fields)
    return summary.SerializeToString()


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
