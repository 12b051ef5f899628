"""Nodes that run the user's Python functions."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any

from zrt.framework import dtypes
from zrt.framework.errors import InvalidArgumentError
from zrt.graph import nodes
from zrt.graph.graph import current, default_graph, user_call
from zrt.graph.pickling import name_of

MAX_REPLICAS = 4096
MAX_CONCURRENCY = 1024


def py_func(
    func: Callable[..., Any],
    inp: Sequence[Any],
    Tout: Any = dtypes.OBJECT,
    *,
    name: str | None = None,
    replicas: int = 1,
    concurrency: int = 1,
    stateful: bool | None = None,
) -> Any:
    """Call `func` in an interpreter, with the values of `inp`, which it may write to or keep.

    One dtype as `Tout` gives a tensor, a list of dtypes a list of tensors, and an empty list an
    operation. `replicas` is the number of interpreters that take its calls, and `concurrency` the
    number of threads that make them in one. `stateful` says whether it has state to lose.
    """

    def build() -> Any:
        if not callable(func):
            raise InvalidArgumentError(f"{func!r} is not callable.")
        if not isinstance(inp, list | tuple):
            raise InvalidArgumentError("The inputs must be a list: write py_func(fn, [x], dtype).")
        _check_count("replicas", replicas, MAX_REPLICAS)
        _check_count("concurrency", concurrency, MAX_CONCURRENCY)
        is_list = Tout is None or isinstance(Tout, list | tuple)
        types = tuple(map(dtypes.as_dtype, (Tout or ()) if is_list else [Tout]))
        inputs = [nodes.as_tensor(value) for value in inp]
        options = current.device, int(replicas), int(concurrency), stateful
        attrs = {"token": default_graph()._pickles.add(func, *options), "Tout": types}
        stem = re.sub(r"[^A-Za-z0-9_.]", "", name_of(func).rpartition(">.")[2]).lstrip("_")
        operation = nodes.add_node("PyFunc", inputs, attrs, name or f"PyFunc/{stem}")
        if not types:
            return operation
        return list(operation.outputs) if is_list else operation.outputs[0]

    return user_call("zrt.py_func", nodes.graph_of(inp), build)


def _check_count(name: str, count: object, most: int) -> None:
    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= most:
        raise InvalidArgumentError(
            f"{name} must be a whole number from 1 to {most}, not {count!r}."
        )
