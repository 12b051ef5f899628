"""From a source's pieces to its records. Long inputs are parsed in parallel."""

from __future__ import annotations

import collections
import contextlib
import itertools
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from zrt.cli import arrow
from zrt.cli.inputs.records import (
    REJECTS_ADVICE,
    RETRIES,
    BadRecord,
    Parsed,
    Piece,
    Records,
    Source,
    in_batches,
)
from zrt.formats.files import listing
from zrt.framework.cpus import usable_cpus
from zrt.framework.errors import InvalidArgumentError, UnavailableError
from zrt.framework.shapes import Shape

_PIECES_AHEAD = 4  # an input with fewer is parsed on the spot
_BYTES_AHEAD = 64 << 20


def read_records(source: Source, stack: contextlib.ExitStack) -> Iterator[Records]:
    """The work begins now, and goes on while the model is loaded."""
    head = list(itertools.islice(source.pieces, _PIECES_AHEAD))
    pieces = itertools.chain(iter(head), source.pieces)
    if len(head) < _PIECES_AHEAD:
        parsed: Iterator[tuple[Piece, Parsed]] = ((piece, piece.parse()) for piece in pieces)
    elif source.is_costly:
        parsed = _in_processes(source, pieces, stack)
        # Its processes are forked before this one has the model's threads.
        parsed = itertools.chain(iter([next(parsed)]), parsed)
    else:
        parsed = _on_threads(pieces, stack)
    return _fitted(source, _records(parsed))


def _on_threads(
    pieces: Iterator[Piece], stack: contextlib.ExitStack
) -> Iterator[tuple[Piece, Parsed]]:
    """For work that Arrow or the kernel does, without the GIL."""
    threads = stack.enter_context(
        ThreadPoolExecutor(min(usable_cpus(), _PIECES_AHEAD), "zrt-parse")
    )
    jobs = ((piece, threads.submit(piece.parse)) for piece in pieces)
    started = collections.deque(itertools.islice(jobs, _PIECES_AHEAD))

    def in_order() -> Iterator[tuple[Piece, Parsed]]:
        while started:
            piece, future = started.popleft()
            yield piece, future.result()
            started.extend(itertools.islice(jobs, 1))

    return in_order()


def _in_processes(
    source: Source, pieces: Iterator[Piece], stack: contextlib.ExitStack
) -> Iterator[tuple[Piece, Parsed]]:
    from zrt.calls.scheduling.failures import TaskLostError
    from zrt.streams.stream import stream

    if source.is_table:
        arrow.load()  # once, before the processes are forked
    sent: collections.deque[Piece] = collections.deque()

    def noted(piece: Piece) -> Piece:
        sent.append(piece)
        return piece

    parsing = stream(map(noted, pieces), memory_limit=_BYTES_AHEAD).map(_parse, retries=RETRIES)
    try:
        for parsed in stack.enter_context(iter(parsing)):
            yield sent.popleft(), parsed
    except TaskLostError as error:
        first = sent[0].bad_record(sent[0].first, f"reading on from here crashes. {error}")
        raise UnavailableError(first.as_error().message) from None


def _parse(piece: Piece) -> Parsed:
    return piece.parse()


def read_whole(source: Source) -> dict[str, Any]:
    """An array for each input."""
    with contextlib.ExitStack() as stack:
        records = next(in_batches(map(_refuse_bad, read_records(source, stack)), sys.maxsize))
    found = {}
    for name, _, shape in source.inputs:
        table = records.values[name]
        if not isinstance(table, np.ndarray):
            row = next(at for at, item in enumerate(table) if np.shape(item) != np.shape(table[0]))
            cause = f"the lists for '{name}' are of unequal length, which no tensor can hold."
            raise records.bad_record(row, cause).as_error()
        found[name] = table.reshape(()) if shape.dims == () and table.size == 1 else table
    return found


def _refuse_bad(records: Records) -> Records:
    if records.bad:
        raise records.bad[min(records.bad)].as_error(REJECTS_ADVICE)
    return records


def _records(parsed_pieces: Iterable[tuple[Piece, Parsed]]) -> Iterator[Records]:
    """Only the whole file may tell whether 1,234 has a decimal comma."""
    marks: dict[str, dict[str, BadRecord]] = {}
    count = 0
    for piece, parsed in parsed_pieces:
        origins = np.full(len(parsed.places), piece, object)
        records = Records(parsed.places, origins, parsed.values, parsed.kept)
        records.bad = {row: records.bad_record(row, cause) for row, cause in parsed.causes.items()}
        for name, cells in parsed.marks.items():
            seen = marks.setdefault(name, {})
            seen |= {kind: records.bad_record(*cells[kind]) for kind in cells.keys() - seen.keys()}
            if "comma" in seen and "dot" in seen:
                raise seen["comma"].as_error()
        count += len(records)
        piece.estimated_total = round(count / piece.progress) if piece.progress else 0
        if len(records):
            yield records
    for seen in marks.values():
        if "grouped" in seen and "clear" not in seen:
            raise seen["grouped"].as_error()


def _fitted(source: Source, chunks: Iterator[Records]) -> Iterator[Records]:
    """Rows of the wrong shape are the file's fault, and not each record's."""
    if not (head := list(itertools.islice(chunks, 2))):
        raise InvalidArgumentError(f"'{source.file}' has no rows of values.")
    first = head[0]
    for name, _, shape in source.inputs:
        table, dims = first.values[name], shape.dims
        if dims is None or not isinstance(table, np.ndarray):
            continue
        if Shape(dims[1:]).admits(table.shape[1:]):
            continue
        is_lone = sum(map(len, head)) == 1 and len(source.inputs) == 1 and not source.kept
        if is_lone and len(dims) == 1 and table.ndim == 2 and source.is_table:
            again = np.zeros(table.shape[1], np.int64)  # one row may hold a whole vector
            values, bad = {name: table[0]}, first.bad
            head = [Records(first.places[again], first.origins[again], values, {}, bad)]
            continue
        advice = ""
        if source.labels and source.is_table:
            advice = f" Its columns are {listing(list(source.labels), 12)}."
            advice += " Pass --keep for each that is no feature."
        raise InvalidArgumentError(
            f"'{name}' has shape {shape}, but a record of '{source.file}' has shape "
            f"{list(table.shape[1:])}.{advice}"
        )
    del first
    while head:
        yield head.pop(0)
    yield from chunks
