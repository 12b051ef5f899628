"""Sorting and searching."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework.dtypes import INT32, INT64
from zrt.framework.errors import InvalidArgumentError
from zrt.graph.array_methods import implements
from zrt.graph.arrays import sizes
from zrt.graph.arrays.indexing import slice_along
from zrt.graph.arrays.joining import concatenate
from zrt.graph.arrays.promotion import ordered, promoted, widened
from zrt.graph.arrays.shaping import (
    along,
    flip,
    reshape,
    scalar_as_vector,
    swapaxes,
    with_axes_kept,
)
from zrt.graph.arrays.ufuncs import select
from zrt.graph.graph import Tensor
from zrt.graph.nodes import add_node, as_tensor, build, cast, each
from zrt.graph.origins import unsupported


def _key(x: Tensor) -> Tensor:
    """Integers that compare as numpy sorts `x`: NaN last, and the two zeros equal."""
    x = widened(ordered(x))
    if x.dtype.kind != "f":
        return x
    bits = each("Bitcast", abs(x), type=np.dtype(f"i{x.dtype.itemsize}"))
    return select(each("IsNan", x), np.iinfo(bits.dtype).max, select(x < 0, -bits, bits))


def _order(x: Tensor) -> Tensor:
    """A stable argsort of the last axis. TopKV2 descends, and keeps the order of equal values."""
    count = sizes.length(x, -1)
    inputs = [flip(_key(x), -1), as_tensor(count, INT32)]
    indices = add_node("TopKV2", inputs, {"sorted": True}).outputs[1]
    indices._dims = x._dims
    return as_tensor(count - 1) - cast(flip(indices, -1), INT64)


@implements(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    x, axis = along(scalar_as_vector(a), axis)
    return swapaxes(_order(swapaxes(x, axis, -1)), axis, -1)


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    x, axis = along(a, axis)
    x = swapaxes(x, axis, -1)
    rows = sizes.as_rows(x)
    picked = build("GatherV2", rows, _order(rows), np.int32(1), batch_dims=1)
    return swapaxes(reshape(picked, sizes.shape(x)), axis, -1)


@implements(np.unique)
def unique(ar: Any) -> Tensor:
    x = sort(ar, None)
    key = _key(x)
    return concatenate([x[:1], x[1:][key[1:] != key[:-1]]])


@implements(np.median)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    if isinstance(axis, tuple | list):
        raise unsupported(f"axis={axis}")
    whole = as_tensor(a)
    x, index = along(whole, axis)
    count, x = sizes.length(x, index), sort(x, index)
    middle = slice_along(x, index, (count - 1) // 2, count // 2 + 1).mean(index)
    last = slice_along(x, index, -1, None)  # where a NaN would be
    result = select((last != last).any(index), np.nan, middle)
    return with_axes_kept(result, whole, axis) if keepdims else result


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Tensor:
    if side not in ("left", "right"):
        raise InvalidArgumentError(f"side must be 'left' or 'right', not {side!r}.")
    table, values = promoted(as_tensor(a), as_tensor(v))
    op = "LowerBound" if side == "left" else "UpperBound"
    found = build(op, _key(table)[None], _key(values).ravel()[None], out_type=INT64)
    return reshape(found, sizes.shape(values))
