"""The process that measures one engine. It writes a line for each row, and ends at a failure."""

import json
import os
import sys
import traceback
from pathlib import Path

from tools.benchmark.measures import Bench
from tools.benchmark.results import REFUSED, WRONG, Cell
from tools.benchmark.rows import Row, all_rows
from tools.benchmark.work.workloads import WrongResultError

_CAUSE_CHARACTERS = 300


def echo(value: int) -> int:
    """The empty task. It is in `__main__`, as a user's is, so most pools send it by value."""
    return value


def measure(engine: str, rows: dict[str, float], shrink: int, cache: str, pipe: int) -> None:
    """`rows` has the seconds for which each may be timed."""
    os.set_inheritable(pipe, False)
    known = all_rows(shrink)
    with Bench(engine, known[next(iter(rows))].workers, Path(cache)) as bench:
        for name, seconds in rows.items():
            cells = _cells(bench, known[name], seconds)
            os.write(pipe, json.dumps(cells).encode() + b"\n")
            if cells[engine].failure:
                return


def _cells(bench: Bench, row: Row, seconds: float) -> dict[str, Cell]:
    try:
        with bench.row(row.engines, seconds):
            figures = row.measure(bench)
    except Exception as error:
        traceback.print_exc()
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:_CAUSE_CHARACTERS]
        failure = WRONG if isinstance(error, WrongResultError) else REFUSED
        return {bench.name: Cell(None, failure, cause)}
    by_engine = figures if isinstance(figures, dict) else {bench.name: figures}
    return {name: Cell(float(figure)) for name, figure in by_engine.items()}


if __name__ == "__main__":
    measure(**json.loads(sys.argv[1]))
