"""Opening a graph file as a graph that can be built upon."""

from __future__ import annotations

from zrt.analysis.graphdef.importing import import_graph
from zrt.formats.files import PathLike
from zrt.formats.graph_file import read_graph
from zrt.framework.graph import Namer
from zrt.graph import static
from zrt.graph.constants import split_constants
from zrt.graph.graph import Graph


def load_graph(path: PathLike) -> Graph:
    """The graph in a binary or text GraphDef or MetaGraphDef file."""
    graph = Graph()
    graph_def, graph.saver_hints = read_graph(path)
    graph._loaded, graph._loaded_constants = split_constants(graph_def)
    graph._function_namer = Namer({f.signature.name for f in graph._loaded.library.function})
    for node in import_graph(graph._loaded, constants=graph._loaded_constants).main.nodes.values():
        for tensor in graph._top.adopt(node).outputs:
            tensor._dims = static.declared(node)
    return graph
