"""The nodes of a graph that grows. An extension shares the old nodes rather than copy them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import TypeAlias

from zrt.framework.graph import Node

Nodes: TypeAlias = Mapping[str, Node]


class _Layer:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        return dict(zip(self.nodes, itertools.count()))


class _Layered(Mapping[str, Node]):
    """Layers that share no name, oldest first. Each is over twice the size of the next."""

    def __init__(self, layers: list[_Layer]) -> None:
        self.layers = layers

    def __getitem__(self, name: str) -> Node:
        for layer in self.layers:
            if name in layer.nodes:
                return layer.nodes[name]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(layer.nodes for layer in self.layers)

    def __len__(self) -> int:
        return sum(len(layer.nodes) for layer in self.layers)


def updated(nodes: Nodes, changes: Nodes) -> Nodes:
    """`{**nodes, **changes}`. Adding nodes, or changing those added last, costs little."""
    if not nodes:
        return changes
    layers = list(nodes.layers) if isinstance(nodes, _Layered) else [_Layer(nodes)]
    while layers and (
        len(layers[-1].nodes) <= 2 * len(changes)
        or any(not layer.nodes.keys().isdisjoint(changes.keys()) for layer in layers)
    ):
        changes = {**layers.pop().nodes, **changes}
    return _Layered([*layers, _Layer(changes)]) if layers else changes


def newest(nodes: Nodes, count: int) -> list[Node]:
    """The last `count` nodes, all of which one call of `updated` added."""
    last = nodes.layers[-1].nodes if isinstance(nodes, _Layered) else nodes
    return list(itertools.islice(last.values(), len(last) - count, None))


def in_order(nodes: Nodes, names: Collection[str]) -> list[str]:
    """Those of `names` that are in `nodes`, in the order that they have there."""
    if not isinstance(nodes, _Layered):
        return [name for name in nodes if name in names]
    return [
        name
        for layer in nodes.layers
        for name in sorted(filter(layer.nodes.__contains__, names), key=layer.positions.__getitem__)
    ]
