"""A run record by record: from the sources, through the model, to the output and the rejects."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from zrt.cli.cells import JsonText
from zrt.cli.inputs.array_source import open_array
from zrt.cli.inputs.feeds import Feeds
from zrt.cli.inputs.parsing import read_records
from zrt.cli.inputs.records import (
    REJECTS_ADVICE,
    BadRecord,
    Input,
    Records,
    Source,
    in_batches,
    join_tables,
    side_by_side,
)
from zrt.cli.outputs.writers import Writer
from zrt.cli.scoring import Scored, Scorer
from zrt.client.feeds import Feed
from zrt.framework import dtypes
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import ANY_SHAPE, UNKNOWN_SIZE

REJECTS_COLUMNS = ("file", "line", "cause", "record")

_WRITTEN_ROWS, _WRITTEN_BYTES = 1 << 14, 1 << 20  # at a time, however small the batches are


def take_sources(feeds: Feeds) -> list[Source]:
    """The feeds that hold records, which leave `feeds.values`. Those that stay go to every batch.

    Where some inputs take any number of rows, one that takes a fixed number holds no records.
    """

    def is_fixed(name: str) -> bool:
        dims = feeds.input(name).shape.dims
        return dims is not None and dims[:1] != (UNKNOWN_SIZE,)

    arrays = {t: found for t, found in feeds.values.items() if found.file and np.ndim(found.value)}
    names = [each.name for source in feeds.sources for each in source.inputs]
    names += [found.name for found in arrays.values()]
    takes_all = all(map(is_fixed, names))
    sources = []
    for source in feeds.sources:
        if takes_all or source.kept or not all(is_fixed(each.name) for each in source.inputs):
            sources.append(source)
        else:
            feeds.read_now(source)
    for tensor, (name, array, file) in arrays.items():
        if not is_fixed(name) or (takes_all and not feeds.sources):
            _refuse_unfit(feeds.input(name)._replace(shape=ANY_SHAPE), np.zeros(1, array.dtype))
            sources.append(open_array(file, feeds.input(name), array))
            del feeds.values[tensor]
    if not sources:
        raise InvalidArgumentError(
            "No --feed holds records. Feed a table, an array, a folder or a pattern."
        )
    for name, value, _ in feeds.values.values():
        _refuse_unfit(feeds.input(name), value)
    return sources


def _refuse_unfit(fed: Input, value: Any) -> None:
    """Or each record would be tried alone, and blamed."""
    if not fed.dtype.hasobject or fed.dtype is dtypes.STRING:
        Feed(*fed, cast(Any, None)).convert(value)  # only an object needs the interpreters


def read_batches(
    sources: Sequence[Source], size: int | None, stack: contextlib.ExitStack
) -> Iterator[Records]:
    batches = [in_batches(read_records(each, stack), size or sys.maxsize) for each in sources]
    return side_by_side([source.file for source in sources], batches)


def run_batches(
    scorer: Scorer, batches: Iterable[Records], out: Writer, rejects: Writer | None
) -> tuple[int, int]:
    """Gives the numbers of results and of bad records."""
    counts: collections.Counter[str] = collections.Counter()
    waiting: list[Scored] = []
    rows = size = 0
    first_bad = None
    with _Progress() as progress, contextlib.closing(scorer.score(batches)) as outcomes:
        for batch, scored, bad in outcomes:
            if bad and rejects is None:
                raise bad[0].as_error(REJECTS_ADVICE)
            if bad and rejects is not None:
                first_bad = first_bad or bad[0]
                _reject(rejects, bad)
            for part in scored:
                is_full = rows >= _WRITTEN_ROWS or size >= _WRITTEN_BYTES
                if waiting and (is_full or _row_shapes(part) != _row_shapes(waiting[0])):
                    _write(out, waiting)
                    waiting, rows, size = [], 0, 0
                waiting.append(part)
                rows += part.size
                size += sum(map(_bytes_of, part.results.values()))
            counts.update(good=len(batch) - len(bad), bad=len(bad))
            progress.show(batch, counts["bad"])
    if first_bad is not None and not waiting:
        raise first_bad.as_error(f" All {counts['bad']:,} records are bad, so nothing was written.")
    _write(out, waiting)
    if rejects is not None and first_bad is None:
        _reject(rejects, [])
    return counts["good"], counts["bad"]


def _row_shapes(part: Scored) -> list[tuple[int, ...]]:
    return [table.shape[1:] for table in part.results.values()]


def _bytes_of(table: Any) -> int:
    return int(sum(map(len, table.flat)) if table.dtype == object else table.nbytes)


def _write(out: Writer, parts: list[Scored]) -> None:
    out.add(join_tables([p.kept for p in parts]), join_tables([p.results for p in parts]))


def _reject(rejects: Writer, records: list[BadRecord]) -> None:
    rows = [(bad.file, JsonText(bad.place), bad.cause, bad.text) for bad in records]
    rejects.add({name: [row[at] for row in rows] for at, name in enumerate(REJECTS_COLUMNS)}, {})


class _Progress(contextlib.AbstractContextManager["_Progress"]):
    """A bar, on a terminal only. A text file's total is estimated from the share that is read."""

    def __init__(self) -> None:
        self._bar: Any = None
        if sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(unit=" records", unit_scale=True)

    def show(self, batch: Records, bad: int) -> None:
        if self._bar is not None:
            self._bar.total = batch.origins[-1].estimated_total or None
            if bad:
                self._bar.set_postfix_str(f"{bad:,} bad", refresh=False)
            self._bar.update(len(batch))

    def __exit__(self, kind: object, *_: object) -> None:
        if self._bar is not None:
            self._bar.total = self._bar.total if kind else self._bar.n
            self._bar.close()
