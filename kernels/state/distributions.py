"""Samples from random words. Each uses the words as TensorFlow's CPU kernel does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np

from zrt.framework.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels import parallel
from zrt.kernels.indexing import scalar
from zrt.kernels.math.precision import FLOATS, UINT64, float_info, require
from zrt.kernels.state.philox import WORDS_PER_BLOCK

# A stateful op skips this many blocks for each sample, however few it used.
BLOCKS_PER_SAMPLE = 256

_CHUNK_BLOCKS = 1 << 14  # computed at once, so that they stay in the cache
_TRUNCATION = 2  # standard deviations
_MIN_UNIFORM = 1e-7  # whose logarithm Box and Muller's transform takes
_WORD_TYPES = frozenset({INT32, INT64, np.dtype(np.uint32), UINT64})


class Source(Protocol):
    def blocks(self, offsets: Array) -> Array:
        """A row of four random words for each offset into the stream."""


Sampler: TypeAlias = Callable[[Source, tuple[int, ...], DType], Array]


def _group_size(dtype: DType) -> int:
    """How many samples a block gives."""
    return WORDS_PER_BLOCK // (2 if dtype.itemsize == 8 else 1)


def _fill(shape: tuple[int, ...], dtype: DType, draw: Callable[[Array], Array]) -> Array:
    """`draw` gives the samples of the groups whose numbers it is given."""
    result = np.empty(shape, dtype)
    flat, width = result.reshape(-1), _group_size(dtype)

    def fill_chunk(first: int) -> None:
        chunk = flat[first * width : (first + _CHUNK_BLOCKS) * width]
        groups = np.arange(first, first - (-len(chunk) // width), dtype=np.uint64)
        chunk[:] = draw(groups).reshape(-1)[: len(chunk)]

    parallel.for_each(fill_chunk, range(0, -(-flat.size // width), _CHUNK_BLOCKS))
    return result


def _fractions(words: Array, dtype: DType) -> Array:
    """Numbers in [0, 1), whose mantissas are the low bits of a word, or of two for float64."""
    bits = float_info(dtype).nmant
    wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
    if dtype == FLOAT64:
        pairs = words.view(np.uint64)
        words = pairs << 32 | pairs >> 32
    fractions: Array = (words & (1 << bits) - 1).view(f"i{wide.itemsize}").astype(wide)
    fractions *= 2.0**-bits
    return fractions


def _normals(words: Array, dtype: DType) -> Array:
    """Box and Muller's transform, in float32 at least."""
    fractions = _fractions(words, FLOAT64 if dtype == FLOAT64 else FLOAT32)
    flat = fractions.reshape(-1)
    radii = np.sqrt(-2 * np.log(np.maximum(flat[::2], _MIN_UNIFORM)))
    angles = (flat[1::2] * np.float64(2 * math.pi)).astype(flat.dtype, copy=False)
    np.multiply(np.sin(angles), radii, out=flat[::2])
    np.multiply(np.cos(angles), radii, out=flat[1::2])
    return fractions


def uniform(source: Source, shape: tuple[int, ...], dtype: DType) -> Array:
    require(dtype, FLOATS)
    return _fill(shape, dtype, lambda groups: _fractions(source.blocks(groups), dtype))


def normal(source: Source, shape: tuple[int, ...], dtype: DType) -> Array:
    require(dtype, FLOATS)
    return _fill(shape, dtype, lambda groups: _normals(source.blocks(groups), dtype))


def truncated_normal(source: Source, shape: tuple[int, ...], dtype: DType) -> Array:
    """Each group of samples has its own run of blocks, and keeps the first that are in range."""
    require(dtype, FLOATS)
    width = _group_size(dtype)

    def draw(groups: Array) -> Array:
        offsets = groups * (width * BLOCKS_PER_SAMPLE // WORDS_PER_BLOCK)
        samples = _normals(source.blocks(offsets), dtype)
        short = np.flatnonzero((abs(samples) >= _TRUNCATION).view(f"u{width}"))  # a row at once
        candidates, offsets = samples[short], offsets[short]
        while len(short):
            offsets += 1
            candidates = np.hstack([candidates, _normals(source.blocks(offsets), dtype)])
            usable = abs(candidates) < _TRUNCATION
            counts = usable.cumsum(axis=1, dtype=np.int16)
            done = counts[:, -1] >= width
            chosen = usable & (counts <= width) & done[:, None]
            samples[short[done]] = candidates[chosen].reshape(-1, width)
            short, candidates, offsets = short[~done], candidates[~done], offsets[~done]
        return samples

    return _fill(shape, dtype, draw)


def full_range(source: Source, shape: tuple[int, ...], dtype: DType) -> Array:
    require(dtype, _WORD_TYPES)
    return _fill(shape, dtype, lambda groups: source.blocks(groups).view(dtype))


def integers(source: Source, shape: tuple[int, ...], minval: Array, maxval: Array) -> Array:
    dtype, low, high = minval.dtype, scalar(minval, "minval"), scalar(maxval, "maxval")
    require(dtype, {INT32, INT64})
    if low >= high and 0 not in shape:
        raise InvalidArgumentError(f"minval must be less than maxval, but {low} >= {high}.")

    def draw(groups: Array) -> Array:
        words = source.blocks(groups).view(f"u{dtype.itemsize}")
        steps: Array = words - words // (high - low) * (high - low)  # numpy's % is slower
        steps = steps.view(dtype)
        steps += low
        return steps

    return _fill(shape, dtype, draw)


def permutation(source: Source, length: int) -> list[int]:
    """Fisher and Yates's shuffle, which takes a word for each place but the last."""
    order = list(range(length))
    places = np.arange(max(length - 1, 0))
    words = full_range(source, places.shape, np.dtype(np.uint32))
    for place, other in enumerate((places + words % (length - places)).tolist()):
        order[place], order[other] = order[other], order[place]
    return order


def classes(source: Source, logits: Array, count: int) -> Array:
    """`count` classes for each row. A row with no finite logit gives the number of classes."""
    scores = logits.astype(FLOAT64)
    finite = np.isfinite(scores)
    highest = scores.max(axis=1, keepdims=True, where=finite, initial=-np.inf)
    totals = np.where(finite, np.exp(scores - highest), 0).cumsum(axis=1)
    wanted = uniform(source, (len(logits), count), FLOAT64) * totals[:, -1:]
    # Complex numbers sort by their real parts first, so one search serves all the rows.
    rows = np.arange(len(logits))[:, None]
    found: Array = (rows + 1j * totals).ravel().searchsorted(rows + 1j * wanted, side="right")
    found -= rows * logits.shape[1]
    return found
