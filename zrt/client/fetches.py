"""Fetches as users write them: names, tensors and ops, nested in lists, tuples and dicts."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from zrt.framework.errors import InvalidArgumentError
from zrt.graph.variables import Variable

MAX_FETCH_NESTING = 100

Builder = Callable[[Sequence[Any]], Any]


def name_of(item: Any, graph: object, role: str) -> str:
    """The name of a tensor or op. It may be zrt's or TensorFlow's."""
    if isinstance(item, str):
        return item
    if hasattr(item, "_as_graph_element"):
        if role == "feed" and isinstance(item, Variable):
            raise InvalidArgumentError(
                f"Cannot feed variable '{item.name}', since each use reads it afresh. Assign to "
                "it, or build on one read_value() and feed that."
            )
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
        self.build = self._flatten(structure, 0)

    def _flatten(self, item: Any, depth: int) -> Builder:
        if isinstance(item, str) or not isinstance(item, list | tuple | Mapping):
            name = name_of(item, self._graph, "fetch")
            if ":" not in name:
                self.targets.append(name)
                return _nothing
            self.tensors.append(name)
            return itemgetter(len(self.tensors) - 1)
        if depth >= MAX_FETCH_NESTING:
            raise InvalidArgumentError(f"Fetches may nest at most {MAX_FETCH_NESTING} deep.")
        if isinstance(item, Mapping):
            entries = [(key, self._flatten(value, depth + 1)) for key, value in item.items()]
            mapping = collections.OrderedDict if isinstance(item, collections.OrderedDict) else dict
            return lambda results: mapping((key, build(results)) for key, build in entries)
        parts = [self._flatten(part, depth + 1) for part in item]
        sequence = getattr(item, "_make", list if isinstance(item, list) else tuple)
        return lambda results: sequence([build(results) for build in parts])


def _nothing(results: Sequence[Any]) -> None:
    return None
