"""Candidate samplers, which pick the classes that a sampled softmax or an NCE loss compares."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from zrt.framework.dtypes import FLOAT32, INT32, INT64, Array
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels.context import Context, ResourceKey
from zrt.kernels.indexing import check_indices, check_rank, shape_of
from zrt.kernels.registry import kernel
from zrt.kernels.state.philox import WORDS_PER_BLOCK
from zrt.kernels.state.streams import stream_of

Words = Iterator[int]
Sampled = tuple[Array, Array, Array]

_INPUTS = ["true_classes: int64"]
_OUTPUTS = [
    "sampled_candidates: int64",
    "true_expected_count: float32",
    "sampled_expected_count: float32",
]
_WORDS_PER_CANDIDATE = 2048  # that a call skips, however few it used


class _Classes(Protocol):
    size: int
    possible: int  # how many can be drawn

    def draw(self, words: Words) -> int: ...

    def probabilities(self, classes: Array) -> Array: ...


def _below(limit: int, words: Words, bits: int = 32) -> int:
    """Each integer in [0, limit) is equally likely."""
    least = ((1 << bits) - 1) % limit + 1 if limit & limit - 1 else 0
    while True:
        number = next(words) if bits == 32 else next(words) | next(words) << 32
        if number >= least:
            return number % limit


class _Uniform:
    def __init__(self, size: int) -> None:
        self.size = self.possible = size

    def draw(self, words: Words) -> int:
        return _below(self.size, words, 64)

    def probabilities(self, classes: Array) -> Array:
        return np.full(classes.shape, 1 / self.size)


class _LogUniform(_Uniform):
    def draw(self, words: Words) -> int:
        fraction = ((next(words) << 32 | next(words)) % (1 << 52)) / (1 << 52)
        return (int(math.exp(fraction * math.log1p(self.size))) - 1) % self.size

    def probabilities(self, classes: Array) -> Array:
        result: Array = np.log1p(1 / (classes + 1)) / math.log1p(self.size)
        return result


class _Learned:
    """In proportion to one more than the times that a class has been a true one."""

    def __init__(self, size: int) -> None:
        self.size = self.possible = size
        self.lock = threading.Lock()
        self._counts = np.ones(size, INT64)
        self._totals = self._counts.cumsum()

    def draw(self, words: Words) -> int:
        return int(self._totals.searchsorted(_below(int(self._totals[-1]), words), "right"))

    def probabilities(self, classes: Array) -> Array:
        result: Array = self._counts[classes] / self._totals[-1]
        return result

    def learn(self, classes: Array) -> None:
        room = np.iinfo(INT32).max - self._totals[-1]
        np.add.at(self._counts, classes.ravel()[:room], 1)
        self._counts.cumsum(out=self._totals)


class _Weighted:
    """Walker's alias method: a class is kept with some chance, or else gives way to its alias."""

    def __init__(self, weights: Array) -> None:
        total = weights.sum(dtype=float)
        if not (0 < total < math.inf and (weights >= 0).all()):
            raise InvalidArgumentError("The unigrams must be finite, not negative, and not all 0.")
        self.size, self.possible = len(weights), int(np.count_nonzero(weights))
        self._probabilities: Array = weights / total
        chances = ((weights * self.size).astype(float) / total).tolist()
        self._aliases = list(range(self.size))
        small = [index for index, chance in enumerate(chances) if chance < 1]
        large = [index for index, chance in enumerate(chances) if chance >= 1]
        while small and large:
            index, alias = small.pop(), large.pop()
            self._aliases[index] = alias
            chances[alias] -= 1 - chances[index]
            (small if chances[alias] < 1 else large).append(alias)
        self._chances = np.array(chances, FLOAT32).tolist()

    def draw(self, words: Words) -> int:
        fraction = next(words) % (1 << 23) / (1 << 23)
        index = _below(self.size, words)
        return index if fraction < self._chances[index] else self._aliases[index]

    def probabilities(self, classes: Array) -> Array:
        return self._probabilities[classes]


def _check_counts(true_classes: Array, num_true: int, num_sampled: int = 1) -> None:
    if min(num_true, num_sampled) < 1:
        raise InvalidArgumentError("Attrs 'num_true' and 'num_sampled' must be positive.")
    if true_classes.shape[1:] != (num_true,):
        raise InvalidArgumentError(
            f"true_classes must have {num_true} columns, but has {shape_of(true_classes)}."
        )


def _sample(
    classes: _Classes, true_classes: Array, count: int, unique: bool, words: Words, context: Context
) -> Sampled:
    if unique and count > classes.possible:
        raise InvalidArgumentError(f"{count} distinct classes of {classes.possible} are too many.")
    check_indices(true_classes, classes.size, "true_classes")
    drawn, tries = [classes.draw(words) for _ in range(count)], count
    if unique:
        distinct = dict.fromkeys(drawn)
        while len(distinct) < count:
            context.check()
            distinct[classes.draw(words)] = None
            tries += 1
        drawn = list(distinct)

    def expected(chosen: Array) -> Array:
        chances = classes.probabilities(chosen)
        counts: Array = chances * count if tries == count else -np.expm1(tries * np.log1p(-chances))
        return counts.astype(FLOAT32)

    sampled = np.array(drawn, INT64)
    return sampled, expected(true_classes), expected(sampled)


