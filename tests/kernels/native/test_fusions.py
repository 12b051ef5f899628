"""Layers that become one operator, and near misses that must not."""

import math

import numpy as np
import pytest

from tests.analysis.sketch import Sketch
from tests.kernels.native.support import Forced, context, noise
from zrt.framework import dtypes
from zrt.kernels.native import compiled
from zrt.kernels.native.fusions import ATTENTION
from zrt.kernels.native.region import run_region
from zrt.kernels.native.terms import UnsupportedError

pytestmark = pytest.mark.usefixtures("engine")


class Layers(Sketch):
    def f(self, value):
        return self.const(np.asarray(value, np.float32))

    def mean(self, x, axis):
        return self.Mean(x, self.const(axis), keep_dims=True)

    def conv(self, x, padding="SAME", size=(3, 3), strides=(1, 1)):
        filters = self.f(noise(*size, 8, 8) / 8)
        return self.Conv2D(x, filters, strides=(1, *strides, 1), padding=padding)

    def pad(self, x):
        return self.Pad(x, self.const([[0, 0], [1, 0], [1, 1], [0, 0]]))

    def pool(self, x):
        return self.MaxPool(x, ksize=(1, 2, 2, 1), strides=(1, 2, 2, 1), padding="VALID")


def gelu_erfc(s, x, half=0.5):
    gelu = s.Mul(s.Mul(s.f(half), x), s.Erfc(s.Mul(s.Neg(x), s.f(math.sqrt(0.5)))))
    return s.conv(gelu)


def gelu_erf(s, x):
    return s.Mul(s.Mul(s.f(0.5), x), s.AddV2(s.f(1), s.Erf(s.RealDiv(x, s.f(math.sqrt(2))))))


def gelu_tanh(s, x, cubic=0.044715):
    inner = s.AddV2(x, s.Mul(s.f(cubic), s.Pow(x, s.f(3))))
    gate = s.AddV2(s.f(1), s.Tanh(s.Mul(s.f(math.sqrt(2 / math.pi)), inner)))
    return s.Mul(s.Mul(s.f(0.5), x), gate)


def hard_swish(s, x):
    return s.Mul(x, s.RealDiv(s.Relu6(s.AddV2(x, s.f(3))), s.f(6)))


def norm_by_shifted_moments(s, x, axis=-1):
    centered = s.Sub(x, s.mean(x, -1))
    variance = s.Sub(s.mean(s.Square(centered), axis), s.Square(s.mean(centered, axis)))
    inverse = s.Rsqrt(s.AddV2(s.Maximum(variance, s.f(0)), s.f(1e-3)))
    return s.AddV2(s.Mul(centered, s.Mul(inverse, s.f(noise(8)))), s.f(noise(8, seed=1)))


def norm_as_scale_and_shift(s, x):
    mean = s.mean(x, -1)
    variance = s.mean(s.SquaredDifference(x, mean), -1)
    factor = s.Mul(s.Rsqrt(s.AddV2(variance, s.f(1e-3))), s.f(noise(8)))
    return s.AddV2(s.Mul(x, factor), s.Sub(s.f(noise(8, seed=1)), s.Mul(mean, factor)))


def norm_by_division(s, x):
    centered = s.Sub(x, s.mean(x, 1))
    return s.RealDiv(centered, s.Sqrt(s.AddV2(s.mean(s.Square(centered), 1), s.f(1e-3))))


def group_norm(s, x):
    images = s.conv(x)
    sizes = s.ConcatV2(s.Slice(s.Shape(x), s.const([0]), s.const([3])), s.const([2, 4]), s.const(0))
    groups = s.Reshape(images, sizes)
    centered = s.Sub(groups, s.mean(groups, [1, 2, 4]))
    inverse = s.Rsqrt(s.AddV2(s.mean(s.Square(centered), [1, 2, 4]), s.f(1e-3)))
    return s.Reshape(s.Mul(centered, s.Mul(inverse, s.f(noise(2, 4)))), s.Shape(x))


def scaled_convolution(s, x):
    shifted = s.BiasAdd(s.conv(s.pad(x), "VALID"), s.f(noise(8)))
    return s.Sub(s.RealDiv(s.Mul(s.f(noise(8, seed=1)), shifted), s.f(3)), s.f(2))


def shared_convolution(s, x):
    y = s.conv(x)
    return s.AddV2(s.AddV2(y, s.f(noise(8))), y)


def convolution_1d(s, x):
    rows = s.ExpandDims(s.Reshape(x, s.const([2, -1, 8])), s.const(1))
    return s.BiasAdd(s.Squeeze(s.conv(rows, size=(1, 3)), squeeze_dims=(1,)), s.f(noise(8)))


def dilation(s, x, crop=1):
    blocks = s.const([2, 1])
    spread = s.SpaceToBatchND(x, blocks, s.const([[2, 3], [1, 1]]))
    return s.BatchToSpaceND(s.conv(spread, "VALID"), blocks, s.const([[0, crop], [0, 0]]))


