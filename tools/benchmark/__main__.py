"""The command line."""

import argparse
import fnmatch
import os
import signal
import sys
import time
from pathlib import Path

from tools.benchmark import baseline, isolation, machine, results, runner
from tools.benchmark.engines import ENGINES, TAKING_TURNS
from tools.benchmark.reporting import pages, report
from tools.benchmark.results import Run
from tools.benchmark.rows import GROUPS, Row, all_rows

_SECONDS_A_ROW, _QUICK_SECONDS_A_ROW = 0.6, 0.06


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.shrink < 1:
        parser.error("--shrink must be 1 or more.")
    if options.list:
        for row in all_rows().values():
            print(f"{row.name:20} {row.group:8} {row.title}")
        return 0
    if saved := options.show or options.write_docs:
        try:
            runs = [results.load(path) for path in saved]
            if options.write_docs:
                pages.write(runs, isolation.ROOT)
        except (OSError, results.NotARunError, pages.PageError) as error:
            parser.error(str(error))
        _print_tables(runs)
        return 0
    rows = all_rows(options.shrink).values()
    for pattern in options.only:
        if not any(_matches(row, pattern) for row in rows):
            parser.error(f"No row or group matches {pattern!r}. --list shows them.")
    chosen = [row for row in rows if any(_matches(row, pattern) for pattern in options.only)]
    isolation.leave_the_network()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the engines are ended
    try:
        run = _run(chosen, options)
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. The rows that had finished are saved.\n")
    _print_tables([run])
    return int(_has_faults(run))


def _parser() -> argparse.ArgumentParser:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "zrt-benchmark"
    parser = argparse.ArgumentParser(
        "python -m tools.benchmark", description="Run zrt and its peers on the same work."
    )
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        default=["tasks", "transfers"],
        metavar="ROW",
        help=f"rows, patterns such as 'fill-*', or groups: {', '.join(GROUPS)}"
        " (default: tasks and transfers)",
    )
    engines = [name for name in ENGINES if name not in TAKING_TURNS]
    add("--engines", nargs="+", choices=engines, default=engines, help="default: all")
    add(
        "--baseline",
        default=baseline.DEFAULT,
        metavar="VERSION",
        help="a git revision or a built checkout, for the baseline engine (default: %(default)s)",
    )
    add("--list", action="store_true", help="list the rows")
    add("--quick", action="store_true", help="repeat each step less")
    add("--shrink", type=int, default=1, metavar="N", help="divide sizes by N, to try the tool")
    add("--timeout", type=float, default=120, metavar="S", help="for one engine on one row")
    add("--out", type=Path, metavar="JSON", help="default: a new file in the cache folder")
    add("--cache", type=Path, default=cache, help="for models and logs (default: %(default)s)")
    from_saved = parser.add_mutually_exclusive_group().add_argument
    saved = {"nargs": "+", "type": Path, "metavar": "JSON"}
    from_saved("--show", **saved, help="measure nothing, and print the tables of saved runs")
    from_saved("--write-docs", **saved, help="also put them, with a chart, in the docs and README")
    return parser


def _print_tables(runs: list[Run]) -> None:
    print("\n\n".join(report.tables(runs)))


def _matches(row: Row, pattern: str) -> bool:
    return pattern == row.group or fnmatch.fnmatch(row.name, pattern)


def _run(rows: list[Row], options: argparse.Namespace) -> Run:
    cache = options.cache.resolve()
    out = options.out or cache / time.strftime("run-%Y%m%d-%H%M%S.json")
    for folder in (cache, out.parent):
        folder.mkdir(parents=True, exist_ok=True)
    seconds = _QUICK_SECONDS_A_ROW if options.quick else _SECONDS_A_ROW
    settings = runner.Settings(seconds, options.timeout, options.shrink, cache, options.baseline)
    runner.export_models([row for row in rows if set(row.engines) & set(options.engines)], cache)
    run = Run({**machine.describe(), "Baseline": options.baseline}, options.shrink, {})
    print(f"Results go to {out}, and the engines' logs to {cache}.", file=sys.stderr)
    start = time.monotonic()
    for engine in options.engines:
        its_rows = [row for row in rows if engine in row.engines]
        for row, cells in runner.measure(engine, its_rows, settings):
            run.cells.setdefault(row.name, {}).update(cells)
            run.save(out)
            for name, cell in cells.items():
                figure = f"{report.show(cell, row.unit)} {cell.cause}"
                elapsed = time.monotonic() - start
                print(f"{elapsed:4.0f} s  {name:13} {row.name:19} {figure}", file=sys.stderr)
    return run


def _has_faults(run: Run) -> bool:
    """A wrong result from any engine, or a row that zrt could not do. A miss is no fault."""
    return any(
        cell.failure == results.WRONG or (engine == "zrt" and cell.failure != results.MISSING)
        for by_engine in run.cells.values()
        for engine, cell in by_engine.items()
        if cell.failure
    )


if __name__ == "__main__":
    sys.exit(main())
