"""Non-maximum suppression: keeping the best of each cluster of overlapping boxes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.nn.operands import check_rank, check_shape, scalar
from zrt.kernels.registry import kernel

# How much each of several boxes overlaps one box, by index.
Overlap: TypeAlias = Callable[[Array, int], Array]

_NO_THRESHOLD = np.array(np.finfo(np.float32).min)


def _intersection_over_union(boxes: Array) -> Overlap:
    corners = boxes.astype(np.float32).T.copy()
    low, high = np.minimum(corners[:2], corners[2:]), np.maximum(corners[:2], corners[2:])
    areas = (high - low).prod(axis=0)

    def overlap(others: Array, box: int) -> Array:
        sides = np.minimum(high.take(others, 1), high[:, box, None])
        sides -= np.maximum(low.take(others, 1), low[:, box, None])
        shared = sides.clip(min=0).prod(axis=0)
        return np.where(shared > 0, shared / (areas[others] + areas[box] - shared), 0)

    return overlap


def _select(scores: Array, overlap: Overlap, limit: int, most: Any, least_score: Any) -> Array:
    """The best boxes, best first, that overlap no better one by more than `most`."""
    candidates = np.flatnonzero(scores > least_score)
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")]
    chosen: list[int] = []
    while len(candidates) and len(chosen) < limit:
        best, others = candidates[0], candidates[1:]
        chosen.append(best)
        candidates = others[~(overlap(others, best) > most)]
    return np.array(chosen, np.int32)


def _select_softly(
    scores: Array, overlap: Overlap, limit: int, sigma: Any, least_score: Any
) -> tuple[Array, Array]:
    """Overlap with a chosen box lowers a box's score, rather than ruling it out."""
    candidates = np.flatnonzero(scores > least_score)
    scores = scores.copy()
    chosen: list[int] = []
    while len(candidates) and len(chosen) < limit:
        best = candidates[scores[candidates].argmax()]
        chosen.append(best)
        others = candidates[candidates != best]
        scores[others] *= np.exp(-0.5 / sigma * overlap(others, best) ** 2)
        candidates = others[scores[others] > least_score]
    return np.array(chosen, np.int32), scores


def _limit(name: str, tensor: Array, least: int = 0) -> int:
    limit = int(scalar(name, tensor))
    if limit < least:
        raise InvalidArgumentError(f"{name} is {limit}; it must be at least {least}.")
    return limit


def _iou_threshold(tensor: Array) -> Any:
    threshold = scalar("iou_threshold", tensor)
    if not 0 <= threshold <= 1:
        raise InvalidArgumentError(f"iou_threshold is {threshold}; it must be from 0 to 1.")
    return threshold


def _padded(values: Array, length: int) -> Array:
    padded = np.zeros(length, values.dtype)
    padded[: len(values)] = values
    return padded


_BOXES = ["boxes: T", "scores: T", "max_output_size: int32"]
_THRESHOLDS = ["iou_threshold: T_threshold", "score_threshold: T_threshold"]
_INDICES = "selected_indices: int32"


@kernel(
    "NonMaxSuppressionV5",
    inputs=[*_BOXES, "iou_threshold: T", "score_threshold: T", "soft_nms_sigma: T"],
    outputs=[_INDICES, "selected_scores: T", "valid_outputs: int32"],
)
def non_max_suppression_v5(
    boxes: Array,
    scores: Array,
    max_output_size: Array,
    iou_threshold: Array,
    score_threshold: Array,
    soft_nms_sigma: Array,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Array, Array, Array]:
    check_rank("scores", scores, 1)
    check_shape("boxes", boxes, (len(scores), 4))
    limit, most = _limit("max_output_size", max_output_size), _iou_threshold(iou_threshold)
    least_score = scalar("score_threshold", score_threshold)
    sigma = scalar("soft_nms_sigma", soft_nms_sigma)
    if not sigma >= 0:
        raise InvalidArgumentError(f"soft_nms_sigma is {sigma}; it may not be negative.")
    overlap = _intersection_over_union(boxes)
    if sigma:
        chosen, scores = _select_softly(scores, overlap, limit, sigma, least_score)
    else:
        chosen = _select(scores, overlap, limit, most, least_score)
    length = limit if pad_to_max_output_size else len(chosen)
    return _padded(chosen, length), _padded(scores[chosen], length), np.array(len(chosen), np.int32)


