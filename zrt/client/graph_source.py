"""The kinds of graph that a session takes, and following one that grows."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from zrt.client.graph_variables import free_with_graph
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError, ResourceExhaustedError
from zrt.graph.constants import split_constants
from zrt.graph.graph import Graph
from zrt.graph.increments import increment_of, version_of
from zrt.proto.graph_pb2 import GraphDef
from zrt.protocol.assignment import Function


class Addition(NamedTuple):
    """Nodes for the master. The GraphDef may be TensorFlow's."""

    graph_def: Any
    constants: dict[str, Array]
    functions: dict[str, Function]

    def serialize(self) -> bytes:
        try:
            data: bytes = self.graph_def.SerializeToString()
        except Exception as error:
            raise ResourceExhaustedError(
                f"The GraphDef cannot be sent ({error}); protobuf's limit is 2 GiB. Feed its "
                "largest constants, or build it with zrt.constant."
            ) from None
        return data

    def device_names(self) -> Iterable[str]:
        functions = self.graph_def.library.function
        bodies = [self.graph_def.node, *(function.node_def for function in functions)]
        return {node.device for nodes in bodies for node in nodes}


class GraphSource:
    """What the user gave as a graph. `graph` is None for a GraphDef, which is read only once."""

    def __init__(self, given: Any, target: str = "") -> None:
        is_proto = getattr(getattr(given, "DESCRIPTOR", None), "name", None) == "GraphDef"
        if not is_proto and not hasattr(given, "as_graph_def"):
            hint = " Read a file with zrt.load_graph." * isinstance(given, str | os.PathLike)
            raise InvalidArgumentError(
                "A graph must be a zrt.Graph, a GraphDef or something with as_graph_def(), "
                f"not {type(given).__name__}.{hint}"
            )
        can_grow = isinstance(given, Graph) or (hasattr(given, "version") and not is_proto)
        self.graph = given if can_grow else None
        self._given = given
        self._target = target  # of a shared cluster
        self._version = 0
        self._sent: set[str] = set()

    def has_grown(self) -> bool:
        graph = self.graph
        if graph is None:
            return False
        return bool(
            self._version != (version_of(graph) if isinstance(graph, Graph) else graph.version)
        )

    def read(self) -> tuple[Addition, int]:
        """The nodes that are not yet sent, and the version to pass to `mark_sent`."""
        given = self._given
        if isinstance(given, Graph):
            increment = increment_of(given, self._version)
            return Addition(*increment[:3]), increment.version
        version = 0 if self.graph is None else given.version
        graph_def = given.as_graph_def() if hasattr(given, "as_graph_def") else given
        if self._sent:
            new = [node for node in graph_def.node if node.name not in self._sent]
            parts = {"node": new, "library": graph_def.library, "versions": graph_def.versions}
            graph_def = type(graph_def)(**parts)
        return Addition(*split_constants(graph_def), {}), version

    def mark_sent(self, addition: Addition, version: int) -> None:
        if self.graph is None:
            self._given = GraphDef()
        elif not isinstance(self.graph, Graph):
            self._sent.update(node.name for node in addition.graph_def.node)
        elif self._target:
            free_with_graph(self.graph, self._target)
        self._version = version
