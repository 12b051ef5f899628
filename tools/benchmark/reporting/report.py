"""The tables that the tool prints: every engine's figures, and the targets."""

import statistics
from collections.abc import Sequence

from tools.benchmark.engines import ENGINES, TENSORFLOWS
from tools.benchmark.results import Cell, Run, median_cell
from tools.benchmark.rows import GROUPS, Row, all_rows
from tools.benchmark.rows.inference import MEAN_MODEL_TARGET
from tools.benchmark.targets import MISS, Target, judge

TIMES = "\N{MULTIPLICATION SIGN}"
_SCALES = {
    "seconds": [(1, " s"), (1e-3, " ms"), (1e-6, " µs")],
    "bytes": [(2**30, " GiB"), (2**20, " MiB"), (2**10, " KiB")],
    "share": [(0.01, "%")],
    "count": [(1, "")],
    "times": [(1, TIMES)],
}


def quantity(value: float, unit: str) -> str:
    scales = _SCALES[unit]
    scale, suffix = next((pair for pair in scales if value >= pair[0]), scales[-1])
    return _three_digits(value / scale) + suffix


def show(cell: Cell | None, unit: str) -> str:
    if cell is None:
        return ""
    return cell.failure if cell.value is None else quantity(cell.value, unit)


def measured(runs: Sequence[Run], *groups: str) -> list[Row]:
    rows = all_rows(runs[0].shrink).values()
    return [r for r in rows if r.group in groups and any(r.name in run.cells for run in runs)]


def figures(runs: Sequence[Run], rows: Sequence[Row]) -> str:
    shown = [e for e in ENGINES if any(median_cell(runs, row.name, e) for row in rows)]
    return table(
        ["Work", *(ENGINES[engine].title for engine in shown)],
        [[r.title, *(show(median_cell(runs, r.name, e), r.unit) for e in shown)] for r in rows],
    )


def verdicts(runs: Sequence[Run], rows: Sequence[Row]) -> str:
    lines = [_verdict(runs, row, target) for row in rows for target in row.targets]
    averaged = [row for row in all_rows().values() if row.averaged]
    if {row.name for row in averaged} <= {row.name for row in rows}:
        mean = averaged[0]._replace(name="mean", title="The frozen models, in geometric mean")
        means = [run._replace(cells={"mean": _mean_cells(run, averaged)}) for run in runs]
        lines.append(_verdict(means, mean, MEAN_MODEL_TARGET))
    return table(["Work", "Target", "Measured", "Verdict"], lines)


def _verdict(runs: Sequence[Run], row: Row, target: Target) -> list[str]:
    outcome, figure = judge(target, row.name, runs)
    reached = "" if figure is None else _target_figure(figure, target, row)
    return [row.title, _aim(target, row), reached, f"**{outcome}**" if outcome == MISS else outcome]


def _mean_cells(run: Run, rows: Sequence[Row]) -> dict[str, Cell]:
    """For each engine that has a figure in all rows. TensorFlow gets its better one in each."""
    values = {e: [(run.cell(row.name, e) or Cell(None)).value for row in rows] for e in ENGINES}
    both = zip(*map(values.get, TENSORFLOWS), strict=True)
    best = [all(pair) and min(pair) for pair in both]
    values |= dict.fromkeys(TENSORFLOWS, best)
    return {e: Cell(statistics.geometric_mean(found)) for e, found in values.items() if all(found)}


def machine(runs: Sequence[Run]) -> str:
    def fewest(group: str) -> int:
        times = [sum(row.name in run.cells for run in runs) for row in measured(runs, group)]
        return min(times, default=0)

    counts = {group: fewest(group) for group in GROUPS}
    run_counts = ", ".join(f"{count} of {group}" for group, count in counts.items() if count)
    return table(["Part", "Description"], [*runs[0].machine.items(), ("Runs", run_counts)])


def tables(runs: Sequence[Run]) -> list[str]:
    by_group = [figures(runs, measured(runs, group)) for group in GROUPS]
    return list(filter(None, [machine(runs), *by_group, verdicts(runs, measured(runs, *GROUPS))]))


def _aim(target: Target, row: Row) -> str:
    limit = _target_figure(target.limit, target, row)
    if target.peers in [("floor",), ("baseline",)]:
        rival = f"the {target.peers[0]}"
    elif len(target.peers) == 1:
        rival = ENGINES[target.peers[0]].title
    elif target.peers == TENSORFLOWS:
        rival = "the faster TensorFlow"
    elif target.peers:
        rival = "the best peer with workers"
    else:
        return f"at most {limit}"
    return f"{limit} faster than {rival}" if target.is_speedup else f"within {limit} of {rival}"


def _target_figure(figure: float, target: Target, row: Row) -> str:
    if target.peers:
        return _three_digits(figure) + TIMES
    return quantity(figure, row.unit)


def _three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{round(number, 3):.3g}"


def table(heading: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    if not lines:
        return ""
    rule = "|" + "---|" * len(heading)
    return "\n".join([_line(heading), rule, *map(_line, lines)])


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cells) + " |"
