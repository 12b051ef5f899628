"""The process that measures one engine. It writes a line for each row, and ends at a failure."""

import json
import os
import sys
import traceback
from pathlib import Path

from tools.benchmark.measures import Bench
from tools.benchmark.results import REFUSED, WRONG, Cell
from tools.benchmark.rows import all_rows
from tools.benchmark.workloads import WrongResultError

_CAUSE_CHARACTERS = 300


def measure(
    engine: str, rows: list[str], seconds: float, shrink: int, cache: str, pipe: int
) -> None:
    os.set_inheritable(pipe, False)
    known = all_rows(shrink)
    with Bench(engine, known[rows[0]].workers, seconds, Path(cache)) as bench:
        for name in rows:
            try:
                cell = Cell(float(known[name].measure(bench)))
                bench.end_row()
            except Exception as error:
                traceback.print_exc()
                cause = " ".join(f"{type(error).__name__}: {error}".split())[:_CAUSE_CHARACTERS]
                cell = Cell(None, WRONG if isinstance(error, WrongResultError) else REFUSED, cause)
            os.write(pipe, json.dumps(cell).encode() + b"\n")
            if cell.failure:
                return


if __name__ == "__main__":
    measure(**json.loads(sys.argv[1]))
