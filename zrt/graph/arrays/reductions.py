"""Reductions and scans."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zrt.framework.dtypes import BOOL, FLOAT64, INT64
from zrt.framework.errors import InvalidArgumentError
from zrt.graph import static
from zrt.graph.array_methods import implements
from zrt.graph.arrays import sizes
from zrt.graph.arrays.checks import all_of, checked, same_shape, same_sizes, with_axis, with_rank
from zrt.graph.arrays.promotion import ordered, probe, widened
from zrt.graph.arrays.shaping import along, expand_dims, scalar_as_vector, transpose, with_axes_kept
from zrt.graph.arrays.ufuncs import apply, join, select
from zrt.graph.graph import Tensor
from zrt.graph.nodes import as_tensor, build, cast, each
from zrt.graph.origins import unsupported

Reduction = Callable[..., Tensor]


def _reduce(op: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    dims = x._dims
    axes = sizes.all_axes(x) if axis is None else static.axes_in(dims, axis)
    if dims is not None:
        kept = [(index in axes, size) for index, size in enumerate(dims)]
        dims = tuple(1 if gone else size for gone, size in kept if keepdims or not gone)
    elif axis is None and not keepdims:
        dims = ()
    return build(op, x, sizes.vector(axes), dims=dims, keep_dims=bool(keepdims))


def _lenient_axis(x: Tensor, axis: Any) -> Any:
    """A ufunc's `reduce` takes axis 0 or -1 of a scalar."""
    return None if x._dims == () and axis in (0, -1) else axis


def _count(x: Tensor, axis: Any) -> Any:
    if axis is None:
        return sizes.size(x)
    return math.prod(sizes.length(x, index) for index in static.axes_in(x._dims, axis))


def _has_values(x: Tensor, axis: Any) -> Any:
    if axis is None:
        return sizes.size(x) != 0
    return all_of(sizes.length(x, index) != 0 for index in static.axes_in(x._dims, axis))


