"""Parsing graphs in protobuf's text format."""

from __future__ import annotations

import difflib
import re
from typing import Any

from google.protobuf import empty_pb2, text_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from zrt.framework.errors import suggest
from zrt.proto.meta_graph_pb2 import AssetFileDef

MAX_NESTING = 100  # The binary parser's limit.

_TOKEN = re.compile(
    r"""  "(?:[^"\\\n]++|\\.)*+"? | '(?:[^'\\\n]++|\\.)*+'? | \#.*
        | (?P<field>\w++)(?=\s*+[:{<]) | \w++ | (?P<open>[{<]) | (?P<close>[}>])""",
    re.VERBOSE,
)
# Skipping a field of one of these would silently change a value.
_VALUE_MESSAGES = {"AttrValue", "AttrEntry", "ListValue", "TensorProto", "TensorShapeProto", "Dim"}
_GRAPH_MESSAGES = {"GraphDef", "NodeDef"}
_GRAPH_FIELDS = ["node", "input", "attr", "device"]


class _AnyTypes:
    """Resolves the types named inside `Any` fields. Only assets matter; the rest are skipped."""

    def FindMessageTypeByName(self, name: str) -> Any:
        return (AssetFileDef if name.endswith(".AssetFileDef") else empty_pb2.Empty).DESCRIPTOR


def parse_text(text: str, message: Message) -> None:
    """Fill `message`, skipping harmless unknown fields. Raises ValueError, with the line."""
    _check_structure(text, message.DESCRIPTOR)
    any_types: Any = _AnyTypes()
    try:
        text_format.Parse(text, message, allow_unknown_field=True, descriptor_pool=any_types)
    except (text_format.ParseError, TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None


def _check_structure(text: str, root: Any) -> None:
    # For each open message: its type, and that of the field last named in it. None if unknown.
    enclosing: list[Descriptor | None] = []
    current: Descriptor | None = root
    named: Descriptor | None = None
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "field" and current is not None:
            field = current.fields_by_name.get(token[0])
            named = field.message_type if field else None
            if field is None and not _is_harmless(token[0], current):
                line = text.count("\n", 0, token.start()) + 1
                hint = suggest(token[0], current.fields_by_name)
                raise ValueError(f"line {line}: {current.name} has no field {token[0]!r}.{hint}")
        elif token.lastgroup == "open":
            enclosing.append(current)
            current, named = named, None
            if len(enclosing) > MAX_NESTING:
                raise ValueError(f"messages are nested more than {MAX_NESTING} deep.")
        elif token.lastgroup == "close" and enclosing:
            current, named = enclosing.pop(), current
    if enclosing:
        raise ValueError("it ends inside a message, so it may be truncated.")


def _is_harmless(unknown_field: str, message: Descriptor) -> bool:
    if message.name in _GRAPH_MESSAGES:
        return not difflib.get_close_matches(unknown_field, _GRAPH_FIELDS, cutoff=0.8)
    return message.name not in _VALUE_MESSAGES
