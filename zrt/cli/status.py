"""`zrt status`, `zrt stack` and `zrt dashboard`."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import click
import msgspec

from zrt.cli.terminal import print_lines
from zrt.connection.status import status_report, status_table
from zrt.monitor import jobs, text
from zrt.monitor.jobs import Job
from zrt.monitor.sources import Source, open_source

_WATCH_SECONDS = 1.0
_CPU_SECONDS = 0.25  # between the two samples that give the use of CPU
_STACKS_AT_ONCE = 16
_FIRST_TO_GO = ("plans", "restarts", "resources", "steps", "shared", "host")
_NO_JOB = "No zrt job of this user is running on this host. An executor shows from its first task."


@click.command()
@click.argument("target", required=False)
@click.option("--watch", is_flag=True, help="Show it again every second, until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON each time.")
def status(target: str | None, watch: bool, as_json: bool) -> None:
    """Show what this user's jobs are doing, or the cluster at TARGET."""
    is_redrawn = watch and sys.stdout.isatty()
    until_ctrl_c = contextlib.suppress(KeyboardInterrupt) if watch else contextlib.nullcontext()
    with contextlib.closing(open_source(target)) as source, until_ctrl_c:
        for found in _jobs(source):
            if as_json:
                click.echo(msgspec.json.encode({"jobs": found}))
            else:
                width = shutil.get_terminal_size().columns if is_redrawn else sys.maxsize
                blocks = [_cluster_lines(target, width)] if target else []
                blocks += [text.job_lines(job, width) for job in found]
                lines = [line for block in blocks for line in (*block, "")] or [_NO_JOB, ""]
                click.clear() if watch else lines.pop()
                print_lines(lines)
            if not watch:
                return


def _jobs(source: Source) -> Iterator[list[Job]]:
    samples = source.samples()
    pause = _CPU_SECONDS if samples else 0
    while True:
        time.sleep(pause)
        before, pause = {sample.key: sample for sample in samples}, _WATCH_SECONDS
        samples = [sample for sample in source.samples() if not sample.has_ended]
        yield [jobs.describe(id, own, before) for id, own in jobs.group(samples).items()]


def _cluster_lines(target: str, width: int) -> list[str]:
    lines, rows = status_table(status_report(target))
    for name in _FIRST_TO_GO:
        if max(map(len, _aligned(rows))) > width:
            index = rows[0].index(name)
            rows = [row[:index] + row[index + 1 :] for row in rows]
    return [*lines, *_aligned(rows)]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


@click.command()
@click.argument("target", required=False)
def stack(target: str | None) -> None:
    """Show the Python stack of each busy process.

    Those of this user's jobs, or of the cluster at TARGET.
    """
    with contextlib.closing(open_source(target)) as source:
        samples = {sample.key: sample for sample in source.samples() if not sample.has_ended}
        found = [jobs.describe(id, own, {}) for id, own in jobs.group(samples.values()).items()]
        # A client with several executors comes once.
        asked = {
            (process.host, process.pid): (job, process)
            for job in found
            for process in job.processes
            if process.function is not None or process.role == "client"
        }.values()

        def stack_of(process: jobs.Process) -> str:
            if process.id not in samples:
                return "  It is on another host. Give its cluster's target to `zrt stack`."
            return source.stack(samples[process.id], if_busy=process.function is None)

        with ThreadPoolExecutor(_STACKS_AT_ONCE) as threads:
            stacks = list(threads.map(stack_of, [process for _, process in asked]))
    lines = []
    for (job, process), frames in zip(asked, stacks, strict=True):
        heading = f"{job.name}, {process.name}, pid {process.pid}"
        if process.function is not None:
            item = f", item {process.item}" * (process.item is not None)
            age = text.duration(process.age_seconds or 0)
            heading += f": {text.activity(process)}{item}, for {age}"
            frames = frames or "  (it has finished since)"
        if frames:
            lines += [heading, *frames.split("\n"), ""]
    print_lines(lines[:-1] or ["No process is busy." if found else _NO_JOB])


@click.command()
@click.argument("target", required=False)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one.")
def dashboard(target: str | None, port: int) -> None:
    """Serve a live page, and print its address.

    It shows this user's jobs, or the cluster at TARGET.
    """
    from zrt.dashboard.server import Dashboard

    with contextlib.closing(Dashboard(target, port)) as server:
        click.echo(server.address)
        if sys.stderr.isatty():
            click.echo("Open this address in a browser. Ctrl-C stops the server.", err=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve()