def dilation_1d(s, x):
    rows, blocks = s.Pad(s.Sum(x, s.const(2)), s.const([[0, 0], [2, 0], [0, 0]])), s.const([2])
    spread = s.ExpandDims(s.SpaceToBatchND(rows, blocks, s.const([[4, 1]])), s.const(-3))
    made = s.Squeeze(s.conv(spread, "VALID", size=(1, 3)), squeeze_dims=(-3,))
    return s.BiasAdd(s.BatchToSpaceND(made, blocks, s.const([[0, 1]])), s.f(noise(8)))


def convolution_3d(s, x):
    filters = s.f(noise(3, 1, 3, 8, 8) / 8)
    made = s.Conv3D(s.ExpandDims(x, s.const(2)), filters, strides=(1,) * 5, padding="SAME")
    return s.Relu(s.BiasAdd(made, s.f(noise(8))))


def residual_block(s, x, strides=((2, 2), (2, 2))):
    x = s.Relu(s.conv(x))
    y = s.Relu(s.AddV2(s.conv(s.Relu(s.conv(x)), size=(1, 1)), x))
    left, right = (s.conv(y, "VALID", (1, 1), pair) for pair in strides)
    return s.AddV2(s.mean(left, [1, 2]), right)


def attention(s, x, scores="BTNH,BSNH->BNTS", scale=0.3):
    heads = s.Reshape(
        x, s.Pack(s.GatherV2(s.Shape(x), s.const(0), s.const(0)), *map(s.const, (-1, 2, 4)))
    )
    first = s.Slice(heads, s.const([0] * 4), s.const([-1, 3, -1, -1]))
    others, values = s.Tanh(heads), s.Tile(heads, s.const([1, 1, 1, 2]))
    operands = (first, others) if scores.startswith("BT") else (others, first)
    weights = s.Softmax(s.Mul(s.Einsum(*operands, equation=scores), s.f(scale)))
    return s.Einsum(weights, values, equation="BNTS,BSNH->BTNH")


def self_attention(s, x):
    return s.BatchMatMulV2(s.Softmax(s.BatchMatMulV2(x, x, adj_y=True)), x)


@pytest.fixture
def operators(monkeypatch):
    """Those of each session that is made."""
    found, make = [], compiled.make_engine

    def recording(listing, *others):
        found.append([operation.op for operation in listing.operations])
        return make(listing, *others)

    monkeypatch.setattr(compiled, "make_engine", recording)
    return found


def region(build):
    sketch = Layers()
    return Forced(sketch, build(sketch, sketch.arg(dtypes.FLOAT32)))


@pytest.mark.parametrize(
    ("build", "present", "absent"),
    [
        (gelu_erfc, "Gelu", "Mul"),
        (gelu_erf, "Gelu", "Mul"),
        (gelu_tanh, "Gelu", "Mul"),
        (lambda s, x: gelu_erfc(s, x, half=0.501), "Erf", "Gelu"),
        (lambda s, x: gelu_tanh(s, x, cubic=0.045), "Tanh", "Gelu"),
        (attention, ATTENTION, "Softmax"),
        (lambda s, x: attention(s, x, "BSNH,BTNH->BNTS"), ATTENTION, "Softmax"),
        (lambda s, x: attention(s, x, scale=0), "Softmax", ATTENTION),
        (hard_swish, "HardSigmoid", "Clip"),
        (norm_by_shifted_moments, "LayerNormalization", "Add"),
        (norm_as_scale_and_shift, "LayerNormalization", "Add"),
        (group_norm, "LayerNormalization", "ReduceMean"),
        (norm_by_division, "LayerNormalization", "Div"),
        (lambda s, x: norm_by_shifted_moments(s, s.conv(x)), "LayerNormalization", "Add"),
        (lambda s, x: norm_by_shifted_moments(s, x, axis=1), "ReduceMean", "LayerNormalization"),
        (scaled_convolution, "Conv", "Add Mul Div Sub"),
        (lambda s, x: s.conv(s.pad(s.conv(x)), "VALID"), "Conv", "Pad"),
        (shared_convolution, "Add", "Mul"),
        (convolution_1d, "Conv", "Add"),
        (residual_block, "AveragePool", "Mul"),
        (lambda s, x: residual_block(s, x, [(3, 2), (3, 2)]), "AveragePool", "Mul"),
        (lambda s, x: residual_block(s, x, [(1, 1), (2, 2)]), "Conv", "AveragePool"),
        (convolution_3d, "Conv", "Add"),
        (dilation, "Conv", "Pad Reshape"),
        (dilation_1d, "Conv", "Pad Reshape Add"),
        (lambda s, x: dilation(s, x, crop=4), "Reshape", "Add"),
        (lambda s, x: s.Mul(s.Relu(s.conv(x)), s.f(noise(8))), "BatchNormalization", "Mul"),
        (lambda s, x: s.pool(s.pad(s.Relu(s.conv(x)))), "MaxPool", "Pad"),
        (lambda s, x: s.pool(s.pad(s.conv(x))), "Pad", "Relu"),
    ],
)
def test_a_layer_is_fused_once_for_inputs_of_any_size(build, present, absent, operators):
    forced = region(build)
    for shape in [(2, 5, 6, 8), (4, 7, 3, 8)]:
        forced.check(noise(*shape) * 2, tolerance=1e-4)
    (made,) = operators
    assert present in made
    assert set(made).isdisjoint(absent.split())


