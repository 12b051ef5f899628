"""Ops that fail or stall on request, for trying out error handling and deadlines."""

from __future__ import annotations

import logging
import threading

from zrt.formats.escaping import printable
from zrt.framework.dtypes import Array
from zrt.framework.errors import InternalError
from zrt.kernels.context import Context
from zrt.kernels.registry import kernel

_log = logging.getLogger(__name__)


@kernel("Error", inputs=["in: T"], outputs=["out: T"], stateful=True)
def error(value: Array, *, message: str, log_error: bool = False) -> Array:
    if log_error:
        _log.error("ErrorOp: %s", printable(message))
    raise InternalError(message)


@kernel("Delay", inputs=["in: T"], outputs=["out: T"], blocking=True)
def delay(value: Array, *, micros: int, context: Context) -> Array:
    woken = threading.Event()
    with context.on_abort(woken.set):
        context.check()
        woken.wait(micros / 1e6)
    context.check()
    return value
