"""Resizing, cropping, color and box suppression."""

import colorsys

import numpy as np
import pytest

from tests.kernels.nn.support import assert_gradient, floats, ints, noise, run
from zrt.framework.errors import InvalidArgumentError, OutOfRangeError

CORNERS, CENTERS = {"align_corners": True}, {"half_pixel_centers": True}
# The first two overlap by a third; the corners of the second are given backwards.
BOXES = floats([0, 0, 1, 2], [1, 3, 0, 1], [5, 5, 6, 6])
SCORES = floats(0.8, 0.9, 0.5)


@pytest.mark.parametrize(
    ("op", "attrs", "row", "expected"),
    [
        ("ResizeBilinear", {}, [0, 12], [0, 6, 12, 12]),
        ("ResizeBilinear", CORNERS, [0, 12], [0, 4, 8, 12]),
        ("ResizeBilinear", CENTERS, [0, 12], [0, 3, 9, 12]),
        ("ResizeNearestNeighbor", {}, [1, 2, 3, 4], [1, 3]),
        ("ResizeNearestNeighbor", CORNERS, [1, 2, 3, 4], [1, 3, 4]),
        ("ResizeNearestNeighbor", CENTERS, [1, 2, 3, 4], [2, 4]),
        ("ResizeArea", {}, [0, 3, 9], [1, 7]),
        ("ResizeArea", CORNERS, [5], [5, 5]),
        ("ResizeBicubic", {}, [0, 32], [0, 16, 32, 35]),
    ],
)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_resizing_along_either_axis(op, attrs, row, expected, order):
    images, expected = (np.uint8(v).reshape(1, 1, -1, 1).transpose(order) for v in (row, expected))
    resized = run(op, images, ints(*expected.shape[1:3]), **attrs)
    np.testing.assert_allclose(resized, expected, rtol=1e-6)


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"])
@pytest.mark.parametrize("attrs", [{}, CORNERS, CENTERS])
def test_resize_gradients(op, attrs):
    images, upstream = noise(2, 3, 7, 2, dtype=np.float32), noise(2, 8, 4, 2, dtype=np.float32)
    gradient = run(f"{op}Grad", upstream, ints(3, 7) if "Nearest" in op else images, **attrs)
    assert_gradient(lambda x: run(op, x, ints(8, 4), **attrs), images, upstream, gradient)


def test_crops_interpolate_inside_and_extrapolate_outside():
    images = np.arange(8.0).reshape(2, 2, 2, 1)
    boxes = floats([0, 0, 1, 2])
    crops = run("CropAndResize", images, boxes, ints(1), ints(3, 3), extrapolation_value=-1.0)
    assert crops[0, ..., 0].tolist() == [[4, 5, -1], [5, 6, -1], [6, 7, -1]]
    with pytest.raises(OutOfRangeError, match="box_ind"):
        run("CropAndResize", images, boxes, ints(-1), ints(3, 3))


def test_colors_follow_the_hsv_model():
    rgb = np.random.default_rng(0).random((1, 200, 3)).round(1)
    hsv = np.apply_along_axis(lambda pixel: colorsys.rgb_to_hsv(*pixel), -1, rgb)
    np.testing.assert_allclose(run("RGBToHSV", rgb), hsv, atol=1e-12)
    np.testing.assert_allclose(run("HSVToRGB", hsv), rgb, atol=1e-12)
    turned = run("AdjustHue", rgb, np.float32(1 / 3))
    np.testing.assert_allclose(turned, np.roll(rgb, 1, axis=-1), atol=1e-6)
    paler = run("AdjustSaturation", rgb, np.float32(0.5))
    np.testing.assert_allclose(paler, (rgb + rgb.max(axis=-1, keepdims=True)) / 2, atol=1e-12)


def test_contrast_is_about_each_channels_mean():
    adjusted = run("AdjustContrastv2", floats([[0, 10], [2, 10]]), np.float32(3))
    assert adjusted.tolist() == [[[-2, 10], [4, 10]]]


@pytest.mark.parametrize(
    ("limit", "overlap", "score", "expected"),
    [(9, 0.5, 0, [1, 0, 2]), (9, 0.3, 0, [1, 2]), (1, 0.5, 0, [1]), (9, 0.5, 0.5, [1, 0])],
)
def test_suppression(limit, overlap, score, expected):
    operands = BOXES, SCORES, np.int32(limit), *floats(overlap, score)
    assert run("NonMaxSuppressionV3", *operands).tolist() == expected
    padded, count = run("NonMaxSuppressionV4", *operands, pad_to_max_output_size=True)
    assert padded.tolist() == expected + [0] * (limit - count)


def test_soft_suppression_lowers_scores():
    chosen, scores, _ = run(
        "NonMaxSuppressionV5", BOXES, SCORES, np.int32(3), *floats(1, 0, 1 / 18)
    )
    assert chosen.tolist() == [1, 2, 0]
    np.testing.assert_allclose(scores, [0.9, 0.5, 0.8 / np.e], rtol=1e-6)


def test_combined_suppression_keeps_classes_apart():
    scores = np.stack([SCORES, floats(0.7, 0.1, 0)], axis=-1)[None]
    operands = BOXES[None, :, None], scores, *ints(3, 4), *floats(0.3, 0)
    boxes, scores, classes, count = run("CombinedNonMaxSuppression", *operands, clip_boxes=False)
    np.testing.assert_array_equal(boxes[0], [*BOXES[[1, 0, 2]], [0, 0, 0, 0]])
    np.testing.assert_array_equal(scores[0], floats(0.9, 0.7, 0.5, 0))
    assert (classes.tolist(), count.tolist()) == ([[0, 1, 0, 0]], [3])


def test_a_threshold_must_be_a_ratio():
    with pytest.raises(InvalidArgumentError, match="iou_threshold"):
        run("NonMaxSuppressionV2", BOXES, SCORES, np.int32(3), np.float32(2))
