"""Ops that check values or print them."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.formats.escaping import printable
from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import STRING, Array
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels.context import LOG_LEVELS, Context, ResourceKey
from zrt.kernels.indexing import scalar
from zrt.kernels.registry import kernel
from zrt.kernels.text.formatting import summarize_tensor


def _readable(data: bytes) -> str:
    """Text from a graph, with the terminal's control characters escaped."""
    return printable(data.decode(errors="backslashreplace"))


def _show(value: Any, edge_items: int) -> str:
    if isinstance(value, np.ndarray) and value.dtype == STRING and value.ndim == 0:
        return f"[{_readable(value.item())}]"
    text = _readable(bytes_of(summarize_tensor(value, edge_items)))
    return text if text.startswith("[") else f"[{text}]"


@kernel("Assert", inputs=["condition: bool", "data: list(T)"], stateful=True)
def assert_(condition: Array, data: Sequence[Any], *, summarize: int = 3) -> None:
    if not scalar(condition, "condition"):
        shown = " ".join(_show(value, summarize) for value in data)
        raise InvalidArgumentError(f"assertion failed: {shown}")


@kernel(
    "CheckNumerics", "CheckNumericsV2", inputs=["tensor: T"], outputs=["output: T"], stateful=True
)
def check_numerics(value: Array, *, message: str) -> Array:
    if not np.isfinite(value).all():
        found = [name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(value).any()]
        raise InvalidArgumentError(f"{message} : Tensor had {' and '.join(found)} values")
    return value


@kernel("Print", inputs=["input: T", "data: list(U)"], outputs=["output: T"], stateful=True)
def print_(
    value: Any,
    data: Sequence[Any],
    *,
    message: str = "",
    first_n: int = -1,
    summarize: int = 3,
    context: Context,
    node: str,
    device: str,
) -> Any:
    key = ResourceKey(device, "Print", node)
    if first_n < 0 or next(context.scope.session.get_or_create(key, itertools.count)) < first_n:
        shown = "".join(_show(item, summarize) for item in data)
        context.scope.write("stderr", f"{_readable(bytes_of(message))}{shown}\n", context)
    return value


@kernel("PrintV2", inputs=["input: string"], stateful=True)
def print_v2(
    value: Array, *, output_stream: str = "stderr", end: str = "\n", context: Context
) -> None:
    text = _readable(scalar(value, "input"))
    if output_stream in LOG_LEVELS:
        context.scope.write(output_stream, text, context)
    elif output_stream in ("stdout", "stderr"):
        context.scope.write(output_stream, text + printable(end), context)
    else:
        raise UnimplementedError(
            f"Attr 'output_stream' is {output_stream!r}, but a graph may print only to stdout, "
            "stderr or the log."
        )


@kernel("Timestamp", outputs=["ts: float64"], stateful=True)
def timestamp() -> np.float64:
    return np.float64(time.time())
