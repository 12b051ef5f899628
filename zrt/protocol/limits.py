"""How long code may ignore an abort."""

from __future__ import annotations

import contextlib
import os

from zrt.framework.errors import InvalidArgumentError

GRACE_VARIABLE = "ZRT_ABORT_GRACE_SECONDS"
_DEFAULT_SECONDS = "30"


def grace_seconds() -> float:
    text = os.environ.get(GRACE_VARIABLE) or _DEFAULT_SECONDS
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise InvalidArgumentError(f"{GRACE_VARIABLE} must be a positive number or inf, not {text!r}.")
