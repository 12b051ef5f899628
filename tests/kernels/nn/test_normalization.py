"""Batch norm, LRN, softmax and the losses."""

import numpy as np
import pytest
import scipy.special

from tests.kernels.nn.support import assert_gradient, floats, ints, noise, run
from zrt.framework.errors import InvalidArgumentError

X = noise(3, 4, 5, 2, dtype=np.float32)
SCALE, OFFSET, MEAN, VARIANCE = floats(2, -1), floats(0.5, 3), floats(1, -1), floats(4, 9)


@pytest.mark.parametrize("op", ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"])
def test_training_uses_the_batch_and_moves_the_averages(op):
    y, mean, variance, *_ = run(op, X, SCALE, OFFSET, MEAN, VARIANCE, exponential_avg_factor=0.25)
    rows = X.reshape(-1, 2)
    expected = (X - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-4) * SCALE + OFFSET
    np.testing.assert_allclose(y, expected, atol=1e-5)
    np.testing.assert_allclose(mean, 0.75 * MEAN + 0.25 * rows.mean(0), 1e-5)
    np.testing.assert_allclose(variance, 0.75 * VARIANCE + 0.25 * rows.var(0, ddof=1), 1e-5)


def test_inference_uses_the_given_statistics():
    expected = (X - MEAN) / [2, 3] * SCALE + OFFSET
    attrs = {"is_training": False, "epsilon": 0.0, "data_format": "NCHW"}
    y = run("FusedBatchNormV3", X.transpose(0, 3, 1, 2), SCALE, OFFSET, MEAN, VARIANCE, **attrs)[0]
    np.testing.assert_allclose(y.transpose(0, 2, 3, 1), expected, atol=1e-6)
    attrs = {"variance_epsilon": 0.0, "scale_after_normalization": True}
    y = run("BatchNormWithGlobalNormalization", X, MEAN, VARIANCE, OFFSET, SCALE, **attrs)
    np.testing.assert_allclose(y, expected, atol=1e-6)


@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm_gradient(is_training):
    def forward(x=X, scale=SCALE, offset=OFFSET):
        return run("FusedBatchNormV3", x, scale, offset, MEAN, VARIANCE, is_training=is_training)

    upstream = noise(*X.shape, dtype=np.float32, seed=1)
    to_x, to_scale, to_offset, *_ = run(
        "FusedBatchNormGradV3", upstream, X, SCALE, *forward()[3:], is_training=is_training
    )
    assert_gradient(lambda x: forward(x=x)[0], X, upstream, to_x)
    assert_gradient(lambda scale: forward(scale=scale)[0], SCALE, upstream, to_scale)
    assert_gradient(lambda offset: forward(offset=offset)[0], OFFSET, upstream, to_offset)


def test_lrn_and_its_gradient():
    x, attrs = np.array([[[[1.0, 2, 3]]]]), {"depth_radius": 1, "alpha": 2.0, "beta": 0.75}
    y, upstream = run("LRN", x, **attrs), noise(1, 1, 1, 3)
    np.testing.assert_allclose(y, x / np.array([11, 29, 27]) ** 0.75)
    gradient = run("LRNGrad", upstream, x, y, **attrs)
    assert_gradient(lambda x: run("LRN", x, **attrs), x, upstream, gradient)


@pytest.mark.parametrize("shift", [0, 85, 1000, -95, -1000])
@pytest.mark.usefixtures("threads")
def test_softmax_of_rows_at_any_height(shift):
    logits = noise(3, 1000, 100, dtype=np.float32)
    logits[1, ::7] += shift
    logits[..., 0] = -np.inf
    expected = scipy.special.log_softmax(logits.astype(np.float64), axis=-1)
    np.testing.assert_allclose(run("Softmax", logits), np.exp(expected), rtol=1e-5)
    np.testing.assert_allclose(run("LogSoftmax", logits), expected, rtol=1e-5)


def test_cross_entropies_agree_and_give_their_gradient():
    logits, labels = noise(3, 4), ints(2, 0, 3)
    loss, gradient = run("SparseSoftmaxCrossEntropyWithLogits", logits, labels)
    np.testing.assert_allclose(loss, np.log(np.exp(logits).sum(1)) - logits[range(3), labels])

    def dense(x):
        return run("SoftmaxCrossEntropyWithLogits", x, np.eye(4)[labels])

    np.testing.assert_allclose(dense(logits)[1], gradient)
    assert_gradient(lambda x: dense(x)[0], logits, 1, gradient)


@pytest.mark.parametrize("label", [-1, 4])
def test_a_label_must_name_a_class(label):
    with pytest.raises(InvalidArgumentError, match=f"Label {label} is outside"):
        run("SparseSoftmaxCrossEntropyWithLogits", noise(1, 4), ints(label))


def test_l2_loss_of_halves_is_summed_in_float32():
    assert run("L2Loss", np.ones(100_000, np.float16)) == np.float16(50_000)


def test_in_top_k_counts_ties_but_not_nan_or_unknown_classes():
    predictions = floats([1, 1, 0], [1, 1, 0], [1, 0, np.nan], [0, 0, 1])
    hits = run("InTopKV2", predictions, ints(1, 2, 0, -1), np.int32(1))
    assert hits.tolist() == [True, False, False, False]
