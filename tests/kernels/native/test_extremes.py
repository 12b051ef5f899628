"""Each native op on extreme values that arise inside a region, and along long axes."""

import contextlib
import zlib

import numpy as np
import pytest

from tests.kernels.native import test_fusions as layers
from tests.kernels.native.cases import CASES, Draw
from tests.kernels.native.support import Forced, noise
from tests.kernels.native.test_rules import region_for
from zrt.analysis.optimize.native_forms import PRODUCT_OPS
from zrt.framework import errors
from zrt.framework.dtypes import FLOAT32
from zrt.framework.graph import Output
from zrt.kernels.native.forms.reductions import BATCH_NORMS
from zrt.kernels.native.terms import UnsupportedError

pytestmark = pytest.mark.usefixtures("engine")

HUGE = np.float32(1e30)
SPECIAL = [np.nan, np.inf, -np.inf]
MAGNITUDES = [0, 1e-37, 1e-30, 1e-19, 1e-8, 1e-4, 0.5, 1, 17, 80, 88.5, 1e4, 1e9, 1e19, 1e30, 3e38]
# These add many products, so their errors are small against the largest, not against each result.
SUMS = ("Avg", "BatchMat", "Conv", "Depthwise", "Einsum", "Fused", "LogSoftmax", "MatMul", "Mean")
SUMS += ("ResizeBilinear", "Sum")


def made_inside(s, x):
    """A tensor equal to `x`, and its feeds, which are finite and have a finite sum."""
    is_special = ~np.isfinite(x)
    mantissa = np.where(is_special, np.where(x < 0, -HUGE, HUGE), x / np.float32(2**30))
    mantissa = np.where(abs(x) < 1, x, mantissa)
    scale = np.where(is_special, HUGE, np.where(abs(x) < 1, 1, 2**30))
    feeds = [np.asarray(v, np.float32) for v in (mantissa, scale, ~np.isnan(x))]
    return s.Mul(s.Mul(s.arg(FLOAT32), s.arg(FLOAT32)), s.arg(FLOAT32)), feeds


def observed(s, y):
    """Finite outputs that tell every value of `y` apart, without a look that would be noticed."""
    limit, zero = s.const(np.float32(np.finfo(np.float32).max)), s.const(np.float32(0))
    finite = s.SelectV2(s.LessEqual(s.Abs(y), limit), y, zero)
    is_large = s.Greater(s.Abs(finite), s.const(np.float32(1)))
    scaled = s.SelectV2(is_large, s.Mul(finite, s.const(np.float32(2**-30))), zero)
    kinds = s.Greater(y, limit), s.Less(y, s.Neg(limit)), s.Equal(y, y)
    return [s.SelectV2(is_large, zero, finite), scaled, *kinds]


def restored(outputs):
    small, scaled, above, below, is_number = outputs
    value = small.astype(float) + scaled.astype(float) * 2**30
    return np.select([above, below, ~is_number], [np.inf, -np.inf, np.nan], value)


def compare(build, inputs, *, against_largest):
    """`build(sketch, *tensors)` gives numpy's values, or else its region gives way. Says which."""
    s, feeds, sources = layers.Layers(), [], []
    for value in inputs:
        if not isinstance(value, np.ndarray):
            sources.append(s.const(np.array(value, np.int32)))
        elif value.dtype == np.float32:
            source, given = made_inside(s, value)
            sources.append(source)
            feeds += given
        else:
            sources.append(s.arg(value.dtype))
            feeds.append(value)
    y = build(s, *sources)
    is_float = s.type_of(y) == FLOAT32
    forced = Forced(s, *(observed(s, y) if is_float else [y]))
    try:
        found = forced.native(*feeds)
    except UnsupportedError:
        return False
    expected = forced.numpy(*feeds)
    if not is_float:
        np.testing.assert_array_equal(found[0], expected[0])
        return True
    found, expected = restored(found), restored(expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    margin = 1e-5 * largest if against_largest else 2e-38
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=margin)
    return True


