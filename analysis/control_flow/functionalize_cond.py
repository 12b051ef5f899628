"""Switches and Merges become Ifs, outermost first. What has no If form stays as it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from zrt.analysis.control_flow.cond_regions import Region, find_regions
from zrt.analysis.control_flow.cond_states import ELSE, MAX_COND_DEPTH, THEN
from zrt.analysis.facts.bodies import (
    SCALAR_PREDICATE_ATTR,
    Library,
    as_identity,
    extract_function,
    pruned,
    rewrite_bodies,
    unique,
)
from zrt.framework import dtypes
from zrt.framework.graph import Body, Graph, Namer, Node, Output, argument, by_name

# A larger constant is passed in, so that many conds do not each carry it to the workers.
_MAX_COPIED_CONSTANT_SIZE = 64


def functionalize_conds(graph: Graph) -> Graph:
    """`graph` must have no frames."""
    return rewrite_bodies(graph, frozenset({"Switch"}), _functionalize)


def _functionalize(body: Body, library: Library, depth: int = 0) -> Body:
    ops = [node.op for node in body.nodes.values()]
    # An If starts after all its inputs and gives its outputs together, so it could keep a queue op
    # waiting for the very one that it holds back.
    could_deadlock = sum(op.startswith("Queue") for op in ops) > 1
    if depth == MAX_COND_DEPTH or "Merge" not in ops or could_deadlock:
        return body
    namer = Namer(body.nodes)
    nodes = dict(body.nodes)
    moved_to: dict[str, str] = {}
    for region in find_regions(body):
        first = region.merges[0]
        name = namer.fresh(f"{first.name}_if")
        inputs, functions = _branch_functions(region, body, namer)
        else_branch, then_branch = (_functionalize(f, library, depth + 1) for f in functions)
        predicate = region.predicate()
        types = tuple(merge.types[0] for merge in region.merges)
        attrs = {
            "Tcond": dtypes.BOOL,
            "Tin": tuple(map(body.type_of, inputs)),
            "Tout": types,
            "then_branch": library.add(f"{name}_then", then_branch),
            "else_branch": library.add(f"{name}_else", else_branch),
            SCALAR_PREDICATE_ATTR: True,
        }
        device = body.nodes[predicate.node].device or first.device
        controls = _awaited(region, inputs, body.nodes)
        nodes[name] = Node(
            name, "If", (predicate, *inputs), controls, attrs, types, device, first.origin
        )
        for port, merge in enumerate(region.merges):
            nodes[merge.name] = as_identity(merge, Output(name, port))
        moved_to.update((node.name, name) for branch in region.branches for node in branch)
    for node in list(nodes.values()):
        if node.op == "ControlTrigger":
            controls = unique(moved_to.get(name, name) for name in node.controls)
            nodes[node.name] = node._replace(controls=controls)
    targets = unique(moved_to.get(name, name) for name in body.targets)
    return pruned(replace(body, nodes=nodes, targets=targets))


def _branch_functions(region: Region, body: Body, namer: Namer) -> tuple[list[Output], list[Body]]:
    """The tensors that an If must pass in, and its else and then functions."""
    inside = by_name([*region.branches[ELSE], *region.branches[THEN]])
    stand_ins: dict[Output, Node] = {}  # an argument or a copied constant for each outer tensor
    renamed: dict[Output, Output] = {}
    for source in (s for node in region.members() for s in node.inputs if s.node not in inside):
        switch = region.switches.get(source.node)
        outer = switch.inputs[0] if switch else source
        if outer not in stand_ins:
            stand_ins[outer] = _stand_in(body.nodes[outer.node], outer.port, namer)
        renamed[source] = Output(stand_ins[outer].name)
    args = [node for node in stand_ins.values() if node.op == "_Arg"]
    constants = [node for node in stand_ins.values() if node.op == "Const"]
    functions = [
        extract_function(
            args,
            [*constants, *region.branches[branch]],
            [merge.inputs[branch] for merge in region.merges],
            renamed,
        )
        for branch in (ELSE, THEN)
    ]
    # Neither an unused constant nor an unused argument is a reason to run anything.
    functions = [
        pruned(replace(f, args=(), targets=tuple(name for name in f.targets if name in inside)))
        for f in functions
    ]
    passed = {
        outer: node
        for outer, node in stand_ins.items()
        if node.op == "_Arg" and any(node.name in function.nodes for function in functions)
    }
    arguments = by_name(passed.values())
    return list(passed), [
        replace(function, nodes={**arguments, **function.nodes}, args=tuple(arguments))
        for function in functions
    ]


def _stand_in(producer: Node, port: int, namer: Namer) -> Node:
    name = namer.fresh(f"{producer.name}/in")
    if _is_small_constant(producer):
        return producer._replace(name=name)
    return argument(name, producer.types[port], producer.device)


def _is_small_constant(node: Node) -> bool:
    is_free = node.op == "Const" and not node.controls and "value" in node.attrs
    return is_free and node.attrs["value"].size <= _MAX_COPIED_CONSTANT_SIZE


def _awaited(region: Region, inputs: list[Output], nodes: Mapping[str, Node]) -> tuple[str, ...]:
    """What the region waited for, other than the If's data inputs."""
    members = region.members()
    known = {node.name for node in members}
    awaited = [name for node in members for name in node.controls]
    awaited += [s.node for node in members for s in node.inputs if s.node not in region.switches]
    awaited += [name for switch in region.switches.values() for name in switch.predecessors()]
    predicate = nodes[region.predicate().node]
    known.update([predicate.name, *predicate.predecessors(), *(source.node for source in inputs)])
    return unique(
        name for name in awaited if name not in known and not _is_small_constant(nodes[name])
    )
