"""Bringing each input pipeline onto one worker: a dataset or an iterator cannot be sent."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

from zrt.analysis.facts.bodies import ops_of
from zrt.analysis.facts.colocation import Groups
from zrt.framework import dtypes
from zrt.framework.devices import task_of
from zrt.framework.errors import UnimplementedError
from zrt.framework.graph import Body, Graph, Node, Output
from zrt.kernels.data.ops import NAMED_ITERATOR_OPS, PIPELINE_OPS

_MAIN = ""
_FORWARDING_OPS = frozenset({"Identity", "Merge", "OptionalGetValue", "Switch", "_SwitchN"})


def place_pipelines(graph: Graph) -> Graph:
    """`graph` is placed, and each of its functions has one caller.

    A pipeline goes to its iterator, or to the variables and tables that its functions use.
    """
    bodies = {_MAIN: graph.main, **graph.functions}
    if PIPELINE_OPS.isdisjoint(ops_of(*bodies.values())):
        return graph
    nodes = [(scope, node) for scope, body in bodies.items() for node in body.nodes.values()]
    groups = Groups()
    for scope, node in nodes:
        for first, second in _ties(scope, node, bodies):
            groups.join(first, second)
    pipelines = {groups.find((s, node.name)) for s, node in nodes if node.op in PIPELINE_OPS}
    passed = [
        ((scope, node.name), (scope, source))
        for scope, node in nodes
        if node.op == "IdentityN"
        for source in node.inputs
        if groups.find((scope, source)) in pipelines
    ]
    for first, second in passed:
        groups.join(first, second)
    members: dict[Hashable, list[tuple[str, Node]]] = {}
    for scope, node in nodes:
        if (scope, node.name) in groups:
            members.setdefault(groups.find((scope, node.name)), []).append((scope, node))

    placed = {scope: dict(body.nodes) for scope, body in bodies.items()}
    for group in members.values():
        if any(node.op in PIPELINE_OPS for _, node in group):
            device = _home([node for _, node in group])
            for scope, node in group:
                if task_of(node.device) != task_of(device):
                    placed[scope][node.name] = node._replace(device=device)
    functions = {scope: replace(body, nodes=placed[scope]) for scope, body in bodies.items()}
    return replace(graph, main=functions.pop(_MAIN), functions=functions)


def _makes_resource(node: Node) -> bool:
    forwards = node.op in _FORWARDING_OPS or node.op in ("IdentityN", "_Arg")
    return dtypes.RESOURCE in node.types and not forwards


def _ties(
    scope: str, node: Node, bodies: Mapping[str, Body]
) -> Iterator[tuple[Hashable, Hashable]]:
    """Pairs of nodes and of opaque tensors, each with the name of its body, that stay together."""
    inputs = [(scope, source) for source in node.inputs]
    outputs = [(scope, Output(node.name, port)) for port in range(len(node.types))]
    pairs: list[tuple[tuple[str, Output], Hashable]] = []
    if names := list(node.function_names()):
        is_loop = node.op == "While"
        for name in names:
            args = [(name, Output(arg)) for arg in bodies[name].args]
            pairs += zip(inputs if is_loop else inputs[1:], args, strict=True)
            if not is_loop or name == node.attrs["body"].name:
                pairs += zip(outputs, [(name, r) for r in bodies[name].results], strict=True)
        if is_loop:
            pairs += zip(inputs, outputs, strict=True)
    elif node.op == "IdentityN":
        pairs += zip(inputs, outputs, strict=True)
    elif node.op in PIPELINE_OPS or node.op in _FORWARDING_OPS or _makes_resource(node):
        pairs += [(tensor, (scope, node.name)) for tensor in (*inputs, *outputs)]
    return (pair for pair in pairs if dtypes.is_opaque(bodies[scope].type_of(pair[0][1])))


def _home(group: list[Node]) -> str:
    fixed = [
        node
        for node in group
        if node.op in NAMED_ITERATOR_OPS or (_makes_resource(node) and node.op not in PIPELINE_OPS)
    ]
    for node in fixed:
        if task_of(node.device) != task_of(fixed[0].device):
            raise UnimplementedError(
                f"An input pipeline uses both {fixed[0].describe()} on '{fixed[0].device}' and "
                f"{node.describe()} on '{node.device}'. Give them one device.",
                node.name,
            )
    return (fixed or [node for node in group if node.op in PIPELINE_OPS])[0].device
