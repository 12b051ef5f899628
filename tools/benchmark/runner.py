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

from tools.benchmark import baseline, models
from tools.benchmark.engines import ENGINES, IN_PROCESS
from tools.benchmark.isolation import ROOT, Family, run_module
from tools.benchmark.results import CRASHED, MISSING, TIMED_OUT, Cell
from tools.benchmark.rows import SWEEPS, Row

_EXPORT_SECONDS = 600
_LOOK_SECONDS = 5
_SWEEP_EFFORT = 0.3  # the sweeps have many slow rows, and show only trends

Cells = dict[str, Cell]  # by engine


class Settings(NamedTuple):
    seconds: float
    timeout: float
    shrink: int
    cache: Path
    baseline: str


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


def measure(engine: str, rows: Sequence[Row], settings: Settings) -> Iterator[tuple[Row, Cells]]:
    """Rows share a process while they can. The row after a failure gets a new one."""
    try:
        is_other_zrt = engine == "baseline" and rows
        folder = baseline.import_folder(settings.baseline, settings.cache) if is_other_zrt else ROOT
    except baseline.BaselineError as error:
        yield from ((row, {engine: Cell(None, MISSING, str(error))}) for row in rows)
        return
    waiting = []
    for row in rows:
        if cause := _what_is_missing(engine, row, settings.cache):
            yield row, {engine: Cell(None, MISSING, cause)}
        else:
            waiting.append(row)
    (settings.cache / f"{engine}.log").write_text("")
    while waiting:
        batch = _next_batch(engine, waiting)
        for row, cells in _measure_in_one_process(engine, batch, settings, folder):
            waiting.remove(row)
            yield row, cells


def _next_batch(engine: str, rows: Sequence[Row]) -> list[Row]:
    first, *rest = [row for row in rows if row.workers == rows[0].workers or engine in IN_PROCESS]
    return [first, *itertools.takewhile(lambda row: not row.fresh, rest)]


def _what_is_missing(engine: str, row: Row, cache: Path) -> str | None:
    for package in filter(None, [ENGINES[engine].package, row.package]):
        if not importlib.util.find_spec(package):
            return f"{package} is not installed"
    if row.group == "gpu":
        from zrt.kernels.native.engines.gpus import find_gpus

        if not find_gpus(1):
            return "PyTorch finds no GPU"
    if row.model and not models.graph_file(cache, row.model).exists():
        return "TensorFlow has not exported the model"
    return None


def _measure_in_one_process(
    engine: str, rows: Sequence[Row], settings: Settings, folder: Path
) -> Iterator[tuple[Row, Cells]]:
    reading, writing = os.pipe()
    job = {
        "engine": engine,
        "rows": {
            row.name: settings.seconds * (_SWEEP_EFFORT if row.group in SWEEPS else 1)
            for row in rows
        },
        "shrink": settings.shrink,
        "cache": str(settings.cache),
        "pipe": writing,
    }
    with (
        open(reading, "rb", buffering=0) as pipe,
        open(settings.cache / f"{engine}.log", "a") as log,
        run_module(
            "child", [json.dumps(job)], log, [writing], folder, gpus=rows[0].group == "gpu"
        ) as family,
    ):
        os.close(writing)
        for row in rows:
            if not _wait_for_line(reading, family, settings.timeout):
                cause = f"no figure after {settings.timeout:g} s"
                yield row, {engine: Cell(None, TIMED_OUT, cause)}
                return
            cells = {engine: Cell(None, CRASHED, "its process died")}
            if line := pipe.readline():
                cells = {name: Cell(*cell) for name, cell in json.loads(line).items()}
            yield row, cells
            if cells[engine].failure:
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