def _words(count: int, seed: int, seed2: int, node: str, context: Context) -> Words:
    blocks = count * _WORDS_PER_CANDIDATE // WORDS_PER_BLOCK
    return stream_of(seed, seed2, node, context).reserve(blocks).words()


def _declare(names: Sequence[str], kind: Callable[[int], _Classes]) -> None:
    @kernel(*names, inputs=_INPUTS, outputs=_OUTPUTS, stateful=True)
    def sample(
        true_classes: Array,
        *,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: int = 0,
        seed2: int = 0,
        node: str,
        context: Context,
    ) -> Sampled:
        _check_counts(true_classes, num_true, num_sampled)
        if range_max < 1:
            raise InvalidArgumentError(f"Attr 'range_max' must be positive, not {range_max}.")
        words = _words(num_sampled, seed, seed2, node, context)
        key = ResourceKey("", f"{names[0]} of {range_max}", node)
        classes = context.scope.session.get_or_create(key, lambda: kind(range_max))
        if not isinstance(classes, _Learned):
            return _sample(classes, true_classes, num_sampled, unique, words, context)
        with classes.lock:
            sampled = _sample(classes, true_classes, num_sampled, unique, words, context)
            classes.learn(true_classes)
        return sampled


_declare(["UniformCandidateSampler"], _Uniform)
_declare(["LogUniformCandidateSampler"], _LogUniform)
_declare(["LearnedUnigramCandidateSampler", "ThreadUnsafeUnigramCandidateSampler"], _Learned)


@kernel("FixedUnigramCandidateSampler", inputs=_INPUTS, outputs=_OUTPUTS, stateful=True)
def sample_by_weight(
    true_classes: Array,
    *,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    vocab_file: str = "",
    distortion: float = 1.0,
    num_reserved_ids: int = 0,
    num_shards: int = 1,
    shard: int = 0,
    unigrams: Sequence[float] = (),
    seed: int = 0,
    seed2: int = 0,
    node: str,
    context: Context,
) -> Sampled:
    _check_counts(true_classes, num_true, num_sampled)
    if vocab_file:  # a path in an attr would escape the checks on what a model may read
        raise UnimplementedError("Attr 'vocab_file' is not supported. Give 'unigrams' instead.")

    def create() -> _Weighted:
        if not 0 <= shard < num_shards or not 0 <= num_reserved_ids <= range_max * num_shards:
            raise InvalidArgumentError("Attr 'shard' or 'num_reserved_ids' is out of range.")
        # TensorFlow numbers the unigrams from the count of this shard's reserved ids.
        reserved = len(range(shard, num_reserved_ids, num_shards))
        kept = np.array(unigrams, FLOAT32)[(shard - reserved) % num_shards :: num_shards]
        if reserved + len(kept) != range_max:
            raise InvalidArgumentError(
                f"Attr 'range_max' is {range_max}, but there are {reserved + len(kept)} weights."
            )
        return _Weighted(np.concatenate([np.zeros(reserved, FLOAT32), kept**distortion]))

    words = _words(num_sampled, seed, seed2, node, context)
    settings = hash((tuple(unigrams), range_max, distortion, num_reserved_ids, num_shards, shard))
    key = ResourceKey("", f"unigrams {settings}", node)
    classes = context.scope.session.get_or_create(key, create)
    return _sample(classes, true_classes, num_sampled, unique, words, context)


@kernel("AllCandidateSampler", inputs=_INPUTS, outputs=_OUTPUTS)
def all_candidates(true_classes: Array, *, num_true: int, num_sampled: int) -> Sampled:
    _check_counts(true_classes, num_true, num_sampled)
    check_indices(true_classes, num_sampled, "true_classes")
    ones = (np.ones(shape, FLOAT32) for shape in (true_classes.shape, num_sampled))
    return np.arange(num_sampled), next(ones), next(ones)


@kernel(
    "ComputeAccidentalHits",
    inputs=[*_INPUTS, "sampled_candidates: int64"],
    outputs=["indices: int32", "ids: int64", "weights: float32"],
)
def accidental_hits(true_classes: Array, sampled: Array, *, num_true: int) -> Sampled:
    """Each true class that was sampled too: its row, and its last place in the sample."""
    _check_counts(true_classes, num_true)
    check_rank(sampled, 1, "sampled_candidates")
    is_hit = np.isin(true_classes, sampled)
    order = sampled.argsort(kind="stable")
    places = order[sampled[order].searchsorted(true_classes[is_hit], "right") - 1]
    weights = np.full(len(places), np.finfo(FLOAT32).min)
    return is_hit.nonzero()[0].astype(INT32), places, weights
