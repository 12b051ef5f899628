"""Set operations on the rows of two tensors. TensorFlow 1's losses and metrics use them."""

from __future__ import annotations

import math
import operator

import numpy as np

from zrt.framework.dtypes import INT64, Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import shape_of
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.layout import indices_at
from zrt.kernels.sparse.rows import places_of

# Whether an element is in the result, given whether it is in each set.
_MEMBERSHIP = {
    "a-b": operator.gt,
    "b-a": operator.lt,
    "intersection": operator.and_,
    "union": operator.or_,
}


@kernel(
    "DenseToDenseSetOperation",
    inputs=["set1: T", "set2: T"],
    outputs=["result_indices: int64", "result_values: T", "result_shape: int64"],
)
def dense_to_dense_set_operation(
    first: Array, second: Array, *, set_operation: str
) -> tuple[Array, Array, Array]:
    if set_operation.lower() not in _MEMBERSHIP:
        raise InvalidArgumentError(
            f"Attr 'set_operation' must be one of {list(_MEMBERSHIP)}, not {set_operation!r}."
        )
    outer = first.shape[:-1]
    if not outer or outer != second.shape[:-1]:
        raise InvalidArgumentError(
            "The sets must have rank 2 or more and differ only in their last size, "
            f"but have {shape_of(first)} and {shape_of(second)}."
        )
    both = np.concatenate([first, second], axis=-1)
    elements, labels = np.unique(both, return_inverse=True)
    count = math.prod(outer)
    # One key for each pair of a row and an element, which sorts by row and then by element.
    keys = labels.reshape(count, both.shape[-1]) + np.arange(count)[:, None] * elements.size
    candidates = np.unique(keys)
    held = (np.isin(candidates, side) for side in np.split(keys, [first.shape[-1]], axis=1))
    rows, chosen = np.divmod(candidates[_MEMBERSHIP[set_operation.lower()](*held)], elements.size)
    lengths = np.bincount(rows, minlength=count)
    indices = np.column_stack([indices_at(rows, outer), places_of(lengths)[1]])
    return indices, elements[chosen], np.array([*outer, lengths.max(initial=0)], INT64)
