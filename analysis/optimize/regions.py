"""Choosing native regions: the runs of numeric ops that become one node, for ONNX Runtime.

A region needs all its inputs before it starts. So its members are on one worker, wait for the same
slow things, and no path between two of them leaves it. Nodes that follow from weights and shapes
alone are not members: each region that needs them gets a copy, which it computes ahead of time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from zrt.analysis.facts.bodies import unique
from zrt.analysis.facts.liveness import maybe_dead
from zrt.analysis.facts.weights import find_weights, is_pure
from zrt.analysis.optimize.native_forms import PRODUCT_OPS, REUSES, NativeForms, weight_count
from zrt.analysis.optimize.relax_controls import relax_controls
from zrt.analysis.optimize.scans import make_scans
from zrt.framework.devices import task_of
from zrt.framework.graph import (
    Body,
    Graph,
    Namer,
    Node,
    Output,
    argument,
    by_name,
    reachable_functions,
    topological_order,
)
from zrt.kernels import OPS
from zrt.kernels.native.region import LEFT_OUT_ATTR, REGION_OP, Region

# With fewer weights in its products, a region saves less than it costs to start and to call.
MIN_WEIGHTS = 4096

_AT_HAND = frozenset({"Const", "_Arg", "ReadVariableOp"})


def choose_regions(graph: Graph, min_weights: int = MIN_WEIGHTS) -> Graph:
    """Each function must have one caller."""
    bodies: dict[str | None, Body] = {None: graph.main}
    bodies.update(graph.functions.items())
    if min_weights and not any(map(_has_products, bodies.values())):
        return graph
    weights = find_weights(graph)
    counts = {name: weight_count(bodies[name].nodes.values(), weights[name]) for name in weights}
    cells = {name for name, count in counts.items() if count * REUSES >= min_weights}
    for name, count in counts.items():
        body = bodies[name]
        loops = [
            n for n in body.nodes.values() if n.op == "While" and n.attrs["body"].name in cells
        ]
        if count < min_weights and not loops:
            continue
        if not maybe_dead(body):
            body = relax_controls(body, graph.functions)
            if loops:
                body, weights[name] = make_scans(body, name, loops, graph.functions, weights)
        bodies[name] = _Chooser(NativeForms(body, weights[name])).rewritten(min_weights)
    functions = reachable_functions(bodies[None], {name: bodies[name] for name in graph.functions})
    return replace(graph, main=bodies[None], functions=functions)


def _has_products(body: Body) -> bool:
    return not PRODUCT_OPS.isdisjoint([node.op for node in body.nodes.values()])


class _Place(NamedTuple):
    """Only nodes with the same place may share a region."""

    task: str
    waits: int  # a bit for each slow ancestor: blocking, control flow, or on another worker
    stage: int  # how often a path to the node has gone from a native node through another


class _Chooser:
    def __init__(self, forms: NativeForms) -> None:
        self._body, self._weights, self._order = forms.body, forms.weights, forms.order
        self._namer = Namer(forms.body.nodes)
        self._is_known = forms.is_known
        self._members, self._copied, self._shapes = forms.members, forms.copied, forms.shapes
        self._reasons = dict(forms.reasons)

    def rewritten(self, min_weights: int) -> Body:
        regions = []
        for members in self._groups():
            if weight_count(members, self._weights) >= min_weights:
                regions.append(members)
            else:
                products = (node.name for node in members if node.op in PRODUCT_OPS)
                self._reasons |= dict.fromkeys(products, "its region would have too few weights")
        return self._replace(regions)

    def _places(self) -> dict[str, _Place]:
        nodes, native = self._body.nodes, self._members | self._copied
        places: dict[str, _Place] = {}
        bits: dict[str, int] = {}
        for node in self._order:
            task, waits, stage = task_of(node.device), 0, 0
            for name in node.predecessors():
                before = places[name]
                waits |= before.waits
                if before.task != task and nodes[name].op not in _AT_HAND:
                    waits |= bits.setdefault(name, 1 << len(bits))
                leaves = node.name not in native and name in native and name not in self._weights
                stage = max(stage, before.stage + leaves)
            if OPS[node.op].blocking or any(node.function_names()):
                waits |= bits.setdefault(node.name, 1 << len(bits))
            places[node.name] = _Place(task, waits, stage)
        return places

    def _groups(self) -> list[list[Node]]:
        """The members, by connected parts that have one place."""
        places = self._places()
        linking = self._members | (self._copied & self._shapes)
        parents = {name: name for name in linking}

        def root(name: str) -> str:
            while parents[name] != name:
                parents[name] = parents[parents[name]]
                name = parents[name]
            return name

        for node in self._order:
            for name in node.predecessors() if node.name in linking else ():
                if name in linking and places[name] == places[node.name]:
                    parents[root(node.name)] = root(name)
        groups: defaultdict[str, list[Node]] = defaultdict(list)
        for node in self._order:
            if node.name in self._members:
                groups[root(node.name)].append(node)
        return list(groups.values())

    def _replace(self, regions: list[list[Node]]) -> Body:
        body = self._body
        names = [self._namer.fresh(f"{members[-1].name}/region") for members in regions]
        owners = {n.name: name for name, nodes in zip(names, regions, strict=True) for n in nodes}
        contents = [self._contents(members) for members in regions]
        # A copied node also stays outside, unless only regions need it.
        inside = {node.name for nodes, _ in contents for node in nodes}
        wanted = {*body.results, *(source for _, inputs in contents for source in inputs)}
        needed = {*body.roots(), *(source.node for source in wanted)}
        kept = []
        for node in reversed(self._order):
            if node.name in owners:
                needed.update(node.controls)
            elif node.name in needed or node.name not in inside:
                kept.append(self._explained(node, owners))
                wanted.update(node.inputs)
                needed.update(node.predecessors())
        moved: dict[Output, Output] = {}
        for name, members, (nodes, inputs) in zip(names, regions, contents, strict=True):
            outputs = (Output(n.name, port) for n in members for port in range(len(n.types)))
            results = [output for output in outputs if output in wanted]
            moved |= {result: Output(name, port) for port, result in enumerate(results)}
            awaited = (c for node in members for c in node.controls if owners.get(c) != name)
            node = self._region(nodes, inputs, results)
            kept.append(node._replace(name=name, controls=(*awaited,), device=members[-1].device))

        def rewired(node: Node) -> Node:
            inputs = tuple(moved.get(source, source) for source in node.inputs)
            return node._replace(inputs=inputs, controls=renamed(node.controls))

        def renamed(names: Iterable[str]) -> tuple[str, ...]:
            return unique(owners.get(name, name) for name in names)

        return Body(
            by_name(topological_order(by_name(map(rewired, reversed(kept))))),
            body.args,
            tuple(moved.get(result, result) for result in body.results),
            renamed(body.targets),
        )

    def _explained(self, node: Node, owners: Mapping[str, str]) -> Node:
        reason = self._reasons.get(node.name)
        if not reason and node.op != "NoOp" and any(s.node in owners for s in node.inputs):
            reason = None if is_pure(node, self._body) else "it has state, or is not numeric"
        return node._replace(attrs={**node.attrs, LEFT_OUT_ATTR: reason}) if reason else node

    def _contents(self, members: list[Node]) -> tuple[list[Node], list[Output]]:
        """The members and the copied nodes that they need; and what all those take from outside."""
        nodes = by_name(members)
        inputs: dict[Output, None] = {}
        pending = list(members)
        for node in pending:
            for source in node.inputs:
                if source.node in nodes:
                    continue
                if source.node in self._copied and self._is_known(source.node, node):
                    nodes[source.node] = self._body.nodes[source.node]
                    pending.append(nodes[source.node])
                else:
                    inputs[source] = None
        return pending, list(inputs)

    def _region(self, nodes: list[Node], inputs: list[Output], results: list[Output]) -> Node:
        known = [source for source in inputs if self._is_known(source.node, nodes[0])]
        weights = [source for source in known if source.node in self._weights]
        shapes = [source for source in known if source.node not in self._weights]
        args = {s: self._namer.fresh(str(s)) for s in dict.fromkeys([*weights, *shapes, *inputs])}
        inner = [argument(name, self._body.type_of(source)) for source, name in args.items()]
        for node in nodes:
            sources = tuple(Output(args[s]) if s in args else s for s in node.inputs)
            inner.append(node._replace(inputs=sources, controls=()))
        body = Body(by_name(topological_order(by_name(inner))), (*args.values(),), (*results,))
        types = tuple(map(self._body.type_of, results))
        attrs = {
            "Tin": tuple(map(self._body.type_of, args)),
            "Tout": types,
            "region": Region(body, len(weights), len(shapes)),
        }
        return Node("", REGION_OP, tuple(args), (), attrs, types)
