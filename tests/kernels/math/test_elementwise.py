import math

import numpy as np
import pytest

from tests.kernels.math.support import INF, NAN, assert_close, f32, f64, i32, run, threads
from zrt.framework import dtypes
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels import OPS
from zrt.kernels.math.elementwise import ELEMENTWISE
from zrt.kernels.math.stages import BLOCK

SIGNS = i32([7, -7, 7, -7]), i32([2, 2, -2, -2])
TEXT = np.array([b"a", b"b"], object)

CASES = [
    ("Add", [np.int8([127]), np.int8([1])], {}, [-128]),
    ("Div", SIGNS, {}, [3, -3, -3, 3]),
    ("FloorDiv", SIGNS, {}, [3, -4, -4, 3]),
    ("Mod", SIGNS, {}, [1, -1, 1, -1]),
    ("FloorMod", SIGNS, {}, [1, 1, -1, -1]),
    ("FloorMod", [f32([5.5, -5.5, 1]), f32([-2, 2, 0])], {}, [-0.5, 0.5, NAN]),
    ("FloorDiv", [f64([1]), f64([0.1])], {}, [10]),
    ("DivNoNan", [f32([1, NAN, 6]), f32([0, 0, 3])], {}, [0, 0, 2]),
    ("MulNoNan", [f32([INF, 0]), f32([0, INF])], {}, [0, NAN]),
    ("Xlogy", [f32([0, 2]), f32([0, math.e])], {}, [0, 2]),
    ("Pow", [f32([-2, -2, 4]), f32([3, 0.5, 0.5])], {}, [-8, NAN, 2]),
    ("Maximum", [f32([NAN, 1, 1]), f32([1, NAN, 2])], {}, [NAN, NAN, 2]),
    ("Minimum", [f32([NAN, 1, 1]), f32([1, NAN, 2])], {}, [NAN, NAN, 1]),
    ("SquaredDifference", [np.complex64([3]), np.complex64([4j])], {}, [25]),
    ("Round", [f32([0.5, 1.5, -2.5])], {}, [0, 2, -2]),
    ("LeftShift", [np.int8([1, 1]), np.int8([-1, 100])], {}, [1, -128]),
    ("PopulationCount", [np.int8([-1, 5])], {}, [8, 2]),
    ("ClipByValue", [f32([-5, 1, 5]), f32([0] * 3), f32([2] * 3)], {}, [0, 1, 2]),
    ("Sigmoid", [f32([-INF, 0, 200, -80])], {}, [0, 0.5, 1, math.exp(-80)]),
    ("Softplus", [f32([-50, 0, 200])], {}, [math.exp(-50), math.log(2), 200]),
    ("Relu", [f32([-1, 2, NAN])], {}, [0, 2, NAN]),
    ("Relu6", [i32([-1, 2, 9])], {}, [0, 2, 6]),
    ("Elu", [f32([-1, 100])], {}, [1 / math.e - 1, 100]),
    ("LeakyRelu", [f32([-1, 3])], {"alpha": 0.25}, [-0.25, 3]),
    ("LeakyRelu", [f32([-1, 3])], {"alpha": 2.0}, [-2, 3]),
    ("SqrtGrad", [f32([0, 2]), f32([0, 8])], {}, [0, 2]),
    ("Lgamma", [f64([5, -INF])], {}, [math.log(24), INF]),
    ("Polygamma", [f64([1]), f64([1])], {}, [math.pi**2 / 6]),
    ("Cast", [f32([1.9, -1.9])], {"DstT": dtypes.INT32}, [1, -1]),
    ("Cast", [np.complex64([2 + 1j])], {"DstT": dtypes.FLOAT32}, [2]),
    ("Cast", [f32([2051])], {"DstT": dtypes.FLOAT16}, [2052]),
    ("Cast", [f32([2051])], {"DstT": dtypes.FLOAT16, "Truncate": True}, [2050]),
]


