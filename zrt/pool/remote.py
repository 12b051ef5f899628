"""The adapters' functions that run in an executor's processes, which should not import the rest."""

from __future__ import annotations

import functools
import os
import pickle
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from zrt.framework import cpus
from zrt.values.pickler import Captured


class AbsentPool:
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"A pool has '{name}' only in the process that made it. "
            "In a task, use zrt.current_executor()."
        )


def map_chunk(function: Callable[..., Any], chunk: Sequence[Any]) -> list[Any]:
    return [function(item) for item in chunk]


def starmap_chunk(function: Callable[..., Any], chunk: Sequence[Any]) -> list[Any]:
    return [function(*arguments) for arguments in chunk]


def run_joblib_batch(variables: dict[str, str], batch: Callable[[], Any]) -> Captured:
    """The limits on threads follow `n_jobs`, which may change while a process lives.

    As under loky, only Python's `-W` makes errors of a task's warnings.
    """
    from zrt.calls.interpreter.output import Forwarder

    Forwarder.raises_warnings = bool(sys.warnoptions)
    if any(os.environ.get(name) != value for name, value in variables.items()):
        _set_thread_variables(variables)
    return Captured(batch())


def _set_thread_variables(variables: dict[str, str]) -> None:
    numba: Any = sys.modules.get("numba")
    if numba is not None:  # It raises if its variable changes once it has threads.
        wanted = int(variables.pop("NUMBA_NUM_THREADS"))
        numba.set_num_threads(min(wanted, numba.config.NUMBA_NUM_THREADS))
    if any(os.environ.get(name) != value for name, value in variables.items()):
        os.environ.update(variables)
        cpus.ThreadPools().follow_variables(may_add=True)


def folder_of(partd: Any) -> str:
    """Of one of Dask's shuffles. Its encoders and its compression wrap its file."""
    while hasattr(partd, "partd"):
        partd = partd.partd
    return str(partd.path)


def remove_folder(path: str) -> None:
    shutil.rmtree(path, ignore_errors=True)


def remove_folder_of(partd: Any) -> None:
    remove_folder(folder_of(partd))


_load_config = functools.lru_cache(maxsize=1)(pickle.loads)


def run_dask_node(config: bytes, work: tuple[Any, dict[Any, Any]]) -> Captured:
    import dask.config

    node, inputs = work
    before = dict(dask.config.config)
    try:
        dask.config.config.clear()
        dask.config.config.update(_load_config(config))
        return Captured(node(inputs))
    finally:
        dask.config.config.clear()
        dask.config.config.update(before)
