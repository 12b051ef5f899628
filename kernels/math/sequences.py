"""Tensors made from a few scalars."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels import parallel
from zrt.kernels.boxing import boxed, unboxed
from zrt.kernels.math.precision import FLOATS, INTEGERS, REALS, narrow, require, widen
from zrt.kernels.registry import kernel

_FILL_SHARE_BYTES = 1 << 21


def _scalar(name: str, value: Array) -> Any:
    """Old graphs hold a vector of one element where a scalar is meant."""
    if value.shape not in ((), (1,)):
        raise InvalidArgumentError(f"{name} must be a scalar, not of shape {list(value.shape)}.")
    return value.flat[0] if value.ndim else value[()]


@kernel("Fill", inputs=["dims: index_type", "value: T"], outputs=["output: T"])
def fill(dims: Array, value: Array) -> Any:
    if dims.ndim > 1:
        raise InvalidArgumentError(f"dims must be a vector, not of shape {list(dims.shape)}.")
    item = _scalar("value", boxed(value))
    result = np.empty(dims.tolist(), value.dtype)
    if result.nbytes < 2 * _FILL_SHARE_BYTES:
        result.fill(item)
        return unboxed(result)
    flat = result.reshape(-1)
    shares = parallel.shares(flat.size, _FILL_SHARE_BYTES // flat.itemsize)
    parallel.for_each(lambda share: flat[share].fill(item), shares)
    return result


@kernel("Range", inputs=["start: Tidx", "limit: Tidx", "delta: Tidx"], outputs=["output: Tidx"])
def arange(start: Array, limit: Array, delta: Array) -> Any:
    require(start.dtype, REALS)
    first, end, step = _scalar("start", start), _scalar("limit", limit), _scalar("delta", delta)
    if step == 0 or not (first <= end if step > 0 else first >= end):
        raise InvalidArgumentError(f"Steps of {step} do not lead from {first} to {end}.")
    if start.dtype in INTEGERS:
        count = len(range(first, end, step))
    else:
        count = math.ceil(abs((end - first) / step))
    result = narrow(np.arange(count, dtype=widen(first).dtype), start.dtype)
    result *= step
    result += first
    return result


@kernel("LinSpace", inputs=["start: T", "stop: T", "num: Tidx"], outputs=["output: T"])
def lin_space(start: Array, stop: Array, num: Array) -> Any:
    require(start.dtype, FLOATS)
    if start.ndim or stop.ndim or num.ndim or num <= 0:
        raise InvalidArgumentError("start, stop and num must be scalars, and num positive.")
    if num == 1:
        return np.reshape(start, 1)
    first, last = widen(start), widen(stop)
    result = first + (last - first) / (int(num) - 1) * np.arange(int(num), dtype=first.dtype)
    result[0], result[-1] = first, last
    return narrow(result, start.dtype)
