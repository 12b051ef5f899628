"""Joining arrays, and splitting one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.errors import InvalidArgumentError
from zrt.graph import static
from zrt.graph.array_methods import implements
from zrt.graph.arrays import sizes
from zrt.graph.arrays.checks import with_axis
from zrt.graph.arrays.indexing import slice_along
from zrt.graph.arrays.promotion import promoted
from zrt.graph.arrays.shaping import along, at_least, expand_dims, ravel
from zrt.graph.graph import Tensor
from zrt.graph.nodes import add_node, as_tensor, build


def _joinable(arrays: Iterable[Any], dtype: Any) -> list[Tensor]:
    if dtype is None:
        return promoted(*map(as_tensor, arrays))
    tensors, wanted = list(map(as_tensor, arrays)), dtypes.as_dtype(dtype)
    for tensor in tensors:
        if not np.can_cast(tensor.dtype, wanted, "same_kind"):
            raise InvalidArgumentError(f"Cannot cast {tensor.dtype} to {wanted}. Use astype.")
    return [as_tensor(tensor, wanted) for tensor in tensors]


@implements(np.concatenate)
def concatenate(arrays: Iterable[Any], axis: Any = 0, *, dtype: Any = None) -> Tensor:
    tensors = _joinable(arrays, dtype)
    if axis is None:
        tensors, axis = [ravel(tensor) for tensor in tensors], 0
    others = [static.splice(tensor._dims, axis, None) for tensor in tensors]
    lengths: list[Any] = [tensor._dims and tensor._dims[axis] for tensor in tensors]
    total = None if None in lengths else sum(lengths)
    dims = static.splice(functools.reduce(static.merge, others), axis, total)
    if len(tensors) == 1:
        return with_axis(tensors[0], axis)
    return build("ConcatV2", *tensors, np.int32(axis), dims=dims)


@implements(np.stack)
def stack(arrays: Iterable[Any], axis: int = 0, *, dtype: Any = None) -> Tensor:
    tensors = _joinable(arrays, dtype)
    dims = functools.reduce(static.merge, (tensor._dims for tensor in tensors))
    axis = static.axis_in(dims, axis, added=1)
    if dims is not None:
        dims = (*dims[:axis], len(tensors), *dims[axis:])
    return build("Pack", *tensors, dims=dims, axis=axis)


@implements(np.vstack)
def vstack(tup: Iterable[Any], *, dtype: Any = None) -> Tensor:
    return concatenate([at_least(array, 2) for array in tup], dtype=dtype)


@implements(np.hstack)
def hstack(tup: Iterable[Any], *, dtype: Any = None) -> Tensor:
    tensors = _joinable([at_least(array, 1) for array in tup], dtype)
    rank = sizes.ndim(next((t for t in tensors if t._dims is not None), tensors[0]))
    if isinstance(rank, int):
        return concatenate(tensors, min(rank - 1, 1))
    return build("ConcatV2", *tensors, as_tensor(rank > 1, dtypes.INT32))


@implements(np.column_stack)
def column_stack(tup: Iterable[Any]) -> Tensor:
    tensors = [at_least(array, 1) for array in tup]
    return concatenate(
        [expand_dims(t, 1) if len(sizes.known_dims(t)) == 1 else t for t in tensors], 1
    )


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Tensor:
    return concatenate([arr, values], axis)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, axis = along(ary, axis)
    cuts = indices_or_sections
    if not np.iterable(cuts):
        if cuts <= 0:
            raise InvalidArgumentError("The number of sections must be positive.")
        least, longer = divmod(sizes.length(x, axis), int(cuts))
        cuts = [index * least + np.minimum(index, longer) for index in range(1, cuts)]
    return [slice_along(x, axis, *ends) for ends in itertools.pairwise([None, *cuts, None])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, axis = along(ary, axis)
    count = indices_or_sections
    if np.iterable(count) or count <= 0:
        return array_split(x, count, axis)
    total = x._dims[axis] if x._dims else None
    if total is not None and total % count:
        raise InvalidArgumentError(f"A size of {total} cannot be split into {count} equal parts.")
    parts = add_node("Split", [as_tensor(np.int32(axis)), x], {"num_split": int(count)}).outputs
    for part in parts:
        part._dims = static.splice(x._dims, axis, None if total is None else total // int(count))
    return list(parts)


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    if n == 0:
        return as_tensor(a)
    x, axis = along(a, axis)
    if n < 0:
        raise InvalidArgumentError(f"The order cannot be negative, but is {n}.")
    for _ in range(n):
        later, earlier = slice_along(x, axis, 1, None), slice_along(x, axis, None, -1)
        x = later != earlier if x.dtype == dtypes.BOOL else later - earlier
    return x
