"""The line of the user's source that is building a node, and errors that cite it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

from zrt.framework.errors import InvalidArgumentError, OpError, UnimplementedError

Result = TypeVar("Result")

USE_PY_FUNC = "Run that step on arrays instead: zrt.py_func(fn, [inputs], dtype)."
_LIBRARIES = ("zrt.", "numpy.")


class UnsupportedError(UnimplementedError, TypeError):
    """Also a TypeError, which Python and numpy expect of an object that lacks an operation."""


class _UserCall(threading.local):
    origin = ""  # set while `citing` runs


_call = _UserCall()


def origin() -> str:
    """The user's file and line: the nearest caller outside zrt and numpy."""
    if _call.origin:
        return _call.origin
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def in_user_call() -> bool:
    return bool(_call.origin)


def citing(what: str, build: Callable[[], Result]) -> Result:
    """Run `build`. Its errors become `OpError`s that name `what` and the user's line."""
    _call.origin = line = origin()
    try:
        return build()
    except OpError as error:
        raise type(error)(f"{what} at {line}: {error.message}", error.node) from None
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        raise InvalidArgumentError(f"{what} at {line}: {error}") from error
    finally:
        _call.origin = ""


def cited(message: str) -> str:
    """`message` with the user's line, unless `citing` will add that."""
    return message if _call.origin else f"At {origin()}: {message}"


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(cited(f"{what} is not supported on tensors. {USE_PY_FUNC}"))
