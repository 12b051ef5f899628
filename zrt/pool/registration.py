"""Making zrt known to joblib, which is imported only if this is called."""

from __future__ import annotations


def register_joblib() -> None:
    """After this, `joblib.parallel_config(backend="zrt")` runs joblib's work on an executor."""
    from zrt.pool import joblib_adapter

    joblib_adapter.register()
