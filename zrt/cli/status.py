"""`zrt status`."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time

import click

from zrt.cli.terminal import print_lines
from zrt.connection.connection import connect
from zrt.connection.status import status_report, status_table

_WATCH_SECONDS = 1.0
_FIRST_TO_GO = ("plans", "restarts", "resources", "steps", "shared", "host")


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
            width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
            lines = _lines(target, width)
            click.clear()
            print_lines([*lines, ""])
            time.sleep(_WATCH_SECONDS)


def _lines(target: str, width: int = sys.maxsize) -> list[str]:
    lines, rows = status_table(status_report(target))
    for name in _FIRST_TO_GO:
        if max(map(len, _aligned(rows))) > width:
            index = rows[0].index(name)
            rows = [row[:index] + row[index + 1 :] for row in rows]
    return [*lines, *_aligned(rows)]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
