"""`zrt serve`."""

from __future__ import annotations

import contextlib
import queue
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from zrt.calls.launch.folder import ACCESS_FILE
from zrt.cluster.base import Cluster
from zrt.cluster.gateway_main import gateway
from zrt.cluster.local import local_master
from zrt.cluster.options import check_options
from zrt.cluster.ray.cluster import ray_driver
from zrt.connection.access import read_access
from zrt.framework.errors import InvalidArgumentError, UnavailableError
from zrt.transport.tcp.network import split_url

_MAX_DIGITS = 9


def _read_jobs(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, int]:
    jobs = {}
    for text in given:
        name, _equals, count = text.partition("=")
        if not name or not count.isdecimal() or len(count) > _MAX_DIGITS:
            raise click.BadParameter(f"write NAME=COUNT, such as ps=1, not {text!r}.")
        if name in jobs:
            raise click.BadParameter(f"job {name!r} is named twice.")
        jobs[name] = int(count)
    return jobs


@click.command()
@click.option("--workers", type=int, metavar="N", help="How many to start. Default: 2.")
@click.option(
    "--job",
    "jobs",
    multiple=True,
    metavar="NAME=COUNT",
    callback=_read_jobs,
    help="A job and its number of workers, in place of --workers. Repeatable.",
)
@click.option(
    "--threads-per-worker",
    type=int,
    metavar="N",
    help="Each worker's BLAS threads. Default: its share of the cores.",
)
@click.option(
    "--memory-limit", type=int, metavar="BYTES", help="Bounds the large tensors on each worker."
)
@click.option("--gpus", default=0, metavar="N", help="The most GPU devices for each worker.")
@click.option("--listen", metavar="tcp://HOST:PORT", help="Also accept clients over TCP.")
@click.option(
    "--connection-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the keys that --listen asks of clients.",
)
@click.option("--ray", metavar="ADDRESS", help="Start the workers on this Ray cluster.")
def serve(
    workers: int | None,
    jobs: dict[str, int],
    threads_per_worker: int | None,
    memory_limit: int | None,
    gpus: int,
    listen: str | None,
    connection_file: Path | None,
    ray: str | None,
) -> None:
    """Run a cluster until SIGINT or SIGTERM, and print its target."""
    if (listen is None) != (connection_file is None):
        raise click.UsageError("--listen and --connection-file go together.")
    if listen is not None:
        split_url(listen)
    if jobs and workers is not None:
        raise click.UsageError("Give --workers or --job, not both.")
    count = 2 if workers is None else workers
    options = check_options(count, jobs or None, {"GPU": gpus}, threads_per_worker, memory_limit)
    if ray is not None:
        parts = [ray_driver(options, ray, listen=listen)]
    else:
        parts = [local_master(options)] + [gateway(listen=listen)] * bool(listen)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    ended: queue.SimpleQueue[str] = queue.SimpleQueue()
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        cluster = Cluster(*parts, on_end=lambda name, cause: ended.put(f"The {name} {cause}"))
        target = stack.enter_context(cluster).target
        if connection_file is not None:
            target = stack.enter_context(_published(target, connection_file.absolute()))
        click.echo(target)
        raise UnavailableError(ended.get())


@contextlib.contextmanager
def _published(local_target: str, path: Path) -> Iterator[str]:
    if path.exists() and not path.is_file():
        raise InvalidArgumentError(f"'{path}' is not a regular file, so it will not be replaced.")
    read_access(Path(local_target.removeprefix("ipc://"), ACCESS_FILE)).write(path)
    written = path.read_bytes()
    try:
        yield f"file://{path}"
    finally:
        with contextlib.suppress(OSError):
            if path.read_bytes() == written:  # or else a newer server has taken the name
                path.unlink()
