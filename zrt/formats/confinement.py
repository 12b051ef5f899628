"""Keeping a model's graph from reading outside its folder, and from writing any file.

A graph can compute a path in any way it likes, so paths are checked as it runs: each reading op
gets its path through a node that checks it, and each writing op becomes a node that fails.
The check passes a path outside the folder only if the user has fed it to a call in flight.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, MutableSequence
from pathlib import Path
from typing import NamedTuple

from zrt.formats.signatures import Signature
from zrt.framework.attrs import bytes_of
from zrt.framework.errors import PermissionDeniedError
from zrt.framework.graph import Namer
from zrt.framework.tensor_proto import to_array
from zrt.proto.graph_pb2 import DT_STRING, AttrValue, GraphDef, NodeDef

CONFINE_OP = "_ConfinePath"
ALLOW_OP = "_AllowFedPaths"
REFUSE_OP = "_RefuseFileWrite"

FILE, PATTERN, CHECKPOINT = "file", "pattern", "checkpoint"

# Which data input holds paths, and of what. Only the first and the last are safe to name: in a
# function, one entry of a node's inputs can stand for any number of tensors.
PATH_INPUTS = {
    "CSVDataset": (0, FILE),
    "CSVDatasetV2": (0, FILE),
    "ExperimentalCSVDataset": (0, FILE),
    "ExperimentalMatchingFilesDataset": (0, PATTERN),
    "FixedLengthRecordDataset": (0, FILE),
    "FixedLengthRecordDatasetV2": (0, FILE),
    "InitializeTableFromTextFile": (-1, FILE),
    "InitializeTableFromTextFileV2": (-1, FILE),
    "MatchingFiles": (0, PATTERN),
    "MatchingFilesDataset": (0, PATTERN),
    "ReadFile": (0, FILE),
    "Restore": (0, CHECKPOINT),
    "RestoreSlice": (0, CHECKPOINT),
    "RestoreV2": (0, CHECKPOINT),
    "TFRecordDataset": (0, FILE),
    "TFRecordDatasetV2": (0, FILE),
    "TextLineDataset": (0, FILE),
}
WRITING_OPS = frozenset({"MergeV2Checkpoints", "Save", "SaveSlices", "SaveV2", "WriteFile"})

# These are given no file name, so they keep their elements in memory.
CACHING_OPS = frozenset({"CacheDataset", "CacheDatasetV2"})


class Bounds(NamedTuple):
    """Where a model may read. Both paths are absolute.

    A download cache fills `folder` with links into another folder. `store` is where the model's
    own graph file really lies, and a link may lead only there or into `folder`.
    """

    folder: Path
    store: Path

    @classmethod
    def around(cls, graph_file: Path) -> Bounds:
        folder = Path(os.path.realpath(graph_file.parent))
        return cls(folder, Path(os.path.realpath(graph_file)).parent)

    def check(self, path: Path, kind: str = FILE) -> Path:
        """`path`, taken from the folder, if every file that it stands for is within bounds."""
        full = Path(os.path.normpath(self.folder / path))
        if self.folder not in full.parents:
            raise PermissionDeniedError(
                f"The model refers to '{path}', but may read only inside its folder, "
                f"'{self.folder}', and the paths that it is fed."
            )
        for file in [full, *self._expand(full, kind)]:
            real = Path(os.path.realpath(file))
            if not any(map(real.is_relative_to, self)):
                raise PermissionDeniedError(
                    f"The model's file '{file}' leads through a link to '{real}', outside its "
                    "folder. If it belongs to the model, copy it in."
                )
        return full

    def _expand(self, path: Path, kind: str) -> list[Path]:
        if kind == CHECKPOINT:
            stem = glob.escape(path.name.partition("-?????-of-")[0])
            patterns = [stem + end for end in (".index", ".data-*-of-*", "-?????-of-?????")]
            return [found for pattern in patterns for found in path.parent.glob(pattern)]
        if kind == PATTERN:
            pattern = path.relative_to(self.folder)
            return [self.folder / found for found in _matches(pattern, self.folder)]
        return []


def _matches(pattern: Path, folder: Path) -> list[str]:
    """What each leading part of the pattern matches, since listing a folder reveals its names."""
    leading = [pattern, *pattern.parents[:-1]]
    return [
        m for part in leading for m in glob.glob(str(part), root_dir=folder, include_hidden=True)
    ]


def confine(graph_def: GraphDef, bounds: Bounds) -> None:
    """Change the graph in place, which spares a copy of its constants."""
    _confine(graph_def.node, bounds, output="")
    for function in graph_def.library.function:
        _confine(function.node_def, bounds, output=":confined:0")


def allow_fed_paths(graph_def: GraphDef, signatures: Iterable[Signature]) -> None:
    """Pass a confined graph's string inputs through nodes that let it read what they name."""
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    if not any(_reads_files(node) for nodes in bodies for node in nodes):
        return
    # A default comes from the model's file, though it is fed like the user's values.
    defaults = AttrValue(list=AttrValue.ListValue())
    for signature in signatures:
        for proto in signature.defaults.values():
            if proto.dtype == DT_STRING:
                defaults.list.s.extend(set(to_array(proto).flat))
    namer = Namer({node.name for node in graph_def.node})
    allowing = {
        node.name: namer.fresh(f"{node.name}/fed")
        for node in graph_def.node
        if node.op == "Placeholder" and node.attr.get("dtype") == AttrValue(type=DT_STRING)
    }
    for node in graph_def.node:
        node.input[:] = [allowing.get(text.removesuffix(":0"), text) for text in node.input]
    for source, name in allowing.items():
        graph_def.node.add(name=name, op=ALLOW_OP, input=[source], attr={"defaults": defaults})


def _reads_files(node: NodeDef) -> bool:
    """Whether it is a reading op, other than those that every model has to load itself."""
    return node.op in PATH_INPUTS and not node.op.startswith(("Restore", "InitializeTable"))


def _confine(nodes: MutableSequence[NodeDef], bounds: Bounds, output: str) -> None:
    namer = Namer({node.name for node in nodes})
    for node in list(nodes):
        if node.op in WRITING_OPS:
            controls = [text for text in node.input if text.startswith("^")]
            attrs = {"op": AttrValue(s=node.op.encode())}
            node.CopyFrom(NodeDef(name=node.name, op=REFUSE_OP, input=controls, attr=attrs))
        elif node.op == ALLOW_OP:
            raise PermissionDeniedError(f"The model's file has the op {ALLOW_OP}, which is zrt's.")
        elif node.op in CACHING_OPS and len(node.input) > 1:
            no_file = NodeDef(name=namer.fresh(f"{node.name}/no_file"), op="Const")
            no_file.attr["dtype"].type = no_file.attr["value"].tensor.dtype = DT_STRING
            no_file.attr["value"].tensor.string_val.append(b"")
            nodes.append(no_file)
            node.input[1] = no_file.name + (output and ":output:0")
        elif node.op in PATH_INPUTS:
            data = [index for index, text in enumerate(node.input) if not text.startswith("^")]
            if not data:
                continue
            which, kind = PATH_INPUTS[node.op]
            settings = {**bounds._asdict(), "kind": kind}
            check = NodeDef(
                name=namer.fresh(f"{node.name}/path"),
                op=CONFINE_OP,
                input=[node.input[data[which]]],
                device=node.device,
                attr={key: AttrValue(s=bytes_of(str(value))) for key, value in settings.items()},
            )
            nodes.append(check)
            node.input[data[which]] = check.name + output
