"""Writing saved runs into the docs, between the marker comments."""

import re
from collections.abc import Sequence
from pathlib import Path

from tools.benchmark.engines import CLUSTERS
from tools.benchmark.reporting import report
from tools.benchmark.results import Run

_HEADLINE_ROWS = (
    "start",
    "scalar-run",
    "scalar-callable",
    "fill-1gib",
    "parameter-server",
    "pipeline",
)
_HEADLINE_CHART = "benchmark.svg"
_SWEEP_LABELS = {
    "sizes": "Size filled on A and reduced on B",
    "workers": "Workers in a scalar step",
}


class PageError(Exception):
    pass


def write(runs: Sequence[Run], root: Path) -> None:
    """Rewrite the parts that the runs have figures for, and leave the others as they are."""
    if any(run.shrink != 1 for run in runs):
        raise PageError("A run with --shrink did not do the work that the docs describe.")
    if any(run.machine != runs[0].machine for run in runs):
        raise PageError("The runs differ in machine or software, so they have no common median.")
    docs, readme = root / "docs", root / "README.md"
    page = docs / "benchmarks.md"
    parts = {name: table for name, table in report.sections(runs).items() if table}
    headline = [row for row in report.measured(runs, "targets") if row.name in _HEADLINE_ROWS]
    sweeps = {group: rows for group in _SWEEP_LABELS if (rows := report.measured(runs, group))}

    texts = {page: page.read_text()}
    if headline:
        chart = "![Time of each headline row on each engine; shorter is better]"
        parts["figures"] = f"{chart}({_HEADLINE_CHART})\n\n{parts['figures']}"
        table = report.figures(runs, headline, "Work", CLUSTERS)
        content = f"{table}\n\n{chart}(docs/{_HEADLINE_CHART})"
        texts[readme] = _replace(readme.read_text(), "benchmark", content, readme)
    for group in sweeps:
        chart = f"![Time against {group}](benchmark-{group}.svg)"
        parts[group] = f"{chart}\n\n{parts[group]}"
    for name, content in parts.items():
        texts[page] = _replace(texts[page], f"benchmark:{name}", content, page)

    from tools.benchmark.reporting import charts  # measuring does not need matplotlib

    if headline:
        charts.draw_bars(runs, headline, docs / _HEADLINE_CHART)
    for group, rows in sweeps.items():
        charts.draw_sweep(runs, rows, _SWEEP_LABELS[group], docs / f"benchmark-{group}.svg")
    for path, text in texts.items():
        path.write_text(text)


def _replace(text: str, marker: str, content: str, path: Path) -> str:
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    block = f"{opening}\n\n{content}\n\n{closing}"
    text, count = re.subn(f"{opening}.*?{closing}", lambda _: block, text, flags=re.DOTALL)
    if count != 1:
        raise PageError(f"{path} must have one {opening} followed by {closing}.")
    return text
