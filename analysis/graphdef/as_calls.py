"""Ops that are imported as plain calls, so that no later pass need know them."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any

import numpy as np

from zrt.framework.dtypes import INT32, DType, is_dtype
from zrt.framework.graph import Attrs, Body, FunctionRef, Node, Output, argument
from zrt.kernels import OPS

CALL_OP = "StatefulPartitionedCall"


def call_attrs(op: str, attrs: Attrs, functions: MutableMapping[str, Body]) -> Attrs | None:
    """The attrs of the call that does the op's work, if it is such an op and is well formed.

    The functions that the call needs are added to `functions`.
    """
    if op == "BatchFunction" and _are_types(attrs, "Tin", "Tcaptured"):
        # Batching the steps in flight would change no result.
        return {**attrs, "Tin": attrs["Tin"] + attrs["Tcaptured"]}
    if op == "For" and _are_types(attrs, "T") and isinstance(attrs.get("body"), FunctionRef):
        loop = _counting_loop(attrs["body"], attrs["T"], functions)
        kept = {key: value for key, value in attrs.items() if key != "body"}
        return {**kept, "f": loop, "Tin": (INT32,) * 3 + attrs["T"], "Tout": attrs["T"]}
    return None


def _are_types(attrs: Attrs, *keys: str) -> bool:
    return all(type(attrs.get(key)) is tuple and all(map(is_dtype, attrs[key])) for key in keys)


class _Function:
    """Takes an index, a limit, a step, and the loop's variables."""

    def __init__(self, types: tuple[DType, ...]) -> None:
        names = ["index", "limit", "delta", *(f"variable_{i}" for i in range(len(types)))]
        self.nodes = {n: argument(n, t) for n, t in zip(names, (INT32,) * 3 + types, strict=True)}
        self.args = tuple(map(Output, names))

    def add(self, op: str, *inputs: Output, after: tuple[str, ...] = (), **attrs: Any) -> Output:
        name = f"{op}_{len(self.nodes)}"
        full = OPS[op].complete(attrs, [self.nodes[s.node].types[s.port] for s in inputs])
        self.nodes[name] = Node(name, op, inputs, after, full, OPS[op].output_types(full))
        return Output(name)

    def has_further(self) -> Output:
        index, limit, delta = self.args[:3]
        zero = self.add("ZerosLike", delta)
        rises = self.add(
            "LogicalAnd", self.add("Less", zero, delta), self.add("Less", index, limit)
        )
        falls = self.add(
            "LogicalAnd", self.add("Less", delta, zero), self.add("Less", limit, index)
        )
        return self.add("LogicalOr", rises, falls)

    def ports(self, node: Output) -> list[Output]:
        return [Output(node.node, port) for port in range(len(self.nodes[node.node].types))]

    def returning(self, *results: Output) -> Body:
        return Body(self.nodes, tuple(arg.node for arg in self.args), results)


def _counting_loop(
    body: FunctionRef, types: tuple[DType, ...], functions: MutableMapping[str, Body]
) -> FunctionRef:
    names = [f"{body.name}_zrt_for{part}" for part in ("", "_cond", "_body")]
    outer, cond, step = (_Function(types) for _ in names)
    index, limit, delta, *variables = outer.args
    functions[names[1]] = cond.returning(cond.has_further())

    updated = step.add(CALL_OP, index, *variables, f=body, Tout=types)
    advanced = step.add("AddV2", index, delta)
    functions[names[2]] = step.returning(advanced, limit, delta, *step.ports(updated))

    ends = outer.add("LogicalOr", outer.has_further(), outer.add("Equal", index, limit))
    text = np.array(b"A For's delta must lead from its start to its limit:", object)
    message = outer.add("Const", value=text, dtype=text.dtype)
    check = outer.add("Assert", ends, message, index, limit, delta)
    refs = {"cond": FunctionRef(names[1]), "body": FunctionRef(names[2])}
    loop = outer.add("While", *outer.args, after=(check.node,), **refs)
    functions[names[0]] = outer.returning(*outer.ports(loop)[3:])
    return FunctionRef(names[0])