@kernel(
    "NonMaxSuppressionV4",
    inputs=[*_BOXES, *_THRESHOLDS],
    outputs=[_INDICES, "valid_outputs: int32"],
)
def non_max_suppression_v4(
    boxes: Array,
    scores: Array,
    limit: Array,
    most: Array,
    least_score: Array,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Array, Array]:
    operands = boxes, scores, limit, most, least_score, np.zeros(())
    return non_max_suppression_v5(*operands, pad_to_max_output_size=pad_to_max_output_size)[::2]


@kernel("NonMaxSuppressionV3", inputs=[*_BOXES, *_THRESHOLDS], outputs=[_INDICES])
@kernel("NonMaxSuppressionV2", inputs=[*_BOXES, _THRESHOLDS[0]], outputs=[_INDICES])
def non_max_suppression_v3(
    boxes: Array, scores: Array, limit: Array, most: Array, least_score: Array = _NO_THRESHOLD
) -> Array:
    return non_max_suppression_v4(boxes, scores, limit, most, least_score)[0]


@kernel(
    "NonMaxSuppression",
    inputs=["boxes: float32", "scores: float32", "max_output_size: int32"],
    outputs=[_INDICES],
)
def non_max_suppression(
    boxes: Array, scores: Array, limit: Array, *, iou_threshold: float = 0.5
) -> Array:
    return non_max_suppression_v3(boxes, scores, limit, np.array(iou_threshold, np.float32))


@kernel(
    "NonMaxSuppressionWithOverlaps",
    inputs=[
        "overlaps: float32",
        "scores: float32",
        "max_output_size: int32",
        "overlap_threshold: float32",
        "score_threshold: float32",
    ],
    outputs=[_INDICES],
)
def non_max_suppression_with_overlaps(
    overlaps: Array, scores: Array, limit: Array, most: Array, least_score: Array
) -> Array:
    check_rank("scores", scores, 1)
    check_shape("overlaps", overlaps, scores.shape * 2)
    return _select(
        scores,
        lambda others, box: overlaps[others, box],
        _limit("max_output_size", limit),
        scalar("overlap_threshold", most),
        scalar("score_threshold", least_score),
    )


@kernel(
    "CombinedNonMaxSuppression",
    inputs=[
        "boxes: float32",
        "scores: float32",
        "max_output_size_per_class: int32",
        "max_total_size: int32",
        "iou_threshold: float32",
        "score_threshold: float32",
    ],
    outputs=[
        "nmsed_boxes: float32",
        "nmsed_scores: float32",
        "nmsed_classes: float32",
        "valid_detections: int32",
    ],
)
def combined_non_max_suppression(
    boxes: Array,
    scores: Array,
    max_per_class: Array,
    max_total: Array,
    iou_threshold: Array,
    score_threshold: Array,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Array, ...]:
    check_rank("boxes", boxes, 4)
    check_rank("scores", scores, 3)
    batch, count, classes = scores.shape
    shared = boxes.shape[2] == 1
    check_shape("boxes", boxes, (batch, count, 1 if shared else classes, 4))
    per_class = _limit("max_output_size_per_class", max_per_class, least=1)
    total = _limit("max_total_size", max_total, least=1)
    most, least_score = _iou_threshold(iou_threshold), scalar("score_threshold", score_threshold)
    total = min(total, per_class * classes) if pad_per_class else total
    kept_boxes = np.zeros((batch, total, 4), np.float32)
    kept_scores, kept_classes = (np.zeros((batch, total), np.float32) for _ in range(2))
    valid = np.zeros(batch, np.int32)
    for image in range(batch):
        overlaps = [_intersection_over_union(own) for own in boxes[image].swapaxes(0, 1)]
        chosen = np.zeros((classes, count), bool)
        for label, own in enumerate(scores[image].T):
            overlap = overlaps[0 if shared else label]
            chosen[label, _select(own, overlap, min(per_class, total), most, least_score)] = True
        labels, indices = chosen.nonzero()
        best = np.argsort(-scores[image, indices, labels], kind="stable")[:total]
        labels, indices = labels[best], indices[best]
        valid[image] = found = len(best)
        kept_boxes[image, :found] = boxes[image, indices, 0 if shared else labels]
        kept_scores[image, :found] = scores[image, indices, labels]
        kept_classes[image, :found] = labels
    return kept_boxes.clip(0, 1) if clip_boxes else kept_boxes, kept_scores, kept_classes, valid
