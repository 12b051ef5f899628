"""Checks on the way that a graph's functions call each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from zrt.analysis.facts.bodies import MAX_NESTING
from zrt.analysis.graphdef.importing import MAX_NODES
from zrt.framework import dtypes
from zrt.framework.dtypes import DType
from zrt.framework.errors import (
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    UnimplementedError,
)
from zrt.framework.graph import Body, FunctionRef, Node, Output

CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_FUNCTION_ATTRS = {
    **dict.fromkeys(CALL_OPS, ("f",)),
    **dict.fromkeys(["If", "StatelessIf"], ("then_branch", "else_branch")),
    **dict.fromkeys(["Case", "StatelessCase"], ("branches",)),
    **dict.fromkeys(["While", "StatelessWhile"], ("cond", "body")),
}
CALLER_OPS = frozenset(_FUNCTION_ATTRS)


class _Extent(NamedTuple):
    """Of a body with a copy of each function wherever it is used."""

    nodes: int
    depth: int


def function_attrs(node: Node) -> tuple[str, ...]:
    """The attrs that name the functions which the node runs."""
    return _FUNCTION_ATTRS.get(node.op, ())


def checked_functions(main: Body, functions: Mapping[str, Body]) -> list[str]:
    """The functions that `main` needs, each after those that it uses."""
    extents: dict[str, _Extent] = {}

    def measure(body: Body, callers: tuple[str, ...]) -> _Extent:
        size, depth = len(body.nodes), 0
        for node in body.nodes.values():
            for name in _checked_callees(node, body, functions):
                if name in callers:
                    raise UnimplementedError(
                        f"Node {node.describe()} calls function '{name}' from within itself. "
                        "Recursion is not supported: use a loop.",
                        node.name,
                    )
                if name not in extents and len(callers) < MAX_NESTING:
                    extents[name] = measure(functions[name], (*callers, name))
                if name not in extents or len(callers) + extents[name].depth >= MAX_NESTING:
                    raise UnimplementedError(
                        f"Node {node.describe()} nests calls, conds and loops more than "
                        f"{MAX_NESTING} deep.",
                        node.name,
                    )
                size, depth = size + extents[name].nodes, max(depth, extents[name].depth + 1)
                if size > MAX_NODES:
                    raise ResourceExhaustedError(
                        f"Inlining node {node.describe()} would give more than {MAX_NODES:,} "
                        "nodes. Use a loop in place of repeated calls.",
                        node.name,
                    )
        return _Extent(size, depth)

    measure(main, ())
    return list(extents)


def _checked_callees(node: Node, body: Body, functions: Mapping[str, Body]) -> list[str]:
    if node.op not in _FUNCTION_ATTRS:
        return []
    given = [body.type_of(source) for source in node.inputs[node.op.endswith(("If", "Case")) :]]
    names = []
    for attr in function_attrs(node):
        for name in _named_functions(node, attr):
            if name not in functions:
                raise NotFoundError(
                    f"Node {node.describe()} uses function '{name}', which is not defined.",
                    node.name,
                )
            function = functions[name]
            takes = [function.type_of(Output(arg)) for arg in function.args]
            gives = [_result_type(function, result) for result in function.results]
            _check_types(node, f"'{name}' takes", takes, given)
            _check_types(
                node, f"'{name}' gives", gives, [dtypes.INVALID] if attr == "cond" else node.types
            )
            names.append(name)
    return names


def _result_type(function: Body, result: Output) -> DType:
    types = function.nodes[result.node].types
    return types[result.port] if result.port < len(types) else dtypes.INVALID


def _named_functions(node: Node, attr: str) -> list[str]:
    value = node.attrs.get(attr)
    is_list = isinstance(value, tuple)
    refs = value if isinstance(value, tuple) else (value,)
    names = [ref.name for ref in refs if isinstance(ref, FunctionRef)]
    if not names or is_list != (attr == "branches"):
        raise InvalidArgumentError(
            f"Attr '{attr}' of node {node.describe()} must name a function.", node.name
        )
    return names


def _check_types(node: Node, what: str, actual: Sequence[DType], wanted: Sequence[DType]) -> None:
    """`dtypes.INVALID` matches any type."""
    if len(actual) == len(wanted) and all(
        a == b or dtypes.INVALID in (a, b) for a, b in zip(actual, wanted, strict=True)
    ):
        return
    has, needs = (
        ", ".join("any" if dtype == dtypes.INVALID else dtypes.name_of(dtype) for dtype in types)
        for types in (actual, wanted)
    )
    raise InvalidArgumentError(
        f"Function {what} ({has}), but node {node.describe()} needs ({needs}).", node.name
    )
