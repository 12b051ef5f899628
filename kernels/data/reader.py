"""Taking elements from a stream for one step after another."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

from zrt.framework import errors
from zrt.framework.errors import OpError
from zrt.framework.graph import Node
from zrt.kernels.context import Context, Scope
from zrt.kernels.data.dataset import PAUSED, Dataset, Element, Item, Run, Stream, detached
from zrt.kernels.invoke import node_error

_PIPELINE = Node("input pipeline", "dataset")


class ReaderClosedError(errors.CancelledError):
    def __init__(self) -> None:
        super().__init__("The iterator was closed.")


class Reader:
    def __init__(self, dataset: Dataset, scope: Scope) -> None:
        self._run = Run(scope)
        self._stream: Stream = dataset.stream(self._run)
        self._turn: Context | None = None  # the step that is reading
        self._unclaimed: Item | None = None  # made for a step that was aborted meanwhile
        self._failure: OpError | None = None
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self._run.pause()
        self._stream = iter(())

    def read(self, context: Context) -> Element | None:
        """The next element, or None at the end. Steps that come together take turns."""
        changed = self._run.changed
        with context.on_abort(partial(self._interrupt, context)):
            with changed:
                while self._turn is not None:
                    context.check()
                    changed.wait()
                self._turn = context
            try:
                item = self._next(context)
            finally:
                with changed:
                    self._turn = None
                    changed.notify_all()
        if isinstance(item, OpError):
            raise detached(item)
        return item

    def _interrupt(self, context: Context) -> None:
        with self._run.changed:
            is_reading = self._turn is context
            self._run.changed.notify_all()
        if is_reading:
            self._run.pause()

    def _next(self, context: Context) -> Item | None:
        while True:
            stream = self._stream
            with self._run.changed:
                context.check()
                if self._closed:
                    raise ReaderClosedError
                self._run.paused = False
            item, self._unclaimed = self._unclaimed or self._failure, None
            if item is None:
                item = self._advance(stream)
            if item is None:
                self._run.pause()  # a stage that `take` left behind may still be at work
                return None
            if item is not PAUSED:
                if not context.aborted:
                    return item
                self._unclaimed = item

    def _advance(self, stream: Stream) -> Item | None:
        try:
            return next(stream, None)
        except RecursionError:
            self._failure = errors.ResourceExhaustedError(
                "The pipeline has too many transformations, one upon another."
            )
        except Exception as error:
            self._failure = detached(node_error(_PIPELINE, error))
        return self._failure


@contextlib.contextmanager
def reading(dataset: Dataset, context: Context) -> Iterator[Iterator[Element]]:
    """All of a dataset's elements, within one step."""
    with contextlib.closing(Reader(dataset, context.scope)) as reader:
        yield iter(partial(reader.read, context), None)
