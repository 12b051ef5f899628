import numpy as np
import pytest

from tests.kernels.arrays.support import case, check, run, tensor


def image(*row):
    return tensor(row, np.float32).reshape(1, 1, -1, 1)


def shift(distance):
    return [[1.0, 0, distance, 0, 1, 0, 0, 0]]


@pytest.mark.parametrize(
    "name",
    [
        "lanczos1",
        "lanczos3",
        "lanczos5",
        "gaussian",
        "box",
        "triangle",
        "keyscubic",
        "mitchellcubic",
    ],
)
def test_halving_a_ramp_gives_its_midpoints_away_from_the_edges(name):
    (halved,) = run(
        "ScaleAndTranslate", image(*range(40)), [1, 20], [1, 0.5], [0, 0], kernel_type=name
    )
    np.testing.assert_allclose(halved.ravel()[5:15], np.arange(10.5, 30, 2), rtol=1e-5)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("CONSTANT", [9, 9, 1]), ("NEAREST", [1, 1, 1]), ("REFLECT", [2, 1, 1]), ("WRAP", [3, 4, 1])],
)
def test_a_warp_fills_what_lies_outside(mode, expected):
    (warped,) = run(
        "ImageProjectiveTransformV3",
        image(1, 2, 3, 4),
        shift(-2),
        [1, 3],
        9,
        interpolation="NEAREST",
        fill_mode=mode,
    )
    assert warped.ravel().tolist() == expected


@pytest.mark.parametrize(
    "call",
    [
        case(
            "ScaleAndTranslate",
            image(1, 2),
            [1, 2],
            [1, 1],
            [0, 1],
            kernel_type="box",
            gives=image(0, 1),
        ),
        case("ScaleAndTranslate", image(1, 2), [1, 2], [1, 0], [0, 0], gives="positive"),
        case(
            "ScaleAndTranslate",
            image(1),
            [1, 1],
            [1, 1],
            [0, 0],
            kernel_type="x",
            gives="kernel_type",
        ),
        case(
            "ImageProjectiveTransformV2",
            image(2, 4),
            shift(0.5),
            [1, 2],
            interpolation="BILINEAR",
            gives=image(3, 2),
        ),
        case(
            "ImageProjectiveTransformV2",
            image(2),
            [[1.0]],
            [1, 1],
            interpolation="NEAREST",
            gives="rows of 8",
        ),
    ],
)
def test_resampling(call):
    check(call)
