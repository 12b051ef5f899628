"""Moving Python functions from their workers to the session's interpreters there.

From here on an interpreter counts as a worker of its own, so values go straight to and from it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from zrt.analysis.facts.bodies import ops_of
from zrt.framework import dtypes
from zrt.framework.devices import INTERPRETER, gpu_of, task_of
from zrt.framework.graph import Body, Graph, Node
from zrt.kernels import OPS

# The device whose interpreter runs a PyFunc node. None leaves it to its worker, for its replicas.
Homes: TypeAlias = Callable[[Node], str | None]

_CONTROL_FLOW_OPS = frozenset({"If", "Case", "While"})


def place_in_interpreters(graph: Graph, homes: Homes | None = None) -> Graph:
    """Where a worker would be left with only light stateless ops, they go too, which saves hops."""
    bodies = graph.main, *graph.functions.values()
    if "PyFunc" not in ops_of(*bodies):
        return graph
    chosen: dict[int, str] = {}
    needed: set[str] = set()
    for node in (node for body in bodies for node in body.nodes.values()):
        if node.op == "PyFunc" and (device := homes(node) if homes else node.device):
            chosen[id(node)] = device
        elif not _is_light(node):
            needed.add(task_of(node.device))
    spared = set(map(task_of, chosen.values())) - needed

    def placed(node: Node) -> Node:
        if id(node) in chosen or task_of(node.device) in spared:
            return node._replace(device=chosen.get(id(node), node.device) + INTERPRETER)
        return node

    def place(body: Body) -> Body:
        return replace(body, nodes={name: placed(node) for name, node in body.nodes.items()})

    functions = {name: place(body) for name, body in graph.functions.items()}
    return replace(graph, main=place(graph.main), functions=functions)


def _is_light(node: Node) -> bool:
    if dtypes.RESOURCE in node.types or dtypes.VARIANT in node.types:
        return False
    if gpu_of(node.device) is not None:
        return False
    return node.op in _CONTROL_FLOW_OPS or not (OPS[node.op].stateful or OPS[node.op].heavy)
