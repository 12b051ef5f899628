"""The choice of a device where the graph leaves one open.

Independent heavy work goes to different workers, and a chain stays with its data.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping

from msgspec import Struct

from zrt.analysis.facts.bodies import ops_of
from zrt.analysis.facts.colocation import handle_inputs, handle_outputs
from zrt.framework.devices import gpu_of, task_of
from zrt.framework.graph import (
    Body,
    Graph,
    Node,
    reachable_functions,
    topological_order,
    used_names,
)
from zrt.framework.shapes import UNKNOWN_SIZE, Shape
from zrt.kernels import OPS

# With smaller operands, a transfer costs about as much as the op that it would move.
_ELEMENTS_WORTH_MOVING = 1 << 16
_GUESS_FOR_UNKNOWN_SIZE = 64
_SHAPED_BY_FIRST_INPUT = ("Fill", "Random", "StatelessRandom", "TruncatedNormal")
_VARIABLE_OPS = ("VarHandleOp", "Variable", "VariableV2")
_PASSING_OPS = ("Cast", "ExpandDims", "Identity", "ReadVariableOp", "Reshape", "Transpose")


class _Chain(Struct):
    """A chain of work on one device. Its first heavy successor stays; later ones fork off."""

    device: str
    depth: int  # heavy ops so far; -1 for a resource, which any worker reads with no copy
    heavy_successors: int = 0


class Spreader:
    """It remembers its choices, so that a graph can grow without being looked at again."""

    def __init__(self) -> None:
        self._chains: dict[str, _Chain] = {}
        self._elements: dict[str, float] = {}
        self._first_layers: dict[str, _Chain] = {}  # by the input that they read
        self._round_robin = itertools.count()

    def spread(self, graph: Graph, choices: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
        """Pick one of its choices for each of these top-level nodes. The others have a device."""
        for name in choices if self._elements or self._chains else ():  # of a dropped extension
            self._chains.pop(name, None)
            self._elements.pop(name, None)
        chosen = {name: options[0] for name, options in choices.items() if len(options) == 1}
        if len(chosen) == len(choices):
            return chosen
        if len(choices) == len(graph.main.nodes) and len(distinct := set(choices.values())) == 1:
            ops = ops_of(graph.main, *graph.functions.values())
            if not any(op in OPS and OPS[op].heavy for op in ops):
                return dict.fromkeys(choices, distinct.pop()[0])  # nothing to spread or to follow
        order = self._order(graph.main, choices)
        heavy, chains = self._heavy_nodes(graph, order), self._chains
        for node in order:
            options = choices[node.name]
            upstream = [chains[s.node] for s in node.inputs if s.node in chains]
            chain = max(upstream, key=lambda chain: chain.depth, default=None)
            if node.name in heavy:
                layer = self._layer_chain(node, graph, chain, options)
                chain = layer or self._heavy_chain(chain, options)
            elif chain is None and len(options) > 1:
                continue  # it has no data to stay with, so it follows its consumer
            elif chain is None or chain.device not in options:
                depth = -1 if _is_state(node, graph.main) else chain.depth if chain else 0
                chain = _Chain(nearest_to(chain.device, options) if chain else options[0], depth)
            chains[node.name] = chain
            chosen[node.name] = chain.device
        for node in reversed(order):
            device = chosen.setdefault(node.name, choices[node.name][0])
            for name in node.predecessors():
                if name not in chosen and name in choices:
                    if device in choices[name]:
                        chosen[name] = device
                    elif gpu_of(device) is not None:
                        chosen[name] = nearest_to(device, choices[name])
        return chosen

    def _order(self, body: Body, names: Collection[str]) -> list[Node]:
        """These nodes, after their inputs. Earlier nodes that they read are given a chain."""
        nodes = {name: body.nodes[name] for name in names}
        earlier = used_names(nodes.values()).difference(nodes)
        for name in earlier:
            node = body.nodes[name]
            self._chains.setdefault(name, _Chain(node.device, -1 if _is_state(node, body) else 0))
        stubs = {name: Node(name, "NoOp") for name in earlier}
        return topological_order(stubs | nodes if stubs else nodes)[len(stubs) :]

    def _layer_chain(
        self, node: Node, graph: Graph, chain: _Chain | None, options: tuple[str, ...]
    ) -> _Chain | None:
        """A model's layers stay together and with their variables, to be one native region."""
        sources = [_origin(source.node, graph.main) for source in node.inputs]
        ops = {source.op for source in sources}
        if ops.isdisjoint(("Const", *_VARIABLE_OPS)) or _weigh(node, graph)[0]:
            return None
        if chain is None or (chain.depth < 0 and ops.isdisjoint(_VARIABLE_OPS)):
            if sources[0].name not in self._first_layers:
                self._first_layers[sources[0].name] = self._heavy_chain(None, options)
            chain = self._first_layers[sources[0].name]
        return _Chain(chain.device, max(chain.depth, 0) + 1) if chain.device in options else None

    def _heavy_chain(self, chain: _Chain | None, options: tuple[str, ...]) -> _Chain:
        workers = list({task_of(device): device for device in reversed(options)}.values())[::-1]
        if chain is None or chain.depth < 0 or chain.device not in options:
            device = workers[next(self._round_robin) % len(workers)]
        elif chain.heavy_successors:
            home = [task_of(worker) for worker in workers].index(task_of(chain.device))
            device = workers[(home + chain.heavy_successors) % len(workers)]
        else:
            device = chain.device
        if chain is None:
            return _Chain(device, 1)
        chain.heavy_successors += 1
        return _Chain(device, max(chain.depth, 0) + 1)

    def _heavy_nodes(self, graph: Graph, order: list[Node]) -> set[str]:
        """Users' functions, and heavy ops whose operands may be large."""
        heavy: set[str] = set()
        weights: dict[tuple[str, ...], tuple[bool, bool]] = {}
        heavy_ops = {op for op in {node.op for node in order} if op in OPS and OPS[op].heavy}
        for node in order:
            if node.op not in heavy_ops and not (graph.functions and node.function_names()):
                continue
            key = (node.op, *node.function_names())
            if key not in weights:
                weights[key] = _weigh(node, graph)
            always, when_large = weights[key]
            if always or (when_large and self._size_of(node, graph.main) >= _ELEMENTS_WORTH_MOVING):
                heavy.add(node.name)
                self._elements[node.name] = math.inf
        return heavy

    def _size_of(self, node: Node, body: Body) -> float:
        """A guess: the most elements that the node, or any whose data reaches it, makes."""
        elements, pending = self._elements, [(node, False)]
        while pending:
            current, has_inputs = pending.pop()
            if has_inputs:
                sizes = [elements[source.node] for source in current.inputs]
                elements[current.name] = max([_elements_made(current, body), *sizes])
            elif current.name not in elements:
                elements[current.name] = 0  # what a loop's back edge sees
                pending.append((current, True))
                pending += [(body.nodes[source.node], False) for source in current.inputs]
        return elements[node.name]


def nearest_to(device: str, options: tuple[str, ...]) -> str:
    """The first option, or for a GPU, the first on its worker."""
    if gpu_of(device) is None:
        return options[0]
    return next((option for option in options if task_of(option) == task_of(device)), options[0])


def _origin(name: str, body: Body) -> Node:
    """The node whose value this one gives, perhaps in another shape or type."""
    node = body.nodes[name]
    while node.op in _PASSING_OPS:
        node = body.nodes[node.inputs[0].node]
    return node


def _is_state(node: Node, body: Body) -> bool:
    return bool(handle_outputs(node) or handle_inputs(node, body))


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
