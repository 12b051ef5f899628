"""What a session sends to its cluster: the nodes that a graph has gained."""

from __future__ import annotations

import os
from typing import NamedTuple

from zrt.analysis.graphdef.exporting import export_functions, export_nodes
from zrt.analysis.graphdef.importing import ORIGIN_ATTR
from zrt.framework.dtypes import Array
from zrt.framework.graph import Body, Node, by_name
from zrt.graph import static
from zrt.graph.graph import Graph
from zrt.proto.graph_pb2 import GraphDef
from zrt.protocol.assignment import Function

LARGE_CONSTANT_BYTES = 64 * 1024
# A graph's unnamed variables are freed with it. Its GraphDef may outlive it, so has other ones.
_LIVE = ".live"
_ASSUMED_VARIABLE_SIZE = 1 << 22  # elements, where the shape is not known


class Increment(NamedTuple):
    """What a graph has gained since some version."""

    graph_def: GraphDef
    constants: dict[str, Array]  # the large ones, by node name; their protos have no `value`
    functions: dict[str, Function]  # by token
    version: int


def version_of(graph: Graph) -> int:
    """A number that grows whenever the graph does."""
    return len(graph._top.nodes)


def static_dims(graph: Graph, tensor: str) -> static.Dims:
    """The shape that the nodes built on a tensor rely on. `tensor` may lack its ":0"."""
    node, _, port = tensor.partition(":")
    operation = graph._top.operations.get(node)
    outputs = operation.outputs[int(port or 0) :] if operation else []
    return outputs[0]._dims if outputs else None


def own_container(graph: Graph) -> str | None:
    """Where a cluster keeps the unnamed variables that this process has added to the graph."""
    container = graph._containers.get(os.getpid())
    return container and container + _LIVE


def own_variable_bytes(graph: Graph) -> int:
    """An estimate of the memory that the graph's unnamed variables take."""
    total = 0
    for name, variable in list(graph._variables.items()):
        if graph._top.operations[name]._node.attrs["container"]:
            size = static.size(variable._dims)
            total += (_ASSUMED_VARIABLE_SIZE if size is None else size) * variable.dtype.itemsize
    return total


def increment_of(graph: Graph, since: int) -> Increment:
    with graph._top.lock:
        added = graph._top.nodes[since:]
    loaded = graph._loaded.node[since:]
    built = added[len(loaded) :]
    constants = {node.name: node.attrs["value"] for node in added if _is_large_constant(node)}

    graph_def = GraphDef(versions=graph._loaded.versions)
    if loaded:
        graph_def.library.CopyFrom(graph._loaded.library)
    for node_def in loaded:
        if node_def.name in constants:
            kept = {key: value for key, value in node_def.attr.items() if key != "value"}
            graph_def.node.add(
                name=node_def.name,
                op=node_def.op,
                input=node_def.input,
                device=node_def.device,
                attr=kept,
            )
        else:
            graph_def.node.append(node_def)
    export_nodes((_for_session(node, graph) for node in built), graph_def)

    functions = graph._functions_of(built)
    for name, body in functions.items():
        nodes = by_name(_for_session(node, graph) for node in body.nodes.values())
        export_functions({name: Body(nodes, body.args, body.results, body.targets)}, graph_def)
    inner = [node for body in functions.values() for node in body.nodes.values()]
    tokens = [node.attrs["token"] for node in built + inner if node.op == "PyFunc"]
    return Increment(graph_def, constants, graph._pickles.needed_by(tokens), since + len(added))


def _is_large_constant(node: Node) -> bool:
    if node.op != "Const" or "value" not in node.attrs:
        return False
    value: Array = node.attrs["value"]
    # A file's constant of one repeated value is a broadcast view, and smaller as a proto.
    return value.nbytes >= LARGE_CONSTANT_BYTES and value.flags.c_contiguous


def _for_session(node: Node, graph: Graph) -> Node:
    attrs = {**node.attrs, ORIGIN_ATTR: node.origin}
    if _is_large_constant(node):
        del attrs["value"]
    if node.op == "VarHandleOp" and attrs.get("container") in graph._containers.values():
        attrs["container"] += _LIVE
    return node._replace(attrs=attrs)
