"""Activation functions, bias addition, and their gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.math.arithmetic import maximum, minimum
from zrt.kernels.math.elementwise import ELEMENTWISE, binary, define, same_shapes, unary, widened
from zrt.kernels.math.precision import FLOATS, NUMBERS, REALS, Types
from zrt.kernels.math.reductions import reduce_sum
from zrt.kernels.math.stages import Formula
from zrt.kernels.math.transcendental import sigmoid
from zrt.kernels.registry import kernel

SELU_SCALE = 1.0507009873554805
SELU_FLOOR = 1.7580993408473768  # the scale times alpha
_LEAK = float(np.float32(0.2))  # attrs are stored as float32


def _relu(x: Any, out: Any = None) -> Any:
    return maximum(x, x.dtype.type(0), out)


def _relu6(x: Any, out: Any = None) -> Any:
    return x.clip(0, 6, out)


def _elu(x: Any, out: Any = None) -> Any:
    return np.add(np.expm1(minimum(x, x.dtype.type(0))), _relu(x), out=out)


def _selu(x: Any, out: Any = None) -> Any:
    return np.add(
        SELU_FLOOR * np.expm1(minimum(x, x.dtype.type(0))), SELU_SCALE * _relu(x), out=out
    )


def _softplus(x: Any, out: Any = None) -> Any:
    return np.add(np.log1p(np.exp(-abs(x))), _relu(x), out=out)


def _softsign(x: Any, out: Any = None) -> Any:
    return np.divide(x, abs(x) + 1, out=out)


def _activation(name: str, types: Types, formula: Formula) -> None:
    unary(name, widened(types, formula), "features: T", "activations: T")


def _gradient(name: str, types: Types, given: str, formula: Formula) -> None:
    formulas = widened(types, lambda dy, x, out=None: formula(dy, x))
    binary(name, formulas, "gradients: T", f"{given}: T", "backprops: T", check=same_shapes)


_activation("Relu", REALS, _relu)
_activation("Relu6", REALS, _relu6)
_activation("Elu", FLOATS, _elu)
_activation("Selu", FLOATS, _selu)
_activation("Softplus", FLOATS, _softplus)
_activation("Softsign", FLOATS, _softsign)

_gradient("ReluGrad", REALS, "features", lambda dy, x: dy * (x > 0))
_gradient("Relu6Grad", REALS, "features", lambda dy, x: dy * ((x > 0) & (x < 6)))
_gradient("EluGrad", FLOATS, "outputs", lambda dy, y: np.where(y < 0, (y + 1) * dy, dy))
_gradient(
    "SeluGrad", FLOATS, "outputs", lambda dy, y: dy * np.where(y >= 0, SELU_SCALE, y + SELU_FLOOR)
)
_gradient("SoftplusGrad", FLOATS, "features", lambda dy, x: dy * sigmoid(x))
_gradient("SoftsignGrad", FLOATS, "features", lambda dy, x: dy / np.square(abs(x) + 1))


def _leaky_relu(x: Any, out: Any = None, *, alpha: float) -> Any:
    if 0 < alpha <= 1:  # np.where is slow when it cannot predict its branch
        return np.maximum(x, x * alpha, out=out)
    return _leaky_relu_grad(x, x, alpha=alpha)


def _leaky_relu_grad(dy: Any, x: Any, out: Any = None, *, alpha: float) -> Any:
    return np.where(x > 0, dy, dy * alpha)


_LEAKY_RELU = define("LeakyRelu", formulas=widened(FLOATS, _leaky_relu), attrs=("alpha",))
_LEAKY_RELU_GRAD = define(
    "LeakyReluGrad", formulas=widened(FLOATS, _leaky_relu_grad), check=same_shapes, attrs=("alpha",)
)


@kernel("LeakyRelu", inputs=["features: T"], outputs=["activations: T"])
def leaky_relu(features: Array, *, alpha: float = _LEAK) -> Any:
    return _LEAKY_RELU(features, alpha=alpha)


@kernel("LeakyReluGrad", inputs=["gradients: T", "features: T"], outputs=["backprops: T"])
def leaky_relu_grad(gradients: Array, features: Array, *, alpha: float = _LEAK) -> Any:
    return _LEAKY_RELU_GRAD(gradients, features, alpha=alpha)


def _channel_axis(rank: int, data_format: str) -> int:
    if data_format not in ("NHWC", "NCHW"):
        raise InvalidArgumentError(f"Attr 'data_format' must be NHWC or NCHW, not {data_format!r}.")
    if rank < 2:
        raise InvalidArgumentError(f"The input must have rank 2 or more, not {rank}.")
    return 1 if data_format == "NCHW" else rank - 1


def _check_bias(value: tuple[int, ...], bias: tuple[int, ...], data_format: str = "NHWC") -> None:
    channels = value[_channel_axis(len(value), data_format)]
    if bias != (channels,):
        raise InvalidArgumentError(f"The bias must have shape [{channels}], not {list(bias)}.")


_BIAS_ADD = define("BiasAdd", "BiasAddV1", formulas={NUMBERS: np.add}, check=_check_bias)


@kernel("BiasAdd", "BiasAddV1", inputs=["value: T", "bias: T"], outputs=["output: T"])
def bias_add(value: Array, bias: Array, *, data_format: str = "NHWC") -> Any:
    if data_format == "NHWC":
        return _BIAS_ADD(value, bias)
    _check_bias(value.shape, bias.shape, data_format)
    return ELEMENTWISE["Add"](value, bias.reshape(bias.shape + (1,) * (value.ndim - 2)))


@kernel("BiasAddGrad", inputs=["out_backprop: T"], outputs=["output: T"])
def bias_add_grad(gradients: Array, *, data_format: str = "NHWC") -> Any:
    channels = _channel_axis(gradients.ndim, data_format)
    return reduce_sum(gradients, np.array([a for a in range(gradients.ndim) if a != channels]))
