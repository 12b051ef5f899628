import numpy as np
import pytest

from tests.kernels.nn.support import floats, run
from zrt.framework.dtypes import BY_NAME

VALUES = floats(-5, -0.4, 0.6, 1.4, 5)


def test_the_range_is_nudged_to_hold_zero():
    rounded = run("FakeQuantWithMinMaxArgs", VALUES, min=-0.9, max=2.1, num_bits=2)
    np.testing.assert_allclose(rounded, [-1, 0, 1, 1, 2], atol=1e-6)


def test_a_channel_with_no_range_gives_zeros():
    values = np.stack([VALUES, VALUES], axis=1)
    op = "FakeQuantWithMinMaxVarsPerChannel"
    rounded = run(op, values, floats(-1, 0), floats(2, 0), num_bits=2)
    assert rounded.T.tolist() == [[-1, 0, 1, 1, 2], [0] * 5]


def test_the_gradient_of_a_clipped_value_goes_to_the_range():
    op = "FakeQuantWithMinMaxVarsGradient"
    inside, low, high = run(op, floats(1, 2, 3, 4, 5), VALUES, *floats(-1, 2), num_bits=2)
    assert (inside.tolist(), low, high) == ([0, 2, 3, 4, 0], 1, 5)


@pytest.mark.parametrize(
    ("range_given", "expected"), [(True, [-2, 0, 1, 1, 1]), (False, [-5, 0, 0, 0, 5])]
)
def test_quantize_and_dequantize(range_given, expected):
    op = "QuantizeAndDequantizeV2"
    assert run(op, VALUES, *floats(-2, 1), num_bits=2, range_given=range_given).tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "mode", "high", "expected"),
    [
        ("qint32", "MIN_FIRST", 1, [-(2**31), 2**31 - 128]),
        ("qint32", "SCALED", 1, [-(2**31), 2**31 - 1]),
        ("quint8", "SCALED", -0.5, [0, 255]),
    ],
)
def test_values_outside_the_range_saturate(dtype, mode, high, expected):
    attrs = {"T": BY_NAME[dtype], "mode": mode, "narrow_range": True}
    levels, _, _ = run("QuantizeV2", floats(-9, 9), *floats(-1, high), **attrs)
    assert levels.view(levels.dtype[0]).tolist() == expected
