"""Functions that run in an executor's interpreters, which should not import the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def run_chunk(function: Callable[..., Any], chunk: Sequence[tuple[Any, ...]]) -> list[Any]:
    return [function(*arguments) for arguments in chunk]


def run_dask_node(node: Any, inputs: dict[Any, Any]) -> Any:
    import dask

    with dask.config.set(scheduler="synchronous"):  # every core has a task already
        return node(inputs)