def _accumulating(function: Callable[..., Any], op: str, on_booleans: str) -> Reduction:
    def reduce(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        x = as_tensor(a)
        result = probe(function, x, dtype=dtype)
        chosen, axis = on_booleans if result == BOOL else op, _lenient_axis(x, axis)
        return cast(_reduce(chosen, widened(cast(x, result)), axis, keepdims), result)

    return implements(function)(reduce)


def _extreme(op: str) -> Reduction:
    def reduce(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Tensor:
        x = as_tensor(a)
        axis = _lenient_axis(x, axis)
        result = _reduce(op, ordered(x), axis, keepdims)
        if initial is None:
            result = checked(result, _has_values(x, axis), f"An empty axis has no {op.lower()}.", x)
        else:
            result = each(f"{op}imum", result, ordered(as_tensor(initial, x.dtype)))
        return cast(result, x.dtype)

    return reduce


def _logical(op: str) -> Reduction:
    def reduce(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        x = as_tensor(a, BOOL)
        return _reduce(op, x, _lenient_axis(x, axis), keepdims)

    return reduce


sum_ = _accumulating(np.sum, "Sum", "Any")
prod = _accumulating(np.prod, "Prod", "All")
max_ = implements(np.max, np.amax)(_extreme("Max"))
min_ = implements(np.min, np.amin)(_extreme("Min"))
all_ = implements(np.all)(_logical("All"))
any_ = implements(np.any)(_logical("Any"))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return sum_(as_tensor(a, BOOL), axis, keepdims=keepdims)


def _inexact(x: Tensor, dtype: Any) -> Tensor:
    """`x` in the dtype of its mean."""
    result = probe(np.mean, x, dtype=dtype)
    if result.kind in "biu":
        raise unsupported(f"dtype={result}")
    return cast(x, result)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    x = _inexact(as_tensor(a), dtype)
    if x.dtype.kind == "c":  # Mean gives 0, not NaN, for an empty complex array
        return join(*(mean(part, axis, keepdims=keepdims) for part in (x.real, x.imag)))
    return cast(_reduce("Mean", widened(x), axis, keepdims), x.dtype)


def _squared_size(x: Tensor) -> Tensor:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2


@implements(np.var)
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Tensor:
    x = _inexact(as_tensor(a), dtype)
    total = sum_(_squared_size(x - mean(x, axis, keepdims=True)), axis, keepdims=keepdims)
    freedom = as_tensor(np.maximum(_count(x, axis) - ddof, 0), widened(total).dtype)
    return cast(total / freedom, total.dtype)


@implements(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Tensor:
    return each("Sqrt", var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        return checked(result, sizes.size(result) != 0, "There is nothing to average.", result)
    x, scale = as_tensor(a), as_tensor(weights)
    least = FLOAT64 if x.dtype.kind in "biu" else x.dtype
    scale = _aligned(cast(scale, np.result_type(least, scale.dtype)), x, axis)
    total = sum_(scale, axis, keepdims=keepdims)
    total = checked(total, (total != 0).all(), "The weights sum to zero.")
    return sum_(x * scale, axis, keepdims=keepdims) / total


def _aligned(weights: Tensor, x: Tensor, axis: Any) -> Tensor:
    """Weights have the shape of `x`, or the sizes of the averaged axes in the order given."""
    problem = "The weights' shape does not match the array's."
    axes = [] if axis is None else static.axes_in(x._dims, axis)
    is_full = same_shape(weights, x)
    if axis is None or is_full is True or len(sizes.known_dims(weights)) != len(axes):
        return checked(weights, is_full, problem, weights, x)
    fits = same_sizes(sizes.shape(weights), [sizes.length(x, index) for index in axes])
    if x._dims is None and len(axes) == 1 and axes[0] < 0:
        return expand_dims(
            checked(weights, fits, problem, weights, x), tuple(range(axes[0] + 1, 0))
        )
    others = tuple(index for index in range(len(sizes.known_dims(x))) if index not in axes)
    if not others and is_full is not False and axes != sorted(axes):
        raise unsupported(f"axis={axis} with weights whose sizes are not known")
    weights = checked(weights, fits, problem, weights, x)
    return expand_dims(transpose(weights, np.argsort(axes)), others)


def _without_nan(a: Any, filler: float) -> Tensor:
    x = as_tensor(a)
    return x if x.dtype.kind in "biu" else select(apply(np.isnan, x), filler, x)


implements(np.nansum)(lambda a, *args, **options: sum_(_without_nan(a, 0), *args, **options))
implements(np.nanprod)(lambda a, *args, **options: prod(_without_nan(a, 1), *args, **options))


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    if (x := as_tensor(a)).dtype.kind in "biu":
        return mean(x, axis, dtype, keepdims=keepdims)
    x = _inexact(x, dtype)
    total = sum_(_without_nan(x, 0), axis, keepdims=keepdims)
    return cast(total / count_nonzero(x == x, axis, keepdims=keepdims), x.dtype)


def _nan_extreme(
    extreme: Reduction, filler: float, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Tensor:
    x = as_tensor(a)
    result = extreme(_without_nan(x, filler), axis, keepdims=keepdims)
    if x.dtype.kind in "biu":
        return result
    return select(any_(x == x, axis, keepdims=keepdims), result, np.nan)


implements(np.nanmax)(functools.partial(_nan_extreme, max_, -np.inf))
implements(np.nanmin)(functools.partial(_nan_extreme, min_, np.inf))


def _position(op: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    whole = as_tensor(a)
    axis = _lenient_axis(whole, axis)
    x, index = along(ordered(whole), axis)
    dims = static.splice(x._dims, index)
    result = build(op, x, np.int32(index), dims=dims, output_type=INT64)
    if x.dtype.kind not in "iu":  # numpy gives the first NaN, where TensorFlow skips it
        is_nan = each("IsNan", x)
        first = build("ArgMax", ordered(is_nan), np.int32(index), dims=dims, output_type=INT64)
        result = select(any_(is_nan, index), first, result)
    return with_axes_kept(result, whole, axis) if keepdims else result


implements(np.argmax)(functools.partial(_position, "ArgMax"))
implements(np.argmin)(functools.partial(_position, "ArgMin"))


def _scan(op: str, a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    x, axis = along(scalar_as_vector(a), axis)
    result = probe(np.cumsum, x, dtype=dtype)
    summed = cast(cast(x, result), INT64 if result == BOOL else result)
    return cast(build(op, summed, np.int32(axis), dims=x._dims), result)


cumsum: Reduction = implements(np.cumsum)(functools.partial(_scan, "Cumsum"))
cumprod: Reduction = implements(np.cumprod)(functools.partial(_scan, "Cumprod"))


def _on_first_axis(reduction: Reduction) -> Reduction:
    return lambda array, axis=0, **options: reduction(array, axis, **options)


for _method, _reduction in {
    np.add.reduce: sum_,
    np.multiply.reduce: prod,
    np.maximum.reduce: max_,
    np.minimum.reduce: min_,
    np.logical_and.reduce: all_,
    np.logical_or.reduce: any_,
}.items():
    implements(_method)(_on_first_axis(_reduction))


def _accumulate(scan: Reduction, array: Any, axis: Any = 0, dtype: Any = None) -> Tensor:
    x = as_tensor(array)
    return scan(with_rank(x, 1) if axis is None else with_axis(x, axis), axis, dtype)


implements(np.add.accumulate)(functools.partial(_accumulate, cumsum))
implements(np.multiply.accumulate)(functools.partial(_accumulate, cumprod))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    tensor = as_tensor(x)
    tensor = cast(tensor, FLOAT64) if tensor.dtype.kind in "biu" else tensor
    if axis is not None:
        static.axes_in(tensor._dims, axis)
        if np.size(axis) not in (1, 2):
            raise InvalidArgumentError(f"A norm takes one or two axes, not {axis}.")
    if ord == "fro":
        count = sizes.ndim(tensor) if axis is None else np.size(axis)
        tensor = checked(tensor, count == 2, "The norm 'fro' takes two axes.", tensor)
    elif ord is not None:
        count = len(sizes.known_dims(tensor)) if axis is None else np.size(axis)
        if count != 1:
            raise unsupported(f"The matrix norm ord={ord!r}")
    if ord in (None, "fro", 2):
        return each("Sqrt", sum_(_squared_size(tensor), axis, keepdims=keepdims))
    size = abs(tensor)
    if ord in (np.inf, -np.inf):
        extreme = functools.partial(max_, initial=0) if ord > 0 else min_
        return extreme(size, axis, keepdims=keepdims)
    if ord in (0, 1):
        return sum_(size if ord else size != 0, axis, size.dtype, keepdims=keepdims)
    return sum_(size ** float(ord), axis, keepdims=keepdims) ** (1 / float(ord))
