"""Conds that read a ref variable only if it is initialised, as `Variable.initialized_value` builds.

Such an If takes the variable as an input, and so would read it even when it has no value. It is
given the handle instead, and its branches read that if they need it.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from zrt.analysis.facts.bodies import Library, pruned_function
from zrt.framework import dtypes
from zrt.framework.graph import Body, Namer, Node, Output, type_attrs


def guarded_ref(node: Node, body: Body) -> Output | None:
    """The input of an If whose being initialised is its predicate."""
    if node.op not in ("If", "StatelessIf"):
        return None
    predicate = body.nodes[node.inputs[0].node]
    is_guard = predicate.op == "IsVariableInitialized" and predicate.inputs[0] in node.inputs
    return predicate.inputs[0] if is_guard else None


def reading_in_branches(node: Node, ref: Output, library: Library) -> Node:
    places = {place for place, source in enumerate(node.inputs[1:]) if source == ref}
    attrs = dict(node.attrs)
    attrs["Tin"] = tuple(dtypes.RESOURCE if i in places else t for i, t in enumerate(attrs["Tin"]))
    for key in ("then_branch", "else_branch"):
        name = attrs[key].name
        attrs[key] = library.add(name, _taking_handles(library.functions[name], places))
    return node._replace(op="If", attrs=attrs)


def _taking_handles(branch: Body, places: Container[int]) -> Body:
    """A read takes the name of each such argument, and is pruned if nothing uses it."""
    nodes, args, namer = dict(branch.nodes), list(branch.args), Namer(branch.nodes)
    for place, name in enumerate(branch.args):
        if place in places:
            value, handle = nodes[name], namer.fresh(f"{name}/handle")
            args[place] = handle
            nodes[handle] = value._replace(
                name=handle, attrs=type_attrs(dtypes.RESOURCE), types=(dtypes.RESOURCE,)
            )
            nodes[name] = value._replace(
                op="ReadVariableOp", inputs=(Output(handle),), attrs={"dtype": value.types[0]}
            )
    return pruned_function(replace(branch, nodes=nodes, args=tuple(args)))
