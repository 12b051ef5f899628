"""The standard streams of a fork, which must not write where the client's do."""

from __future__ import annotations

import io
import sys
from typing import Any


def text_stream(descriptor: int) -> io.TextIOWrapper[Any]:
    return open(descriptor, "w", 1, errors="backslashreplace", closefd=False)


def enter_template() -> None:
    """Undo any redirection."""
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115
    for descriptor, name in (1, "stdout"), (2, "stderr"):
        stream, new = getattr(sys, f"__{name}__"), text_stream(descriptor)
        if type(stream) is io.TextIOWrapper:  # the program may hold it
            encoding = new.encoding
            stream.__init__(new.detach(), encoding, "backslashreplace", line_buffering=True)  # type: ignore[misc]
            new = stream
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
