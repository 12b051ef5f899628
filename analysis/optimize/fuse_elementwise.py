"""Fusing elementwise ops whose intermediate values nothing else needs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from zrt.framework.graph import Body, Node, Output, topological_order
from zrt.kernels.math.elementwise import ELEMENTWISE
from zrt.kernels.math.fused import FUSED_OP, Program, Step, is_fusable

# A fused node needs all its inputs at once, where the nodes it replaces freed them one by one.
MAX_INPUTS = 8
# A long chain is cut into pieces, which compile quickly and often share their code.
MAX_STEPS = 256


@dataclass(eq=False)
class _Group:
    members: list[Node] = field(default_factory=list)  # users first
    inputs: set[Output] = field(default_factory=set)  # scalar constants aside


def fuse_elementwise(body: Body) -> Body:
    """Replace each tree of elementwise ops with one node, which has the name of its root."""
    constants = _scalar_constants(body)
    nodes = dict(body.nodes)
    absorbed = set()
    for group in _groups(body, constants):
        if len(group.members) > 1:
            root, *inner = group.members
            for member in inner:
                del nodes[member.name]
            nodes[root.name] = _fuse(body, group.members[::-1], constants)
            absorbed |= {s.node for m in group.members for s in m.inputs if s.node in constants}
    absorbed.difference_update(body.roots(), *(node.predecessors() for node in nodes.values()))
    return replace(body, nodes={name: n for name, n in nodes.items() if name not in absorbed})


def _scalar_constants(body: Body) -> dict[str, Any]:
    return {
        node.name: value[()]
        for node in body.nodes.values()
        if node.op == "Const" and not node.controls
        if isinstance(value := node.attrs.get("value"), np.ndarray) and not value.ndim
    }


def _groups(body: Body, constants: dict[str, Any]) -> list[_Group]:
    """Walk from users to sources. A node joins a group that holds every one of its users."""
    groups = []
    sole_user: dict[str, _Group | None] = dict.fromkeys(body.roots())
    fusable = {name for name, node in body.nodes.items() if _can_fuse(body, node)}
    for node in body.nodes.values():
        if node.name not in fusable:
            sole_user.update(dict.fromkeys(node.predecessors()))
    for node in reversed(topological_order(body.nodes)):
        if node.name not in fusable:
            continue
        inputs = {source for source in node.inputs if source.node not in constants}
        group = sole_user.get(node.name)
        if group is None or not _has_room(group, node, inputs):
            group = _Group()
            groups.append(group)
        group.members.append(node)
        group.inputs |= inputs
        group.inputs.discard(Output(node.name))
        for source in inputs:
            if sole_user.setdefault(source.node, group) is not group:
                sole_user[source.node] = None
    return groups


def _can_fuse(body: Body, node: Node) -> bool:
    return (
        node.op in ELEMENTWISE
        and not node.controls
        and is_fusable(node, body.type_of(node.inputs[-1]))
    )


def _has_room(group: _Group, node: Node, inputs: set[Output]) -> bool:
    return (
        node.device == group.members[0].device
        and len(group.members) < MAX_STEPS
        and len(group.inputs | inputs) - 1 <= MAX_INPUTS
    )


def _fuse(body: Body, members: list[Node], constants: dict[str, Any]) -> Node:
    results = dict.fromkeys(Output(member.name) for member in members)
    outside = dict.fromkeys(s for member in members for s in member.inputs if s not in results)
    inputs = [source for source in outside if source.node not in constants]
    scalars = [source for source in outside if source.node in constants]
    position = {source: index for index, source in enumerate([*inputs, *scalars, *results])}
    steps = [
        Step(member, tuple(position[s] for s in member.inputs), body.type_of(member.inputs[-1]))
        for member in members
    ]
    program = Program(len(inputs), tuple(constants[s.node] for s in scalars), tuple(steps))
    root = members[-1]
    attrs = {"Tin": tuple(map(body.type_of, inputs)), "T": root.types[0], "program": program}
    return root._replace(op=FUSED_OP, inputs=tuple(inputs), attrs=attrs)
