"""The inputs and outputs of a graph that does not declare them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from zrt.analysis.graphdef.invalid_nodes import is_invalid
from zrt.analysis.graphdef.validate import is_supported
from zrt.analysis.optimize.prune import PLACEHOLDER_OPS, Signature, prune
from zrt.formats.confinement import WRITING_OPS
from zrt.framework import dtypes
from zrt.framework.graph import BACK_EDGE_OPS, Body, Graph, Node, Output, topological_order
from zrt.kernels import OPS

_VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp"})
_SAVER_OPS = WRITING_OPS | {"Restore", "RestoreSlice", "RestoreV2"}
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")
# The nodes that come with every variable, by the names that TensorFlow and zrt give them.
_INITIALIZER = "Assign"
_COMPANIONS = (
    _INITIALIZER,
    "read",
    "Read",
    "Read/ReadVariableOp",
    "IsInitialized/VarIsInitializedOp",
)


def inputs_of(body: Body) -> list[Node]:
    return [
        node
        for node in body.nodes.values()
        if (node.op in PLACEHOLDER_OPS or node.op == "PlaceholderWithDefault") and node.types
    ]


def variables_of(body: Body) -> list[Node]:
    return [node for node in body.nodes.values() if node.op in _VARIABLE_OPS]


def outputs_of(body: Body) -> list[Output]:
    """The tensors that nothing reads. Constants, training and invalid work are a last resort."""
    read = {source.node for node in body.nodes.values() for source in node.inputs}
    last = [node for node in _top_level_work(body) if node.name not in read and _tensors(node)]
    computed = [node for node in last if node.inputs and not _is_training(node)]
    broken = _with_descendants(body, {n.name for n in body.nodes.values() if is_invalid(n)})
    runnable = [node for node in computed if node.name not in broken]
    return [tensor for node in runnable or computed or last for tensor in _tensors(node)]


def all_work(body: Body) -> tuple[str, ...]:
    """The targets of a step that does all that the graph can, but initialise, save and restore."""
    initializers = {f"{variable.name}/{_INITIALIZER}" for variable in variables_of(body)}
    setup = _with_descendants(body, initializers)
    chosen = [node for node in _top_level_work(body) if node.name not in setup and node.inputs]
    return tuple(dict.fromkeys(n.name for n in chosen) | {o.node: None for o in outputs_of(body)})


def unfed_inputs(graph: Graph, signature: Signature) -> list[Output]:
    """The placeholders that a run needs and `signature`, which names tensors in full, lacks."""
    unfed = {
        str(tensor): tensor
        for node in graph.main.nodes.values()
        if node.op in PLACEHOLDER_OPS
        for tensor in _tensors(node)
    }
    for name in signature.feeds:
        unfed.pop(name, None)
    main = prune(graph, signature._replace(feeds=(*signature.feeds, *unfed))).main
    used = {name for node in main.nodes.values() for name in node.predecessors()}
    used.update(main.targets, (result.node for result in main.results))
    return [tensor for tensor in unfed.values() if tensor.node in used]


def _tensors(node: Node) -> list[Output]:
    if not is_supported(node):
        return [Output(node.name)]
    types = node.types[:1] if node.op.endswith("Merge") else node.types
    return [Output(node.name, port) for port, t in enumerate(types) if not dtypes.is_opaque(t)]


def _is_training(node: Node) -> bool:
    takes_ref = is_supported(node) and any(arg.is_ref for arg in OPS[node.op].inputs)
    return takes_ref or bool(_GRADIENT_SCOPE.search(node.name))


def _top_level_work(body: Body) -> Iterator[Node]:
    """The nodes outside branches and loops, without savers and variables' companions."""
    savers = {node.name for node in body.nodes.values() if node.op in _SAVER_OPS}
    skipped = _with_descendants(body, savers)
    skipped.update(f"{node.name}/{role}" for node in variables_of(body) for role in _COMPANIONS)
    depths: dict[str, int] = {}
    for node in topological_order(body.nodes):
        outer = max((depths.get(name, 0) for name in node.predecessors()), default=0)
        depths[node.name] = max(outer + _depth_change(node, body), 0)
    return (n for n in body.nodes.values() if not depths[n.name] and n.name not in skipped)


def _depth_change(node: Node, body: Body) -> int:
    """1 for a node that leads into a branch or a loop, and -1 for one that leads out."""
    op = node.op.removeprefix("Ref")
    sources = {body.nodes[source.node].op for source in node.inputs}
    if op == "Enter" or (op in ("Switch", "_SwitchN") and "LoopCond" not in sources):
        return 1
    return -1 if op == "Exit" or (op == "Merge" and sources.isdisjoint(BACK_EDGE_OPS)) else 0


def _with_descendants(body: Body, names: set[str]) -> set[str]:
    found = set(names)
    for node in topological_order(body.nodes) if names else ():
        if not found.isdisjoint(node.predecessors()):
            found.add(node.name)
    return found
