"""The adapters for joblib and Dask. Neither library is imported until its adapter is used."""

from __future__ import annotations

import importlib
import re
from typing import Any

from zrt.framework.errors import FailedPreconditionError

OLDEST = {"joblib": (1, 3), "dask": (2024, 12)}


def register_joblib() -> None:
    """After this, `joblib.parallel_config(backend="zrt")` runs joblib's work on an executor."""
    _adapter_for("joblib").register()


def dask_adapter() -> Any:
    return _adapter_for("dask")


def _adapter_for(library: str) -> Any:
    version, oldest = importlib.import_module(library).__version__, OLDEST[library]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
        raise FailedPreconditionError(
            f"zrt needs {library} {oldest[0]}.{oldest[1]} or later, and {version} is installed."
        )
    return importlib.import_module(f"zrt.pool.{library}_adapter")
