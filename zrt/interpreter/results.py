"""From what a `py_func`'s function returned to the outputs of its node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError, ResourceExhaustedError
from zrt.framework.plain_arrays import USE_OBJECT, check_plain_array
from zrt.transport.shm.memory import SHARED_FROM_BYTES
from zrt.values import buffers
from zrt.values.packing import Draft
from zrt.values.payloads import Packed
from zrt.values.program import exporter
from zrt.values.program.exporter import Exporter


def outputs_of(returned: list[Any], wanted: Sequence[DType], name: str, own: Exporter) -> list[Any]:
    """Check and convert the one item of `returned`, which holds the caller's only reference.

    No output changes when the function later writes to something that it has kept.
    """
    if len(wanted) == 1 and type(returned[0]) is wanted[0].type and not wanted[0].hasobject:
        return [returned.pop()]  # a numpy scalar
    results = _split(returned.pop(), wanted, name)
    outputs = [_output(results.pop(0), dtype, i, name, own) for i, dtype in enumerate(wanted)]
    large = [index for index, output in enumerate(outputs) if _is_large(output)]
    if large:
        views = [outputs.pop(index) for index in reversed(large)]
        buffers.detach(views, [], for_one_step=True)
        for index in large:
            outputs.insert(index, views.pop())
    return [Packed(output.taken()) if type(output) is Draft else output for output in outputs]


def _is_large(output: Any) -> bool:
    is_array = type(output) is np.ndarray and not output.dtype.hasobject
    return is_array and output.nbytes >= SHARED_FROM_BYTES


def _split(value: Any, wanted: Sequence[DType], name: str) -> list[Any]:
    is_sequence = isinstance(value, list | tuple)
    # With one output, a list of numbers is that output, and a list of one array holds it.
    holds_array = is_sequence and len(value) == 1 and isinstance(value[0], np.ndarray | np.generic)
    if len(wanted) < 2 and not (holds_array and wanted and wanted[0] != dtypes.OBJECT):
        return [value]
    if not is_sequence or len(value) != len(wanted):
        found = f"{len(value)} values" if is_sequence else "one value"
        raise InvalidArgumentError(
            f"Function '{name}' returned {found}, but Tout lists {len(wanted)}."
        )
    return list(value)


def _output(value: Any, dtype: DType, index: int, name: str, own: Exporter) -> Any:
    if dtype == dtypes.OBJECT:
        try:
            return Draft(value, own, is_result=True)
        except (MemoryError, ResourceExhaustedError):
            raise
        except Exception as error:
            raise InvalidArgumentError(
                f"Result {index} of function '{name}' cannot be pickled: {exporter.describe(error)}"
            ) from None
    try:
        array = _converted(value, dtype)
    except (ValueError, TypeError, OverflowError, InvalidArgumentError) as error:
        raise InvalidArgumentError(
            f"Result {index} of function '{name}' does not fit Tout, which says "
            f"{dtypes.name_of(dtype)}: {str(error).rstrip('.')}."
        ) from None
    return array.view() if _is_large(array) else array.copy()


def _converted(value: Any, dtype: DType) -> Array:
    if type(value) is np.ndarray and value.dtype == dtype and not dtype.hasobject:
        return value
    if value is None:
        raise TypeError("it is None")
    check_plain_array(value)
    if dtype == dtypes.STRING:
        strings = np.array(value, object, order="C")
        strings.reshape(-1)[:] = [_as_bytes(item) for item in strings.flat]
        return strings
    array = np.asarray(value)
    if array.dtype == dtype:
        return array
    integers = array.dtype.kind in "iu" and dtype.kind in "iu"
    if array.size and not integers and not np.can_cast(array.dtype, dtype, "same_kind"):
        hint = f". {USE_OBJECT}" * (array.dtype.kind in "OV")
        raise TypeError(f"it has dtype {array.dtype}{hint}")
    converted = array.astype(dtype)
    if integers and not np.array_equal(converted, array):
        raise OverflowError("a value is out of range")
    return converted


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, str | bytes):
        return item.encode() if isinstance(item, str) else bytes(item)
    raise TypeError(f"it holds a value of type {type(item).__name__}. {USE_OBJECT}")
