"""What a dataset is: a recipe for a stream, which is a chain of generators, one a transformation.

A stream yields elements and errors. An error is yielded, not raised, because an iterator goes on
after it, as in TensorFlow. A raised exception breaks the iterator for good.

When the step that waits for an element is aborted, the stream's `Run` is paused. Its sources then
yield `PAUSED`, which each stage hands on without losing its place. So all work stops, and the next
step gets the element that this one did not.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from zrt.framework import errors
from zrt.framework.errors import InvalidArgumentError, OpError
from zrt.kernels.context import Context, Scope, StepAbortedError, Store
from zrt.kernels.data.ops import Function
from zrt.kernels.state.resources import Opaque, retained
from zrt.kernels.state.variants import Variant

Element: TypeAlias = tuple[Any, ...]
Item: TypeAlias = Element | OpError
Stream: TypeAlias = Iterator[Item]

PAUSED: Final = StepAbortedError()
AUTOTUNE = -1
INFINITE, UNKNOWN = -1, -2  # cardinalities

INPUT = "input_dataset: variant"
CAPTURED = "other_arguments: list(Targuments)"


class Run:
    """One pass over a dataset: what the stages of its stream, and their threads, share."""

    def __init__(self, scope: Scope) -> None:
        self.changed = threading.Condition()  # guards `paused` and every buffer
        self.paused = False
        self._scope = scope._replace(streams=Store())
        self._calls: set[Context] = set()

    def pause(self) -> None:
        with self.changed:
            self.paused = True
            self.changed.notify_all()
        for context in self._calls.copy():
            context.abort()

    def source(self, items: Iterable[Item]) -> Stream:
        for item in items:
            while self.paused:
                yield PAUSED
            yield item

    def attempt(self, function: Function, args: Sequence[Any]) -> Item:
        """The function's results, its error, or `PAUSED` if it must be called again."""
        context = Context(self._scope)
        self._calls.add(context)
        try:
            return PAUSED if self.paused else tuple(function(context, args))
        except StepAbortedError:
            return PAUSED
        except OpError as error:
            return detached(error)
        finally:
            self._calls.discard(context)

    def call(self, function: Function, args: Sequence[Any]) -> Generator[Item, None, Item]:
        while (result := self.attempt(function, args)) is PAUSED:
            yield PAUSED
        return result


class Local(Opaque):
    """A value that cannot leave its process.

    A loop that spans workers may still pass it along unused, so it travels as a blank.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Elsewhere, (self.dtype,)


class _Elsewhere(Variant):
    def __init__(self, dtype: Any) -> None:
        vars(self)["dtype"] = dtype

    def map(self, function: Callable[[Any], Any]) -> _Elsewhere:
        return self


@dataclass(frozen=True, eq=False)
class Dataset(Local, Variant):
    stream: Callable[[Run], Stream]
    cardinality: int = UNKNOWN

    def map(self, function: Callable[[Any], Any]) -> Dataset:
        return self


def as_dataset(value: Any) -> Dataset:
    if isinstance(value, _Elsewhere):
        raise errors.UnimplementedError("The dataset is on another worker, and cannot be sent.")
    if not isinstance(value, Dataset):
        raise InvalidArgumentError(f"It needs a dataset, not a {type(value).__name__}.")
    return value


def of_items(items: Sequence[Item]) -> Dataset:
    return Dataset(lambda run: run.source(items), len(items))


def detached(error: OpError) -> OpError:
    """A copy without the traceback, whose frames would keep a stream and its files alive."""
    return errors.from_code(error.code, error.message, error.node)


def pull(stream: Stream) -> Generator[Item, None, Item | None]:
    """The next element or error, or None at the end."""
    while (item := next(stream, None)) is PAUSED:
        yield PAUSED
    return item


def kept(values: Iterable[Any], context: Context) -> Element:
    """A step's values, in a form that a dataset may hold."""
    return tuple(retained(value, context.scope.memory) for value in values)


def bound(function: Function, captured: Sequence[Any], context: Context) -> Function:
    """The function, with the tensors that it captured after its other arguments."""
    rest = kept(captured, context)
    return (lambda context, args: function(context, (*args, *rest))) if rest else function
