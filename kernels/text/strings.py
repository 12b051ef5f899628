"""Joining, cutting and recasing strings."""

from __future__ import annotations

import itertools
import math
import operator
import re
from collections.abc import Callable, Sequence

import numpy as np

from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import INT32, Array
from zrt.framework.errors import InvalidArgumentError, OutOfRangeError
from zrt.kernels.indexing import check_indices, check_rank, scalar, shape_of, vector
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.rows import lengths_of, sparse_layout, splits_of
from zrt.kernels.text.string_arrays import each, flatten_rows, tensor_of

_SPLIT_OUTPUTS = ["indices: int64", "values: string", "shape: int64"]
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_CHARACTER = rb"(?s).[\x80-\xbf]*"


@kernel("StringJoin", inputs=["inputs: N * string"], outputs=["output: string"])
def string_join(values: Sequence[Array], *, separator: str = "") -> Array:
    shapes = {value.shape for value in values} - {()}
    if len(shapes) > 1:
        raise InvalidArgumentError(f"Inputs must be scalars or of one shape, not {sorted(shapes)}.")
    shape = shapes.pop() if shapes else ()
    columns = [np.broadcast_to(value, shape).ravel().tolist() for value in values]
    rows = zip(*columns, strict=True) if columns else [()]
    return tensor_of(map(bytes_of(separator).join, rows), shape)


@kernel(
    "ReduceJoin", inputs=["inputs: string", "reduction_indices: int32"], outputs=["output: string"]
)
def reduce_join(
    value: Array, axes: Array, *, keep_dims: bool = False, separator: str = ""
) -> Array:
    if ((axes < -value.ndim) | (axes >= value.ndim)).any():
        raise OutOfRangeError(f"reduction_indices {axes.tolist()} do not fit {shape_of(value)}.")
    joined = [axis % value.ndim for axis in axes.ravel().tolist()]
    if len(set(joined)) < len(joined):
        raise InvalidArgumentError(f"reduction_indices {axes.tolist()} names an axis twice.")
    kept = [axis for axis in range(value.ndim) if axis not in joined]
    shape = [value.shape[axis] for axis in kept]
    width = math.prod(value.shape[axis] for axis in joined)
    rows = value.transpose(kept + joined[::-1]).reshape(math.prod(shape), width)
    result = tensor_of(map(bytes_of(separator).join, rows.tolist()), shape)
    return np.expand_dims(result, joined) if keep_dims else result


@kernel(
    "UnsortedSegmentJoin",
    inputs=["inputs: string", "segment_ids: Tindices", "num_segments: Tnumsegments"],
    outputs=["output: string"],
)
def unsorted_segment_join(
    value: Array, ids: Array, num_segments: Array, *, separator: str = ""
) -> Array:
    count = scalar(num_segments, "num_segments")
    if count < 0 or not ids.ndim or value.shape[: ids.ndim] != ids.shape:
        raise InvalidArgumentError(
            f"segment_ids of {shape_of(ids)} cannot sort {shape_of(value)} into {count} segments."
        )
    check_indices(ids, count, "segment_ids")
    inner = value.shape[ids.ndim :]
    width = math.prod(inner)
    owners = (ids.reshape(-1, 1).astype(np.intp) * width + np.arange(width)).ravel()
    items = value.ravel()[owners.argsort(kind="stable")].tolist()
    edges = itertools.pairwise(splits_of(np.bincount(owners, minlength=count * width)).tolist())
    # TensorFlow writes no separator until it has written something.
    groups = (itertools.dropwhile(operator.not_, items[start:stop]) for start, stop in edges)
    return tensor_of(map(bytes_of(separator).join, groups), (count, *inner))


def _counts_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise InvalidArgumentError(f"Attr 'unit' must be BYTE or UTF8_CHAR, not {unit!r}.")
    return unit == "UTF8_CHAR"


@kernel("StringLength", inputs=["input: string"], outputs=["output: int32"])
def string_length(value: Array, *, unit: str = "BYTE") -> Array:
    if _counts_characters(unit):
        return each(lambda item: len(item.translate(None, _CONTINUATION_BYTES)), value, INT32)
    return each(len, value, INT32)


@kernel("Substr", inputs=["input: string", "pos: T", "len: T"], outputs=["output: string"])
def substr(value: Array, starts: Array, lengths: Array, *, unit: str = "BYTE") -> Array:
    if starts.shape != lengths.shape:
        raise InvalidArgumentError(
            f"pos and len must have one shape, but have {shape_of(starts)} and {shape_of(lengths)}."
        )
    by_character = _counts_characters(unit)

    def cut(item: bytes, start: int, length: int) -> bytes:
        units = re.findall(_CHARACTER, item) if by_character else item
        if not -len(units) <= start <= len(units):
            raise InvalidArgumentError(f"pos {start} is out of range for string {item!r:.80}.")
        first = start + len(units) if start < 0 else start
        if not isinstance(units, list):
            return item[first : first + length if length >= 0 else None]
        if start < 0 and length < 0:
            raise InvalidArgumentError("pos and len cannot both be negative, in characters.")
        return b"".join(units[first : first + max(length, 0)])

    operands = np.broadcast_arrays(value, starts, lengths)
    return tensor_of(map(cut, *(part.ravel().tolist() for part in operands)), operands[0].shape)


