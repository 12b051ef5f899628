"""A region computes float16 and bfloat16 in float32.

Its body is rewritten to say so. Both an engine and the numpy kernels run that body, so they round
at the same places, and it does not show which of them ran.
"""

from __future__ import annotations

from collections.abc import Collection, Container
from dataclasses import replace

import numpy as np

from zrt.framework.dtypes import FLOAT32
from zrt.framework.graph import Body, Namer, Node, Output, argument
from zrt.kernels.math.precision import HALVES
from zrt.kernels.native.evaluation import ALWAYS_RUN_ATTR
from zrt.kernels.native.rules import SHAPE_OPS, is_made_in_each_run
from zrt.kernels.native.scan import SCAN_OP, Scan
from zrt.kernels.native.terms import computed_as


def widened(
    body: Body, known: Collection[str], *, kept: Container[int] = (), rounds_args: bool = True
) -> Body:
    """The args in `known` are weights or shapes. What follows from those alone keeps its dtype.

    The other args become float32, and so do the results, but for those at the `kept` positions.
    """
    if not any(HALVES.intersection(node.types) for node in body.nodes.values()):
        return body
    rewriter = _Rewriter(body, known, rounds_args)
    for node in body.nodes.values():
        rewriter.add(node)
    results = [r if at in kept else rewriter.wide(r) for at, r in enumerate(body.results)]
    return Body(rewriter.nodes, body.args, tuple(results))


class _Rewriter:
    def __init__(self, body: Body, known: Collection[str], rounds_args: bool) -> None:
        self.nodes: dict[str, Node] = {}
        self._known = set(known)
        self._namer = Namer(body.nodes)
        self._wide: dict[Output, Output] = {}
        # A cast down and straight up again can only be meant to round. One of an input rounds too.
        casts = [node for node in body.nodes.values() if node.op == "Cast"]
        self._rounding = {node.inputs[0].node for node in casts}
        if rounds_args:
            self._rounding.update(node.name for node in casts if node.inputs[0].node in body.args)

    def add(self, node: Node) -> None:
        if node.op == "_Arg":
            if node.name not in self._known:
                node = argument(node.name, computed_as(node.types[0]))
        elif self._is_known(node):
            self._known.add(node.name)
        elif node.op == SCAN_OP:
            node = self._scan(node)
        else:
            node = node._replace(inputs=tuple(map(self.wide, node.inputs)))
            if node.op != "Cast" or node.name not in self._rounding:
                node = _retyped(node)
        self.nodes[node.name] = node

    def wide(self, source: Output) -> Output:
        node = self.nodes[source.node]
        if (dtype := node.types[source.port]) not in HALVES:
            return source
        if source not in self._wide:
            name, attrs = self._namer.fresh(node.name), {"SrcT": dtype, "DstT": FLOAT32}
            self.nodes[name] = Node(name, "Cast", (source,), (), attrs, (FLOAT32,), node.device)
            self._wide[source] = Output(name)
        return self._wide[source]

    def _is_known(self, node: Node) -> bool:
        if node.op == SCAN_OP or is_made_in_each_run(node) or ALWAYS_RUN_ATTR in node.attrs:
            return False
        return node.op in SHAPE_OPS or all(source.node in self._known for source in node.inputs)

    def _scan(self, node: Node) -> Node:
        scan: Scan = node.attrs["scan"]
        given = scan.by_port(node.inputs)
        kept = [port for port in scan.fixed if given[port].node in self._known]
        inputs: list[Output] = []
        for port, sources in enumerate(given):
            sources = sources if port in scan.makers else [sources]
            inputs += sources if port in kept else map(self.wide, sources)
        made = _retyped(node._replace(inputs=tuple(inputs)))
        types = list(made.types)
        for output, port in enumerate(p for p in range(len(given)) if p not in scan.makers):
            if port in kept:
                types[output] = node.types[output]
        attrs = {**made.attrs, "scan": _widened_scan(scan, kept)}
        return made._replace(attrs=attrs, types=tuple(types))


def _widened_scan(scan: Scan, known_ports: Container[int]) -> Scan:
    names = [arg for port, arg in enumerate(scan.body.args) if port in known_ports]
    return replace(
        scan,
        body=widened(scan.body, names, kept=known_ports, rounds_args=False),
        cell=widened(scan.cell, names, rounds_args=False),
        makers={port: _retyped(node) for port, node in scan.makers.items()},
        stacks=[stack._replace(node=_retyped(stack.node)) for stack in scan.stacks],
    )


def _retyped(node: Node) -> Node:
    attrs = {k: computed_as(v) if isinstance(v, np.dtype) else v for k, v in node.attrs.items()}
    return node._replace(attrs=attrs, types=tuple(map(computed_as, node.types)))
