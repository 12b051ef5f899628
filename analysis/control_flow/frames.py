"""The frames of a body: which nodes lie between which Enters and Exits."""

from __future__ import annotations

from msgspec import Struct, field

from zrt.analysis.facts.bodies import MAX_NESTING
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.framework.graph import Body, Node, topological_order

FRAME_OPS = frozenset({"Enter", "Exit", "LoopCond", "NextIteration"})


class LoopFrame(Struct, eq=False):
    """`nodes` has the frame's own Enters and Exits, and nothing of the frames inside it."""

    name: str = ""
    parent: LoopFrame | None = None
    depth: int = 0
    nodes: dict[str, Node] = field(default_factory=dict)

    def describe(self) -> str:
        return f"in loop '{self.name}'" if self.parent else "outside any loop"


def find_frames(body: Body) -> list[LoopFrame]:
    """Each frame after the one that holds it. The first is the outermost, which is no loop."""
    root = LoopFrame()
    frames: dict[tuple[LoopFrame, str], LoopFrame] = {}
    output_frames: dict[str, LoopFrame] = {}
    order = topological_order(body.nodes)
    for node in order:
        known = (output_frames[name] for name in node.predecessors() if name in output_frames)
        frame = next(known, root)
        if node.op == "Enter":
            key = frame, str(node.attrs.get("frame_name", ""))
            frame = frames.get(key) or frames.setdefault(key, _inner_frame(node, *key))
        frame.nodes[node.name] = node
        if frame.parent is None and node.op in ("Exit", "NextIteration"):
            raise InvalidArgumentError(
                f"Node {node.describe()} is outside any loop: no Enter leads to it.", node.name
            )
        output_frames[node.name] = (frame.parent or root) if node.op == "Exit" else frame
    for node in order:
        _check_inputs(node, output_frames)
    for result in body.results:
        if output_frames[result.node] is not root:
            raise InvalidArgumentError(
                f"Cannot fetch or return '{result}', which is "
                f"{output_frames[result.node].describe()}. Make it a loop variable.",
                result.node,
            )
    return [root, *frames.values()]


def _inner_frame(enter: Node, parent: LoopFrame, name: str) -> LoopFrame:
    if parent.depth == MAX_NESTING:
        raise UnimplementedError(
            f"Node {enter.describe()} nests loops more than {MAX_NESTING} deep.", enter.name
        )
    return LoopFrame(name, parent, parent.depth + 1)


def _check_inputs(node: Node, output_frames: dict[str, LoopFrame]) -> None:
    sources = node.predecessors()
    for name in sources[1:]:
        first, other = output_frames[sources[0]], output_frames[name]
        if other is not first:
            raise InvalidArgumentError(
                f"Node {node.describe()} has inputs from different frames: '{sources[0]}' is "
                f"{first.describe()} and '{name}' is {other.describe()}. Values go into a loop "
                "by Enter and out by Exit, and cannot be fed inside it.",
                node.name,
            )
