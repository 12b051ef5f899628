"""Fusing elementwise ops whose intermediate values nothing else needs."""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping

import numpy as np
from msgspec import Struct

from zrt.analysis.facts.bodies import ops_of
from zrt.framework.dtypes import Array, DType
from zrt.framework.graph import Body, Node, Output, topological_order, used_names
from zrt.kernels.math.elementwise import ELEMENTWISE
from zrt.kernels.math.fused import FUSED_OP, Program, Step, is_fusable
from zrt.kernels.native.region import LEFT_OUT_ATTR

# A fused node needs all its inputs at once, where the nodes it replaces freed them one by one.
MAX_INPUTS = 8
# A long chain is cut into pieces, which compile quickly and often share their code.
MAX_STEPS = 256


class _Group(Struct, eq=False):
    members: list[Node]  # users first
    inputs: set[Output]  # what they read, scalar constants aside


def fuse_elementwise(body: Body) -> Body:
    """Replace each tree of elementwise ops with one node, which has the name of its root."""
    fusable = _fusable(body)
    if len(fusable) < 2:
        return body
    constants = _scalar_constants(body)
    nodes = dict(body.nodes)
    absorbed: set[str] = set()
    for group in _groups(body, fusable, constants):
        if len(group.members) > 1:
            root, *inner = group.members
            for member in inner:
                del nodes[member.name]
            nodes[root.name] = _fuse(body, group.members[::-1], fusable, constants, absorbed)
    if absorbed:
        for name in absorbed.difference(body.roots(), used_names(nodes.values())):
            del nodes[name]
    return Body(nodes, body.args, body.results, body.targets)


def _fusable(body: Body) -> dict[str, DType]:
    """The nodes that can be fused, each with the type of its last input."""
    found = {}
    verdicts: dict[tuple[str, int, DType], bool] = {}
    ops = {op for op in ops_of(body) if op in ELEMENTWISE}
    for node in body.nodes.values():
        if node.op in ops and not node.controls:
            dtype = body.type_of(node.inputs[-1])
            key = node.op, id(node.attrs), dtype
            if verdicts.get(key) or verdicts.setdefault(key, is_fusable(node, dtype)):
                found[node.name] = dtype
    return found


def _scalar_constants(body: Body) -> dict[str, Array]:
    return {
        node.name: value
        for node in body.nodes.values()
        if node.op == "Const" and not node.controls
        if isinstance(value := node.attrs.get("value"), np.ndarray) and not value.ndim
    }


def _groups(body: Body, fusable: Container[str], constants: Container[str]) -> list[_Group]:
    """Walk from users to sources. A node joins a group that holds every one of its users."""
    groups = []
    others = used_names([node for node in body.nodes.values() if node.name not in fusable])
    sole_user: dict[str, _Group | None] = dict.fromkeys([*body.roots(), *others])
    for node in reversed(topological_order(body.nodes)):
        if node.name not in fusable:
            continue
        inputs = set()
        for source in node.inputs:
            if source.node not in constants:
                inputs.add(source)
        group = sole_user.get(node.name)
        if (
            group is not None
            and node.device == group.members[0].device
            and len(group.members) < MAX_STEPS
            and len(group.inputs | inputs) - 1 <= MAX_INPUTS
        ):
            group.members.append(node)
            group.inputs |= inputs
            group.inputs.discard(Output(node.name))
        else:
            group = _Group([node], inputs)
            groups.append(group)
        for source in inputs:
            if sole_user.setdefault(source.node, group) is not group:
                sole_user[source.node] = None
    return groups


def _fuse(
    body: Body,
    members: list[Node],
    last_input_types: Mapping[str, DType],
    constants: Mapping[str, Array],
    absorbed: set[str],
) -> Node:
    """Adds the constants that the fused node holds to `absorbed`."""
    results = [Output(member.name) for member in members]
    names = {member.name for member in members}
    outside = dict.fromkeys([s for member in members for s in member.inputs if s.node not in names])
    inputs = [source for source in outside if source.node not in constants]
    scalars = [source for source in outside if source.node in constants]
    absorbed.update(source.node for source in scalars)
    position = dict(zip([*inputs, *scalars, *results], itertools.count())).__getitem__
    steps = [Step(m, tuple(map(position, m.inputs)), last_input_types[m.name]) for m in members]
    program = Program(len(inputs), tuple(constants[s.node][()] for s in scalars), tuple(steps))
    root = members[-1]
    attrs = {"Tin": tuple(map(body.type_of, inputs)), "T": root.types[0], "program": program}
    if LEFT_OUT_ATTR in root.attrs:
        attrs[LEFT_OUT_ATTR] = root.attrs[LEFT_OUT_ATTR]
    return root._replace(op=FUSED_OP, inputs=tuple(inputs), attrs=attrs)
