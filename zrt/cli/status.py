"""`zrt status`."""

from __future__ import annotations

import contextlib
import time

import click

from zrt.cli.terminal import print_lines
from zrt.connection.connection import connect
from zrt.connection.status import status_report, status_table

_WATCH_SECONDS = 1.0


@click.command()
@click.argument("target")
@click.option("--watch", is_flag=True, help="Show it again every second, until Ctrl-C.")
def status(target: str, watch: bool) -> None:
    """Show the processes, tasks and memory of the cluster at TARGET."""
    if not watch:
        print_lines(_lines(target))
        return
    with connect(target), contextlib.suppress(KeyboardInterrupt):  # one connection for all
        while True:
            lines = _lines(target)
            click.clear()
            print_lines([*lines, ""])
            time.sleep(_WATCH_SECONDS)


def _lines(target: str) -> list[str]:
    lines, rows = status_table(status_report(target))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [*lines, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
