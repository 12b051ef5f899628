"""Running a model on batches of records, so that each ends as a result or as a bad record."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import numpy as np

from zrt.cli.inputs.records import RETRIES, BadRecord, Input, Records, select_rows
from zrt.framework import errors
from zrt.framework.dtypes import Array
from zrt.framework.shapes import UNKNOWN_SIZE

# What a model raises because of what it was fed.
_ERRORS_OF_A_RECORD = (
    errors.InvalidArgumentError,
    errors.OutOfRangeError,
    errors.DataLossError,
    errors.NotFoundError,
    errors.PermissionDeniedError,
)


class Engine(Protocol):
    """A model. Its feeds and results are by the user's names."""

    calls_in_flight: int

    @property
    def is_repeatable(self) -> bool:
        """Whether a call changes no state."""

    def submit(self, feeds: Mapping[str, Any]) -> Future[dict[str, Any]]: ...


class Scored(NamedTuple):
    """Records that follow each other in the input."""

    kept: dict[str, Any]
    results: dict[str, Array]
    size: int


class _Call(NamedTuple):
    rows: Array  # of its batch
    size: int | None  # of the feeds' first axis; None if the model takes one record with no axis
    future: Future[dict[str, Any]]


class Scorer:
    def __init__(
        self, engine: Engine, inputs: Sequence[Input], *, has_files: bool, goes_on: bool
    ) -> None:
        """Unless it `goes_on`, nothing is run after the first bad record."""
        self._engine = engine
        self._inputs = inputs
        self._has_files = has_files
        self._goes_on = goes_on
        sizes = {each.shape.dims[0] for each in inputs if each.shape.dims}
        self._fixed_size = min(sizes - {UNKNOWN_SIZE, 0}, default=None)

    def score(
        self, batches: Iterable[Records]
    ) -> Generator[tuple[Records, list[Scored], list[BadRecord]], None, None]:
        started: collections.deque[tuple[Records, list[_Call]]] = collections.deque()
        try:
            for batch in batches:
                started.append((batch, [self._start(batch, rows) for rows in self._groups(batch)]))
                if len(started) >= self._engine.calls_in_flight:
                    yield self._finish(*started.popleft())
            while started:
                yield self._finish(*started.popleft())
        finally:
            for _, calls in started:
                for call in calls:
                    call.future.cancel()

    def _groups(self, batch: Records) -> Iterator[Array]:
        """The good rows of each call: neighbours with equal shapes, as many as the model takes."""
        good = np.arange(len(batch))
        if batch.bad:
            good = np.delete(good, list(batch.bad)) if self._goes_on else good[: min(batch.bad)]
        lists = [column for column in batch.values.values() if isinstance(column, list)]
        runs = [good]
        if lists:
            alike = itertools.groupby(good, lambda row: [np.shape(each[row]) for each in lists])
            runs = [np.fromiter(rows, np.int64) for _, rows in alike]
        for rows in filter(len, runs):
            step = 1 if self._lacks_batch_axis(batch, rows[0]) else self._fixed_size or len(rows)
            yield from (rows[start : start + step] for start in range(0, len(rows), step))

    def _lacks_batch_axis(self, batch: Records, row: int) -> bool:
        name, _, shape = self._inputs[0]
        if shape.dims is None or (shape.dims and not self._has_files):
            return False
        return bool(np.ndim(batch.values[name][row]) == len(shape.dims))

    def _start(self, batch: Records, rows: Array) -> _Call:
        if self._lacks_batch_axis(batch, rows[0]):
            feeds = {name: column[rows[0]] for name, column in batch.values.items()}
            return _Call(rows, None, self._engine.submit(feeds))
        # A model that takes a fixed number of rows gets some of them twice.
        fed = rows if self._fixed_size is None else np.resize(rows, self._fixed_size)
        is_whole = len(fed) == len(rows) == len(batch)
        feeds = {
            name: _stacked(column if is_whole else select_rows(column, fed))
            for name, column in batch.values.items()
        }
        return _Call(rows, len(fed), self._engine.submit(feeds))

    def _finish(
        self, batch: Records, calls: list[_Call]
    ) -> tuple[Records, list[Scored], list[BadRecord]]:
        scored, bad = [], dict(batch.bad)
        calls.reverse()
        while calls:
            call = calls.pop()
            try:
                scored.append(self._scored(batch, call, self._outcome(batch, call)))
            except _ModelError as failure:
                if len(call.rows) > 1:  # halve it, to find the records at fault
                    halves = np.array_split(call.rows, 2)
                    calls += [self._start(batch, rows) for rows in halves][::-1]
                    continue
                bad[int(call.rows[0])] = batch.bad_record(call.rows[0], str(failure))
                if not self._goes_on:
                    break
        return batch, scored, [bad[row] for row in sorted(bad)]

    def _outcome(self, batch: Records, call: _Call) -> dict[str, Any]:
        for tries_left in range(RETRIES, -1, -1):
            try:
                return call.future.result()
            except _ERRORS_OF_A_RECORD as error:
                if len(call.rows) > 1 and not self._engine.is_repeatable:
                    raise type(error)(_at(batch, call, error)) from None
                raise _ModelError(error.message) from None
            except errors.OpError as error:
                is_crash = isinstance(error, errors.UnavailableError)
                if not (is_crash and tries_left and self._engine.is_repeatable):
                    raise type(error)(_at(batch, call, error)) from None
            call = self._start(batch, call.rows)
        raise AssertionError

    def _scored(self, batch: Records, call: _Call, results: dict[str, Any]) -> Scored:
        count, tables = len(call.rows), {}
        for key, value in results.items():
            if value is None:  # an op
                continue
            table = np.asarray(value)
            if call.size is not None and table.shape[:1] != (call.size,):
                raise errors.InvalidArgumentError(
                    f"Result '{key}' has no row for each record: it has shape "
                    f"{list(table.shape)} for {call.size} of them. Choose others with --fetch."
                )
            tables[key] = table[None] if call.size is None else table[:count]
        if count == len(batch):
            return Scored(batch.kept, tables, count)
        return Scored({k: select_rows(c, call.rows) for k, c in batch.kept.items()}, tables, count)


class _ModelError(Exception):
    """The model has refused some record of a call."""


def _stacked(items: Array | list[Any]) -> Array:
    if isinstance(items, np.ndarray):
        return items
    is_text = isinstance(items[0], str | bytes)
    return np.array(items, object) if is_text else np.stack(items)


def _at(batch: Records, call: _Call, error: errors.OpError) -> str:
    first = batch.bad_record(call.rows[0], "")
    where = f"{first.unit} {first.place} of " * bool(first.unit)
    return f"In the batch that starts at {where}'{first.file}': {error.message}"
