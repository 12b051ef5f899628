"""Which nodes can meet a dead marker: the value of the side of a Switch that was not taken."""

from __future__ import annotations

from zrt.framework.graph import Body, topological_order

SWITCH_OPS = frozenset({"Switch", "_SwitchN"})


def maybe_dead(body: Body) -> set[str]:
    """The nodes that may be dead, or have a dead output."""
    found = set()
    for node in body.nodes.values():
        if node.op in SWITCH_OPS or (node.op == "_Recv" and node.attrs["maybe_dead"]):
            found.add(node.name)
    for node in topological_order(body.nodes) if found else ():
        if node.op == "Merge":
            if all(source.node in found for source in node.inputs):
                found.add(node.name)
        elif node.op != "ControlTrigger" and not found.isdisjoint(node.predecessors()):
            found.add(node.name)
    return found
