"""The choice of a device where the graph leaves one open.

Independent heavy work goes to different workers, and a chain stays with its data.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from zrt.analysis.colocation import handle_inputs, handle_outputs
from zrt.framework.devices import task_of
from zrt.framework.graph import Body, Graph, Node, reachable_functions, topological_order
from zrt.framework.shapes import UNKNOWN_SIZE, Shape
from zrt.kernels import OPS

# With smaller operands, a transfer costs about as much as the op that it would move.
_ELEMENTS_WORTH_MOVING = 1 << 16
_GUESS_FOR_UNKNOWN_SIZE = 64
_SHAPED_BY_FIRST_INPUT = ("Fill", "Random", "StatelessRandom", "TruncatedNormal")


@dataclass
class _Lane:
    """A chain of work on one device. Its first heavy successor stays; later ones fork off."""

    device: str
    depth: int  # heavy ops so far; -1 for a resource, which any worker reads with no copy
    heavy_successors: int = 0


def spread(graph: Graph, choices: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """Pick one of its choices for each top-level node."""
    chosen = {name: options[0] for name, options in choices.items() if len(options) == 1}
    if len(chosen) == len(choices):
        return chosen
    order = topological_order(graph.main.nodes)
    heavy = _heavy_nodes(graph, order)
    lanes: dict[str, _Lane] = {}
    turns = itertools.count()
    for node in order:
        options = choices[node.name]
        upstream = [lanes[s.node] for s in node.inputs if s.node in lanes]
        lane = max(upstream, key=lambda lane: lane.depth, default=None)
        if node.name in heavy:
            workers = list({task_of(device): device for device in reversed(options)}.values())[::-1]
            if lane is None or lane.depth < 0 or lane.device not in options:
                device = workers[next(turns) % len(workers)]
            elif lane.heavy_successors:
                home = [task_of(worker) for worker in workers].index(task_of(lane.device))
                device = workers[(home + lane.heavy_successors) % len(workers)]
            else:
                device = lane.device
            if lane is not None:
                lane.heavy_successors += 1
            lane = _Lane(device, max(lane.depth, 0) + 1 if lane else 1)
        elif lane is None and len(options) > 1:
            continue  # it has no data to stay with, so it follows its consumer
        elif lane is None or lane.device not in options:
            is_state = handle_outputs(node) or handle_inputs(node, graph.main)
            lane = _Lane(options[0], -1 if is_state else lane.depth if lane else 0)
        lanes[node.name] = lane
        chosen[node.name] = lane.device
    for node in reversed(order):
        device = chosen.setdefault(node.name, choices[node.name][0])
        for name in node.predecessors():
            if name not in chosen and device in choices[name]:
                chosen[name] = device
    return chosen


def _heavy_nodes(graph: Graph, order: list[Node]) -> set[str]:
    """Users' functions, and heavy ops whose operands may be large."""
    heavy: set[str] = set()
    elements: dict[str, float] = {}
    weights: dict[tuple[str, ...], tuple[bool, bool]] = {}
    for node in order:
        sizes = [elements.get(source.node, 0) for source in node.inputs]
        elements[node.name] = max([_elements_made(node, graph.main), *sizes])
        key = (node.op, *node.function_names())
        if key not in weights:
            weights[key] = _weigh(node, graph)
        always, when_large = weights[key]
        if always or (when_large and elements[node.name] >= _ELEMENTS_WORTH_MOVING):
            heavy.add(node.name)
            elements[node.name] = math.inf
    return heavy


def _weigh(node: Node, graph: Graph) -> tuple[bool, bool]:
    """Whether the node, with the functions it calls, is always heavy; and whether it can be."""
    bodies = reachable_functions(Body({node.name: node}), graph.functions).values()
    names = {node.op, *(inner.op for body in bodies for inner in body.nodes.values())}
    ops = [OPS[name] for name in names if name in OPS and OPS[name].heavy]
    return any(op.blocking for op in ops), bool(ops)


def _elements_made(node: Node, body: Body) -> float:
    """A guess at the size of what a node makes out of nothing."""
    if node.op == "Const":
        return int(getattr(node.attrs.get("value"), "size", 0))
    if isinstance(shape := node.attrs.get("shape"), Shape):
        if shape.dims is None:
            return math.inf
        return math.prod(_GUESS_FOR_UNKNOWN_SIZE if d == UNKNOWN_SIZE else d for d in shape.dims)
    if node.op.startswith(_SHAPED_BY_FIRST_INPUT) and node.inputs:
        dims = body.nodes[node.inputs[0].node].attrs.get("value")
        return math.inf if dims is None or dims.dtype.kind != "i" else dims.prod(dtype=float)
    return math.inf if node.op == "Placeholder" else 0
