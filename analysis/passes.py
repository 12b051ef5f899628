"""The control-flow passes, from GraphDef to GraphDef.

Each keeps only what `outputs` need. As in a run, "y:0" is a tensor and "y" is an op to run. Both
keep their names. A GraphDef may be zrt's or TensorFlow's; the result is zrt's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from zrt.analysis.control_flow import inline
from zrt.analysis.control_flow.functionalize_cond import functionalize_conds
from zrt.analysis.control_flow.functionalize_while import functionalize_loops
from zrt.analysis.facts import resource_safety
from zrt.analysis.facts.bodies import pruned, unique
from zrt.analysis.graphdef.exporting import export_graph
from zrt.analysis.graphdef.importing import import_graph
from zrt.analysis.optimize.prune import PLACEHOLDER_OPS, Signature, prune
from zrt.framework.errors import UnimplementedError
from zrt.framework.graph import Body, Graph, Node, Output
from zrt.proto.graph_pb2 import GraphDef


class _Message(Protocol):
    def SerializeToString(self) -> bytes: ...


def functionalize(graph_def: _Message, outputs: Sequence[str]) -> GraphDef:
    """Frames become Whiles, and Switches and Merges become Ifs where they can."""
    graph = _needed(graph_def, outputs)
    return _export(functionalize_conds(functionalize_loops(graph)), graph)


def inline_calls(graph_def: _Message, outputs: Sequence[str]) -> GraphDef:
    """As `functionalize`, and then calls are replaced by their functions' nodes."""
    graph = _needed(graph_def, outputs)
    return _export(inline.inline_calls(functionalize_conds(functionalize_loops(graph))), graph)


def incompatible_pairs(graph_def: _Message) -> list[tuple[str, str]]:
    """The pairs of resource ops that may not share a segment, by name."""
    return resource_safety.incompatible_pairs(_import(graph_def))


def _import(graph_def: _Message) -> Graph:
    return import_graph(GraphDef.FromString(graph_def.SerializeToString()))


def _needed(graph_def: _Message, outputs: Sequence[str]) -> Graph:
    graph = _import(graph_def)
    signature = Signature(
        feeds=tuple(node.name for node in graph.main.nodes.values() if node.op in PLACEHOLDER_OPS),
        fetches=tuple(name for name in outputs if ":" in name),
        targets=tuple(name for name in outputs if ":" not in name),
    )
    graph = prune(graph, signature)
    main = pruned(replace(graph.main, args=()))
    for node in main.nodes.values():
        if node.op in resource_safety.REF_FORWARDING_OPS:
            raise UnimplementedError(
                f"Node {node.describe()} takes a ref into a cond or loop, which a GraphDef's "
                "functions cannot. Use a resource variable.",
                node.name,
            )
    return replace(graph, main=main)


def _export(graph: Graph, original: Graph) -> GraphDef:
    """Gives the tensors of inlined calls, and ops that were moved into functions, their names."""
    nodes = dict(graph.main.nodes)
    moved = dict(zip(original.main.results, graph.main.results, strict=True))
    for name in unique(old.node for old, new in moved.items() if old != new):
        ports = range(1 + max(old.port for old in moved if old.node == name))
        filler = next(new for old, new in moved.items() if old.node == name)
        inputs = tuple(moved.get(Output(name, port), filler) for port in ports)
        types = tuple(map(graph.main.type_of, inputs))
        controls = nodes[name].controls if name in nodes else ()
        nodes[name] = Node(name, "IdentityN", inputs, controls, {"T": types}, types)
    holders = tuple(name for name in graph.main.targets if name not in original.main.nodes)
    for name in original.main.targets:
        nodes.setdefault(name, Node(name, "NoOp", controls=holders))
    functions = {name: _self_contained(body) for name, body in graph.functions.items()}
    return export_graph(replace(graph, main=_self_contained(Body(nodes)), functions=functions))


def _self_contained(body: Body) -> Body:
    """TensorFlow refuses a node that is colocated with one in another body, or in none."""
    nodes = dict(body.nodes)
    for node in body.nodes.values():
        if entries := node.attrs.get("_class"):
            kept = tuple(entry for entry in entries if str(entry).removeprefix("loc:@") in nodes)
            nodes[node.name] = node._replace(attrs={**node.attrs, "_class": kept or None})
    return replace(body, nodes=nodes)
