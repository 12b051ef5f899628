"""`zrt run`."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import click

from zrt.analysis.report import endpoints
from zrt.cli import results
from zrt.cli.feeds import read_feeds
from zrt.cli.model import Model, model_options, step_of
from zrt.cli.terminal import print_lines
from zrt.client.session import Session
from zrt.client.trace import write_trace
from zrt.cluster.local import LocalCluster
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Output
from zrt.models.loading import initialize
from zrt.proto.config_pb2 import ConfigProto, RunMetadata, RunOptions

_MAX_TIMEOUT = 1_000_000
_UNFED_SHOWN = 10


def _check_timeout(context: click.Context, _: click.Parameter, seconds: float | None) -> float:
    if seconds is not None and not 0 < seconds <= _MAX_TIMEOUT:
        raise click.BadParameter(f"it must be above 0 and at most {_MAX_TIMEOUT}.", context)
    return seconds or 0.0


@click.command()
@click.option(
    "--feed",
    "feed_options",
    multiple=True,
    metavar="NAME=VALUE",
    help="A literal; an .npy, .npz, .csv, .json or image file; or @FILE for its bytes. "
    "A file alone feeds the inputs that it names, or the only one. Repeatable.",
)
@model_options
@click.option(
    "--out", metavar="FILE", help="Write the results to an .npz, .npy, .csv or .json file."
)
@click.option(
    "--init", "init_ops", multiple=True, metavar="OP", help="An op to run first. Repeatable."
)
@click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    callback=_check_timeout,
    help="Give up if loading, restoring or the run takes longer.",
)
@click.option("--trace", metavar="FILE", help="Write the run's timeline, for Perfetto.")
def run(
    path: str,
    feed_options: Sequence[str],
    fetches: Sequence[str],
    signature: str | None,
    tags: Sequence[str],
    workers: int | None,
    soft_placement: bool,
    out: str | None,
    init_ops: Sequence[str],
    timeout: float,
    trace: str | None,
) -> None:
    """Run MODEL once: a graph file, a SavedModel folder or a .meta file."""
    out_path = None if out is None else results.writable_path(out, [path])
    trace_path = None if trace is None else results.writable_path(trace, [path, out or path])
    model = Model(path, signature, tags)
    wanted = model.fetches(fetches)
    feeds = read_feeds(model, feed_options)
    _refuse_unfed(model, feeds, wanted)
    tensors = [key for key, name in wanted.items() if ":" in name]
    write = None if out is None else results.writer_for(out, len(tensors))

    feed_dict = {str(tensor): value for tensor, value in feeds.items()}
    config = ConfigProto(
        operation_timeout_in_ms=math.ceil(timeout * 1000), allow_soft_placement=soft_placement
    )
    options = RunOptions(trace_level=RunOptions.FULL_TRACE if trace else RunOptions.NO_TRACE)
    metadata = RunMetadata()
    with (
        LocalCluster(jobs=model.jobs(workers)) as cluster,
        Session(cluster.target, config=config) as session,
    ):
        initialize(session, model.stored)
        for op in init_ops:
            session.run(op, feed_dict)
        values = session.run(wanted, feed_dict, options, metadata)

    if out_path and write:
        write(out_path, {key: values[key] for key in tensors})
    else:
        print_lines(results.summary(values))
    if trace_path is not None:
        write_trace(metadata, trace_path)


def _refuse_unfed(model: Model, feeds: Collection[Output], wanted: Mapping[str, str]) -> None:
    unfed = endpoints.unfed_inputs(model.graph, step_of(feeds, wanted.values()))
    if unfed:
        names = {model.name_of_input(tensor): tensor for tensor in unfed[:_UNFED_SHOWN]}
        raise InvalidArgumentError(
            "\n".join(
                f"Input '{name}' was not fed. Pass --feed {name}=... ({model.describe(tensor)})."
                for name, tensor in names.items()
            )
        )
