"""Writing saved runs into the docs, between the marker comments. Each figure stands once."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.benchmark.engines import ENGINES, TENSORFLOWS
from tools.benchmark.reporting import report
from tools.benchmark.results import Cell, Run, median_cell
from tools.benchmark.rows import Row

# A column has the best figure of its engines.
Columns = Mapping[str, tuple[str, ...]]

_RAY = "ray-tasks", "ray", "ray-compiled"
_PEERS: Columns = {"Process pool": ("pool",), "Ray": _RAY, "Dask": ("dask",)}
_FLOOR: Columns = {"Floor": ("floor",)}
_IN_PROCESS: Columns = {"One process": ("numpy", "tf-local")}
_COLUMNS: dict[str, Columns] = {
    "tasks": {**_PEERS, "loky": ("loky",), **_IN_PROCESS},
    "types": {**_FLOOR, "Process pool": ("pool",)},
    "loaders": {ENGINES[e].title: (e,) for e in ("zrt-stream", "torch", "ray-data", "grain")},
    "transfers": {**_FLOOR, **_PEERS, "TensorFlow gRPC": ("tf-grpc",), **_IN_PROCESS},
    "models": {"TensorFlow": TENSORFLOWS, "ONNX Runtime": ("onnxruntime",), **_FLOOR},
    "gpu": {},
}
_HEADLINE_COLUMNS: Columns = {
    **_PEERS,
    "Ray": (*_RAY, "ray-data"),
    "PyTorch's DataLoader": ("torch",),
    "TensorFlow": ("tf-grpc",),
}
_HEADLINE_ROWS = "task-empty", "task-map", "task-doubled", "load-jpegs", "scalar-run", "fill-1gib"
_CHART = "docs/benchmark.svg"


class PageError(Exception):
    pass


def write(runs: Sequence[Run], root: Path) -> None:
    """Rewrite the parts that the runs have figures for, and leave the others as they are."""
    if any(run.shrink != 1 for run in runs):
        raise PageError("A run with --shrink did not do the work that the docs describe.")
    if any(run.machine != runs[0].machine for run in runs):
        raise PageError("The runs differ in machine or software, so they have no common median.")
    page, readme = root / "docs/benchmarks.md", root / "README.md"
    texts = {page: page.read_text()}
    for name, content in sections(runs).items():
        if content:
            texts[page] = _replace(texts[page], f"benchmark:{name}", content, page)
    measured = {row.name: row for row in report.measured(runs, *_COLUMNS)}
    if measured.keys() >= set(_HEADLINE_ROWS):
        from tools.benchmark.reporting import charts  # measuring does not need matplotlib

        rows = [measured[name] for name in _HEADLINE_ROWS]
        chart = f"![Time of each headline row on each engine; shorter is better]({_CHART})"
        content = f"{_table(runs, rows, _HEADLINE_COLUMNS)}\n\n{chart}"
        texts[readme] = _replace(readme.read_text(), "benchmark", content, readme)
        charts.draw_bars(runs, rows, root / _CHART)
    for path, text in texts.items():
        path.write_text(text)


def sections(runs: Sequence[Run]) -> dict[str, str]:
    """Every table, by the name of its marker. Rows with no peer are in one of their own."""
    parts, alone = {"machine": report.machine(runs)}, []
    for group, columns in _COLUMNS.items():
        rows = report.measured(runs, group)
        without_peers = [r for r in rows if columns and r.engines + r.partners == ("zrt",)]
        parts[group] = _table(runs, [row for row in rows if row not in without_peers], columns)
        alone += without_peers
    return parts | {"alone": _table(runs, alone + report.measured(runs, "scaling"), {})}


def _table(runs: Sequence[Run], rows: Sequence[Row], columns: Columns) -> str:
    lines = []
    for row in rows:
        ours = median_cell(runs, row.name, "zrt")
        others = [_best(runs, row, engines, ours) for engines in columns.values()]
        lines.append([row.title, report.show(ours, row.unit), *others])
    return report.table(["Work", "zrt", *columns], lines)


def _best(runs: Sequence[Run], row: Row, engines: Sequence[str], ours: Cell | None) -> str:
    """It is bold where zrt loses. A difference too small to show is a tie."""
    cells = {e: cell for e in engines if (cell := median_cell(runs, row.name, e))}
    if not cells:
        return ""
    best = min(cells.values(), key=_cost)
    text = report.show(best, row.unit)
    is_peer = not {"floor", "zrt-stream"} & cells.keys()
    is_ahead = ours and _cost(best) < _cost(ours) and text != report.show(ours, row.unit)
    return f"**{text}**" if is_peer and is_ahead else text


def _cost(cell: Cell) -> float:
    return math.inf if cell.value is None else cell.value


def _replace(text: str, marker: str, content: str, path: Path) -> str:
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    block = f"{opening}\n\n{content}\n\n{closing}"
    text, count = re.subn(f"{opening}.*?{closing}", lambda _: block, text, flags=re.DOTALL)
    if count != 1:
        raise PageError(f"{path} must have one {opening} followed by {closing}.")
    return text
