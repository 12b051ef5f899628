"""The pipeline from a placed graph to each worker's partition of one run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from msgspec import Struct

from zrt.analysis.control_flow.dataset_loops import lower_dataset_loops
from zrt.analysis.control_flow.embed import embed_functions
from zrt.analysis.control_flow.functionalize_cond import functionalize_conds
from zrt.analysis.control_flow.functionalize_while import functionalize_loops
from zrt.analysis.control_flow.inline import inline_calls
from zrt.analysis.control_flow.lower_refs import lower_refs
from zrt.analysis.facts.bodies import ops_of
from zrt.analysis.optimize.prune import Signature, prune
from zrt.analysis.optimize.simplify import only_gpu_regions, simplify
from zrt.analysis.placement.interpreters import Homes, place_in_interpreters
from zrt.analysis.placement.partition import Partition, Task, partition
from zrt.analysis.placement.pipelines import place_pipelines
from zrt.analysis.placement.place import Devices, place_bodies
from zrt.framework.errors import UnimplementedError
from zrt.framework.graph import Graph
from zrt.kernels import OPS

# The ops without a kernel that generated code carries out itself.
_BUILT_IN_OPS = frozenset(
    {"Switch", "_SwitchN", "Merge", "ControlTrigger", "If", "Case", "While", "PyFunc"}
)


class Plan(Struct, frozen=True):
    graph: Graph  # before partitioning; its args are the feeds and its results the fetches
    partitions: dict[Task, Partition]


def stages(
    graph: Graph,
    signature: Signature,
    devices: Devices,
    *,
    optimize: bool = True,
    homes: Homes | None = None,
) -> Iterator[tuple[str, Graph]]:
    """The name of each pass before partitioning, with the graph that it gives."""

    def inlined(graph: Graph) -> Graph:
        return _runnable(inline_calls(graph))

    def simplified(graph: Graph) -> Graph:
        return simplify(graph) if optimize else only_gpu_regions(graph)

    passes: dict[str, Callable[[Graph], Graph]] = {
        "prune": functools.partial(prune, signature=signature),
        "lower-refs": lower_refs,
        "functionalize-loops": functionalize_loops,
        "functionalize-conds": functionalize_conds,
        "inline": lambda graph: inlined(
            embed_functions(lower_dataset_loops(graph), lambda f: simplified(inlined(f)))
        ),
        "place-bodies": lambda graph: place_pipelines(place_bodies(graph, devices)),
        "interpreters": functools.partial(place_in_interpreters, homes=homes),
        "simplify": simplified,
    }
    for name, rewrite in passes.items():
        graph = rewrite(graph)
        yield name, graph


def make_plan(
    graph: Graph,
    signature: Signature,
    devices: Devices,
    *,
    optimize: bool = True,
    homes: Homes | None = None,
) -> Plan:
    for _, rewritten in stages(graph, signature, devices, optimize=optimize, homes=homes):
        graph = rewritten
    return Plan(graph, partition(graph))


def _runnable(graph: Graph) -> Graph:
    bodies = graph.main, *graph.functions.values()
    lacking = {op for op in ops_of(*bodies) - _BUILT_IN_OPS if OPS[op].kernel is None}
    for body in bodies:
        args = set(body.args)
        for node in body.nodes.values():
            if node.op in lacking and node.name not in args:
                raise UnimplementedError(f"Node {node.describe()} cannot run here.", node.name)
    return graph
