"""What running a stored model takes, read from a SavedModel, a .meta file or a graph file."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.message import DecodeError

from zrt.formats import checkpoint_reader, confinement, files
from zrt.formats.graph_file import read_message
from zrt.formats.signatures import Signature
from zrt.framework import errors
from zrt.proto.graph_pb2 import GraphDef
from zrt.proto.meta_graph_pb2 import AssetFileDef, MetaGraphDef, SavedModel, SaverDef

_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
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
    folder: Path | None = None  # absolute; the model may read nothing outside it
    checkpoint: Path | None = None  # None if there is nothing to restore; it may be missing
    saver: SaverDef = field(default_factory=SaverDef)
    assets: Mapping[str, Path] = field(default_factory=dict)  # by the tensor that takes the path
    init_ops: tuple[str, ...] = ()


def open_model(path: files.PathLike, tags: str | Iterable[str] | None = None) -> StoredModel:
    """Read a model of any kind. `tags` chooses among the graphs of a SavedModel."""
    path = files.as_path(path)
    message = read_message(_model_file(path) if os.path.isdir(path) else path)
    if isinstance(message, GraphDef):
        return StoredModel(message)
    if isinstance(message, MetaGraphDef):
        path = Path(os.path.abspath(path))
        return _from_meta_graph(message, path.parent, _checkpoint_beside(path))
    return _from_saved_model(path, message, tags)


def open_saved_model(path: files.PathLike, tags: str | Iterable[str] | None = None) -> StoredModel:
    path = files.as_path(path)
    file = _model_file(path) if os.path.isdir(path) else path
    message = read_message(file)
    if not isinstance(message, SavedModel):
        raise errors.InvalidArgumentError(
            f"'{file}' is a {message.DESCRIPTOR.name}, not a SavedModel. "
            "Open it with zrt.load_graph."
        )
    return _from_saved_model(path, message, tags)


def _model_file(folder: Path) -> Path:
    for name in _MODEL_FILES:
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
        if any(os.path.exists(folder / name / file) for file in _MODEL_FILES)
    ]
    if nested:
        advice = f"Choose one of the models inside it: {files.listing(nested)}."
    elif checkpoint_reader.prefixes_in(folder):
        advice = "It holds checkpoints, whose graph, if it was saved, is in a .meta file."
    else:
        advice = f"It holds: {files.listing(names)}."
    raise errors.NotFoundError(f"'{folder}' has no saved_model.pb or saved_model.pbtxt. {advice}")


def _from_saved_model(
    path: Path, saved_model: SavedModel, tags: str | Iterable[str] | None
) -> StoredModel:
    folder = Path(os.path.realpath(path if os.path.isdir(path) else path.parent))
    graphs = {frozenset(graph.meta_info_def.tags): graph for graph in saved_model.meta_graphs[::-1]}
    if tags is None:
        wanted = next(iter(graphs)) if len(graphs) == 1 else _SERVING_TAGS
    else:
        wanted = frozenset([tags] if isinstance(tags, str) else tags)
    if wanted not in graphs:
        choices = " or ".join(sorted(str(sorted(choice)) for choice in graphs))
        raise errors.NotFoundError(
            f"'{path}' has no graph with tags {sorted(wanted)}. Pass tags={choices}."
        )
    return _from_meta_graph(graphs[wanted], folder, folder / "variables" / "variables")


def _checkpoint_beside(meta_file: Path) -> Path:
    """model.meta goes with the prefix `model` or, failing that, a lone `model-100`."""
    prefix = meta_file.parent / meta_file.stem
    if checkpoint_reader.exists(prefix):
        return prefix
    numbered = re.compile(re.escape(prefix.name) + r"(\.ckpt)?(-\d+)?")
    others = [p for p in checkpoint_reader.prefixes_in(prefix.parent) if numbered.fullmatch(p.name)]
    return others[0] if len(others) == 1 else prefix


def _from_meta_graph(meta_graph: MetaGraphDef, folder: Path, checkpoint: Path) -> StoredModel:
    graph_def = meta_graph.graph_def
    # The devices are those of the machines that trained the model.
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    for node in itertools.chain.from_iterable(bodies):
        node.ClearField("device")
    names = sorted(set(meta_graph.signature_def) - {_INIT_SIGNATURE, _TRAIN_SIGNATURE})
    restores = any(node.op in _VARIABLE_OPS for node in graph_def.node) or (
        bool(meta_graph.saver_def.restore_op_name) and checkpoint_reader.exists(checkpoint)
    )
    return StoredModel(
        graph_def,
        {name: Signature.from_proto(name, meta_graph.signature_def[name]) for name in names},
        folder,
        checkpoint if restores else None,
        meta_graph.saver_def,
        _assets(meta_graph, folder),
        _init_ops(meta_graph),
    )


def _assets(meta_graph: MetaGraphDef, folder: Path) -> dict[str, Path]:
    assets = list(meta_graph.asset_file_def)
    if not assets and _ASSET_COLLECTION in meta_graph.collection_def:
        packed = meta_graph.collection_def[_ASSET_COLLECTION].any_list.value
        try:
            assets = [AssetFileDef.FromString(item.value) for item in packed]
        except DecodeError:
            raise errors.DataLossError(
                f"The model in '{folder}' has a damaged asset list."
            ) from None
    return {
        asset.tensor_info.name: confinement.inside(folder, Path("assets", asset.filename))
        for asset in assets
    }


def _init_ops(meta_graph: MetaGraphDef) -> tuple[str, ...]:
    if _INIT_SIGNATURE in meta_graph.signature_def:
        names = [info.name for info in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()]
    else:
        collections = meta_graph.collection_def
        present = (collections[key] for key in _INIT_COLLECTIONS if key in collections)
        names = next((list(collection.node_list.value) for collection in present), [])
    return tuple(name.partition(":")[0] for name in names)
