"""Softmax, losses, and top-k accuracy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.blas import spans
from zrt.kernels.math.precision import widen
from zrt.kernels.nn.operands import check_rank, check_shape, scalar
from zrt.kernels.parallel import for_each
from zrt.kernels.registry import kernel

_PART_BYTES = 1 << 19
_MIN_SAFE_SUM = 1e-3  # under it, terms that matter to the result could have underflowed


def _by_rows(compute: Callable[[Array, Array], None], logits: Array) -> Array:
    """`compute` takes some rows of logits, and the array for their results."""
    if not logits.ndim:
        raise InvalidArgumentError("logits must have at least one dimension, but is a scalar.")
    if not logits.size:
        return logits
    rows = widen(logits).reshape(-1, logits.shape[-1])
    result = np.empty(rows.shape, rows.dtype)
    if rows.nbytes < 2 * _PART_BYTES:
        compute(rows, result)
    else:
        parts = spans(len(rows), rows.nbytes // _PART_BYTES)
        for_each(lambda part: compute(rows[part], result[part]), parts)
    return result.reshape(logits.shape).astype(logits.dtype, copy=False)


def _probabilities(rows: Array, out: Array) -> None:
    # Shifting by each row's maximum costs as much as all the rest, and is seldom needed.
    sums = np.exp(rows, out=out).sum(axis=1, keepdims=True)
    if not (sums.min() > _MIN_SAFE_SUM and sums.max() < np.inf):
        np.subtract(rows, rows.max(axis=1, keepdims=True), out=out)
        sums = np.exp(out, out=out).sum(axis=1, keepdims=True)
    out /= sums


def _log_probabilities(rows: Array, out: Array) -> None:
    np.subtract(rows, rows.max(axis=1, keepdims=True), out=out)
    out -= np.log(np.exp(out).sum(axis=1, keepdims=True))


@kernel("Softmax", inputs=["logits: T"], outputs=["softmax: T"])
def softmax(logits: Array) -> Array:
    return _by_rows(_probabilities, logits)


@kernel("LogSoftmax", inputs=["logits: T"], outputs=["logsoftmax: T"])
def log_softmax(logits: Array) -> Array:
    return _by_rows(_log_probabilities, logits)


@kernel(
    "SoftmaxCrossEntropyWithLogits",
    inputs=["features: T", "labels: T"],
    outputs=["loss: T", "backprop: T"],
)
def softmax_cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    dtype = logits.dtype
    logits, labels = np.broadcast_arrays(widen(logits), widen(labels))
    check_rank("features, broadcast with labels,", logits, 2)
    logs = log_softmax(logits)
    loss = (labels * -logs).sum(axis=1)
    return loss.astype(dtype, copy=False), (np.exp(logs) - labels).astype(dtype, copy=False)


@kernel(
    "SparseSoftmaxCrossEntropyWithLogits",
    inputs=["features: T", "labels: Tlabels"],
    outputs=["loss: T", "backprop: T"],
)
def sparse_softmax_cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    check_rank("features", logits, 2)
    check_shape("labels", labels, logits.shape[:1])
    classes = logits.shape[1]
    if not classes:
        raise InvalidArgumentError("features must have at least one class.")
    outside = labels[(labels < 0) | (labels >= classes)]
    if outside.size:
        raise InvalidArgumentError(f"Label {outside[0]} is outside the range [0, {classes}).")
    logs = log_softmax(widen(logits))
    chosen = np.arange(len(labels)), labels
    backprop = np.exp(logs)
    backprop[chosen] -= 1
    loss = 0 - logs[chosen]
    return loss.astype(logits.dtype, copy=False), backprop.astype(logits.dtype, copy=False)


@kernel("L2Loss", inputs=["t: T"], outputs=["output: T"])
def l2_loss(tensor: Array) -> Array:
    return np.asarray(np.square(widen(tensor)).sum() / 2, tensor.dtype)


@kernel("InTopK", inputs=["predictions: float32", "targets: T"], outputs=["precision: bool"])
def in_top_k(predictions: Array, targets: Array, *, k: int) -> Array:
    check_rank("predictions", predictions, 2)
    check_shape("targets", targets, predictions.shape[:1])
    known: Array = (targets >= 0) & (targets < predictions.shape[1])
    if not known.any():
        return known
    chosen = np.take_along_axis(predictions, np.where(known, targets, 0)[:, None], axis=1)
    ahead = np.count_nonzero(predictions > chosen, axis=1)
    hits: Array = known & np.isfinite(predictions).all(axis=1) & (ahead < k)
    return hits


@kernel(
    "InTopKV2", inputs=["predictions: float32", "targets: T", "k: T"], outputs=["precision: bool"]
)
def in_top_k_v2(predictions: Array, targets: Array, k: Array) -> Array:
    return in_top_k(predictions, targets, k=int(scalar("k", k)))
