"""The optimizers' update rules. `optimizing.optimizer` makes the ops of each."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.state.optimizing import optimizer

# Parameters are `Any`: arrays for variables and gradients, and scalars of either kind.


def _decay(average: Any, sample: Any, rate: Any) -> None:
    """Move a running average, which keeps the fraction `rate` of itself, towards `sample`."""
    change = sample - average
    change *= 1 - rate
    average += change


def _shrunk(value: Any, amount: Any) -> Any:
    return np.sign(value) * np.maximum(abs(value) - amount, 0)


def _refuse_negative(**scalars: Any) -> None:
    for name, value in scalars.items():
        if not value >= 0:
            raise InvalidArgumentError(f"{name} must not be negative, but is {value}.")


def _require_positive_rate(lr: Any) -> None:
    if not lr > 0:
        raise InvalidArgumentError(f"lr must be positive, but is {lr}.")


@optimizer("GradientDescent", variables=1, sparse=False)
def gradient_descent(var: Any, alpha: Any, delta: Any) -> None:
    var -= delta * alpha


@optimizer("ProximalGradientDescent", variables=1)
def proximal_gradient_descent(var: Any, alpha: Any, l1: Any, l2: Any, delta: Any) -> None:
    var -= delta * alpha
    var[...] = (_shrunk(var, alpha * l1) if l1 > 0 else var) / (1 + l2 * alpha)


@optimizer("Momentum", variables=2)
def plain_momentum(
    var: Any, accum: Any, lr: Any, grad: Any, momentum: Any, *, use_nesterov: bool = False
) -> None:
    accum *= momentum
    accum += grad
    var -= grad * lr + accum * momentum * lr if use_nesterov else accum * lr


@optimizer("KerasMomentum", variables=2, ref=False)
def keras_momentum(
    var: Any, accum: Any, lr: Any, grad: Any, momentum: Any, *, use_nesterov: bool = False
) -> None:
    accum *= momentum
    accum -= grad * lr
    var += accum * momentum - grad * lr if use_nesterov else accum


@optimizer("Adagrad", variables=2)
def adagrad(var: Any, accum: Any, lr: Any, grad: Any, *, update_slots: bool = True) -> None:
    adagrad_v2(var, accum, lr, 0, grad, update_slots=update_slots)


@optimizer("AdagradV2", variables=2)
def adagrad_v2(
    var: Any, accum: Any, lr: Any, epsilon: Any, grad: Any, *, update_slots: bool = True
) -> None:
    if update_slots:
        accum += grad * grad
    var -= grad * lr / (np.sqrt(accum) + epsilon)


@optimizer("ProximalAdagrad", variables=2)
def proximal_adagrad(var: Any, accum: Any, lr: Any, l1: Any, l2: Any, grad: Any) -> None:
    _require_positive_rate(lr)
    _refuse_negative(l1=l1, l2=l2)
    accum += grad * grad
    proximal_gradient_descent(var, lr / np.sqrt(accum), l1, l2, grad)


@optimizer("AdagradDA", variables=3)
def adagrad_dual_averaging(
    var: Any,
    gradient_accumulator: Any,
    gradient_squared_accumulator: Any,
    grad: Any,
    lr: Any,
    l1: Any,
    l2: Any,
    global_step: Any,
) -> None:
    steps = global_step.astype(var.dtype)
    gradient_accumulator += grad
    gradient_squared_accumulator += grad * grad
    total = _shrunk(gradient_accumulator, steps * l1) if l1 > 0 else gradient_accumulator
    var[...] = -lr * total / (l2 * steps * lr + np.sqrt(gradient_squared_accumulator))


@optimizer("Adadelta", variables=3)
def adadelta(
    var: Any, accum: Any, accum_update: Any, lr: Any, rho: Any, epsilon: Any, grad: Any
) -> None:
    _decay(accum, grad * grad, rho)
    update = np.sqrt(accum_update + epsilon) / np.sqrt(accum + epsilon) * grad
    var -= update * lr
    _decay(accum_update, update * update, rho)


@optimizer("RMSProp", variables=3)
def rms_prop(
    var: Any, ms: Any, mom: Any, lr: Any, rho: Any, momentum: Any, epsilon: Any, grad: Any
) -> None:
    _decay(ms, grad * grad, rho)
    mom *= momentum
    mom += grad * lr / np.sqrt(ms + epsilon)
    var -= mom


@optimizer("CenteredRMSProp", variables=4)
def centered_rms_prop(
    var: Any, mg: Any, ms: Any, mom: Any, lr: Any, rho: Any, momentum: Any, epsilon: Any, grad: Any
) -> None:
    _decay(ms, grad * grad, rho)
    _decay(mg, grad, rho)
    mom *= momentum
    mom += grad * lr / np.sqrt(ms - mg * mg + epsilon)
    var -= mom


def _adam_rate(lr: Any, beta1_power: Any, beta2_power: Any) -> Any:
    return lr * np.sqrt(1 - beta2_power) / (1 - beta1_power)


@optimizer("Adam", variables=3, sparse=False)
def adam(
    var: Any,
    m: Any,
    v: Any,
    beta1_power: Any,
    beta2_power: Any,
    lr: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    grad: Any,
    *,
    use_nesterov: bool = False,
) -> None:
    _decay(m, grad, beta1)
    _decay(v, grad * grad, beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    var -= direction * _adam_rate(lr, beta1_power, beta2_power) / (np.sqrt(v) + epsilon)


@optimizer("AdamWithAmsgrad", variables=4, sparse=False, ref=False)
def amsgrad(
    var: Any,
    m: Any,
    v: Any,
    vhat: Any,
    beta1_power: Any,
    beta2_power: Any,
    lr: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    grad: Any,
) -> None:
    _decay(m, grad, beta1)
    _decay(v, grad * grad, beta2)
    np.maximum(vhat, v, out=vhat)
    var -= m * _adam_rate(lr, beta1_power, beta2_power) / (np.sqrt(vhat) + epsilon)


@optimizer("AdaMax", variables=3, sparse=False)
def adamax(
    var: Any,
    m: Any,
    v: Any,
    beta1_power: Any,
    lr: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    grad: Any,
) -> None:
    _decay(m, grad, beta1)
    np.maximum(beta2 * v, abs(grad), out=v)
    var -= lr / (1 - beta1_power) * (m / (v + epsilon))


@optimizer("AddSign", variables=2, sparse=False)
def add_sign(var: Any, m: Any, lr: Any, alpha: Any, sign_decay: Any, beta: Any, grad: Any) -> None:
    _decay(m, grad, beta)
    var -= lr * (alpha + sign_decay * np.sign(grad) * np.sign(m)) * grad


@optimizer("PowerSign", variables=2, sparse=False)
def power_sign(
    var: Any, m: Any, lr: Any, logbase: Any, sign_decay: Any, beta: Any, grad: Any
) -> None:
    _decay(m, grad, beta)
    var -= lr * np.exp(logbase * sign_decay * np.sign(grad) * np.sign(m)) * grad


@optimizer("Ftrl", variables=3)
def ftrl(
    var: Any,
    accum: Any,
    linear: Any,
    grad: Any,
    lr: Any,
    l1: Any,
    l2: Any,
    lr_power: Any,
    *,
    multiply_linear_by_lr: bool = False,
) -> None:
    scaled = multiply_linear_by_lr
    ftrl_v2(var, accum, linear, grad, lr, l1, l2, 0, lr_power, multiply_linear_by_lr=scaled)


@optimizer("FtrlV2", variables=3)
def ftrl_v2(
    var: Any,
    accum: Any,
    linear: Any,
    grad: Any,
    lr: Any,
    l1: Any,
    l2: Any,
    l2_shrinkage: Any,
    lr_power: Any,
    *,
    multiply_linear_by_lr: bool = False,
) -> None:
    _refuse_negative(lr=lr, l1=l1, l2=l2, l2_shrinkage=l2_shrinkage)
    if not multiply_linear_by_lr:
        _require_positive_rate(lr)
    if not lr_power <= 0:
        raise InvalidArgumentError(f"lr_power must not be positive, but is {lr_power}.")
    scale, divisor = (lr, 1) if multiply_linear_by_lr else (1, lr)
    old_power = accum**-lr_power
    accum += grad * grad
    new_power = accum**-lr_power
    linear += (grad + 2 * l2_shrinkage * var) * scale - (new_power - old_power) / divisor * var
    pull = l1 * scale * np.sign(linear) - linear
    var[...] = np.where(abs(linear) > l1 * scale, pull / (new_power / divisor + 2 * l2 * scale), 0)
