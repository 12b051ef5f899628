"""What TensorFlow knows about saving a graph that the GraphDef does not say."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from zrt.framework.errors import DataLossError
from zrt.proto.meta_graph_pb2 import MetaGraphDef, VariableDef

_GLOBAL, _LOCAL = "variables", "local_variables"


class SaverHints(NamedTuple):
    """Variables and tensors are given by the name of their node."""

    filename: str = ""  # what the chosen Saver takes its path from
    local_variables: frozenset[str] = frozenset()
    parts: Mapping[str, tuple[str, str]] = {}  # the whole variable's name, and the slice's spec

    @classmethod
    def of_meta_graph(cls, meta_graph: MetaGraphDef) -> SaverHints:
        def variables(key: str) -> list[VariableDef]:
            collection = meta_graph.collection_def.get(key)
            return _parse(collection.bytes_list.value if collection else ())

        filename = meta_graph.saver_def.filename_tensor_name
        return cls._of(filename, variables(_GLOBAL), variables(_LOCAL))

    @classmethod
    def of_graph(cls, graph: Any) -> SaverHints:
        """`graph` is TensorFlow's, zrt's or None."""
        if not hasattr(graph, "get_collection"):
            return getattr(graph, "saver_hints", cls())

        def variables(key: str) -> list[VariableDef]:
            members = [item for item in graph.get_collection(key) if hasattr(item, "to_proto")]
            return _parse(member.to_proto().SerializeToString() for member in members)

        built = [saver.saver_def for saver in graph.get_collection("savers") if saver.saver_def]
        filename = built[0].filename_tensor_name if built else ""
        return cls._of(filename, variables(_GLOBAL), variables(_LOCAL))

    @classmethod
    def _of(cls, filename: str, shared: list[VariableDef], local: list[VariableDef]) -> SaverHints:
        parts = {
            _node(variable.variable_name): (info.full_name, _spec(info))
            for variable in shared
            if (info := variable.save_slice_info_def).full_name
        }
        only_local = {v.variable_name for v in local} - {v.variable_name for v in shared}
        return cls(_node(filename), frozenset(map(_node, only_local)), parts)


def _parse(items: Iterable[bytes]) -> list[VariableDef]:
    try:
        return [VariableDef.FromString(item) for item in items]
    except DecodeError:
        raise DataLossError("The graph's list of variables is damaged. Export it again.") from None


def _node(tensor: str) -> str:
    return tensor.partition(":")[0]


def _spec(info: VariableDef.SaveSliceInfoDef) -> str:
    extents = zip(info.var_offset, info.var_shape, strict=False)
    axes = ":".join(f"{start},{length}" for start, length in extents)
    return " ".join([*map(str, info.full_shape), axes])
