"""Keeping a model's graph from reading outside its folder, and from writing any file.

A graph can compute a path in any way it likes, so paths are checked as it runs: each reading op
gets its path through a node that checks it, and each writing op becomes a node that fails.
"""

from __future__ import annotations

import os
from collections.abc import MutableSequence
from pathlib import Path

from zrt.framework.attrs import bytes_of
from zrt.framework.errors import PermissionDeniedError
from zrt.framework.graph import Namer
from zrt.proto.graph_pb2 import AttrValue, GraphDef, NodeDef

CONFINE_OP = "_ConfinePath"
REFUSE_OP = "_RefuseFileWrite"

# Which data input is the path. Only the first and the last are safe to name: in a function, one
# entry of a node's inputs can stand for any number of tensors.
PATH_INPUTS = {
    "CSVDataset": 0,
    "CSVDatasetV2": 0,
    "FixedLengthRecordDataset": 0,
    "FixedLengthRecordDatasetV2": 0,
    "InitializeTableFromTextFile": -1,
    "InitializeTableFromTextFileV2": -1,
    "MatchingFiles": 0,
    "ReadFile": 0,
    "Restore": 0,
    "RestoreSlice": 0,
    "RestoreV2": 0,
    "TFRecordDataset": 0,
    "TFRecordDatasetV2": 0,
    "TextLineDataset": 0,
}
WRITING_OPS = frozenset({"MergeV2Checkpoints", "Save", "SaveSlices", "SaveV2", "WriteFile"})


def inside(folder: Path, path: Path) -> Path:
    """`path`, taken from the absolute `folder`, which it may not leave.

    Symbolic links are not resolved: download caches fill a model's folder with them.
    """
    full = Path(os.path.normpath(folder / path))
    if folder not in full.parents:
        raise PermissionDeniedError(
            f"The model refers to '{path}', but may read only inside its folder, '{folder}'."
        )
    return full


def confined(graph_def: GraphDef, folder: Path) -> GraphDef:
    result = GraphDef()
    result.CopyFrom(graph_def)
    _confine(result.node, folder, output="")
    for function in result.library.function:
        _confine(function.node_def, folder, output=":confined:0")
    return result


def _confine(nodes: MutableSequence[NodeDef], folder: Path, output: str) -> None:
    namer = Namer({node.name for node in nodes})
    for node in list(nodes):
        if node.op in WRITING_OPS:
            controls = [text for text in node.input if text.startswith("^")]
            attrs = {"op": AttrValue(s=node.op.encode())}
            node.CopyFrom(NodeDef(name=node.name, op=REFUSE_OP, input=controls, attr=attrs))
        elif node.op in PATH_INPUTS:
            data = [index for index, text in enumerate(node.input) if not text.startswith("^")]
            if not data:
                continue
            position = data[PATH_INPUTS[node.op]]
            check = NodeDef(
                name=namer.fresh(f"{node.name}/path"),
                op=CONFINE_OP,
                input=[node.input[position]],
                device=node.device,
                attr={"folder": AttrValue(s=bytes_of(str(folder)))},
            )
            nodes.append(check)
            node.input[position] = check.name + output
