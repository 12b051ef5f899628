"""`zrt serve`."""

from __future__ import annotations

import contextlib
import queue
import signal
from collections.abc import Iterator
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


@click.command()
@click.option("--workers", type=int, default=2, show_default=True, help="How many to start.")
@click.option("--listen", metavar="tcp://HOST:PORT", help="Also accept clients over TCP.")
@click.option(
    "--connection-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the keys that --listen asks of clients.",
)
@click.option("--ray", metavar="ADDRESS", help="Start the workers on this Ray cluster.")
def serve(workers: int, listen: str | None, connection_file: Path | None, ray: str | None) -> None:
    """Run a cluster until SIGINT or SIGTERM, and print its target."""
    if (listen is None) != (connection_file is None):
        raise click.UsageError("--listen and --connection-file go together.")
    if listen is not None:
        split_url(listen)
    options = check_options(workers, None, None, None, None)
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
