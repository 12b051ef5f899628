"""Which nodes of a body can be in a native region, and why the others cannot."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from zrt.analysis.facts.bodies import uses_gpu
from zrt.analysis.facts.liveness import maybe_dead
from zrt.analysis.facts.weights import Weight, is_pure
from zrt.framework import dtypes
from zrt.framework.devices import gpu_of, task_of
from zrt.framework.graph import Body, Node, topological_order
from zrt.kernels import OPS
from zrt.kernels.native.forms.reductions import BATCH_NORMS
from zrt.kernels.native.rules import ANY_TYPE, FLOATS, RULES, SHAPE_OPS, is_made_in_each_run
from zrt.kernels.native.scan import SCAN_OP
from zrt.kernels.native.tolerance import tolerant_nodes

PRODUCT_OPS = frozenset(op for op in (*RULES, SCAN_OP) if op in OPS and OPS[op].heavy)
REUSES = 64  # a guess at how often a convolution or a scan applies each weight


def weight_count(nodes: Iterable[Node], weights: Mapping[str, Weight]) -> float:
    """How many weights the products among `nodes` apply."""
    count = 0.0
    for node in nodes:
        if node.op == SCAN_OP:
            count += node.attrs["scan"].weight_count * REUSES
        elif node.op in PRODUCT_OPS:
            found = (weights.get(source.node) for source in node.inputs[-2:])
            own = sum(w.elements for w in found if w and w.task in (None, task_of(node.device)))
            count += own * (REUSES if "Conv" in node.op else 1)
    return count


def _on_gpu(node: Node) -> bool:
    return gpu_of(node.device) is not None


def _gpu_work(body: Body, order: Sequence[Node], weights: Container[str]) -> set[str]:
    """What follows from weights alone, and yet is the work that a GPU was asked to do.

    That is a product, or arithmetic that prepares no operand for an op on data.
    """
    prepared: set[str] = set()
    work: set[str] = set()
    for node in reversed(order):
        is_ahead = node.name in weights and node.op in RULES and node.types[0] in FLOATS
        if is_ahead and _on_gpu(node) and (node.op in PRODUCT_OPS or node.name not in prepared):
            work.add(node.name)
        elif _on_gpu(node) and (
            node.op == SCAN_OP or any(node.function_names()) or is_pure(node, body)
        ):
            prepared.update(source.node for source in node.inputs)
    for node in order:
        if node.name in weights and any(source.node in work for source in node.inputs):
            work.add(node.name)
    return work


class NativeForms:
    """`members` would run natively. `copied` nodes follow from weights and shapes alone."""

    def __init__(self, body: Body, weights: Mapping[str, Weight]) -> None:
        self.body = body
        self.order = topological_order(body.nodes)
        self._gpu_work = _gpu_work(body, self.order, weights) if uses_gpu(body) else set()
        self.weights = {name: w for name, w in weights.items() if name not in self._gpu_work}
        dead = maybe_dead(body)
        self._users: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)  # ops and ports
        for node in self.order:
            for source in node.inputs:
                self._users[source.node].append((node.op, source.port))
        for result in body.results:
            self._users[result.node].append(("", result.port))
        self.copied: set[str] = set()
        self.shapes: set[str] = set()  # Shape ops, and what follows from them
        self.members: set[str] = set()
        self.reasons: dict[str, str] = {}
        for node in self.order:
            if node.name in dead:
                self.reasons[node.name] = "it is behind a Switch"
            else:
                self._classify(node)

    def is_known(self, name: str, user: Node) -> bool:
        """Whether a region with `user` in it would have this node's value ahead of time."""
        task = task_of(user.device)
        if weight := self.weights.get(name):
            return weight.task in (None, task)
        return name in self.shapes and task_of(self.body.nodes[name].device) == task

    @functools.cached_property
    def _tolerant(self) -> set[str]:
        return tolerant_nodes(self.body)

    def is_always_run(self, node: Node) -> bool:
        """Whether this member would otherwise be computed ahead of time, from weights."""
        is_work = node.name in self._gpu_work and node.op not in SHAPE_OPS
        return is_work and all(self.is_known(source.node, node) for source in node.inputs)

    def _classify(self, node: Node) -> None:
        name = node.name
        if node.op == SCAN_OP:
            self.members.add(name)
            return
        if not is_pure(node, self.body):
            if node.op in SHAPE_OPS:
                self.shapes.add(name)
            return
        known = [self.is_known(source.node, node) for source in node.inputs]
        if name in self.weights:
            if not node.controls:
                self.copied.add(name)
        elif all(known) and not (
            node.controls or is_made_in_each_run(node) or name in self._gpu_work
        ):
            self.copied.add(name)
            self.shapes.add(name)
        elif node.op in SHAPE_OPS:
            self.shapes.add(name)
            if ANY_TYPE.issuperset(map(self.body.type_of, node.inputs)):
                self.members.add(name)
        elif reason := self._refusal(node, known):
            self.reasons[name] = reason
        else:
            self.members.add(name)

    def _refusal(self, node: Node, known: list[bool]) -> str | None:
        users = self._users[node.name]
        is_rough = node.op == "Erfc" and node.name in self._tolerant
        rule = RULES.get("_RoughErfc" if is_rough else node.op)
        if rule is None:
            return "it has no native form"
        static = {position % len(known) for position in rule.static}
        for position, dtype in enumerate(map(self.body.type_of, node.inputs)):
            if position not in static and dtype not in rule.types:
                return f"it has no native form for {dtypes.name_of(dtype)}"
        if not all(known[position] for position in static):
            return "its axes or sizes depend on data"
        if node.op in BATCH_NORMS and any(port for _, port in users):
            return "its statistics are used"
        if node.op == "GatherV2" and node.inputs[0].node in self.weights and not _on_gpu(node):
            return "it would need a copy of its table"
        return rule.refusal(node) if rule.refusal else None
