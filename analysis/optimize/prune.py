"""Pruning: the part of a graph that one set of feeds, fetches and targets needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from zrt.analysis.facts.bodies import pruned_function
from zrt.analysis.graphdef.invalid_nodes import UNSUPPORTED_ATTR, refuse_if_invalid
from zrt.analysis.graphdef.validate import is_supported
from zrt.framework import dtypes
from zrt.framework.errors import (
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
    suggest,
)
from zrt.framework.graph import Body, Graph, Namer, Node, Output, argument, reachable_functions
from zrt.framework.node_table import in_order
from zrt.framework.shapes import ANY_SHAPE, Shape

PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2"})
_NAMES_SHOWN = 10


class Signature(NamedTuple):
    """What a run gives and wants, by name."""

    feeds: tuple[str, ...] = ()
    fetches: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()


def prune(graph: Graph, signature: Signature) -> Graph:
    """Keep the ancestors of the fetches and targets. Feeds become the arguments of `main`."""
    nodes = graph.main.nodes
    if not signature.fetches and not signature.targets:
        raise InvalidArgumentError("A run needs at least one fetch or target.")
    namer = Namer(nodes)
    kept: dict[str, Node] = {}
    fed: dict[Output, Output] = {}
    for name in signature.feeds:
        output = find_tensor(nodes, name, "Feed")
        if output in fed:
            raise InvalidArgumentError(f"Tensor '{output}' is fed twice.", output.node)
        node = nodes[output.node]
        # A fed placeholder keeps its name, and so its control edges.
        replaces = node.op in PLACEHOLDER_OPS or node.op == "PlaceholderWithDefault"
        arg_name = node.name if replaces else namer.fresh(f"{node.name}/fed_{output.port}")
        arg = argument(arg_name, node.types[output.port], node.device)
        shape = declared_shape(node) if replaces else ANY_SHAPE
        kept[arg_name] = arg._replace(attrs={**arg.attrs, "shape": shape})
        fed[output] = Output(arg_name)
    args = tuple(kept)
    fetches = [find_tensor(nodes, name, "Fetch") for name in signature.fetches]
    results = tuple(fed.get(output, output) for output in fetches)
    target_names = (target.partition(":")[0] for target in signature.targets)
    targets = tuple(dict.fromkeys(_find_node(nodes, name, "Target").name for name in target_names))

    wanted = [*(result.node for result in results), *targets]
    fed_nodes = {output.node for output, arg in fed.items() if arg != output}
    for name in wanted:
        if name not in kept:
            node = nodes[name]
            before = node.predecessors()
            if fed_nodes and not fed_nodes.isdisjoint(before):
                node = node._replace(inputs=tuple(fed.get(s, s) for s in node.inputs))
                before = node.predecessors()
            kept[name] = node
            wanted += before
    ordered = {name: kept[name] for name in (*args, *in_order(nodes, kept))}
    main = Body(ordered, args, results, targets)
    functions = reachable_functions(main, graph.functions)
    _refuse_unsupported([main, *map(pruned_function, functions.values())])
    _refuse_unfed(main)
    return dataclasses.replace(graph, main=main, functions=functions)


def declared_shape(placeholder: Node) -> Shape:
    shape = placeholder.attrs.get("shape")
    return shape if isinstance(shape, Shape) else ANY_SHAPE


def _find_node(nodes: Mapping[str, Node], name: str, role: str) -> Node:
    if name not in nodes:
        raise NotFoundError(f"{role} '{name}' is not in the graph.{suggest(name, nodes)}", name)
    return nodes[name]


def find_tensor(nodes: Mapping[str, Node], name: str, role: str) -> Output:
    node_name, _, port = name.partition(":")
    node = _find_node(nodes, node_name, role)
    if ":" in name and not (port.isdecimal() and len(port) < 10):
        raise InvalidArgumentError(
            f"{role} '{name}' is not a tensor name: write node:N.", node.name
        )
    output = Output(node.name, int(port or 0))
    known = output.port < len(node.types) and node.types[output.port] != dtypes.INVALID
    if not known and not is_supported(node):
        if role == "Fetch":
            return output  # refused later, with every other unsupported op
        raise InvalidArgumentError(f"Cannot feed '{name}': its type is not known.", node.name)
    if output.port >= len(node.types):
        raise InvalidArgumentError(
            f"{role} '{name}' does not exist: node {node.describe()} has {len(node.types)} outputs."
            + f" To run it for its effect, ask for '{node.name}'." * (not node.types),
            node.name,
        )
    if (dtype := node.types[output.port]) in (dtypes.RESOURCE, dtypes.VARIANT):
        raise InvalidArgumentError(
            f"{role} '{name}' is a {dtypes.name_of(dtype)}, which cannot leave or enter a worker. "
            "Use an op that reads or assigns it.",
            node.name,
        )
    return output


def unsupported_ops(bodies: Sequence[Body]) -> dict[str, list[Node]]:
    """The nodes that zrt cannot run, by op (and by reason, if the op itself is known)."""
    found: dict[str, list[Node]] = {}
    for body in bodies:
        for node in body.nodes.values():
            if not is_supported(node):
                reason = node.attrs.get(UNSUPPORTED_ATTR)
                found.setdefault(f"{node.op} [{reason}]" if reason else node.op, []).append(node)
    return dict(sorted(found.items()))


def _refuse_unsupported(bodies: Sequence[Body]) -> None:
    if found := unsupported_ops(bodies):
        for nodes in found.values():
            refuse_if_invalid(nodes[0])
        listed = ", ".join(
            f"{op} (node '{nodes[0].name}'{f' and {len(nodes) - 1} more' if nodes[1:] else ''})"
            for op, nodes in found.items()
        )
        raise UnimplementedError(
            f"This run needs ops that zrt does not have: {listed}. "
            "Feed their outputs, or fetch something that does not depend on them.",
            next(iter(found.values()))[0].name,
        )


def _refuse_unfed(main: Body) -> None:
    unfed = [node for node in main.nodes.values() if node.op in PLACEHOLDER_OPS]
    if unfed:
        sentences = [
            f"Placeholder '{node.name}'{f' (made at {node.origin})' if node.origin else ''} was "
            f"not fed. Pass feed_dict={{'{node.name}:0': ...}} "
            f"({dtypes.name_of(node.types[0])}, shape {declared_shape(node)})."
            for node in unfed[:_NAMES_SHOWN]
        ]
        raise InvalidArgumentError("\n".join(sentences), unfed[0].name)
