"""The README's chart, as a small SVG file."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from tools.benchmark.engines import ENGINES
from tools.benchmark.reporting.report import show
from tools.benchmark.results import Run, median_cell
from tools.benchmark.rows import Row

_STYLE = {
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",  # text stays text, which keeps the file small
    "svg.hashsalt": "zrt",  # the same figures give the same file
}
_ZRT_COLOR, _PEER_COLOR = "C0", "0.7"


@matplotlib.rc_context(_STYLE)
def draw_bars(runs: Sequence[Run], rows: Sequence[Row], path: Path) -> None:
    """A panel for each row, with a bar for each engine."""
    figure = Figure(figsize=(8.5, 1.9 * ((len(rows) + 1) // 2)), layout="constrained")
    for index, row in enumerate(rows):
        axes = figure.add_subplot((len(rows) + 1) // 2, 2, index + 1)
        cells = {e: cell for e in ENGINES if (cell := median_cell(runs, row.name, e))}
        bars = axes.barh(
            [ENGINES[engine].title for engine in cells],
            [cell.value or 0 for cell in cells.values()],
            color=[_ZRT_COLOR if engine == "zrt" else _PEER_COLOR for engine in cells],
        )
        axes.bar_label(bars, [show(cell, row.unit) for cell in cells.values()], padding=3)
        axes.set_title(row.title.replace("`", ""), fontsize=9, fontweight="bold", loc="right")
        axes.invert_yaxis()
        axes.margins(x=0.25)
        axes.set_xticks([])
        axes.spines["bottom"].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
