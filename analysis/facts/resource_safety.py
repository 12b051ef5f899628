"""Which resource operations may share a segment.

A segment reads its variables once, on entry. A path from one operation to another is therefore
safe inside a segment only if the first just reads or the second just overwrites. Which variable
either one touches does not count, since two handles may name the same one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from enum import Enum

from zrt.framework import dtypes
from zrt.framework.graph import Graph, Node, topological_order
from zrt.kernels import OPS


class Access(Enum):
    READ = "read"
    WRITE = "write"
    MODIFY = "modify"


_READS = frozenset(
    {
        "CollectiveReduceV2",
        "IsVariableInitialized",
        "ReadVariableOp",
        "ReadVariableXlaSplitND",
        "ResourceGather",
        "ResourceGatherNd",
        "StackCloseV2",
        "TensorArrayCloseV3",
        "TensorArrayConcatV3",
        "TensorArrayGatherV3",
        "TensorArrayGradV3",
        "TensorArrayReadV3",
        "TensorArraySizeV3",
        "VarIsInitializedOp",
        "VariableShape",
    }
)
_WRITES = frozenset(
    {
        "Assign",
        "AssignVariableOp",
        "AssignVariableXlaConcatND",
        "StackV2",
        "TensorArrayScatterV3",
        "TensorArraySplitV3",
        "TensorArrayV3",
        "TensorArrayWriteV3",
    }
)
REF_FORWARDING_OPS = frozenset(
    {"RefEnter", "RefExit", "RefIdentity", "RefMerge", "RefNextIteration", "RefSwitch"}
)


def access_of(node: Node) -> Access | None:
    """What the node does to resources. A function's body is not looked into."""
    return _access_of_op(node.op) or (Access.MODIFY if any(node.function_names()) else None)


@functools.lru_cache(maxsize=4096)
def _access_of_op(op: str) -> Access | None:
    if op in _READS:
        return Access.READ
    if op in _WRITES:
        return Access.WRITE
    if op not in OPS or op in REF_FORWARDING_OPS:
        return None
    takes_handle = any(
        arg.is_ref or (arg.fixed_type is not None and arg.fixed_type == dtypes.RESOURCE)
        for arg in OPS[op].inputs
    )
    return Access.MODIFY if takes_handle else None


def incompatible_pairs(
    graph: Graph, ignore: Callable[[Node], bool] | None = None
) -> list[tuple[str, str]]:
    """Every (source, destination) of an unsafe path in the main body, in the order of its nodes.

    A node that `ignore` accepts touches nothing, though paths still lead through it. Paths do not
    follow a loop's back edge. The list can be quadratic in the size of the graph.
    """
    nodes = graph.main.nodes
    accesses = {
        name: access
        for name, node in nodes.items()
        if not (ignore and ignore(node)) and (access := access_of(node))
    }
    names = list(accesses)
    index = {name: position for position, name in enumerate(names)}
    writers: dict[str, int] = {}  # for each node, a bit for each writer at or upstream of it
    pairs: list[tuple[int, int]] = []
    for node in topological_order(nodes):
        upstream = 0
        for name in node.predecessors():
            upstream |= 0 if _is_back_edge(nodes[name], node) else writers[name]
        access = accesses.get(node.name)
        if access in (Access.READ, Access.MODIFY):
            pairs.extend((source, index[node.name]) for source in _set_bits(upstream))
        if access in (Access.WRITE, Access.MODIFY):
            upstream |= 1 << index[node.name]
        writers[node.name] = upstream
    return [(names[source], names[destination]) for source, destination in sorted(pairs)]


def _is_back_edge(source: Node, destination: Node) -> bool:
    return source.op.endswith("NextIteration") and destination.op.endswith("Merge")


def _set_bits(mask: int) -> Iterator[int]:
    """The positions of the ones in `mask`, lowest first."""
    return (position for position, bit in enumerate(reversed(f"{mask:b}")) if bit == "1")
