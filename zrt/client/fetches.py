"""Fetches as users write them: names, tensors and ops, nested in lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from zrt.framework.errors import InvalidArgumentError
from zrt.graph.graph import Tensor
from zrt.graph.nesting import Builder, builder_for
from zrt.graph.variables import Variable, fetched_tensor

__all__ = ["Builder", "Fetches", "name_of"]


def name_of(item: Any, graph: object, role: str) -> str:
    """The name of a tensor or op. It may be zrt's or TensorFlow's."""
    if isinstance(item, str):
        return item
    if type(item) is Tensor and item.graph is graph:
        return item.name
    if isinstance(item, Variable):
        if role == "feed":
            raise InvalidArgumentError(
                f"Cannot feed variable '{item.name}', since each use reads it again. Assign to "
                "it, or build on one read_value() and feed that."
            )
        item = fetched_tensor(item)
    elif hasattr(item, "_as_graph_element"):  # how TensorFlow's sessions fetch its variables
        item = item._as_graph_element()
    name = getattr(item, "name", None)
    if not isinstance(name, str):
        raise InvalidArgumentError(
            f"A {role} must be a name, a tensor or an op, not {type(item).__name__}."
        )
    if graph is not None and getattr(item, "graph", graph) is not graph:
        raise InvalidArgumentError(
            f"The {role} '{name}' belongs to another graph than the session's."
        )
    return name


class Fetches:
    """The flat tensors and targets of a structure, and how to put results back in its shape."""

    __slots__ = ("_graph", "build", "targets", "tensors")

    def __init__(self, structure: Any, graph: object) -> None:
        self._graph = graph
        self.tensors: list[str] = []
        self.targets: list[str] = []
        is_leaf = type(structure) is Tensor
        self.build = self._add(structure) if is_leaf else builder_for(structure, self._add)

    def _add(self, item: Any) -> Builder:
        name = name_of(item, self._graph, "fetch")
        if ":" not in name:
            self.targets.append(name)
            return _nothing
        self.tensors.append(name)
        return itemgetter(len(self.tensors) - 1)


def _nothing(results: Sequence[Any]) -> None:
    return None
