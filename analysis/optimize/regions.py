"""Choosing native regions: the runs of numeric ops that become one node, for an engine.

A region needs all its inputs before it starts. So its members are on one worker or GPU, wait for
the same slow things, and no path between two of them leaves it. Nodes that follow from weights and
shapes alone are not members: each region that needs them gets a copy, to compute ahead of time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from zrt.analysis.facts.bodies import unique, uses_gpu
from zrt.analysis.facts.liveness import maybe_dead
from zrt.analysis.facts.weights import find_weights, is_pure
from zrt.analysis.optimize.native_forms import PRODUCT_OPS, REUSES, NativeForms, weight_count
from zrt.analysis.optimize.relax_controls import relax_controls
from zrt.analysis.optimize.scans import make_scans
from zrt.framework.devices import gpu_of, task_of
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
from zrt.kernels.native.evaluation import ALWAYS_RUN_ATTR
from zrt.kernels.native.region import LEFT_OUT_ATTR, REGION_OP, Region
from zrt.kernels.native.rules import SHAPE_OPS

# With fewer weights in its products, a region saves less than it costs to start and to call.
MIN_WEIGHTS = 4096

_AT_HAND = frozenset({"Const", "_Arg", "ReadVariableOp"})


def choose_regions(graph: Graph, min_weights: int | None = MIN_WEIGHTS) -> Graph:
    """Each function must have one caller. A GPU's regions need no weights; None gives only them."""
    bodies: dict[str | None, Body] = {None: graph.main}
    bodies.update(graph.functions.items())
    on_gpu = {name for name, body in bodies.items() if uses_gpu(body)}
    if min_weights and not on_gpu and not any(map(_has_products, bodies.values())):
        return graph

    def is_enough(count: float) -> bool:
        return min_weights is not None and count >= min_weights

    weights = find_weights(graph)
    counts = {name: weight_count(bodies[name].nodes.values(), weights[name]) for name in weights}
    cells = on_gpu.union(name for name, count in counts.items() if is_enough(count * REUSES))
    for name, count in counts.items():
        body = bodies[name]
        loops = [
            n for n in body.nodes.values() if n.op == "While" and n.attrs["body"].name in cells
        ]
        if not (is_enough(count) or loops or name in on_gpu):
            continue
        if not maybe_dead(body):
            body = relax_controls(body, graph.functions)
            if loops:
                body, weights[name] = make_scans(body, name, loops, graph.functions, weights)
        bodies[name] = _Chooser(NativeForms(body, weights[name])).rewritten(is_enough)
    functions = reachable_functions(bodies[None], {name: bodies[name] for name in graph.functions})
    return replace(graph, main=bodies[None], functions=functions)


def _has_products(body: Body) -> bool:
    return not PRODUCT_OPS.isdisjoint([node.op for node in body.nodes.values()])


class _Place(NamedTuple):
    """Only nodes with the same place may share a region."""

    task: str
    gpu: int | None
    waits: int  # a bit for each slow ancestor: blocking, control flow, or on another worker
    stage: int  # how often a path to the node has left a native node for another kind or engine


class _Chooser:
    def __init__(self, forms: NativeForms) -> None:
        self._body, self._weights, self._order = forms.body, forms.weights, forms.order
        self._namer = Namer(forms.body.nodes)
        self._is_known, self._is_always_run = forms.is_known, forms.is_always_run
        self._members, self._copied, self._shapes = forms.members, forms.copied, forms.shapes
        self._reasons = dict(forms.reasons)

    def rewritten(self, is_enough: Callable[[float], bool]) -> Body:
        regions = []
        for members in self._groups():
            on_gpu = gpu_of(members[0].device) is not None
            if on_gpu and SHAPE_OPS.issuperset(node.op for node in members):
                continue
            if on_gpu or is_enough(weight_count(members, self._weights)):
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
            task, gpu, waits, stage = task_of(node.device), gpu_of(node.device), 0, 0
            for name in node.predecessors():
                before = places[name]
                waits |= before.waits
                if before.task != task and nodes[name].op not in _AT_HAND:
                    waits |= bits.setdefault(name, 1 << len(bits))
                is_other = node.name not in native or before.gpu != gpu
                leaves = is_other and name in native and name not in self._weights
                stage = max(stage, before.stage + leaves)
            if OPS[node.op].blocking or any(node.function_names()):
                waits |= bits.setdefault(node.name, 1 << len(bits))
            places[node.name] = _Place(task, gpu, waits, stage)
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
        names = list(map(self._name, regions))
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

    def _name(self, members: list[Node]) -> str:
        """A lone op on a GPU keeps its name in traces."""
        last = members[-1]
        is_lone = len(members) == 1 and gpu_of(last.device) is not None
        return last.name if is_lone else self._namer.fresh(f"{last.name}/region")

    def _explained(self, node: Node, owners: Mapping[str, str]) -> Node:
        reason = self._reasons.get(node.name)
        on_gpu = gpu_of(node.device) is not None and node.op not in (*_AT_HAND, "VarHandleOp")
        is_near = on_gpu or any(source.node in owners for source in node.inputs)
        if not reason and node.op != "NoOp" and is_near:
            if on_gpu and any(node.function_names()):
                reason = "it only directs other ops"
            elif not is_pure(node, self._body):
                reason = "it has state, or is not numeric"
            elif on_gpu:
                reason = "it follows from shapes and weights alone"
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
            attrs = (
                {**node.attrs, ALWAYS_RUN_ATTR: True} if self._is_always_run(node) else node.attrs
            )
            inner.append(node._replace(inputs=sources, controls=(), attrs=attrs))
        body = Body(by_name(topological_order(by_name(inner))), (*args.values(),), (*results,))
        types = tuple(map(self._body.type_of, results))
        attrs = {
            "Tin": tuple(map(self._body.type_of, args)),
            "Tout": types,
            "region": Region(body, len(weights), len(shapes), gpu_of(nodes[0].device)),
        }
        return Node("", REGION_OP, tuple(args), (), attrs, types)