@pytest.mark.parametrize(("op", "inputs", "attrs", "want"), CASES)
def test_values_as_arrays_and_as_scalars(op, inputs, attrs, want):
    assert_close(run(op, *inputs, **attrs), want)
    for *scalars, wanted in zip(*inputs, want, strict=True):
        assert_close(run(op, *scalars, **attrs), wanted)
        assert_close(run(op, *map(np.asarray, scalars), **attrs), wanted)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "want"),
    [
        ("Add", [TEXT, TEXT[::-1]], {}, [b"ab", b"ba"]),
        ("Equal", [TEXT, TEXT[:1]], {}, [True, False]),
        ("Equal", [i32([1, 2]), i32([1, 2, 3])], {"incompatible_shape_error": False}, False),
        ("Select", [np.bool_([1, 0]), i32([[1, 2]] * 2), i32([[3, 4]] * 2)], {}, [[1, 2], [3, 4]]),
        ("SelectV2", [np.bool_([1, 0]), i32([[1, 2]] * 2), i32(0)], {}, [[1, 0], [1, 0]]),
        ("BiasAdd", [i32([[[0], [0]]]), i32([1, 2])], {"data_format": "NCHW"}, [[[1], [2]]]),
        ("BiasAddGrad", [i32([[1, 2], [3, 4]])], {}, [4, 6]),
        ("AddN", [i32([1]), i32([2]), i32([4])], {}, [7]),
        ("Complex", [f32([1]), f32(INF)], {}, [complex(1, INF)]),
        ("Fill", [i32([2]), np.array(b"ab", object)], {}, [b"ab", b"ab"]),
        ("Range", [i32(5), i32(0), i32(-2)], {}, [5, 3, 1]),
        ("LinSpace", [f32(0), f32(1), i32(3)], {}, [0, 0.5, 1]),
    ],
)
def test_exact_results(op, inputs, attrs, want):
    assert run(op, *inputs, **attrs).tolist() == want


@pytest.mark.parametrize(
    ("op", "inputs", "cause"),
    [
        ("FloorMod", [i32([1]), i32(0)], "division by zero"),
        ("Div", [np.int32(1), np.int32(0)], "division by zero"),
        ("Pow", [i32([2]), i32([-1])], "negative"),
        ("Add", [f32([1, 2]), f32([1, 2, 3])], "broadcast"),
        ("Sqrt", [i32([4])], "does not take int32"),
        ("ReluGrad", [f32([1, 2]), f32([1])], "one shape"),
        ("AddN", [f32([1, 2]), f32([1])], "one shape"),
        ("BiasAdd", [f32([[1, 2]]), f32([1])], r"must have shape \[2\]"),
        ("Select", [np.bool_([1, 0]), f32([[1, 2]]), f32([[1, 2]])], "cannot select"),
        ("Fill", [i32([-1]), f32(0)], "negative"),
        ("Range", [i32(0), i32(5), i32(-1)], "do not lead"),
    ],
)
def test_refusals(op, inputs, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        run(op, *inputs)


def test_strings_cannot_be_cast():
    with pytest.raises(UnimplementedError, match="string to float32"):
        run("Cast", TEXT, DstT=dtypes.FLOAT32)


@pytest.mark.parametrize("op", [name for name in sorted(OPS) if name in ELEMENTWISE])
def test_every_dtype_gives_the_declared_type_at_every_rank(op):
    attrs = {"DstT": dtypes.FLOAT64} if op == "Cast" else {}
    for dtype in ELEMENTWISE[op].formulas.keys() - {dtypes.STRING}:
        types = [arg.fixed_type or dtype for arg in OPS[op].inputs]
        shapes = [[(2, 3), (3,)]] if "Bias" in op else [[s] * len(types) for s in [(), (0,), (3,)]]
        for given in shapes:
            inputs = [np.ones(shape, t)[()] for shape, t in zip(given, types, strict=True)]
            assert run(op, *inputs, **attrs).shape == given[0]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("dtype", [dtypes.FLOAT32, dtypes.BFLOAT16, dtypes.INT32])
def test_large_inputs_give_what_their_rows_do(dtype, count):
    x = np.random.default_rng(0).integers(-9, 9, (1100, 1001)).astype(dtype)
    one = dtype.type(1)
    for op, *inputs in [
        ("Sub", x, x[0]),
        ("Maximum", one, x),
        ("Minimum", x.T, one),
        ("SquaredDifference", x[:, :1], x[::-1]),
        ("SelectV2", x > one, x, one),
        ("Less", x, one),
        ("Relu6", x),
        ("AddN", x, x[::-1], x),
    ]:
        with threads(count):
            got = run(op, *inputs)
        for row in (0, 130, 131, -1):
            rows = [value[row] if value.ndim == 2 else value for value in inputs]
            assert got[row].tolist() == run(op, *rows).tolist()


def test_a_large_fill_is_complete():
    with threads(3):
        assert (run("Fill", i32([3, 8 * BLOCK + 1]), f32(7)) == 7).all()


@pytest.mark.parametrize(("op", "exact"), [("Erf", math.erf), ("Erfc", math.erfc)])
def test_the_float32_error_functions_are_accurate(op, exact):
    x = f32([*np.linspace(-9, 9, 20001), 1e-30, -1e30, 1e30, -INF, INF, NAN])
    assert_close(run(op, x), [exact(value) for value in x], rtol=3e-6)
