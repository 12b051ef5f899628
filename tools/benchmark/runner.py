"""Taking the engines through their rows, one process at a time."""

import importlib.util
import itertools
import json
import os
import select
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tools.benchmark import models
from tools.benchmark.engines import ENGINES
from tools.benchmark.isolation import Family, run_module
from tools.benchmark.results import CRASHED, MISSING, TIMED_OUT, Cell
from tools.benchmark.rows import Row

_EXPORT_SECONDS = 600
_LOOK_SECONDS = 5
_SWEEP_EFFORT = 0.3  # the other groups have many slow rows, and show trends


class Settings(NamedTuple):
    seconds: float
    timeout: float
    shrink: int
    cache: Path


def export_models(rows: Sequence[Row], cache: Path) -> None:
    wanted = {row.model for row in rows if row.model}
    absent = sorted(name for name in wanted if not models.graph_file(cache, name).exists())
    if absent and importlib.util.find_spec("tensorflow"):
        print(f"Exporting {', '.join(absent)} to {cache}.", file=sys.stderr)
        with (
            open(cache / "export.log", "w") as log,
            run_module("models", [str(cache), *absent], log) as family,
        ):
            family.leader.wait(_EXPORT_SECONDS)


def measure(engine: str, rows: Sequence[Row], settings: Settings) -> Iterator[tuple[Row, Cell]]:
    """Rows share a process while they can. The row after a failure gets a new one."""
    waiting = []
    for row in rows:
        if cause := _what_is_missing(engine, row, settings.cache):
            yield row, Cell(None, MISSING, cause)
        else:
            waiting.append(row)
    (settings.cache / f"{engine}.log").write_text("")
    while waiting:
        for row, cell in _measure_in_one_process(engine, _next_batch(waiting), settings):
            waiting.remove(row)
            yield row, cell


def _next_batch(rows: Sequence[Row]) -> list[Row]:
    def fits(row: Row) -> bool:
        return (row.workers, row.group) == (rows[0].workers, rows[0].group) and not row.fresh

    return [rows[0], *itertools.takewhile(fits, rows[1:])]


def _what_is_missing(engine: str, row: Row, cache: Path) -> str | None:
    package = ENGINES[engine].package
    if not importlib.util.find_spec(package):
        return f"{package} is not installed"
    if row.model and not models.graph_file(cache, row.model).exists():
        return "TensorFlow has not exported the model"
    return None


def _measure_in_one_process(
    engine: str, rows: Sequence[Row], settings: Settings
) -> Iterator[tuple[Row, Cell]]:
    reading, writing = os.pipe()
    job = {
        "engine": engine,
        "rows": [row.name for row in rows],
        "seconds": settings.seconds * (1 if rows[0].group == "targets" else _SWEEP_EFFORT),
        "shrink": settings.shrink,
        "cache": str(settings.cache),
        "pipe": writing,
    }
    with (
        open(reading, "rb", buffering=0) as pipe,
        open(settings.cache / f"{engine}.log", "a") as log,
        run_module("child", [json.dumps(job)], log, [writing]) as family,
    ):
        os.close(writing)
        for row in rows:
            if not _wait_for_line(reading, family, settings.timeout):
                yield row, Cell(None, TIMED_OUT, f"no figure after {settings.timeout:g} s")
                return
            line = pipe.readline()
            cell = Cell(*json.loads(line)) if line else Cell(None, CRASHED, "its process died")
            yield row, cell
            if cell.failure:
                break
        family.let_finish()


def _wait_for_line(pipe: int, family: Family, timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        readable, _, _ = select.select([pipe], [], [], min(left, _LOOK_SECONDS))
        family.look()
        if readable:
            return True
    return False
