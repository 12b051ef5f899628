"""What a run measured, as it is saved."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MISSING, REFUSED, CRASHED, TIMED_OUT, WRONG = "missing", "refused", "crashed", "timed out", "wrong"


class NotARunError(Exception):
    pass


class Cell(NamedTuple):
    """One engine on one row: a value, or else a failure and its cause."""

    value: float | None = None
    failure: str = ""
    cause: str = ""


class Run(NamedTuple):
    machine: dict[str, str]
    shrink: int
    cells: dict[str, dict[str, Cell]]  # by row, then engine

    def cell(self, row: str, engine: str) -> Cell | None:
        return self.cells.get(row, {}).get(engine)

    def save(self, path: Path) -> None:
        cells = {
            row: {engine: cell._asdict() for engine, cell in by_engine.items()}
            for row, by_engine in self.cells.items()
        }
        path.write_text(json.dumps({**self._asdict(), "cells": cells}, indent=1) + "\n")


def load(path: Path) -> Run:
    try:
        saved = json.loads(path.read_text())
        cells = {
            row: {engine: Cell(**cell) for engine, cell in by_engine.items()}
            for row, by_engine in saved["cells"].items()
        }
        return Run(saved["machine"], saved["shrink"], cells)
    except (ValueError, KeyError, TypeError) as error:
        raise NotARunError(f"{path} is not a saved run ({error!r}).") from None


def median_cell(runs: Sequence[Run], row: str, engine: str) -> Cell | None:
    """Over the runs that tried it. A failure in any of them shows."""
    cells = [cell for run in runs if (cell := run.cell(row, engine))]
    if not cells:
        return None
    values = [cell.value for cell in cells if cell.value is not None]
    if len(values) < len(cells):
        return next(cell for cell in cells if cell.failure)
    return Cell(statistics.median(values))
