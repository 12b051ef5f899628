import numpy as np
import pytest

from tests.kernels.math.support import NAN, assert_close, f32, f64, i32, run
from zrt.framework.errors import InvalidArgumentError

SQUARE = f64([[4, 2], [2, 10]])
WIDE = np.arange(6.0).reshape(2, 3)


def adjoint(x):
    return x.conj().mT


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "want"),
    [
        ("MatMul", [i32([[1, 2]]), i32([[3, 4]])], {"transpose_b": True}, [[11]]),
        ("MatMul", [np.ones((2, 0)), np.ones((0, 1))], {}, [[0], [0]]),
        ("MatMul", [np.complex64([[1j]])] * 2, {"transpose_a": True}, [[-1]]),
        ("BatchMatMul", [np.complex64([[1j]])] * 2, {"adj_x": True}, [[1]]),
        ("BatchMatMulV2", [f32([[[1, 2]], [[3, 4]]]), f32([[1], [10]])], {}, [[[21]], [[43]]]),
        ("BatchMatMulV3", [np.int8([[100]])] * 2, {"Tout": np.dtype(np.int32)}, [[10000]]),
        ("Cross", [i32([1, 0, 0]), i32([0, 1, 0])], {}, [0, 0, 1]),
        ("Einsum", [i32([1, 2])], {"equation": "i->ii"}, [[1, 0], [0, 2]]),
        ("Cholesky", [f64([SQUARE, -SQUARE])], {}, [[[2, 0], [1, 3]], [[NAN, 0], [NAN, NAN]]]),
        ("MatrixDeterminant", [SQUARE], {}, 36),
        ("LogMatrixDeterminant", [SQUARE[::-1]], {}, [-1, np.log(36)]),
        ("MatrixInverse", [f64([[1, 2], [0, 1]])], {"adjoint": True}, [[1, 0], [-2, 1]]),
        ("MatrixSolve", [SQUARE, f64([[6], [12]])], {}, [[1], [1]]),
        ("MatrixTriangularSolve", [SQUARE, f64([[[4], [12]]])], {}, [[[1], [1]]]),
        ("MatrixTriangularSolve", [SQUARE, f64([[6], [10]])], {"adjoint": True}, [[1], [1]]),
        ("MatrixSolveLs", [f64([[1], [1]]), f64([[2], [4]]), f64(1)], {}, [[2]]),
        ("MatrixSolveLs", [f64([[1, 1]]), f64([[2]]), f64(1)], {"fast": False}, [[1], [1]]),
        ("FFT", [np.complex64([0, 1, 0, 0])], {}, [1, -1j, -1, 1j]),
        ("IFFT2D", [np.complex64([[4, 0], [0, 0]])], {}, [[1, 1], [1, 1]]),
        ("RFFT", [f32([1, 2, 9]), i32([2])], {}, [3, -1]),
        ("IRFFT", [np.complex64([3, 0]), i32([3])], {}, [1, 1, 1]),
    ],
)
def test_results(op, inputs, attrs, want):
    assert_close(run(op, *inputs, **attrs), want, atol=1e-12)


def test_decompositions_multiply_back():
    x = WIDE + 1j * WIDE[::-1]
    q, r = run("Qr", x)
    assert_close(q @ r, x)
    s, u, v = run("Svd", x)
    assert_close(u * s @ adjoint(v), x)
    e, v = run("SelfAdjointEigV2", x @ adjoint(x))
    assert_close(v * e @ adjoint(v), x @ adjoint(x))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("abc,cde->abde", [(2, 3, 4), (4, 5, 6)]),
        ("aecd,abcd->acbe", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("iij,jk->k", [(2, 2, 3), (3, 4)]),
        ("i,j->ji", [(2,), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("i...i->...", [(2, 3, 2)]),
        (",->", [(), ()]),
    ],
)
def test_einsum_agrees_with_numpy(equation, shapes):
    rng = np.random.default_rng(0)
    inputs = [rng.integers(-9, 9, shape) for shape in shapes]
    assert_close(run("Einsum", *inputs, equation=equation), np.einsum(equation, *inputs))


def test_a_long_sum_in_einsum_does_not_drift():
    found = run("Einsum", np.full((1 << 18, 2), 0.1, np.float32), equation="ij->j")
    np.testing.assert_allclose(found, np.float32(0.1) * (1 << 18), rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "cause"),
    [
        ("MatMul", [SQUARE, WIDE.T], {}, "In[0] mismatch In[1] shape: 2 vs. 3: [2,2] [3,2]"),
        ("MatMul", [SQUARE, SQUARE[0]], {}, "must be matrices"),
        ("BatchMatMul", [SQUARE[None], SQUARE], {}, "batch dimensions"),
        ("Einsum", [SQUARE, WIDE[:1]], {"equation": "ij,jk->ik"}, "'j' has two sizes"),
        ("Einsum", [SQUARE], {"equation": "i->i"}, "does not fit rank 2"),
        ("Einsum", [SQUARE], {"equation": "ij->k"}, "no input has"),
        ("Einsum", [SQUARE], {"equation": "ij"}, "'->'"),
        ("MatrixInverse", [0 * SQUARE], {}, "Singular"),
        ("Cholesky", [WIDE], {}, "square"),
        ("MatrixSolve", [SQUARE, WIDE.T], {}, "does not fit"),
        ("RFFT", [f32([1, 2]), i32([4])], {}, "at least [4]"),
    ],
)
def test_refusals(op, inputs, attrs, cause):
    with pytest.raises(InvalidArgumentError) as raised:
        run(op, *inputs, **attrs)
    assert cause in raised.value.message
