"""Limits and variables that several processes must agree on."""

from __future__ import annotations

import contextlib
import os
import sys

from zrt.framework.errors import InvalidArgumentError

MAX_INTERPRETERS = 256  # on one worker
INTERPRETERS_STOP_SECONDS = 2.0  # for those that are still open when their cluster stops
GRACE_VARIABLE = "ZRT_ABORT_GRACE_SECONDS"
_DEFAULT_SECONDS = "30"
# The pid of the process whose environment a cluster began with. Ray's workers have none.
STARTER_VARIABLE = "ZRT_STARTED_BY"


def grace_seconds() -> float:
    """How long code may ignore an abort."""
    text = os.environ.get(GRACE_VARIABLE) or _DEFAULT_SECONDS
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise InvalidArgumentError(f"{GRACE_VARIABLE} must be a positive number or inf, not {text!r}.")


def python_version() -> str:
    """Code that is pickled under one runs under no other."""
    return "{}.{}".format(*sys.version_info)
