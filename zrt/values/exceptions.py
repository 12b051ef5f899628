"""What user code raises, on its way to the user."""

from __future__ import annotations

import contextlib
import functools
import pickle
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import OpError, ResourceExhaustedError, UnknownError
from zrt.values import exception_state, packing
from zrt.values.program.exporter import Exporter

_BASE_TYPE = 1 << 10
_OWN_FOLDER = f"{Path(__file__).parents[1]}/"


def describe(what: str, error: BaseException) -> OpError:
    # The traceback module copes with an exception whose `__str__` fails.
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [f for f in report.stack if not f.filename.startswith(_OWN_FOLDER)]
    summary = "".join(report.format_exception_only()).strip()
    has_details = report.stack or report.__cause__ or report.__context__
    details = "\n\n" + "".join(report.format()).rstrip() if has_details else ""
    kind = ResourceExhaustedError if isinstance(error, MemoryError) else UnknownError
    return kind(f"{what} {summary}{details}".encode(errors="backslashreplace").decode())


def pack(error: BaseException, exporter: Exporter) -> list[Array] | None:
    """Without the attributes and arguments that cannot be pickled, if it has any."""
    with contextlib.suppress(Exception):
        return packing.Draft(error, exporter, is_result=True).copied()
    with contextlib.suppress(Exception):
        arguments = [item if _can_pack(item, exporter) else repr(item) for item in error.args]
        attributes = exception_state.attributes_of(error)
        attributes = {name: item for name, item in attributes.items() if _can_pack(item, exporter)}
        bare = exception_state.Stripped(error, tuple(arguments), attributes)
        return packing.Draft(bare, exporter, is_result=True).copied()
    return None


def _can_pack(value: Any, exporter: Exporter) -> bool:
    with contextlib.suppress(Exception):
        return bool(packing.Draft(value, exporter))
    return False


def to_bytes(tensors: list[Array] | None) -> bytes | None:
    return pickle.dumps(list(map(np.array, tensors))) if tensors else None


def with_own_class(error: OpError) -> OpError:
    """An error that is also an instance of the class that the user's function raised."""
    if error.raised is None:
        return error
    try:
        return with_class_of(packing.unpack(pickle.loads(error.raised)), error)
    except Exception:  # its class is unknown here
        return error


def with_class_of(original: BaseException, error: OpError) -> OpError:
    # SystemExit and its like are the function's own end, and must not be its caller's.
    if not isinstance(original, Exception) or isinstance(error, type(original)):
        return error
    try:
        both = _copy_as(type(error), original)
    except Exception:  # its class cannot be combined with another
        return error
    vars(both).update(message=error.message, node=error.node)
    exception_state.set_attributes(both, exception_state.attributes_of(original))
    vars(both)["reported"] = error
    return both  # type: ignore[no-any-return]


def _copy_as(ours: Any, original: Exception) -> Any:
    # A class that is written in C or Rust may allow no subclasses, or have its own way to be made.
    theirs: Any = next(kind for kind in type(original).__mro__ if kind.__flags__ & _BASE_TYPE)
    combined = _combined(ours, theirs)
    reduced: Any = original.__reduce__()
    make, arguments = reduced[:2] if isinstance(reduced, tuple) else (reduced, ())
    if getattr(make, "__self__", None) is theirs:
        members = {"__module__": combined.__module__, "__init__": lambda *_: None}
        kind = type(combined.__name__, (combined,), members)
        return getattr(kind, make.__name__)(*arguments)
    both = exception_state.make_exception(combined, arguments if make is theirs else original.args)
    if theirs is not type(original):
        both.__cause__ = original
    return both


def prefixed(error: OpError, prefix: str) -> OpError:
    """The same error, with these words in front."""
    reported: OpError = getattr(error, "reported", error)
    reworded = reported.reworded(prefix + reported.message)
    # Out of an iterator, a StopIteration would end the caller's loop as if all were well.
    return reworded if isinstance(error, StopIteration) else with_own_class(reworded)


@functools.lru_cache(maxsize=256)
def _combined(ours: Any, theirs: Any) -> type[OpError]:
    members = {
        "__module__": theirs.__module__,
        "__str__": lambda self: self.reported.message,
        "__reduce__": lambda self: (with_own_class, (self.reported,)),
    }
    return type(theirs.__name__, (ours, theirs), members)