@kernel("StringStrip", inputs=["input: string"], outputs=["output: string"])
def string_strip(value: Array) -> Array:
    return each(bytes.strip, value)


def _declare_recasing(
    name: str, in_ascii: Callable[[bytes], bytes], in_unicode: Callable[[str], str]
) -> None:
    @kernel(name, inputs=["input: string"], outputs=["output: string"])
    def recase(value: Array, *, encoding: str = "") -> Array:
        if encoding == "utf-8":
            return each(lambda item: in_unicode(item.decode(errors="replace")).encode(), value)
        if encoding:
            raise InvalidArgumentError(f"Attr 'encoding' must be '' or 'utf-8', not {encoding!r}.")
        return each(in_ascii, value)


_declare_recasing("StringLower", bytes.lower, str.lower)
_declare_recasing("StringUpper", bytes.upper, str.upper)


def _split_all(value: Array, split: Callable[[bytes], list[bytes]]) -> tuple[Array, Array, Array]:
    tokens, lengths = flatten_rows([split(item) for item in vector(value, "input")])
    indices, shape = sparse_layout(lengths)
    return indices, tokens, shape


@kernel("StringSplit", inputs=["input: string", "delimiter: string"], outputs=_SPLIT_OUTPUTS)
def string_split(
    value: Array, delimiter: Array, *, skip_empty: bool = True
) -> tuple[Array, Array, Array]:
    """Any one byte of the delimiter splits; an empty delimiter gives single bytes."""
    marks = scalar(delimiter, "delimiter")
    to_first_mark = bytes.maketrans(marks, marks[:1] * len(marks))

    def split(item: bytes) -> list[bytes]:
        if not marks or not item:
            return [item[place : place + 1] for place in range(len(item))]
        tokens = item.translate(to_first_mark).split(marks[:1])
        return list(filter(None, tokens)) if skip_empty else tokens

    return _split_all(value, split)


@kernel("StringSplitV2", inputs=["input: string", "sep: string"], outputs=_SPLIT_OUTPUTS)
def string_split_v2(value: Array, sep: Array, *, maxsplit: int = -1) -> tuple[Array, Array, Array]:
    separator = scalar(sep, "sep")

    def split(item: bytes) -> list[bytes]:
        if separator:
            return item.split(separator, maxsplit)
        tokens = item.split(None, maxsplit) if maxsplit else [item]
        # Unlike Python, TensorFlow keeps an empty rest after the last allowed split.
        return [*tokens, b""] if maxsplit == len(tokens) else tokens

    return _split_all(value, split)


@kernel(
    "StringNGrams",
    inputs=["data: string", "data_splits: Tsplits"],
    outputs=["ngrams: string", "ngrams_splits: Tsplits"],
)
def string_ngrams(
    data: Array,
    splits: Array,
    *,
    separator: str,
    ngram_widths: Sequence[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Array]:
    check_rank(data, 1, "data")
    check_rank(splits, 1, "data_splits")
    if preserve_short_sequences and not ngram_widths and pad_width < 0:
        raise InvalidArgumentError("With no 'ngram_widths', attr 'pad_width' must not be negative.")
    if min(ngram_widths, default=1) < 1:
        raise InvalidArgumentError(f"Attr 'ngram_widths' must be positive, not {ngram_widths}.")
    if splits.size:
        lengths_of(splits, data.size, "data_splits")
    if not data.size or not splits.size:
        return tensor_of((), [0]), np.zeros_like(splits)
    glue, left, right = bytes_of(separator), [bytes_of(left_pad)], [bytes_of(right_pad)]

    def windows(words: list[bytes], width: int) -> list[bytes]:
        margin = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        padded = left * margin + words + right * margin
        return [glue.join(padded[at : at + width]) for at in range(len(padded) - width + 1)]

    def ngrams(words: list[bytes]) -> list[bytes]:
        found = [gram for width in ngram_widths for gram in windows(words, width)]
        if preserve_short_sequences and words and not found:
            return [glue.join(left * pad_width + words + right * pad_width)]
        return found

    items = data.ravel().tolist()
    edges = itertools.pairwise(splits.tolist())
    grams, lengths = flatten_rows([ngrams(items[start:stop]) for start, stop in edges])
    return grams, splits_of(lengths, splits.dtype)