def test_a_layer_norm_keeps_its_digits_far_from_zero():
    region(norm_by_shifted_moments).check(noise(4, 8) + 1000, tolerance=1e-3)
    region(group_norm).check(noise(1, 128, 128, 8) + 10, tolerance=1e-4)


@pytest.mark.parametrize("op", ["Sigmoid", "Softplus"])
def test_tiny_results_keep_their_digits(op):
    forced, x = region(lambda s, x: s.add(op, x)), np.linspace(-80, 80, 321, dtype=np.float32)
    np.testing.assert_allclose(forced.native(x)[0], forced.numpy(x)[0], rtol=1e-5)


@pytest.mark.parametrize("op", ["Log", "Rsqrt", "Sqrt"])
def test_a_nan_that_a_later_op_would_hide_is_noticed(op):
    forced = region(lambda s, x: s.Greater(s.add(op, x), s.f(0)))
    with pytest.raises(UnsupportedError, match="infinite or NaN"):
        forced.native(noise(4, 8))


@pytest.mark.parametrize("op", ["Elu", "Relu", "Relu6", "Sigmoid", "Softmax", "Tanh"])
def test_a_nan_from_an_overflow_is_not_lost(op):
    def build(s, x):
        huge = s.Mul(s.conv(x), s.f(1e30))
        return s.Mul(s.add(op, s.conv(s.Square(huge))), s.f(2))

    forced = region(build)
    assert np.isnan(forced.numpy(noise(1, 4, 4, 8))[0]).all()
    with pytest.raises(UnsupportedError, match="infinite or NaN"):
        forced.native(noise(1, 4, 4, 8))


def test_attention_whose_scores_overflow_is_left_to_numpy():
    forced = region(self_attention)
    forced.check(noise(2, 2, 40, 8))
    with pytest.raises(UnsupportedError, match="infinite or NaN"):
        forced.native(noise(2, 2, 40, 8) * np.float32(1e20))


def test_minus_infinity_masks_scores_unless_it_masks_a_whole_row():
    def masked(s, x):
        return s.Softmax(s.SelectV2(s.Greater(x, s.f(0)), x, s.f(-np.inf)))

    forced, x = region(masked), noise(3, 40)
    forced.check(x)
    x[1] = -1
    with pytest.raises(UnsupportedError, match="infinite or NaN"):
        forced.native(x)


@pytest.mark.parametrize("half", [dtypes.FLOAT16, dtypes.BFLOAT16])
def test_halves_are_computed_wide_but_a_cast_down_and_up_rounds(half):
    def product(s, x):
        return s.MatMul(s.Cast(x, DstT=half), s.Cast(s.f(noise(8, 8)), DstT=half))

    region(product).check(noise(4, 8), tolerance=1e-2)
    rounding = region(lambda s, x: s.Cast(s.Cast(x, DstT=half), DstT=dtypes.FLOAT32))
    rounding.check(noise(4, 8), tolerance=0)


def test_an_input_that_overflows_its_cast_to_float16_is_infinite_either_way():
    def squashed(s, x):
        weights = s.Cast(s.f(noise(8, 8)), DstT=dtypes.FLOAT16)
        return s.Tanh(s.MatMul(s.Cast(x, DstT=dtypes.FLOAT16), weights))

    forced, x = region(squashed), noise(4, 8)
    forced.check(x, tolerance=0.05)
    x[0, 0] = 1e5
    forced.check(x, tolerance=1e-2)
    assert (abs(forced.native(x)[0][0]) == 1).all()


@pytest.mark.parametrize("half", [dtypes.FLOAT16, dtypes.BFLOAT16])
def test_a_16_bit_row_has_one_answer_whatever_lies_beside_it(half):
    s = Layers()
    hidden = s.MatMul(s.arg(half), s.const(np.eye(8).astype(half)))
    large = s.const(np.array(2**15, half))
    shifted = s.Sub(s.AddV2(hidden, large), large)
    forced = Forced(s, s.RealDiv(shifted, s.Sqrt(s.mean(s.Square(hidden), 1))))
    row = np.full((1, 8), 300, half)
    for batch in (row, np.vstack([row, row * 0]), np.vstack([row, row * np.nan])):
        (found,) = run_region([batch.astype(half)], region=forced.region, context=context())
        assert found.dtype == half and (found[0] == 1).all()
