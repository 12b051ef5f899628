"""Connectionist temporal classification (Graves and others, 2006): its loss and its decoders.

The inputs are logits of shape [time, batch, classes], and the last class is the blank.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import FLOAT32, FLOAT64, INT64, Array
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError, OpError
from zrt.kernels.indexing import check_indices, check_rank, shape_of
from zrt.kernels.math.precision import require
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import check_order, flat_positions, read_in_bounds
from zrt.kernels.sparse.rows import sparse_layout, splits_of
from zrt.kernels.text.string_arrays import flatten_rows

_DECODER_INPUTS = ["inputs: T", "sequence_length: int32"]
_DECODED = ("decoded_indices", "decoded_values", "decoded_shape")
_NEVER = -math.inf


def _check_inputs(logits: Array, lengths: Array, error: type[OpError]) -> None:
    require(logits.dtype, {FLOAT32, FLOAT64})
    check_rank(logits, 3, "inputs")
    check_rank(lengths, 1, "sequence_length")
    steps, batch, classes = logits.shape
    if not steps or not classes:
        raise InvalidArgumentError(f"inputs needs a step and a class, but has {shape_of(logits)}.")
    if len(lengths) != batch or (lengths > steps).any():
        raise error(f"sequence_length {lengths} does not fit inputs of {shape_of(logits)}.")


def _log_softmax(logits: Array) -> Array:
    shifted: Array = logits.astype(FLOAT64) - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def _label_rows(indices: Array, values: Array, batch: int) -> list[list[int]]:
    check_rank(indices, 2, "labels_indices")
    shape = np.array([batch, indices[:, -1:].max(initial=0) + 1])
    check_order(indices, flat_positions(indices, read_in_bounds(indices, values, shape)))
    bounds = splits_of(np.bincount(indices[:, 0], minlength=batch)).tolist()
    return [values[start:stop].tolist() for start, stop in itertools.pairwise(bounds)]


def _target(labels: list[int], blank: int, collapses: bool, row: int) -> list[int]:
    """The labels up to the first blank, which may only be followed by more."""
    if collapses:
        labels = [label for label, _ in itertools.groupby(labels)]
    kept = [label for label in labels if label < blank]
    if not labels or kept != labels[: len(kept)] or min(labels) < 0:
        raise InvalidArgumentError(
            f"Row {row} needs one or more labels in [0, {blank}), but has {labels}."
        )
    return kept


def _path_sums(scores: Array, states: Array, blank: int, merges: bool) -> Array:
    """For each step and state, the log probability of all ways there, that step's score aside."""
    stay = np.where(merges | (states == blank), 0, _NEVER)
    may_skip = (states[:, 2:] != blank) & ~(merges & (states[:, 2:] == states[:, :-2]))
    skip = np.where(may_skip, 0, _NEVER)
    sums = np.full(scores.shape, _NEVER)
    sums[0, :, :2] = 0
    for step in range(1, len(scores)):
        before, now = sums[step - 1] + scores[step - 1], sums[step]
        np.add(before, stay, out=now)
        np.logaddexp(now[:, 1:], before[:, :-1], out=now[:, 1:])
        np.logaddexp(now[:, 2:], before[:, :-2] + skip, out=now[:, 2:])
    return sums


@kernel(
    "CTCLoss",
    inputs=["inputs: T", "labels_indices: int64", "labels_values: int32", "sequence_length: int32"],
    outputs=["loss: T", "gradient: T"],
)
def ctc_loss(
    logits: Array,
    indices: Array,
    values: Array,
    lengths: Array,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Array, Array]:
    _check_inputs(logits, lengths, InvalidArgumentError)
    steps, batch, classes = logits.shape
    if not batch:
        raise InvalidArgumentError("The batch must not be empty.")
    check_indices(lengths, steps + 1, "sequence_length")
    blank, rows = classes - 1, _label_rows(indices, values, batch)
    targets = [_target(row, blank, preprocess_collapse_repeated, i) for i, row in enumerate(rows)]
    too_long = np.array(list(map(len, rows))) > lengths
    if too_long.any() and not ignore_longer_outputs_than_inputs:
        raise InvalidArgumentError(
            f"Not enough time for target transition sequence: row {too_long.argmax()} has more "
            "labels than steps. Set ignore_longer_outputs_than_inputs to skip such rows."
        )
    # The states of a row are its labels, with a blank before and after each.
    counts = np.array([2 * len(target) + 1 for target in targets])
    states = np.full((batch, counts.max()), blank)
    for row, target in enumerate(targets):
        states[row, 1 : counts[row] : 2] = target
    step, each, state = np.ogrid[:steps, :batch, : states.shape[1]]
    is_real = (step < lengths[:, None]) & (state < counts[:, None]) & ~too_long[:, None]
    log_probabilities = _log_softmax(logits)
    scores = np.where(is_real, log_probabilities[step, each, states], _NEVER)
    # The ways onward from a state are the ways to it when time and the labels are reversed.
    mirror = (lengths[:, None] - 1 - step) % steps, each, (counts[:, None] - 1 - state) % state.size
    forward = _path_sums(scores, states, blank, ctc_merge_repeated)
    backward = _path_sums(scores[mirror], states[mirror[1:]][0], blank, ctc_merge_repeated)[mirror]
    through = forward + scores + backward
    totals = np.logaddexp.reduce(through[0], axis=-1)
    shares = np.exp(through - np.where(totals == _NEVER, 0, totals)[:, None])
    gradient = np.where(is_real[..., :1], np.exp(log_probabilities), 0)
    np.subtract.at(gradient, (step, each, states), shares)
    return np.where(too_long, 0, -totals).astype(logits.dtype), gradient.astype(logits.dtype)


