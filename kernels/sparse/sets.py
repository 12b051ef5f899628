"""Set operations on the rows of two tensors. TensorFlow 1's losses and metrics use them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from zrt.framework.dtypes import INT32, INT64, Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import check_order, flat_positions, indices_at, read_in_bounds
from zrt.kernels.sparse.rows import places_of

# Whether an element is in the result, given whether it is in each set.
_MEMBERSHIP = {
    "a-b": operator.gt,
    "b-a": operator.lt,
    "intersection": operator.and_,
    "union": operator.or_,
}
_RESULT = ["result_indices: int64", "result_values: T", "result_shape: int64"]

# The shape of the rows, then the row of each value, and the values.
Sets: TypeAlias = tuple[tuple[int, ...], Array, Array]


def _outer(dims: tuple[int, ...]) -> tuple[int, ...]:
    if len(dims) < 2:
        raise InvalidArgumentError(f"Sets must have rank 2 or more, but have shape {list(dims)}.")
    return dims[:-1]


def _dense_sets(values: Array) -> Sets:
    outer = _outer(values.shape)
    return outer, np.arange(math.prod(outer)).repeat(values.shape[-1]), values.ravel()


def _sparse_sets(parts: Sequence[Array], validate: bool) -> Sets:
    indices, values, shape = parts
    dims = read_in_bounds(indices, values, shape)
    if validate:
        check_order(indices, flat_positions(indices, dims))
    outer = _outer(dims)
    return outer, flat_positions(indices[:, :-1], outer), values


def _sparse_inputs(name: str) -> list[str]:
    return [f"{name}_indices: int64", f"{name}_values: T", f"{name}_shape: int64"]


def _keys(rows: Array, values: Array) -> tuple[Array, Array]:
    """The distinct values, and a key for each row's value that sorts by row and then by value."""
    elements, labels = np.unique(values, return_inverse=True)
    return elements, rows * elements.size + labels


def _operate(first: Sets, second: Sets, operation: str) -> tuple[Array, Array, Array]:
    if operation.lower() not in _MEMBERSHIP:
        raise InvalidArgumentError(
            f"Attr 'set_operation' must be one of {list(_MEMBERSHIP)}, not {operation!r}."
        )
    (outer, left_rows, left), (other, right_rows, right) = first, second
    if outer != other:
        raise InvalidArgumentError(
            "The sets may differ only in their last size, "
            f"but their others are {list(outer)} and {list(other)}."
        )
    elements, keys = _keys(np.append(left_rows, right_rows), np.append(left, right))
    candidates = np.unique(keys)
    held = (np.isin(candidates, side) for side in np.split(keys, [left.size]))
    rows, chosen = np.divmod(candidates[_MEMBERSHIP[operation.lower()](*held)], elements.size)
    lengths = np.unique(rows, return_counts=True)[1]
    indices = np.column_stack([indices_at(rows, outer), places_of(lengths)[1]])
    return indices, elements[chosen], np.array([*outer, lengths.max(initial=0)], INT64)


@kernel("DenseToDenseSetOperation", inputs=["set1: T", "set2: T"], outputs=_RESULT)
def dense_to_dense(first: Array, second: Array, *, set_operation: str) -> tuple[Array, ...]:
    return _operate(_dense_sets(first), _dense_sets(second), set_operation)


@kernel("DenseToSparseSetOperation", inputs=["set1: T", *_sparse_inputs("set2")], outputs=_RESULT)
def dense_to_sparse(
    first: Array, *second: Array, set_operation: str, validate_indices: bool = True
) -> tuple[Array, ...]:
    return _operate(_dense_sets(first), _sparse_sets(second, validate_indices), set_operation)


@kernel(
    "SparseToSparseSetOperation",
    inputs=[*_sparse_inputs("set1"), *_sparse_inputs("set2")],
    outputs=_RESULT,
)
def sparse_to_sparse(
    *parts: Array, set_operation: str, validate_indices: bool = True
) -> tuple[Array, ...]:
    first, second = (_sparse_sets(side, validate_indices) for side in (parts[:3], parts[3:]))
    return _operate(first, second, set_operation)


@kernel("SetSize", inputs=_sparse_inputs("set"), outputs=["size: int32"])
def set_size(*parts: Array, validate_indices: bool = True) -> Array:
    outer, rows, values = _sparse_sets(parts, validate_indices)
    elements, keys = _keys(rows, values)
    counts = np.bincount(np.unique(keys) // elements.size, minlength=math.prod(outer))
    return counts.astype(INT32).reshape(outer)
