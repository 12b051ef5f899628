"""The `with` blocks that give new nodes a device or control dependencies."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

from zrt.framework.devices import parse_device
from zrt.framework.errors import InvalidArgumentError
from zrt.graph.graph import Operation, Symbolic, current, setting, user_call
from zrt.graph.origins import cited


def device(device_name: str | None) -> contextlib.AbstractContextManager[None]:
    """Place this thread's new nodes. An inner block overrides the fields that it names."""

    def merged() -> str:
        if not isinstance(device_name, str):
            raise InvalidArgumentError(f"{device_name!r} is not a device name, such as '/task:1'.")
        return str(parse_device(device_name).over(parse_device(current.device)))

    return setting(device="" if device_name is None else user_call("zrt.device", None, merged))


def control_dependencies(
    control_inputs: Iterable[Any] | None,
) -> contextlib.AbstractContextManager[None]:
    """Make this thread's new nodes run after these operations or tensors. None clears the list."""
    if control_inputs is None:
        return setting(controls=())
    if isinstance(control_inputs, Operation | Symbolic):
        raise InvalidArgumentError(cited("control_dependencies takes a list: write [op]."))
    return setting(controls=(*current.controls, *map(as_operation, control_inputs)))


def as_operation(element: Any) -> Operation:
    if isinstance(element, Operation):
        return element
    if isinstance(element, Symbolic):
        return element._as_tensor().op
    raise InvalidArgumentError(cited(f"{element!r} is not an operation or a tensor."))