def spoiled(x, d, values):
    x = x.copy()
    if x.dtype.kind == "i":
        limits = np.iinfo(x.dtype)
        values = [limits.min, limits.max, limits.max // 3, limits.max // 2**31 * 3, 2**24 + 1, -1]
    share = d.choice(0.02, 0.3, 1)
    chosen = np.flatnonzero(d.random.random(x.size) < share).tolist() or [d.number(0, x.size - 1)]
    x.flat[chosen] = d.random.choice(np.array(values, x.dtype), len(chosen))
    return x


def check(op, seed):
    d = Draw([seed, zlib.crc32(op.encode())])
    inputs, attrs = CASES[op](d, op)
    data = [i for i, x in enumerate(inputs) if isinstance(x, np.ndarray) and x.dtype.itemsize > 1]
    data = [i for i in data if (op, i) != ("GatherV2", 1)]
    if not data:
        return
    position = d.choice(*data)
    is_sum = op.startswith(SUMS)
    # Whether a sum overflows depends on its order, so those of several terms stay clear of that.
    sizes = MAGNITUDES[:-1] if is_sum else MAGNITUDES
    extremes = d.choice(SPECIAL[:1], SPECIAL, [*sizes, *np.negative(sizes)], [d.choice(*sizes)])
    inputs[position] = spoiled(inputs[position], d, extremes)

    def build(s, *sources):
        name = s.add(op, *sources, **attrs).node
        return Output(name, 0 if op in BATCH_NORMS else d.number(0, len(s.nodes[name].types) - 1))

    compare(build, inputs, against_largest=is_sum)


@pytest.mark.parametrize("op", sorted(CASES))
def test_extreme_values_come_out_as_numpys(op):
    check(op, 0)


@pytest.mark.slow
@pytest.mark.parametrize("op", sorted(CASES))
def test_many_more_extreme_values(op):
    for seed in range(1, 5):
        check(op, seed)


@pytest.mark.parametrize("op", ["Max", "Min"])
def test_a_reduction_keeps_a_nan_wherever_it_lies(op):
    for position in (0, 17, 39):
        x = noise(3, 40)
        x[1, position] = np.nan
        for axis in ([0], [1], [0, 1]):
            compare(lambda s, *operands: s.add(op, *operands), [x, axis], against_largest=False)


def test_an_infinite_mask_before_a_maximum_stays_native():
    def masked(s, x):
        return s.Max(s.SelectV2(s.Greater(x, s.f(0)), x, s.f(-np.inf)), s.const(1))

    layers.region(masked).check(noise(3, 40))


@pytest.mark.parametrize("value", [*SPECIAL, 1e20, -1e20])
@pytest.mark.parametrize(
    "build",
    [
        layers.gelu_erf,
        layers.gelu_tanh,
        layers.hard_swish,
        layers.norm_as_scale_and_shift,
        layers.norm_by_division,
        layers.norm_by_shifted_moments,
        layers.scaled_convolution,
        layers.self_attention,
        lambda s, x: s.pool(s.pad(s.Relu(s.conv(x)))),
        lambda s, x: s.Relu6(s.conv(x)),
        lambda s, x: s.Relu(s.AddV2(s.conv(x), x)),
        lambda s, x: s.Tanh(s.conv(x)),
        lambda s, x: s.conv(s.Mul(x, s.Sigmoid(x))),
    ],
)
def test_a_fused_layer_treats_an_extreme_value_as_its_ops_do(build, value):
    x = noise(2, 5, 6, 8)
    x[1, 2, 3, 4] = value
    compare(build, [x], against_largest=True)


def test_a_tiny_gate_keeps_its_digits_where_they_matter():
    def loss(s, x):
        return s.Log(s.AddV2(s.Mul(s.Sigmoid(x), s.f(2)), s.f(1e-30)))

    layers.region(loss).check(np.linspace(-60, 0, 61, dtype=np.float32))


def lengthened(op, seed, times):
    """A case with one of its sizes so many times as long, and values of one sign."""
    d = Draw([seed, zlib.crc32(op.encode())])
    inputs, attrs = CASES[op](d, op)
    size = d.choice(*next((x.shape for x in inputs if isinstance(x, np.ndarray)), ()), 2)
    for position, x in enumerate(inputs):
        if isinstance(x, np.ndarray) and size in x.shape:
            axis = x.shape.index(size) if d.flag() else ~x.shape[::-1].index(size)
            inputs[position] = np.repeat(abs(x) if x.dtype.kind == "f" else x, times, axis)
    return region_for(op, inputs, attrs, d)


@pytest.mark.slow
@pytest.mark.parametrize("op", sorted(CASES))
def test_long_axes_come_out_as_numpys(op):
    margin = 1e-3 if op in PRODUCT_OPS else 1e-4  # BLAS drifts too
    for seed in range(2):
        try:
            short = [lengthened(op, seed, times) for times in (32, 64)]
            sizes = [sum(x.size for x in (*feeds, *f.numpy(*feeds))) for f, feeds in short]
        except errors.OpError:
            continue
        if sizes[1] > 2.1 * sizes[0]:  # it would grow with the square
            continue
        forced, feeds = lengthened(op, seed, min(20_000, (64 << 18) // sizes[1]))
        for ours, theirs in zip(forced.native(*feeds), forced.numpy(*feeds), strict=True):
            ours, theirs = ours.astype(float), theirs.astype(float)
            np.testing.assert_allclose(ours, theirs, atol=margin * abs(theirs).max())


def exact_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def exact_norm(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-3)


def training_norm(s, x):
    ones = s.f(np.ones(2))
    return s.FusedBatchNormV3(x, ones, s.f(np.zeros(2)), ones, ones, epsilon=1e-3)


def whole_pool(s, x):
    return s.AvgPool(x, ksize=(1, 256, 256, 1), strides=(1,) * 4, padding="VALID")


LONG = 1 << 18


@pytest.mark.parametrize(
    ("shape", "build", "exact"),
    [
        ((2, LONG), lambda s, x: s.Sum(x, s.const(1)), lambda x: x.sum(1)),
        ((LONG, 2), lambda s, x: s.Sum(x, s.const(0)), lambda x: x.sum(0)),
        ((LONG // 64, 64), lambda s, x: s.Mean(x, s.const([0, 1])), np.mean),
        ((1, 512, 512, 2), lambda s, x: s.Mean(x, s.const([1, 2])), lambda x: x.mean((1, 2))),
        ((1, 2, 512, 512), lambda s, x: s.Mean(x, s.const([2, 3])), lambda x: x.mean((2, 3))),
        ((1, 256, 256, 2), whole_pool, lambda x: x.mean((1, 2), keepdims=True)),
        ((2, LONG), lambda s, x: s.Softmax(x), exact_softmax),
        ((2, LONG), lambda s, x: s.LogSoftmax(x), lambda x: np.log(exact_softmax(x))),
        ((2, LONG), layers.norm_by_division, exact_norm),
        (
            (512, 32, 16, 2),
            training_norm,
            lambda x: exact_norm(x.reshape(-1, 2).T).T.reshape(x.shape),
        ),
    ],
)
def test_a_long_sum_does_not_drift_either_way(shape, build, exact):
    x = np.full(shape, 0.1, np.float32)
    x.flat[::1001] = 2.4
    forced, expected = layers.region(build), exact(x.astype(float))
    for (found,) in (forced.native(x), forced.numpy(x)):
        np.testing.assert_allclose(found, expected, atol=5e-6 * abs(expected).max(), rtol=0)


WHOLE = {"strides": (1,) * 4, "padding": "VALID"}


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize(
    ("op", "left", "right", "attrs"),
    [
        ("MatMul", (1, LONG), (LONG, 2), {}),
        ("MatMul", (2, LONG), (LONG, 1), {}),
        ("MatMul", (2, LONG), (LONG, 2), {}),
        ("MatMul", (LONG, 2), (LONG, 1), {"transpose_a": True}),
        ("BatchMatMulV2", (2, 1, LONG), (2, LONG, 2), {}),
        ("Conv2D", (1, 1, 1, LONG), (1, 1, LONG, 2), WHOLE),
        ("Conv2D", (2, 512, 256, 2), (512, 256, 2, 1), WHOLE),
        ("DepthwiseConv2dNative", (1, 512, 512, 2), (512, 512, 2, 1), WHOLE),
    ],
)
def test_a_long_product_does_not_drift_either_way(op, left, right, attrs, has_weights):
    s, x, y = layers.Layers(), np.full(left, 0.1, np.float32), np.full(right, 0.1, np.float32)
    operands = s.arg(FLOAT32), s.const(y) if has_weights else s.arg(FLOAT32)
    forced, feeds = Forced(s, s.add(op, *operands, **attrs)), [x] if has_weights else [x, y]
    found = forced.numpy(*feeds)
    with contextlib.suppress(UnsupportedError if "Conv" in op else ()):
        found += forced.native(*feeds)
    np.testing.assert_allclose(found, LONG * float(x.flat[0]) ** 2, rtol=5e-5)


def test_a_reversed_axis_of_size_one_is_taken():
    layers.region(lambda s, x: s.Tanh(x)).check(noise(1, 4)[::-1])


def test_the_address_of_an_input_changes_no_bit():
    forced, x = layers.region(lambda s, x: s.Sum(x, s.const(-1))), noise(5, 1001)
    results = set()
    for offset in range(4):
        moved = np.empty(x.size + offset, np.float32)[offset:].reshape(x.shape)
        moved[:] = x
        results.add(forced.native(moved)[0].tobytes())
    assert len(results) == 1
