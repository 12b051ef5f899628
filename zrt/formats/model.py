"""What running a stored model takes, read from a SavedModel, a .meta file or a graph file."""

from __future__ import annotations

import copy
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.message import DecodeError

from zrt.formats import confinement, files
from zrt.formats.checkpoints import reader
from zrt.formats.confinement import Bounds
from zrt.formats.graph_file import parse_message, read_bytes, read_message
from zrt.formats.saver_hints import SaverHints
from zrt.formats.signatures import Signature
from zrt.framework import errors
from zrt.proto.graph_pb2 import GraphDef
from zrt.proto.meta_graph_pb2 import AssetFileDef, MetaGraphDef, SavedModel, SaverDef

MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
VARIABLES_PREFIX = Path("variables", "variables")

_INIT_SIGNATURE = "__saved_model_init_op"
_TRAIN_SIGNATURE = "__saved_model_train_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_ASSET_COLLECTION = "saved_model_assets"
_SERVING_TAGS = frozenset({"serve"})
_VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp"})


@dataclass(frozen=True)
class StoredModel:
    """A plain graph file has only a `graph_def`."""

    graph_def: GraphDef
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    bounds: Bounds | None = None
    checkpoint: Path | None = None  # None if there is nothing to restore; it may be missing
    saver: SaverDef = field(default_factory=SaverDef)
    assets: Mapping[str, Path] = field(default_factory=dict)  # by the tensor that takes the path
    init_ops: tuple[str, ...] = ()
    hints: SaverHints = field(default_factory=SaverHints)


class SavedModelFile:
    """A saved_model.pb as it was when it was read. Its folder may change or go afterwards."""

    def __init__(self, path: files.PathLike, tags: str | Iterable[str] | None = None) -> None:
        self.path = _graph_file(files.as_path(path))
        self.bounds = Bounds.around(self.path)
        self.data = read_bytes(self.path)
        self._tags = _tag_set(tags)

    def open(self) -> StoredModel:
        return _from_saved_model(self.bounds, self._meta_graph())

    def graph_def(self) -> GraphDef:
        return without_devices(self._meta_graph().graph_def)

    def _meta_graph(self) -> MetaGraphDef:
        message = parse_message(self.path, self.data)
        if not isinstance(message, SavedModel):
            raise errors.InvalidArgumentError(
                f"'{self.path}' is a {message.DESCRIPTOR.name}, not a SavedModel. "
                "Open it with zrt.load_graph."
            )
        return _choose(self.path, message, self._tags)


def open_model(path: files.PathLike, tags: str | Iterable[str] | None = None) -> StoredModel:
    """Read a model of any kind. `tags` chooses among the graphs of a SavedModel."""
    file = _graph_file(files.as_path(path))
    message = read_message(file)
    if isinstance(message, GraphDef):
        return StoredModel(message)
    bounds = Bounds.around(file)
    if isinstance(message, MetaGraphDef):
        return _from_meta_graph(message, bounds, _checkpoint_beside(bounds.folder / file.name))
    return _from_saved_model(bounds, _choose(file, message, _tag_set(tags)))


def _graph_file(path: Path) -> Path:
    return _model_file(path) if os.path.isdir(path) else path


def _model_file(folder: Path) -> Path:
    for name in MODEL_FILES:
        if os.path.lexists(folder / name):
            return folder / name
    names = files.names_in(folder)
    if "saved_model.cpb" in names:
        raise errors.UnimplementedError(
            f"'{folder}' is a chunked SavedModel, which zrt cannot read. "
            "Export it without experimental_image_format."
        )
    nested = [
        str(folder / name)
        for name in names
        if any(os.path.exists(folder / name / file) for file in MODEL_FILES)
    ]
    if nested:
        advice = f"Choose one of the models inside it: {files.listing(nested)}."
    elif reader.prefixes_in(folder):
        advice = "It holds checkpoints, whose graph, if it was saved, is in a .meta file."
    else:
        advice = f"It holds: {files.listing(names)}."
    raise errors.NotFoundError(f"'{folder}' has no saved_model.pb or saved_model.pbtxt. {advice}")


