"""Reading a GraphDef, MetaGraphDef or SavedModel file. Content decides which, never the name."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path
from typing import TypeAlias

from google.protobuf.message import DecodeError

from zrt.formats import files
from zrt.formats.checkpoints import table
from zrt.formats.foreign import HEAD_BYTES, refuse_foreign
from zrt.formats.saver_hints import SaverHints
from zrt.formats.text_proto import MAX_NESTING, parse_text
from zrt.framework.errors import DataLossError, InvalidArgumentError, ResourceExhaustedError
from zrt.proto.graph_pb2 import GraphDef
from zrt.proto.meta_graph_pb2 import MetaGraphDef, SavedModel

GraphMessage: TypeAlias = GraphDef | MetaGraphDef | SavedModel

MAX_FILE_BYTES = 2**31 - 1
_SNIFFED_BYTES = 65536
_MAX_REASON = 300

_BINARY_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_OP_NAME = re.compile(r"[A-Za-z_][\w>.-]*")
_KINDS: dict[str, type[GraphMessage]] = {
    "node": GraphDef,
    "graph_def": MetaGraphDef,
    "meta_graphs": SavedModel,
}
# Each of these fields encloses the one before it, so the first to appear tells the kind.
_KIND_FIELD = re.compile(rf"^[^#\n]*?\b({'|'.join(_KINDS)})[\s:]*+[{{<\[]", re.MULTILINE)
_CHECKPOINT_PART = re.compile(r".*\.(index|data-\d+-of-\d+)|checkpoint")
_SAVED_MODEL_ADVICE = "Open its folder with zrt.load_saved_model."


def read_graph(path: files.PathLike) -> tuple[GraphDef, SaverHints]:
    """The graph in a binary or text GraphDef or MetaGraphDef file."""
    path = files.as_path(path)
    message = read_message(path)
    if isinstance(message, SavedModel):
        raise InvalidArgumentError(f"'{path}' is a SavedModel. {_SAVED_MODEL_ADVICE}")
    if isinstance(message, MetaGraphDef):
        return message.graph_def, SaverHints.of_meta_graph(message)
    return message, SaverHints()


def read_message(path: Path) -> GraphMessage:
    return parse_message(path, read_bytes(path))


def parse_message(path: Path, data: bytes) -> GraphMessage:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        message = _from_text(path, data, "utf-16")
    elif _BINARY_BYTE.search(data, 0, _SNIFFED_BYTES):
        message = _from_binary(data)
    else:
        message = _from_text(path, data, "utf-8-sig")
    if message is not None:
        return message
    if _CHECKPOINT_PART.fullmatch(path.name):
        raise _checkpoint_error(path)
    if os.path.exists(path.with_name("saved_model.pb")) and path.name != "saved_model.pb":
        raise InvalidArgumentError(f"'{path}' is not a graph. {_SAVED_MODEL_ADVICE}")
    raise DataLossError(
        f"'{path}' holds no readable graph: it is truncated or damaged, is nested more than "
        f"{MAX_NESTING} deep, or is not a GraphDef, MetaGraphDef or SavedModel. "
        "Copy or export it again."
    )


def read_bytes(path: Path) -> bytes:
    if os.path.isdir(path):
        names = files.names_in(path)
        if any(name.startswith("saved_model.") for name in names):
            raise InvalidArgumentError(f"'{path}' is a SavedModel folder. {_SAVED_MODEL_ADVICE}")
        raise InvalidArgumentError(
            f"'{path}' is a folder, not a graph file. It holds: {files.listing(names)}."
        )
    if not os.path.exists(path) and os.path.exists(f"{path}.index"):
        raise _checkpoint_error(path)
    with files.open_regular(path) as file, files.typed_errors("read", path):
        refuse_foreign(path, file.read(HEAD_BYTES))
        if table.is_table(file):
            raise _checkpoint_error(path)
        size = files.size_of(file)
        if size == 0:
            raise DataLossError(f"'{path}' is empty. Copy or export it again.")
        if size > MAX_FILE_BYTES:
            raise ResourceExhaustedError(f"'{path}' has {size:,} bytes; a graph is under 2 GiB.")
        file.seek(0)
        return file.read()


def _checkpoint_error(path: Path) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"'{path}' belongs to a checkpoint, which holds variables but no graph. Open the .meta "
        "file or the SavedModel folder that goes with it, or use Session.restore."
    )


def _from_binary(data: bytes) -> GraphMessage | None:
    # One kind's bytes often parse as another's, but then the ops come out as nonsense.
    for kind in _KINDS.values():
        try:
            message = kind.FromString(data)
        except DecodeError:
            continue
        if any(_OP_NAME.fullmatch(node.op) for graph in _graphs(message) for node in graph.node):
            return message
    return None


def _from_text(path: Path, data: bytes, encoding: str) -> GraphMessage | None:
    field = _KIND_FIELD.search(data.decode(encoding, errors="replace"))
    if field is None:
        return None
    message = _KINDS[field[1]]()
    try:
        parse_text(data.decode(encoding), message)
    except ValueError as error:
        reason = str(error)
        if len(reason) > _MAX_REASON:  # The parser quotes the line, which may be a whole tensor.
            reason = f"{reason[: _MAX_REASON // 2]} ... {reason[-_MAX_REASON // 2 :]}"
        raise InvalidArgumentError(
            f"'{path}' is not a valid text {message.DESCRIPTOR.name}: {reason}"
        ) from None
    return message if any(graph.node for graph in _graphs(message)) else None


def _graphs(message: GraphMessage) -> list[GraphDef]:
    if isinstance(message, SavedModel):
        return [meta_graph.graph_def for meta_graph in message.meta_graphs]
    return [message.graph_def if isinstance(message, MetaGraphDef) else message]
