"""Tensors that share the buffer of a ref variable, and so see its later updates.

In TensorFlow an Identity of a ref copies nothing, and updates write in place. `v/read`, which every
use of a variable goes through, therefore has the value that the variable has when its consumer
runs. So has each Identity, Switch and constant Enter after it, and a fetch of any of them.

Such a consumer is given the ref itself, but only where an update may come between the Identity and
the consumer. Elsewhere one read serves them all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from zrt.analysis.facts.bodies import unique
from zrt.analysis.facts.colocation import REF_OPS, group_by_resource, handle_inputs, handle_outputs
from zrt.analysis.facts.liveness import SWITCH_OPS
from zrt.analysis.facts.resource_safety import REF_FORWARDING_OPS
from zrt.framework.graph import Body, Namer, Node, Output, topological_order

_NOT_UPDATING_OPS = REF_FORWARDING_OPS | {"IsVariableInitialized", "RefSelect"}


def _updates(op: str) -> bool:
    return op in REF_OPS and op not in _NOT_UPDATING_OPS


def follow_aliases(body: Body) -> tuple[Body, dict[Output, Output]]:
    """The new body, and the aliases whose refs may be given a buffer of another size, by ref.

    The aliases that nothing uses any longer are still in it.
    """
    if not any(node.inputs and _updates(node.op) for node in body.nodes.values()):
        return body, {}
    aliases = _Aliases(body)
    for node in aliases.order:
        aliases.rewire(node)
    results = tuple(map(aliases.fetched, body.results))
    return replace(body, nodes=aliases.nodes, results=results), aliases.resizable


def _forwards(node: Node) -> bool:
    if node.op == "Enter":
        return bool(node.attrs.get("is_constant"))
    return node.op in ("Identity", "Switch")


class _Aliases:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._namer = Namer(body.nodes)
        self.order = topological_order(body.nodes)
        self.nodes = dict(body.nodes)
        self.resizable: dict[Output, Output] = {}
        self._variable_of = group_by_resource(self.order, body, {}).find
        self._refs: set[Output] = set()
        self._roots: dict[str, Node] = {}  # for each alias, the first in its chain
        self._forwarders: dict[
            str, str
        ] = {}  # for each alias, the node that forwards the ref instead
        self._end = ""
        # Sets of updates, with a bit for each.
        self._updates: dict[Hashable, int] = defaultdict(int)
        self._upstream: dict[str, int] = {}
        self._looping = self._resizing = 0
        self._find_updates()

    def _find_updates(self) -> None:
        bit, entered, temporary = 1, set(), []
        for node in self.order:
            upstream = 0
            for name in node.predecessors():
                upstream |= self._upstream.get(name, 0)
            if node.op in REF_OPS:
                taken, given = handle_inputs(node, self._body), handle_outputs(node)
                self._refs.update(given)
                is_in_loop = node.op == "RefEnter" or any(s.node in entered for s in taken)
                if is_in_loop:
                    entered.add(node.name)
                if node.op == "TemporaryVariable":  # which cannot be read once it is destroyed
                    temporary += given
                elif taken and _updates(node.op):
                    self._updates[self._variable_of(taken[0])] |= bit
                    self._looping |= bit * is_in_loop
                    self._resizing |= bit * (not node.attrs.get("validate_shape", True))
                    upstream |= bit
                    bit <<= 1
            self._upstream[node.name] = upstream
        for ref in temporary:
            self._updates[self._variable_of(ref)] = 0

    def _later_updates(self, ref: Output, reader: str) -> int:
        updates = self._updates[self._variable_of(ref)]
        return updates & ~self._upstream[reader]

    def _is_stale(self, source: Output, consumer: Node) -> bool:
        root = self._roots.get(source.node)
        later = self._later_updates(root.inputs[0], root.name) if root else 0
        return bool(later & (self._upstream[consumer.name] | self._looping))

    def rewire(self, node: Node) -> None:
        is_alias = False
        if _forwards(node):
            source = node.inputs[0]
            if root := node if source in self._refs else self._roots.get(source.node):
                self._roots[node.name], is_alias = root, True
        inputs = tuple(
            self._ref_for(source) if port >= is_alias and self._is_stale(source, node) else source
            for port, source in enumerate(node.inputs)
        )
        if inputs != node.inputs:
            self.nodes[node.name] = node._replace(inputs=inputs)

    def _ref_for(self, alias: Output) -> Output:
        """The ref, forwarded by the same way as the alias. The nodes go beside the variable."""
        ref = self._roots[alias.node].inputs[0]
        chain, source = [], alias
        while source != ref and source.node not in self._forwarders:
            chain.append(self.nodes[source.node])
            source = chain[-1].inputs[0]
        for node in reversed(chain):
            name = self._forwarders[node.name] = self._namer.fresh(f"{node.name}/ref")
            first, *rest = node.inputs
            inputs = Output(self._forwarders.get(first.node, first.node), first.port), *rest
            device = self.nodes[ref.node].device
            self.nodes[name] = node._replace(
                name=name, op=f"Ref{node.op}", inputs=inputs, device=device
            )
        forwarded = Output(self._forwarders[alias.node], alias.port)
        if self._updates[self._variable_of(ref)] & self._resizing:
            self.resizable[forwarded] = alias
        return forwarded

    def fetched(self, result: Output) -> Output:
        """A fetch sees all of the step's updates."""
        root = self._roots.get(result.node)
        if root is None and result not in self._refs:
            return result
        if not (
            self._later_updates(root.inputs[0], root.name)
            if root
            else self._later_updates(result, result.node)
        ):
            return result
        ref = self._ref_for(result) if root else result
        producer, dtype = self.nodes[ref.node], self._body.type_of(result)
        name = self._namer.fresh(f"{result.node}/final")
        self.nodes[name] = producer._replace(
            name=name,
            op="RefIdentity",
            inputs=(ref,),
            controls=(self._end_of_step(producer.device),),
            attrs={"T": dtype},
            types=(dtype,),
        )
        if ref in self.resizable:
            self.resizable[Output(name)] = result
        return Output(name)

    def _end_of_step(self, device: str) -> str:
        if not self._end:
            body = self._body
            may_be_dead = any(node.op.removeprefix("Ref") in SWITCH_OPS for node in self.order)
            op = "ControlTrigger" if may_be_dead else "NoOp"
            roots = unique([*(result.node for result in body.results), *body.targets])
            self._end = self._namer.fresh("end_of_step")
            self.nodes[self._end] = Node(self._end, op, controls=roots, device=device)
        return self._end
