"""`zrt inspect`. It plans in this process, and starts no other."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence

import click

from zrt.analysis import planner
from zrt.analysis.optimize.prune import Signature, prune, unsupported_ops
from zrt.analysis.placement.place import Devices, place
from zrt.analysis.report import endpoints, rendering
from zrt.analysis.report.races import MAX_RACES, find_races
from zrt.cli.model import Model, model_options, short_name, step_of, tensors_by_key
from zrt.cli.terminal import print_lines
from zrt.cluster.options import local_gpus
from zrt.formats.files import listing
from zrt.framework.devices import DeviceSpec
from zrt.framework.errors import InvalidArgumentError, OpError
from zrt.framework.graph import Graph, Output
from zrt.worker.compile.program import Program

_FIRST_PASS = "place"
_PARTITION, _SEGMENTS = "partition", "segments"


@click.command()
@model_options
@click.option(
    "--feed",
    "feeds",
    multiple=True,
    metavar="NAME",
    help="A tensor to take as fed, besides the inputs. Repeatable.",
)
@click.option("--plan", is_flag=True, help="Show what each worker would run.")
@click.option(
    "--after", metavar="PASS", help="Show the plan after this pass, such as prune or partition."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "python", "dot"]),
    help="Show the plan as text, as the generated Python, or for Graphviz.",
)
def inspect(
    path: str,
    fetches: Sequence[str],
    signature: str | None,
    tags: Sequence[str],
    workers: int | None,
    device: str,
    soft_placement: bool,
    feeds: Sequence[str],
    plan: bool,
    after: str | None,
    form: str | None,
) -> None:
    """Describe MODEL, or its plan, without running it."""
    if form == "python" and after not in (None, _SEGMENTS):
        raise click.UsageError("Python is generated after the last pass: leave out --after.")
    model = Model(path, signature, tags, device)
    # A run's own --feed options will do, since only their names count.
    fed = [model.feed(name) for name in (*model.inputs, *(f.partition("=")[0] for f in feeds))]
    if not (plan or after or form):
        print_lines(_overview(model, fed, fetches))
        return
    devices = [("CPU", 0), *(("GPU", number) for number in range(len(local_gpus(model.gpus))))]
    names = [
        str(DeviceSpec(job, 0, task, *each))
        for job, count in model.jobs(workers).items()
        for task in range(count)
        for each in devices
    ]
    step = _fully_fed(model.graph, step_of(fed, model.fetches(fetches).values()))
    after = after or _SEGMENTS
    graphs = _graphs_after(after, model.graph, step, Devices(names, soft=soft_placement))
    if form == "python":
        print_lines(_generated_code(graphs))
    else:
        render = rendering.as_dot if form == "dot" else rendering.as_text
        print_lines(render(rendering.listings(graphs, segmented=after == _SEGMENTS)))


def _fully_fed(graph: Graph, step: Signature) -> Signature:
    return step._replace(feeds=(*step.feeds, *map(str, endpoints.unfed_inputs(graph, step))))


def _graphs_after(wanted: str, graph: Graph, step: Signature, devices: Devices) -> dict[str, Graph]:
    placed = place(graph, devices)
    if wanted == _FIRST_PASS:
        return {"": placed}
    if wanted in (_PARTITION, _SEGMENTS):
        partitions = planner.make_plan(placed, step, devices).partitions
        return {task: part.graph for task, part in partitions.items()}
    passes = [_FIRST_PASS]
    for name, rewritten in planner.stages(placed, step, devices):
        if name == wanted:
            return {"": rewritten}
        passes.append(name)
    known = ", ".join([*passes, _PARTITION, _SEGMENTS])
    raise InvalidArgumentError(f"There is no pass '{wanted}'. The passes, in order: {known}.")


def _generated_code(graphs: Mapping[str, Graph]) -> Iterator[str]:
    for task, graph in graphs.items():
        program = Program(graph)
        yield from (f"# {task}", "", *program.module.listing().split("\n"), "")


def _overview(model: Model, fed: Sequence[Output], fetches: Sequence[str]) -> Iterator[str]:
    graph = model.graph
    bodies = [graph.main, *graph.functions.values()]
    for name, signature in model.stored.signatures.items():
        yield from _section(
            f"Signature {name}",
            [f"input {key}: {port}" for key, port in signature.inputs.items()]
            + [f"output {key}: {port}" for key, port in signature.outputs.items()],
        )
    if not model.stored.signatures:
        inputs = [Output(node.name) for node in endpoints.inputs_of(graph.main)]
        for title, tensors in (("Inputs", inputs), ("Outputs", endpoints.outputs_of(graph.main))):
            yield from _section(title, [f"{short_name(t)}: {model.describe(t)}" for t in tensors])
    counts = collections.Counter(
        node.op for body in bodies for node in body.nodes.values() if node.op != "_Arg"
    )
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    yield from _section(f"Ops ({counts.total():,} nodes)", [f"{op}: {n:,}" for op, n in ranked])
    yield from _section(
        "Unsupported ops",
        [
            f"{op}: {listing([node.name for node in nodes], most=3)}"
            for op, nodes in unsupported_ops(bodies).items()
        ],
    )
    steps = _steps(model, fed, fetches)
    if not endpoints.variables_of(graph.main):
        yield from _section("Races", [])
        return
    for title, step in steps.items():
        yield from _section(title, _races(graph, step))


def _steps(model: Model, fed: Sequence[Output], fetches: Sequence[str]) -> dict[str, Signature]:
    """The steps to check for races, by title."""
    if fetches:
        return {"Races": step_of(fed, model.fetches(fetches).values())}
    steps = {
        f"Races in {name}": step_of(
            tensors_by_key(signature.inputs).values(), tensors_by_key(signature.outputs).values()
        )
        for name, signature in model.stored.signatures.items()
    }
    title = "Races, if one step ran the whole graph"
    return steps or {title: step_of(fed, endpoints.all_work(model.graph.main))}


def _races(graph: Graph, step: Signature) -> list[str]:
    if not step.fetches and not step.targets:
        return []
    try:
        races = find_races(prune(graph, _fully_fed(graph, step)))
    except OpError as error:
        return [f"not checked: {error.message}"]
    return [*map(str, races), *["..."] * (len(races) >= MAX_RACES)]


def _section(title: str, lines: Sequence[str]) -> Iterator[str]:
    yield f"{title}:" if lines else f"{title}: none"
    yield from (f"  {line}" for line in lines)