def _tag_set(tags: str | Iterable[str] | None) -> frozenset[str] | None:
    return None if tags is None else frozenset([tags] if isinstance(tags, str) else tags)


def _choose(file: Path, saved_model: SavedModel, wanted: frozenset[str] | None) -> MetaGraphDef:
    graphs = {frozenset(graph.meta_info_def.tags): graph for graph in saved_model.meta_graphs[::-1]}
    if wanted is None:
        wanted = next(iter(graphs)) if len(graphs) == 1 else _SERVING_TAGS
    if wanted not in graphs:
        choices = " or ".join(sorted(str(sorted(choice)) for choice in graphs))
        raise errors.NotFoundError(
            f"'{file}' has no graph with tags {sorted(wanted)}. Pass tags={choices}."
        )
    return graphs[wanted]


def _from_saved_model(bounds: Bounds, meta_graph: MetaGraphDef) -> StoredModel:
    return _from_meta_graph(meta_graph, bounds, bounds.folder / VARIABLES_PREFIX)


def _checkpoint_beside(meta_file: Path) -> Path:
    """model.meta goes with the prefix `model` or, failing that, a lone `model-100`."""
    prefix = meta_file.parent / meta_file.stem
    if reader.exists(prefix):
        return prefix
    numbered = re.compile(re.escape(prefix.name) + r"(\.ckpt)?(-\d+)?")
    others = [p for p in reader.prefixes_in(prefix.parent) if numbered.fullmatch(p.name)]
    return others[0] if len(others) == 1 else prefix


def without_devices(graph_def: GraphDef) -> GraphDef:
    """The stored devices are those of the machines that trained the model."""
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    for node in itertools.chain.from_iterable(bodies):
        node.ClearField("device")
    return graph_def


def _from_meta_graph(meta_graph: MetaGraphDef, bounds: Bounds, checkpoint: Path) -> StoredModel:
    graph_def = without_devices(meta_graph.graph_def)
    names = sorted(set(meta_graph.signature_def) - {_INIT_SIGNATURE, _TRAIN_SIGNATURE})
    restores = any(node.op in _VARIABLE_OPS for node in graph_def.node) or (
        bool(meta_graph.saver_def.restore_op_name) and reader.exists(checkpoint)
    )
    return StoredModel(
        graph_def,
        {name: Signature.from_proto(name, meta_graph.signature_def[name]) for name in names},
        bounds,
        bounds.check(checkpoint, confinement.CHECKPOINT) if restores else None,
        copy.copy(meta_graph.saver_def),
        _assets(meta_graph, bounds),
        _init_ops(meta_graph),
        SaverHints.of_meta_graph(meta_graph),
    )


def _assets(meta_graph: MetaGraphDef, bounds: Bounds) -> dict[str, Path]:
    assets = list(meta_graph.asset_file_def)
    if not assets and _ASSET_COLLECTION in meta_graph.collection_def:
        packed = meta_graph.collection_def[_ASSET_COLLECTION].any_list.value
        try:
            assets = [AssetFileDef.FromString(item.value) for item in packed]
        except DecodeError:
            raise errors.DataLossError(
                f"The model in '{bounds.folder}' has a damaged asset list."
            ) from None
    return {
        asset.tensor_info.name: bounds.check(Path("assets", asset.filename)) for asset in assets
    }


def _init_ops(meta_graph: MetaGraphDef) -> tuple[str, ...]:
    if _INIT_SIGNATURE in meta_graph.signature_def:
        names = [info.name for info in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()]
    else:
        collections = meta_graph.collection_def
        present = (collections[key] for key in _INIT_COLLECTIONS if key in collections)
        names = next((list(collection.node_list.value) for collection in present), [])
    return tuple(name.partition(":")[0] for name in names)
