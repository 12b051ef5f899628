"""Roots, exponentials, logarithms and trigonometry, with the gradients that have ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.kernels.math.elementwise import binary, same_shapes, unary, widened
from zrt.kernels.math.precision import FLOATS, INEXACT
from zrt.kernels.math.stages import Formula

_UFUNCS = {
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
}


def _rsqrt(x: Any, out: Any = None) -> Any:
    return np.divide(1, np.sqrt(x, out=out), out=out)


def sigmoid(x: Any, out: Any = None) -> Any:
    decay = np.exp(np.negative(x, out=out), out=out)
    return np.divide(1, np.add(decay, 1, out=out), out=out)


def _xlogy(x: Any, y: Any, out: Any = None) -> Any:
    return np.where(x == 0, x, x * np.log(y))


def _xlog1py(x: Any, y: Any, out: Any = None) -> Any:
    return np.where(x == 0, x, x * np.log1p(y))


for _name, _ufunc in _UFUNCS.items():
    unary(_name, widened(INEXACT, _ufunc))
unary("Rsqrt", widened(INEXACT, _rsqrt))
unary("Sigmoid", widened(INEXACT, sigmoid))
binary("Atan2", widened(FLOATS, np.arctan2), "y: T", "x: T")
binary("Xlogy", widened(INEXACT, _xlogy))
binary("Xlog1py", widened(INEXACT, _xlog1py))


def _gradient(names: str, formula: Formula) -> None:
    """Declare a gradient that is given the function's result, `y`."""

    formulas = widened(INEXACT, lambda y, dy, out=None: formula(y, dy))
    binary(names, formulas, "y: T", "dy: T", check=same_shapes)


def _zero_with(dy: Any, gradient: Any) -> Any:
    """The result is zero where the gradient is, even if the derivative there is infinite."""
    return np.where(dy == 0, 0, gradient)


_gradient("ReciprocalGrad InvGrad", lambda y, dy: _zero_with(dy, -dy * np.square(y.conj())))
_gradient("SqrtGrad", lambda y, dy: _zero_with(dy, 0.5 * dy / y.conj()))
_gradient("RsqrtGrad", lambda y, dy: _zero_with(dy, -0.5 * dy * y.conj() * np.square(y.conj())))
_gradient("SigmoidGrad", lambda y, dy: dy * y * (1 - y))
_gradient("TanhGrad", lambda y, dy: dy * (1 - y * y))
