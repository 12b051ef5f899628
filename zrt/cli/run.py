"""`zrt run`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import click

from zrt.analysis.report import endpoints
from zrt.cli import batches, engines
from zrt.cli.inputs.feeds import Feeds, Settings
from zrt.cli.inputs.images import Resize
from zrt.cli.model import Model, model_options, step_of
from zrt.cli.outputs import writers
from zrt.cli.outputs.summary import Summary
from zrt.cli.scoring import Scorer
from zrt.cli.terminal import print_lines
from zrt.client.trace import write_trace
from zrt.formats.escaping import printable
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Output
from zrt.kernels.images.sizes import MAX_PIXELS
from zrt.proto.config_pb2 import RunMetadata

_REJECTS_ENDINGS = (".csv", ".jsonl")
_MAX_TIMEOUT = 1_000_000
_UNFED_SHOWN = 10


def _check_timeout(context: click.Context, _: click.Parameter, seconds: float | None) -> float:
    if seconds is not None and not 0 < seconds <= _MAX_TIMEOUT:
        raise click.BadParameter(f"it must be above 0 and at most {_MAX_TIMEOUT}.", context)
    return seconds or 0.0


def _check_resize(context: click.Context, _: click.Parameter, text: str | None) -> Resize:
    if text is None or text == "model":
        return "model" if text else None
    found = re.fullmatch(r"([1-9]\d{0,5})[xX]([1-9]\d{0,5})", text)
    if found is None or int(found[1]) * int(found[2]) > MAX_PIXELS:
        raise click.BadParameter(f"write WIDTHxHEIGHT, such as 224x224, not {text!r}.", context)
    return int(found[2]), int(found[1])


@click.command()
@click.option(
    "--feed",
    "feed_options",
    multiple=True,
    metavar="NAME=VALUE",
    help="A literal; a .csv, .jsonl, .json, .parquet, .npy, .npz or image file; a folder or a "
    "pattern; - for standard input; or @FILE for its bytes. Without NAME=, it feeds the inputs "
    "that it names, or the only one. Repeatable.",
)
@model_options
@click.option(
    "--out",
    metavar="FILE",
    help="Write the results to a .csv, .jsonl, .json, .parquet, .npy or .npz file.",
)
@click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Read, run and write N records at a time, with a copy of the model on each worker.",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="COLUMN",
    help="Copy this column to the output, and leave it out of the features. Repeatable.",
)
@click.option(
    "--rejects", metavar="FILE", help="Write bad records to this .csv or .jsonl file, and go on."
)
@click.option(
    "--resize",
    is_flag=False,
    flag_value="model",
    metavar="[WIDTHxHEIGHT]",
    callback=_check_resize,
    help="Resize images to the model's size, or to this one.",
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
    device: str,
    soft_placement: bool,
    out: str | None,
    batch_size: int | None,
    keep: Sequence[str],
    rejects: str | None,
    resize: Resize,
    init_ops: Sequence[str],
    timeout: float,
    trace: str | None,
) -> None:
    """Run MODEL: a graph file, a SavedModel folder or a .meta file."""
    if trace and batch_size:
        raise click.UsageError("--trace records one step, so it does not go with --batch-size.")
    if rejects is not None and not rejects.lower().endswith(_REJECTS_ENDINGS):
        raise InvalidArgumentError(f"Cannot write '{rejects}': it must end in .csv or .jsonl.")
    paths = _writable_paths(path, feed_options, out, rejects, trace)
    model = Model(path, signature, tags, device)
    wanted = model.fetches(fetches)
    metadata, summary = RunMetadata() if trace else None, Summary(list(wanted))
    with contextlib.ExitStack() as stack:
        settings = Settings(keep, resize, batch_size is not None, list(paths.values()))
        feeds = Feeds(model, feed_options, settings, stack)
        _refuse_unfed(model, feeds.tensors, wanted)
        has_records = bool(batch_size or keep or rejects or feeds.has_files)
        sources = batches.take_sources(feeds) if has_records else []
        for source in () if has_records else feeds.sources:
            feeds.read_now(source)
        tensors = [key for key, name in wanted.items() if ":" in name]
        keys = _distinct([*(name for source in sources for name in source.kept), *tensors])
        job = engines.Job(
            model,
            wanted,
            feeds.constants(),
            feeds.tensors,
            init_ops,
            workers,
            timeout,
            soft_placement,
        )
        # It is entered first, so it is put in place last.
        writer = (
            summary if out is None else stack.enter_context(writers.writing(out, paths[out], keys))
        )
        if not has_records:
            with engines.one_session(job, metadata) as session:
                values = session.run({})
            writer.add({}, {key: values[key] for key in tensors})
        else:
            set_aside = None
            if rejects is not None:
                columns = batches.REJECTS_COLUMNS
                set_aside = stack.enter_context(writers.writing(rejects, paths[rejects], columns))
            records = batches.read_batches(sources, batch_size, stack)
            running = engines.replicas(job) if batch_size else engines.one_session(job, metadata)
            with running as engine:
                inputs = [each for source in sources for each in source.inputs]
                scorer = Scorer(engine, inputs, has_files=feeds.has_files, goes_on=bool(rejects))
                good, bad = batches.run_batches(scorer, records, writer, set_aside)
        writer.finish()
    if out is None:
        print_lines(summary.lines())
    if rejects is not None:
        told = f"{bad:,} of {good + bad:,} records were rejected" + f", see '{rejects}'" * bool(bad)
        click.echo(f"zrt: {printable(told)}.", err=True)
    if trace is not None:
        write_trace(metadata, paths[trace])


def _writable_paths(
    model: str, feed_options: Sequence[str], out: str | None, rejects: str | None, trace: str | None
) -> dict[str, Path]:
    """The output may replace an input, as it appears only at the end. The rejects may not."""
    fed = [
        text.removeprefix("@") for o in feed_options for text in (o, o.partition("=")[2]) if text
    ]
    paths: dict[str, Path] = {}
    for name, spared in ((out, []), (rejects, fed), (trace, [])):
        if name is not None:
            paths[name] = writers.writable_path(name, [model, *paths, *spared])
    return paths


def _distinct(keys: list[str]) -> list[str]:
    for key in keys:
        if keys.count(key) > 1:
            raise InvalidArgumentError(
                f"Two columns of the output would be named {key!r}. Rename the one that is kept."
            )
    return keys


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
