"""What the code of one body needs to know of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from zrt.analysis.facts.liveness import maybe_dead
from zrt.analysis.placement.segments import is_static
from zrt.framework.graph import Body, Node, Output
from zrt.kernels.invoke import invoke

# A node that may be dead has one more output, for its control edges: None, or the dead marker.
LIVENESS_PORT = -1


class BodyFacts:
    __slots__ = ("dead", "static")

    def __init__(self, body: Body) -> None:
        self.dead = maybe_dead(body)
        self.static: dict[str, Any] = {}  # by node: the values that are fixed before any step
        for node in body.nodes.values():
            if not node.inputs and is_static(node):
                self.static[node.name] = static_value(node)

    def needs(self, node: Node) -> Sequence[Output]:
        """The values that a node reads: its inputs, and the liveness of its control inputs."""
        if not self.dead or node.op in ("Merge", "ControlTrigger"):
            return node.inputs
        return [*node.inputs, *(Output(c, LIVENESS_PORT) for c in node.controls if c in self.dead)]


def static_value(node: Node) -> Any:
    if node.op != "Const":
        return invoke(node, [])[0]
    value = node.attrs["value"]
    value.setflags(write=False)
    return value if value.ndim or value.dtype.hasobject else value[()]