def _as_sparse(rows: Sequence[Sequence[int]]) -> tuple[Array, Array, Array]:
    values, lengths = flatten_rows(rows, INT64)
    indices, shape = sparse_layout(lengths)
    return indices, values, shape


@kernel(
    "CTCGreedyDecoder",
    inputs=_DECODER_INPUTS,
    outputs=[*(f"{name}: int64" for name in _DECODED), "log_probability: T"],
)
def greedy_decoder(
    logits: Array, lengths: Array, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Array, Array, Array, Array]:
    _check_inputs(logits, lengths, FailedPreconditionError)
    steps, _, classes = logits.shape
    if not -classes <= blank_index < classes:
        raise InvalidArgumentError(f"Attr 'blank_index' is {blank_index}, of {classes} classes.")
    best = logits.argmax(axis=-1).T
    is_real = np.arange(steps) < lengths[:, None]
    kept = is_real & (best != blank_index % classes)
    if merge_repeated:
        kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    indices, shape = sparse_layout(kept.sum(axis=1))
    totals = logits.max(axis=-1).T.sum(axis=1, where=is_real, keepdims=True)
    return indices, best[kept], shape, -totals


class _Prefix:
    """A sequence of labels, with the log probabilities that the steps so far spell it."""

    __slots__ = ("blank", "children", "label", "labelled", "parent", "total")

    def __init__(self, parent: _Prefix | None, label: int) -> None:
        self.parent, self.label = parent, label
        self.children: dict[int, _Prefix] = {}
        self.total = _NEVER  # which it is unless the prefix is in the beam
        self.blank = self.labelled = _NEVER  # its parts, by the last step's class

    def labels(self, merges: bool) -> list[int]:
        labels, prefix = [], self
        while prefix.parent:
            labels.append(prefix.label)
            prefix = prefix.parent
        labels.reverse()
        return [label for label, _ in itertools.groupby(labels)] if merges else labels


def _advance(beam: list[_Prefix], scores: Array, width: int) -> list[_Prefix]:
    """The beam after one more step. It comes and goes with its best prefix first."""
    before = {prefix: (prefix.total, prefix.blank) for prefix in beam}

    def reach(parent: _Prefix, label: int) -> float:
        total, blank = before[parent]
        return blank if label == parent.label else total  # a repeat needs a blank in between

    listed = scores.tolist()
    for prefix in beam:
        if prefix.parent:
            if prefix.parent in before:
                prefix.labelled = np.logaddexp(prefix.labelled, reach(prefix.parent, prefix.label))
            prefix.labelled += listed[prefix.label]
        prefix.blank = prefix.total + listed[-1]
        prefix.total = float(np.logaddexp(prefix.blank, prefix.labelled))
    serial = itertools.count(0, -1)
    heap = [(prefix.total, next(serial), prefix) for prefix in beam]
    heapq.heapify(heap)
    ended: set[_Prefix] = set()
    for parent in beam:
        least = heap[0][0] if len(heap) == width else _NEVER
        if parent in ended or before[parent][0] <= least:
            continue
        promising = np.flatnonzero(scores[:-1] + before[parent][0] > least).tolist()
        for label in sorted({*promising, *parent.children}):
            child = parent.children.get(label)
            if child and child.total > _NEVER:
                continue
            score = reach(parent, label) + listed[label]
            if score <= (heap[0][0] if len(heap) == width else _NEVER):
                # As in TensorFlow, a prefix that has just left the beam is then not extended.
                ended.update([child] if child else [])
                continue
            child = child or parent.children.setdefault(label, _Prefix(parent, label))
            child.blank, child.labelled, child.total = _NEVER, score, score
            if len(heap) == width:
                heapq.heappop(heap)[2].total = _NEVER
            heapq.heappush(heap, (score, next(serial), child))
    return [prefix for _, _, prefix in sorted(heap, reverse=True)]


@kernel(
    "CTCBeamSearchDecoder",
    inputs=_DECODER_INPUTS,
    outputs=[*(f"{name}: top_paths * int64" for name in _DECODED), "log_probability: T"],
)
def beam_search_decoder(
    logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool = True
) -> tuple[Any, ...]:
    _check_inputs(logits, lengths, FailedPreconditionError)
    if not 1 <= top_paths <= beam_width:
        raise InvalidArgumentError(
            f"Attr 'top_paths' must be from 1 to 'beam_width', {beam_width}."
        )
    totals = np.empty((len(lengths), top_paths), logits.dtype)
    paths: list[list[list[int]]] = [[] for _ in range(top_paths)]
    for row, length in enumerate(lengths.tolist()):
        beam = [_Prefix(None, -1)]
        beam[0].total = beam[0].blank = 0.0
        for scores in _log_softmax(logits[: max(length, 0), row]):
            beam = _advance(beam, scores, beam_width)
        if len(beam) < top_paths:
            raise InvalidArgumentError(f"Row {row} has {len(beam)} paths, not {top_paths}.")
        for rank, prefix in enumerate(beam[:top_paths]):
            totals[row, rank] = prefix.total
            paths[rank].append(prefix.labels(merge_repeated))
    return *zip(*map(_as_sparse, paths), strict=True), totals
