"""Nodes that are wrong, but refuse only a run that needs them.

Frozen graphs carry such leftovers from training, as an update of what is now a constant.
"""

from __future__ import annotations

from collections.abc import Container, Mapping

import numpy as np

from zrt.framework.errors import InvalidArgumentError, OpError
from zrt.framework.graph import BACK_EDGE_OPS, MERGE_OPS, Body, Node, topological_order
from zrt.kernels import OPS

# Set on a node that zrt could read but cannot run; its value says why.
UNSUPPORTED_ATTR = "_unsupported"
# Set beside it if the fault is the node's own.
_INVALID_ATTR = "_invalid"


def invalid_attrs(reason: str) -> dict[str, object]:
    return {UNSUPPORTED_ATTR: reason, _INVALID_ATTR: True}


def invalidated(node: Node, reason: str, known: Container[str] = ()) -> Node:
    """It keeps its output types, to be fed, and its `known` predecessors as control inputs."""
    types = node.types
    if node.op in OPS:
        try:
            types = OPS[node.op].output_types({**OPS[node.op].defaults, **node.attrs})
        except OpError:
            types = ()
    controls = tuple(name for name in dict.fromkeys(node.predecessors()) if name in known)
    attrs = {**node.attrs, **invalid_attrs(reason)}
    return node._replace(inputs=(), controls=controls, attrs=attrs, types=types)


def invalid_function(name: str, reason: str) -> Body:
    return Body({name: Node(name, "function", attrs=invalid_attrs(reason))}, targets=(name,))


def is_invalid(node: Node) -> bool:
    return _INVALID_ATTR in node.attrs


def refuse_if_invalid(node: Node) -> None:
    if is_invalid(node):
        raise InvalidArgumentError(
            f"Node {node.describe()} is not valid: {node.attrs[UNSUPPORTED_ATTR]}", node.name
        )


def nodes_on_cycles(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """Each of them, invalidated. A loop's back edge makes no cycle."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    numbers = {name: number for number, name in enumerate(nodes)}
    edges = [
        (numbers[name], numbers[node.name])
        for node in nodes.values()
        for name in node.predecessors()
        if not (node.op in MERGE_OPS and nodes[name].op in BACK_EDGE_OPS)
    ]
    sources, targets = np.array(edges).T
    matrix = coo_array((np.ones(len(edges)), (sources, targets)), shape=(len(nodes),) * 2)
    labels = connected_components(matrix, connection="strong")[1]
    within = labels[sources] == labels[targets]
    names = list(nodes)
    components: dict[int, dict[str, Node]] = {}
    for source, target in zip(sources[within].tolist(), targets[within].tolist(), strict=True):
        step = Node(names[target], "NoOp", controls=(names[source],))
        components.setdefault(labels[target], {})[step.name] = step
    found: dict[str, Node] = {}
    for component in components.values():
        try:
            topological_order(component)
        except InvalidArgumentError as error:
            found |= {name: invalidated(nodes[name], error.message) for name in component}
    return found
