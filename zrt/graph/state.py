"""What a thread's `with` blocks have set, and which line of the user's source is building."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from zrt.framework.errors import InvalidArgumentError, OpError, UnimplementedError

if TYPE_CHECKING:
    from zrt.graph.graph import Graph
    from zrt.graph.scope import BuildScope
    from zrt.graph.tensor import Operation

Result = TypeVar("Result")

USE_PY_FUNC = "Run that step on arrays instead: zrt.py_func(fn, [inputs], dtype)."
_LIBRARIES = ("zrt.", "numpy.")


class UnsupportedError(UnimplementedError, TypeError):
    """Also a TypeError, which Python and numpy expect of an object that lacks an operation."""


class _State(threading.local):
    graph: Graph | None = None
    frame: BuildScope | None = None  # the branch or loop body being built
    device: str = ""
    controls: tuple[Operation, ...] = ()
    origin: str = ""  # set for as long as `on_behalf` runs


current = _State()


@contextlib.contextmanager
def setting(**values: Any) -> Iterator[None]:
    before = {key: getattr(current, key) for key in values}
    vars(current).update(values)
    try:
        yield
    finally:
        vars(current).update(before)


def origin() -> str:
    if current.origin:
        return current.origin
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def on_behalf(what: str, graph: Graph | None, build: Callable[[], Result]) -> Result:
    """Run `build` for the user's call of `what`: in `graph`, with errors that cite the call."""
    if current.origin:
        return build()
    before = current.graph
    current.graph, current.origin = graph or before, origin()
    try:
        return build()
    except OpError as error:
        raise type(error)(f"{what} at {current.origin}: {error.message}", error.node) from None
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise InvalidArgumentError(f"{what} at {current.origin}: {error}") from error
    finally:
        current.graph, current.origin = before, ""


def cited(message: str) -> str:
    """`message` with the user's line, unless `on_behalf` is about to add that."""
    return message if current.origin else f"At {origin()}: {message}"


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(cited(f"{what} is not supported on tensors. {USE_PY_FUNC}"))
