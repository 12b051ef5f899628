"""Switches and Merges become Ifs, outermost first. What has no If form stays as it is."""

from __future__ import annotations

from collections.abc import Mapping

from zrt.analysis.control_flow.cond_regions import Region, find_regions
from zrt.analysis.control_flow.cond_states import ELSE, MAX_COND_DEPTH, THEN
from zrt.analysis.facts.bodies import (
    SCALAR_PREDICATE_ATTR,
    Library,
    as_identity,
    extract_nodes,
    pruned,
    rewrite_bodies,
    unique,
)
from zrt.framework import dtypes
from zrt.framework.graph import Body, Graph, Namer, Node, Output, argument

# A larger constant is passed in, so that many conds do not each carry it to the workers.
_MAX_COPIED_CONSTANT_SIZE = 64


def functionalize_conds(graph: Graph) -> Graph:
    """`graph` must have no frames."""
    return rewrite_bodies(graph, frozenset({"Switch"}), _functionalize)


def _functionalize(body: Body, library: Library, depth: int = 0) -> Body:
    ops = [node.op for node in body.nodes.values()]
    if "Merge" not in ops or depth == MAX_COND_DEPTH:
        return body
    # An If starts after all its inputs and gives its outputs together, so it could keep a queue op
    # waiting for the very one that it holds back.
    if sum(op.startswith("Queue") for op in ops) > 1:
        return body
    namer = Namer(body.nodes)
    nodes = dict(body.nodes)
    moved_to: dict[str, str] = {}
    for region in find_regions(body):
        first, members, predicate = region.merges[0], region.members(), region.predicate()
        name = namer.fresh(f"{first.name}_if")
        inputs, (otherwise, then) = _branch_functions(region, members, body, namer)
        types = tuple([merge.types[0] for merge in region.merges])
        attrs = {
            "Tcond": dtypes.BOOL,
            "Tin": tuple(map(body.type_of, inputs)),
            "Tout": types,
            "then_branch": library.add(f"{name}_then", _functionalize(then, library, depth + 1)),
            "else_branch": library.add(
                f"{name}_else", _functionalize(otherwise, library, depth + 1)
            ),
            SCALAR_PREDICATE_ATTR: True,
        }
        device = body.nodes[predicate.node].device or first.device
        controls = _awaited(region, members, inputs, body.nodes[predicate.node], body.nodes)
        nodes[name] = Node(
            name, "If", (predicate, *inputs), controls, attrs, types, device, first.origin
        )
        for port, merge in enumerate(region.merges):
            nodes[merge.name] = as_identity(merge, Output(name, port))
        for node in members[: -len(region.merges)]:
            moved_to[node.name] = name
    for node in body.nodes.values() if "ControlTrigger" in ops else ():
        if node.op == "ControlTrigger":
            controls = unique(moved_to.get(name, name) for name in node.controls)
            nodes[node.name] = node._replace(controls=controls)
    targets = unique(moved_to.get(name, name) for name in body.targets)
    return pruned(Body(nodes, body.args, body.results, targets))


def _branch_functions(
    region: Region, members: list[Node], body: Body, namer: Namer
) -> tuple[list[Output], list[Body]]:
    """The tensors that an If must pass in, and its else and then functions."""
    inner_nodes: dict[Output, Node] = {}  # an argument or a copied constant for each outer tensor
    renamed: dict[Output, Output] = {}
    inside = set()
    for node in members:
        for source in node.inputs:
            if source.node not in inside:
                switch = region.switches.get(source.node)
                outer = switch.inputs[0] if switch else source
                if outer not in inner_nodes:
                    inner_nodes[outer] = _inner_node(body.nodes[outer.node], outer.port, namer)
                renamed[source] = Output(inner_nodes[outer].name)
        inside.add(node.name)
    arg_names = {node.name for node in inner_nodes.values() if node.op == "_Arg"}
    parts = [
        extract_nodes(arg_names, branch, [merge.inputs[side] for merge in region.merges], renamed)
        for side, branch in enumerate(region.branches)
    ]
    # Neither an unused constant nor an unused argument is a reason to run anything.
    used = parts[ELSE].used | parts[THEN].used
    passed, arguments, constants = [], {}, []
    for outer, node in inner_nodes.items():
        if node.op == "Const":
            constants.append(node)
        elif node.name in used:
            passed.append(outer)
            arguments[node.name] = node
    functions = []
    for part in parts:
        nodes = dict(arguments)
        for node in constants:
            if node.name in part.used:
                nodes[node.name] = node
        functions.append(Body(nodes | part.nodes, tuple(arguments), part.results, part.targets))
    return passed, functions


def _inner_node(producer: Node, port: int, namer: Namer) -> Node:
    name = namer.fresh(f"{producer.name}/in")
    if _is_small_constant(producer):
        return producer._replace(name=name)
    return argument(name, producer.types[port], producer.device)


def _is_small_constant(node: Node) -> bool:
    is_free = node.op == "Const" and not node.controls and "value" in node.attrs
    return is_free and node.attrs["value"].size <= _MAX_COPIED_CONSTANT_SIZE


def _awaited(
    region: Region,
    members: list[Node],
    inputs: list[Output],
    predicate: Node,
    nodes: Mapping[str, Node],
) -> tuple[str, ...]:
    """What the region waited for, other than the If's data inputs."""
    known = {predicate.name, *predicate.predecessors()}
    for source in inputs:
        known.add(source.node)
    awaited: list[str] = []
    for node in members:
        known.add(node.name)
        awaited += node.controls
        for source in node.inputs:
            if source.node not in region.switches:
                awaited.append(source.node)
    for switch in region.switches.values():
        awaited += switch.predecessors()
    if known.issuperset(awaited):
        return ()
    return unique(
        name for name in awaited if name not in known and not _is_small_constant(nodes[name])
    )
