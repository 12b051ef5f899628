import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.nn.support import ints, run

_bilinear = pytest.importorskip("zrt.kernels.nn._bilinear")
SIDES = st.integers(1, 24)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.tuples(st.integers(0, 2), SIDES, SIDES, st.integers(1, 4)),
    st.tuples(SIDES, SIDES),
    st.sampled_from([{}, {"align_corners": True}, {"half_pixel_centers": True}]),
)
def test_bytes_resize_to_the_same_bits_as_floats(shape, size, attrs):
    images = np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)[:, ::-1]
    expected = run("ResizeBilinear", images.astype(np.float32), ints(*size), **attrs)
    np.testing.assert_array_equal(run("ResizeBilinear", images, ints(*size), **attrs), expected)


@pytest.mark.parametrize(
    ("row", "column", "outputs"), [(2, 0, 1), (0, 3, 1), (-1, 0, 1), (0, 0, 0)]
)
def test_nothing_is_touched_outside_the_buffers(row, column, outputs):
    image, weight = np.zeros((2, 3), np.uint8), np.zeros(1, np.float32)
    taps = np.array([0, row]), weight, np.array([0, column]), weight
    with pytest.raises(ValueError, match="do not fit"):
        _bilinear.resize(image, 3, *taps, np.empty(outputs, np.float32))
