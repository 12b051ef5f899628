"""Dropping control edges whose order nothing can observe.

An inlined call reads its variables only after its inputs are ready, and gives its outputs only
after those reads. Kept, such edges would cut a model's region at every layer that is a function.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from zrt.analysis.facts.bodies import unique
from zrt.framework.graph import Body, Node, topological_order
from zrt.kernels import OPS

_READING_OPS = frozenset({"ReadVariableOp", "ResourceGather", "VarHandleOp"})
_MAX_EFFECTS_LISTED = 8


def relax_controls(body: Body, functions: Mapping[str, Body]) -> Body:
    """A node that leads to no effect still waits for the effects before it, and for nothing else.

    Every node of a body runs, so none is lost. The body must have no node that may be dead.
    """
    order = topological_order(body.nodes)
    effects = {node.name for node in order if _has_effect(node, functions)}
    before_effects = {node.name for node in topological_order(body.nodes, effects)}
    latest: dict[str, tuple[str, ...]] = {}  # waiting for these is as good as for the node
    nodes = {}
    for node in order:
        if node.controls and node.name not in before_effects:
            node = node._replace(controls=unique(e for c in node.controls for e in latest[c]))
        found = unique(effect for name in node.predecessors() for effect in latest[name])
        is_listed = node.name not in effects and len(found) <= _MAX_EFFECTS_LISTED
        latest[node.name] = found if is_listed else (node.name,)
        nodes[node.name] = node
    return replace(body, nodes=nodes)


def _has_effect(node: Node, functions: Mapping[str, Body]) -> bool:
    if OPS[node.op].stateful:
        return node.op not in _READING_OPS
    inner = (other for name in node.function_names() for other in functions[name].nodes.values())
    return any(_has_effect(other, functions) for other in inner)
