"""Nodes that run the user's Python functions."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from zrt.framework import dtypes
from zrt.framework.errors import InvalidArgumentError
from zrt.graph import nodes
from zrt.graph.graph import default_graph, user_call
from zrt.graph.pickling import name_of


def py_func(
    func: Callable[..., Any], inp: Sequence[Any], Tout: Any, *, name: str | None = None
) -> Any:
    """Call `func` on a worker, with the values of `inp` as read-only arrays.

    One dtype as `Tout` gives a tensor, a list of dtypes a list of tensors, and none an operation.
    """

    def build() -> Any:
        if not callable(func):
            raise InvalidArgumentError(f"{func!r} is not callable.")
        if not isinstance(inp, list | tuple):
            raise InvalidArgumentError("The inputs must be a list: write py_func(fn, [x], dtype).")
        is_list = Tout is None or isinstance(Tout, list | tuple)
        types = tuple(map(dtypes.as_dtype, (Tout or ()) if is_list else [Tout]))
        inputs = [nodes.as_tensor(value) for value in inp]
        attrs = {"token": default_graph()._pickles.token_of(func), "Tout": types}
        stem = re.sub(r"[^A-Za-z0-9_.]", "", name_of(func).rpartition(">.")[2]).lstrip("_")
        operation = nodes.add_node("PyFunc", inputs, attrs, name or f"PyFunc/{stem}")
        if not types:
            return operation
        return list(operation.outputs) if is_list else operation.outputs[0]

    return user_call("zrt.py_func", nodes.graph_of(inp), build)
