"""Reading and writing parts of a variable. Every check comes before the first write."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.arrays.gather import gather_axis, gather_nd
from zrt.kernels.arrays.scatter import combine_rows, effective_updates, scatter_nd_index
from zrt.kernels.arrays.slicing import strided_index
from zrt.kernels.boxing import unboxed
from zrt.kernels.context import Context
from zrt.kernels.indexing import check_indices, shape_of
from zrt.kernels.math.arithmetic import divide
from zrt.kernels.registry import kernel
from zrt.kernels.state.variables import VariableHandle, check_dtype, find_variable, update_kernel

Combine: TypeAlias = Callable[[Array, Array], Array]

_INDICES = "indices: Tindices"
_WIDE_ROW = 16  # elements; for narrower rows `ufunc.at` is quicker than whole-row operations


def distinct_rounds(indices: Array) -> Iterator[Array]:
    """Positions in a vector, in groups within which no index repeats.

    Updating group after group has the effect of updating position after position.
    """
    order = indices.argsort(kind="stable")
    ordered = indices[order]
    earlier_repeats = np.arange(len(indices)) - ordered.searchsorted(ordered)
    by_round = order[earlier_repeats.argsort(kind="stable")]
    start = 0
    for size in np.bincount(earlier_repeats).tolist():
        yield by_round[start : start + size]
        start += size


def _update_rows(target: Array, indices: Array, rows: Array, combine: Combine | None) -> None:
    rows = effective_updates(combine, rows)
    if combine is None:
        target[indices] = rows
    elif isinstance(combine, np.ufunc) and math.prod(target.shape[1:]) < _WIDE_ROW:
        combine_rows(combine, target, indices, rows)
    else:
        for positions in distinct_rounds(indices):
            chosen = indices[positions]
            target[chosen] = combine(target[chosen], rows[positions])


def _declare_scatter(name: str, combine: Combine | None) -> None:
    @update_kernel(f"Scatter{name}", [_INDICES, "updates: T"], "resource", "dtype")
    def scatter(
        handle: VariableHandle, indices: Array, updates: Array, *, context: Context
    ) -> None:
        variable = find_variable(handle, context)
        check_dtype(handle, handle.value_dtype, updates.dtype)
        allows_zero = combine is not divide or (handle.is_ref and updates.dtype.kind not in "iu")
        if not (allows_zero or updates.all()):
            raise InvalidArgumentError("Division by zero: updates must not contain 0.")
        with variable.lock:
            context.check()
            shape = variable.value.shape
            if not shape or (updates.ndim and updates.shape != indices.shape + shape[1:]):
                raise InvalidArgumentError(
                    f"indices ({shape_of(indices)}) and updates ({shape_of(updates)}) do not fit "
                    f"variable {handle} of shape {list(shape)}: updates must be a scalar or have "
                    "shape indices.shape + variable.shape[1:]."
                )
            check_indices(indices, shape[0])
            dims = (indices.size, *shape[1:])
            rows = updates.reshape(dims) if updates.ndim else np.broadcast_to(updates, dims)
            target = variable.editable(context.scope.memory)
            _update_rows(target, np.ravel(indices), rows, combine)
            variable.commit(target)


def _declare_scatter_nd(name: str, combine: Combine | None) -> None:
    @update_kernel(f"ScatterNd{name}", [_INDICES, "updates: T"])
    def scatter_nd(
        handle: VariableHandle,
        indices: Array,
        updates: Array,
        *,
        bad_indices_policy: str = "",
        context: Context,
    ) -> None:
        variable = find_variable(handle, context)
        check_dtype(handle, handle.value_dtype, updates.dtype)
        with variable.lock:
            context.check()
            shape = variable.value.shape
            index, rows = scatter_nd_index(shape, indices, updates, bad_indices_policy)
            if rows.size:
                flat = np.asarray(np.ravel_multi_index(index, shape[: len(index)]))
                target = variable.editable(context.scope.memory)
                _update_rows(target.reshape(-1, *rows.shape[1:]), flat, rows, combine)
                variable.commit(target)


_COMBINERS: dict[str, Combine | None] = {
    "Update": None,
    "Add": np.add,
    "Sub": np.subtract,
    "Min": np.minimum,
    "Max": np.maximum,
}
for _name, _combine in _COMBINERS.items():
    _declare_scatter(_name, _combine)
    _declare_scatter_nd(_name, _combine)
_declare_scatter("Mul", np.multiply)
_declare_scatter("Div", divide)


@update_kernel("StridedSliceAssign", ["begin: Index", "end: Index", "strides: Index", "value: T"])
def strided_slice_assign(
    handle: VariableHandle,
    begin: Array,
    end: Array,
    strides: Array,
    value: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    context: Context,
) -> None:
    variable = find_variable(handle, context)
    check_dtype(handle, handle.value_dtype, value.dtype)
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    index = strided_index(begin, end, strides, *masks)
    with variable.lock:
        context.check()
        target = variable.editable(context.scope.memory)
        window = target[index]
        if window.size:
            window[...] = value
        variable.commit(target)


# Gathers work under the lock: holding the buffer outside it would make an update copy all of it.


@kernel(
    "ResourceGather",
    inputs=["resource: resource", _INDICES],
    outputs=["output: dtype"],
    stateful=True,
)
def resource_gather(
    handle: VariableHandle, indices: Array, *, dtype: DType, batch_dims: int = 0, context: Context
) -> Any:
    variable = find_variable(handle, context)
    check_dtype(handle, handle.value_dtype, dtype)
    axis = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    with variable.lock:
        return unboxed(gather_axis(variable.value, indices, axis, axis))


@kernel(
    "ResourceGatherNd",
    inputs=["resource: resource", _INDICES],
    outputs=["output: dtype"],
    stateful=True,
)
def resource_gather_nd(
    handle: VariableHandle, indices: Array, *, dtype: DType, context: Context
) -> Any:
    variable = find_variable(handle, context)
    check_dtype(handle, handle.value_dtype, dtype)
    with variable.lock:
        return gather_nd(variable.value, indices)
