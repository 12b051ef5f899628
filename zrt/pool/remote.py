"""Functions that run in an executor's interpreters, which should not import the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from zrt.framework import cpus


def prepare_for_joblib(
    threads: int | None, initializer: Callable[..., object] | None, initargs: Sequence[Any]
) -> None:
    if threads is not None:
        cpus.set_threads(threads)  # as under loky, it wins even over the user's variables
    if initializer is not None:
        initializer(*initargs)


def run_dask_node(node: Any, inputs: dict[Any, Any]) -> Any:
    import dask

    with dask.config.set(scheduler="synchronous"):  # every core has a task already
        return node(inputs)
