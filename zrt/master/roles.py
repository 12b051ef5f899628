"""From a plan's partitions to what each worker is told. A step sends no needless message."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from zrt.analysis.placement.partition import Partition
from zrt.analysis.placement.segments import is_static
from zrt.framework.graph import Graph, Node
from zrt.kernels.state.resources import lasting_key
from zrt.protocol.messages import Role
from zrt.transport.endpoint import Address


def all_nodes(graph: Graph) -> Iterator[Node]:
    for body in (graph.main, *graph.functions.values()):
        yield from body.nodes.values()


def role_of(task: str, partition: Partition, addresses: Mapping[str, Address]) -> Role:
    nodes = partition.graph.main.nodes
    active = {name: node for name, node in nodes.items() if not is_static(node)}
    can_begin_alone = any(
        node.op != "_Recv" and active.keys().isdisjoint(node.predecessors())
        for node in active.values()
    )
    waits_for_start = can_begin_alone or not any(node.op == "_Recv" for node in active.values())

    used = {name for node in active.values() for name in node.predecessors()}
    ends_in_sends = all(node.op == "_Send" or name in used for name, node in active.items())
    reports = not (active and ends_in_sends) or bool(partition.fetches)
    stateful = [node for node in all_nodes(partition.graph) if lasting_key(node) is not None]
    return Role(
        task,
        addresses[task],
        partition.feeds,
        partition.fetches,
        waits_for_start,
        reports,
        has_session_state=not all(map(_is_shared, stateful)),
        has_shared_state=any(map(_is_shared, stateful)),
    )


def _is_shared(node: Node) -> bool:
    """Whether the node's state belongs to the cluster rather than to its session."""
    is_variable = node.op in ("Variable", "VariableV2", "VarHandleOp")
    return is_variable or any(map(node.attrs.get, ("shared_name", "use_node_name_sharing")))
