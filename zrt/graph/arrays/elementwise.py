"""Functions that work on each element but are not ufuncs, and those that fill arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import BOOL, FLOAT64, DType
from zrt.graph.array_methods import PYTHON_NUMBERS, assignment, implements
from zrt.graph.arrays import promotion, sizes
from zrt.graph.arrays.checks import checked, same_shape
from zrt.graph.arrays.promotion import operand, probe, promoted
from zrt.graph.arrays.shaping import broadcast_to, reshape
from zrt.graph.arrays.ufuncs import apply, join, part, select
from zrt.graph.graph import Symbolic, Tensor
from zrt.graph.nodes import as_tensor, build, cast, each


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Tensor:
    tensor = as_tensor(x, dtypes.as_dtype(dtype))
    return each("Identity", tensor) if tensor._weak else tensor


@implements(assignment)
def _assignment(target: Any, result: Tensor, operand: Any) -> Tensor:
    """An array keeps its dtype and shape under `+=`. One of unknown rank may be a scalar."""
    x = as_tensor(target)
    if not np.can_cast(result.dtype, x.dtype, "same_kind"):
        problem = f"A result of dtype {result.dtype} cannot be stored in an array of {x.dtype}."
        return checked(result, sizes.ndim(x) == 0, problem)
    if getattr(operand, "_dims", None) != () and not np.isscalar(operand):
        fits = same_shape(x, result) | (sizes.ndim(x) == 0)
        result = checked(result, fits, "The result does not fit the left operand.", result, x)
    return cast(result, x.dtype)


@implements(np.copy)
def copy(a: Any, order: str = "K") -> Tensor:
    return each("Identity", a)


@implements(np.result_type)
def result_type(*values: Any) -> DType:
    return np.result_type(
        *(
            promotion.result_type_arg(value) if isinstance(value, Symbolic) else value
            for value in values
        )
    )


implements(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
implements(np.isrealobj)(lambda x: x.dtype.kind != "c")


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return as_tensor(condition).nonzero()
    operands = [operand(choice) for choice in choices]
    like = np.zeros((), np.result_type(*map(promotion.result_type_arg, operands)))
    # numpy decides how a Python number outside the dtype's range is converted.
    fitted = [np.where(True, x, like) if type(x) in PYTHON_NUMBERS else x for x in operands]
    yes, no = promoted(*fitted)
    return select(as_tensor(condition, BOOL), yes, no)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    x = as_tensor(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if x.dtype.kind in "iu":  # a Python int outside the dtype's range clips nothing
        limits = np.iinfo(x.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    bounds = {np.maximum: low, np.minimum: high}
    given = {ufunc: bound for ufunc, bound in bounds.items() if bound is not None}
    x, *limit_tensors = promoted(x, *given.values())
    for ufunc, bound in zip(given, limit_tensors, strict=True):
        x = apply(ufunc, x, bound)
    return x


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    x = as_tensor(a)
    dtype = probe(np.round, x, decimals=decimals)
    if dtype.kind in "iu" and decimals >= 0:
        return x
    if dtype.kind == "c":
        return join(round_(real(x), decimals), round_(imag(x), decimals))
    if decimals == 0:
        return apply(np.rint, x)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return apply(np.rint, x * scale) / scale
    return cast(apply(np.rint, x / scale) * scale, dtype)


@implements(np.real)
def real(val: Any) -> Tensor:
    x = as_tensor(val)
    return part("Real", x) if x.dtype.kind == "c" else x


@implements(np.imag)
def imag(val: Any) -> Tensor:
    x = as_tensor(val)
    return part("Imag", x) if x.dtype.kind == "c" else zeros_like(x)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    x = as_tensor(z)
    radians = apply(np.arctan2, imag(x) if x.dtype.kind == "c" else 0, real(x))
    return radians * (180 / np.pi) if deg else radians


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    tensor = as_tensor(x)
    if tensor.dtype.kind == "c":
        parts = (nan_to_num(p, copy, nan, posinf, neginf) for p in (real(tensor), imag(tensor)))
        return join(*parts)
    if tensor.dtype.kind != "f":
        return tensor
    limits = np.finfo(tensor.dtype)
    result = select(tensor == np.inf, limits.max if posinf is None else posinf, tensor)
    result = select(tensor == -np.inf, limits.min if neginf is None else neginf, result)
    return select(each("IsNan", tensor), nan, result)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = operand(a), operand(b)
    if getattr(y, "dtype", FLOAT64).kind in "biu":
        y = as_tensor(y, FLOAT64)
    finite = np.isfinite(y)
    close = (abs(x - y) <= atol + rtol * abs(y)) & finite | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    x, y = as_tensor(a1), as_tensor(a2)
    left, right = x.ravel(), y.ravel()
    same_values = (left[: sizes.size(right)] == right[: sizes.size(left)]).all()
    return same_values & same_shape(x, y)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return isclose(a, b, rtol, atol, equal_nan).all()


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    value = as_tensor(fill_value, None if dtype is None else dtypes.as_dtype(dtype))
    if value._dims != ():  # it may have more axes than the result, if they are leading ones
        ones = sizes.sizes_of(value) * 0 + 1
        return reshape(broadcast_to(value, sizes.vector(ones, shape)), shape)
    return build("Fill", sizes.vector(shape), value, dims=sizes.dims_of(shape))


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    x = as_tensor(a)
    like = sizes.shape(x) if shape is None else shape
    return full(like, fill_value, x.dtype if dtype is None else dtype)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return full_like(a, 1, dtype, shape=shape)
