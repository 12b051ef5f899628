"""Which tensors are weights: the same in every step, unless another plan changes a variable."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from zrt.analysis.facts.resource_safety import Access, access_of
from zrt.framework.devices import task_of
from zrt.framework.graph import Body, Graph, Node, Output, topological_order
from zrt.kernels import OPS
from zrt.kernels.math.precision import BOOLS, REALS
from zrt.kernels.state.resources import lasting_key

_PLAIN_TYPES = REALS | BOOLS
_VARIABLE_OPS = frozenset({"VarHandleOp", "Variable", "VariableV2"})


class Weight(NamedTuple):
    elements: float  # of the largest constant or variable that it is made from
    task: str | None  # the worker that has it; None if any has


class _Variable(NamedTuple):
    key: Hashable
    weight: Weight


def is_pure(node: Node, body: Body) -> bool:
    """Whether the node only computes numbers from numbers."""
    op = OPS[node.op]
    if op.kernel is None or op.stateful or "context" in op.keywords or not node.types:
        return False
    return _PLAIN_TYPES.issuperset([*node.types, *map(body.type_of, node.inputs)])


def find_weights(graph: Graph) -> dict[str | None, dict[str, Weight]]:
    """The nodes that give weights, by function; None is the main body.

    They are constants, reads of variables that the plan does not write, what is computed from
    those alone, and the arguments through which a cond or loop gets them.
    """
    written: set[Hashable] = set()
    for _, body, known in _walk(graph, None, {}, set()):
        for node in body.nodes.values():
            if access_of(node) not in (None, Access.READ) and not any(node.function_names()):
                handles = (known.get(source.node) for source in node.inputs)
                written.update(h.key for h in handles if isinstance(h, _Variable))
    return {
        function: {name: item for name, item in known.items() if isinstance(item, Weight)}
        for function, _, known in _walk(graph, None, {}, written)
    }


def _walk(
    graph: Graph,
    function: str | None,
    given: Mapping[str, Weight | _Variable],
    written: set[Hashable],
) -> Iterator[tuple[str | None, Body, dict[str, Weight | _Variable]]]:
    body = graph.main if function is None else graph.functions[function]
    known = dict(given)
    for node in topological_order(body.nodes):
        sources = [known.get(source.node) for source in node.inputs]
        if node.op in ("If", "Case", "While"):
            passed = sources[1:] if node.op != "While" else _invariant(graph, node, sources)
            for name in node.function_names():
                args = zip(graph.functions[name].args, passed, strict=True)
                yield from _walk(graph, name, {arg: x for arg, x in args if x}, written)
        elif all(sources) and (item := _made(node, body, sources, written)):
            known[node.name] = item
    yield function, body, known


def _made(
    node: Node, body: Body, sources: list[Weight | _Variable | None], written: set[Hashable]
) -> Weight | _Variable | None:
    task = task_of(node.device)
    if node.op == "Const":
        return Weight(node.attrs["value"].size, None) if node.types[0] in _PLAIN_TYPES else None
    if node.op in _VARIABLE_OPS:
        shape = node.attrs["shape"]
        elements = math.prod(shape.dims) if shape.is_known else math.inf
        return _Variable(lasting_key(node), Weight(elements, task))
    if sources and isinstance(variable := sources[0], _Variable):
        if node.op == "ReadVariableOp" and node.types[0] in _PLAIN_TYPES:
            return None if variable.key in written else variable.weight
        return variable if node.op == "Identity" else None
    local = [x.elements for x in sources if isinstance(x, Weight) and x.task in (None, task)]
    if local and len(local) == len(sources) and is_pure(node, body):
        return Weight(max(local), task)
    return None


def _invariant(
    graph: Graph, loop: Node, sources: list[Weight | _Variable | None]
) -> list[Weight | _Variable | None]:
    """`sources`, without those that the loop's body replaces."""
    body = graph.functions[loop.attrs["body"].name]
    kept = []
    for source, arg, result in zip(sources, body.args, body.results, strict=True):
        while body.nodes[result.node].op == "Identity":
            (result,) = body.nodes[result.node].inputs
        kept.append(source if result == Output(arg) else None)
    return kept
