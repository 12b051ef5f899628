"""Dtype promotion (NEP 50), computed by calling numpy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError
from zrt.graph.array_methods import is_weak
from zrt.graph.graph import Symbolic, Tensor
from zrt.graph.nodes import as_tensor, cast
from zrt.graph.origins import unsupported

_PYTHON_TYPES = {"i": int, "f": float, "c": complex}


def operand(value: Any) -> Any:
    """A tensor, an array or a Python number. An array becomes a constant only once it is cast."""
    if is_weak(value) or (
        isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"
    ):
        return value
    tensor = as_tensor(value)
    if tensor.dtype.names:
        raise InvalidArgumentError(f"{tensor!r} holds neither numbers nor strings.")
    return tensor


def promotion_type(value: Any) -> Any:
    """An operand's dtype, or its Python type if it is weak."""
    if not is_weak(value):
        return value.dtype
    return _PYTHON_TYPES[value.dtype.kind] if isinstance(value, Symbolic) else type(value)


def result_type_arg(value: Any) -> Any:
    """The argument that represents an operand in `np.result_type`."""
    kind = promotion_type(value)
    return kind() if is_weak(value) else kind


def promoted(*values: Any) -> list[Tensor]:
    """Convert the values to tensors of their common dtype."""
    operands = [operand(value) for value in values]
    dtype = dtypes.as_dtype(np.result_type(*map(result_type_arg, operands)))
    return [as_tensor(value, dtype) for value in operands]


def probe(function: Callable[..., Any], x: Tensor, **options: Any) -> DType:
    """The dtype that numpy's `function` returns for an array with the dtype of `x`."""
    if x.dtype.hasobject:
        raise unsupported(f"Arithmetic on dtype {dtypes.name_of(x.dtype)}")
    return dtypes.as_dtype(function(np.ones((1, 1), x.dtype), **options).dtype)


def is_half(dtype: DType) -> bool:
    return dtype in (dtypes.FLOAT16, dtypes.BFLOAT16)


def widened(x: Tensor) -> Tensor:
    """numpy does the steps of a float16 computation in float32."""
    return cast(x, dtypes.FLOAT32) if is_half(x.dtype) else x


def ordered(x: Tensor) -> Tensor:
    """`x` in a dtype whose values TensorFlow can compare."""
    if x.dtype.kind in "cO":
        raise unsupported(f"Ordering values of dtype {dtypes.name_of(x.dtype)}")
    return cast(x, np.dtype(np.uint8)) if x.dtype == dtypes.BOOL else x
