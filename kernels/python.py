"""PyFunc: a call of the user's Python function. It has no kernel, since an interpreter makes it."""

from __future__ import annotations

from zrt.kernels.registry import declare

declare(
    "PyFunc", inputs=["input: list(Tin)"], outputs=["output: list(Tout)"], blocking=True, heavy=True
)
