"""Recognizing loops over scalars, which can be written as plain Python with no kernel calls."""

from __future__ import annotations

from typing import NamedTuple

from zrt.framework.graph import Body, Node, Output, used_names
from zrt.kernels.math.elementwise import ELEMENTWISE
from zrt.kernels.math.fused import FUSABLE_TYPES, FUSED_OP, Program, Step, is_fusable

CONTROL_FLOW_OPS = frozenset({"Case", "If", "While"})


class Counter(NamedTuple):
    """A loop that runs `while i < limit`, and adds one to the integer `i`."""

    position: int  # among the loop's variables
    limit: Output  # in the cond: a constant, or a variable that never changes
    increment: str | None  # the node that adds one, if the body has no other use for `i` or it


def program_of(node: Node, body: Body) -> Program | None:
    """The steps of an elementwise node, fused or not."""
    if node.op == FUSED_OP:
        program: Program = node.attrs["program"]
        return program
    if node.op in ELEMENTWISE and is_fusable(node, dtype := body.type_of(node.inputs[-1])):
        count = len(node.inputs)
        return Program(count, (), (Step(node, tuple(range(count)), dtype),))
    return None


def operand_positions(cond: Body, body: Body) -> list[int]:
    """The numeric variables of a loop that elementwise ops, or inner control flow, read."""
    found = set()
    for function in (cond, body):
        read = {
            source.node
            for node in function.nodes.values()
            if node.op in CONTROL_FLOW_OPS or program_of(node, function)
            for source in node.inputs
            if function.type_of(source) in FUSABLE_TYPES
        }
        found |= {position for position, arg in enumerate(function.args) if arg in read}
    return sorted(found)


def find_counter(cond: Body, body: Body) -> Counter | None:
    test = cond.nodes[cond.results[0].node]
    others = [node for node in cond.nodes.values() if node.op not in ("_Arg", "Const")]
    if others != [test] or test.op not in ("Less", "Greater") or test.controls:
        return None
    index, limit = test.inputs if test.op == "Less" else test.inputs[::-1]
    if index.node not in cond.args or cond.type_of(index).kind not in "iu":
        return None
    if limit.node in cond.args:
        at = cond.args.index(limit.node)
        if body.results[at] != Output(body.args[at]):
            return None
    elif not _is_scalar_constant(cond.nodes[limit.node]):
        return None
    position = cond.args.index(index.node)
    variable, update = body.args[position], body.nodes[body.results[position].node]
    if not _adds_one(update, variable, body):
        return None
    used = used_names(node for node in body.nodes.values() if node is not update)
    used.update(result.node for at, result in enumerate(body.results) if at != position)
    return Counter(
        position, limit, update.name if used.isdisjoint((variable, update.name)) else None
    )


def _is_scalar_constant(node: Node) -> bool:
    return node.op == "Const" and not node.controls and not node.attrs["value"].ndim


def _adds_one(node: Node, variable: str, body: Body) -> bool:
    addends = [body.nodes[source.node] for source in node.inputs if source.node != variable]
    if node.op not in ("Add", "AddV2") or node.controls or len(addends) != 1:
        return False
    return _is_scalar_constant(addends[0]) and bool(addends[0].attrs["value"] == 1)
