"""Remembering what kernels warn of, so that a step's error can quote it."""

from __future__ import annotations

import logging
import warnings
from typing import Any

from zrt.calls import recent_warnings


def remember_warnings() -> None:
    """However logging is configured."""
    make_record, show_warning = logging.getLogRecordFactory(), warnings.showwarning

    def remember_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (record.levelno or 0) >= logging.WARNING:
            try:
                recent_warnings.remember(record.getMessage())
            except (TypeError, ValueError):
                recent_warnings.remember(str(record.msg))
        return record

    def remember_and_show(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        recent_warnings.remember(str(message))
        show_warning(message, *args, **kwargs)

    logging.setLogRecordFactory(remember_record)
    warnings.showwarning = remember_and_show
