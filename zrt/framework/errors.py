"""Typed errors, one for each of TensorFlow's status codes."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable
from typing import Any, ClassVar

_MAX_NAMES_COMPARED = 20_000


class Code(enum.IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class OpError(Exception):
    """Base of every error that zrt raises. `node` names the node at fault, if there is one."""

    code: ClassVar[Code] = Code.UNKNOWN
    raised: bytes | None = None  # what a user's function raised, until the client unpickles it

    def __init__(self, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.node = node

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.node), {"raised": self.raised}

    def reworded(self, message: str) -> OpError:
        error = from_code(self.code, message, self.node)
        error.raised = self.raised
        return error


class CancelledError(OpError):
    """The step was cancelled, or its session or queue was closed."""

    code = Code.CANCELLED


class UnknownError(OpError):
    """A user's function raised an exception."""

    code = Code.UNKNOWN


class InvalidArgumentError(OpError):
    """A graph, feed or operand is wrong."""

    code = Code.INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    """The call did not finish within its timeout."""

    code = Code.DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """A file, node or resource does not exist."""

    code = Code.NOT_FOUND


class AlreadyExistsError(OpError):
    """Something that had to be new exists already."""

    code = Code.ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """The caller may not touch this file or cluster."""

    code = Code.PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """Memory ran out, or a stated limit was passed."""

    code = Code.RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """The state is not ready for the call: an uninitialised variable, a closed session."""

    code = Code.FAILED_PRECONDITION


class AbortedError(OpError):
    """The call lost a race with another."""

    code = Code.ABORTED


class OutOfRangeError(OpError):
    """A read went past the end, as from a closed and empty queue."""

    code = Code.OUT_OF_RANGE


class UnimplementedError(OpError):
    """zrt does not support this op, attr or option."""

    code = Code.UNIMPLEMENTED


class InternalError(OpError):
    """An invariant broke."""

    code = Code.INTERNAL


class UnavailableError(OpError):
    """A worker or the master died or cannot be reached."""

    code = Code.UNAVAILABLE


class DataLossError(OpError):
    """A file is damaged or truncated."""

    code = Code.DATA_LOSS


class UnauthenticatedError(OpError):
    """The server did not accept the client's key."""

    code = Code.UNAUTHENTICATED


_BY_CODE = {kind.code: kind for kind in OpError.__subclasses__()}


def from_code(code: int, message: str, node: str | None = None) -> OpError:
    return _BY_CODE[Code(code)](message, node)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers names near `name`; or nothing."""
    by_folded = {other.casefold(): other for other in itertools.islice(known, _MAX_NAMES_COMPARED)}
    import difflib

    near = difflib.get_close_matches(name.casefold(), by_folded, n=3)
    return f" Did you mean {' or '.join(repr(by_folded[n]) for n in near)}?" if near else ""
