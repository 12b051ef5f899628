"""The error function, the gamma function and their relatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import FLOAT64, Array
from zrt.kernels.math.elementwise import binary, define, same_shapes, unary, widened
from zrt.kernels.math.precision import FLOATS, narrow
from zrt.kernels.math.stages import Formula
from zrt.kernels.registry import kernel

# scipy's erf and erfc take 14 ns an element, which is most of a GELU network's time. In float32,
# erf(x) = tanh(p(x)) and erfc(x) = 2 / (1 + exp(q(x))) for these minimax fits of x, x^3, ... x^13.
_ERF_FIT = (
    1.12837927,
    0.102769056,
    -1.91830792e-4,
    -6.19784666e-4,
    8.76373293e-5,
    -5.6684758e-6,
    1.41852228e-7,
)
_ERFC_FIT = (
    2.25676324,
    0.205506975,
    -3.26447977e-4,
    -1.28201198e-3,
    1.89589151e-4,
    -1.35013395e-5,
    4.01528107e-7,
)
_ERFC_FIT_END = 2.5  # the relative error is under 3e-6 up to here


def _scipy(name: str) -> Formula:
    def formula(*inputs: Any, out: Any = None) -> Any:
        from scipy import special

        return getattr(special, name)(*inputs)

    return formula


def _odd_polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    square = x * x
    total = square * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= square
    total += coefficients[0]
    total *= x
    return total


def _erf(x: Any, out: Any = None) -> Any:
    if x.dtype == FLOAT64:
        return _scipy("erf")(x)
    return np.tanh(_odd_polynomial(x, _ERF_FIT), out=out)


def _erfc(x: Any, out: Any = None) -> Any:
    if x.dtype == FLOAT64 or not x.ndim:
        return _scipy("erfc")(x)
    tail = np.flatnonzero(x > _ERFC_FIT_END)
    in_tail = x.take(tail)
    odds = _odd_polynomial(x, _ERFC_FIT)
    np.exp(odds, out=odds)
    odds += 1
    result = np.divide(2, odds, out=odds if out is None else out)
    if tail.size:
        result.put(tail, _scipy("erfc")(in_tail))
    return result


def _lgamma(x: Any, out: Any = None) -> Any:
    return np.where(np.isinf(x), np.inf, _scipy("gammaln")(x))


def _digamma(x: Any, out: Any = None) -> Any:
    return np.where(x == 0, -np.inf, _scipy("digamma")(x))


def _polygamma(order: Any, x: Any, out: Any = None) -> Any:
    value = np.where(order == 0, _digamma(x), _scipy("polygamma")(order, x))
    return narrow(np.where((order >= 0) & (order == np.floor(order)), value, np.nan), x.dtype)


def _igamma(a: Any, x: Any, out: Any = None) -> Any:
    return np.where(x == 0, 0, np.where(a > 0, _scipy("gammainc")(a, x), np.nan))


def _igammac(a: Any, x: Any, out: Any = None) -> Any:
    return np.where(a > 0, _scipy("gammaincc")(a, x), np.nan)


unary("Erf", widened(FLOATS, _erf))
unary("Erfc", widened(FLOATS, _erfc))
unary("Erfinv", widened(FLOATS, _scipy("erfinv")))
unary("Ndtri", widened(FLOATS, _scipy("ndtri")))
unary("Lgamma", widened(FLOATS, _lgamma))
unary("Digamma", widened(FLOATS, _digamma))
for _kind in ("I0", "I0e", "I1", "I1e"):
    unary(f"Bessel{_kind}", widened(FLOATS, _scipy(_kind.lower())))
binary("Polygamma", widened(FLOATS, _polygamma), "a: T", "x: T")
binary("Igamma", widened(FLOATS, _igamma), "a: T", "x: T")
binary("Igammac", widened(FLOATS, _igammac), "a: T", "x: T")
binary("Zeta", widened(FLOATS, _scipy("zeta")), "x: T", "q: T")


def _scalars_or_same_shapes(*shapes: tuple[int, ...]) -> None:
    for shape in filter(None, shapes):
        same_shapes(max(shapes), shape)


_BETAINC = define(
    "Betainc", formulas=widened(FLOATS, _scipy("betainc")), check=_scalars_or_same_shapes
)


@kernel("Betainc", inputs=["a: T", "b: T", "x: T"], outputs=["z: T"])
def betainc(a: Array, b: Array, x: Array) -> Any:
    return _BETAINC(a, b, x)
