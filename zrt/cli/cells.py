"""Text in a table's cells: what a spreadsheet would make of it, and what JSON wrote."""

from __future__ import annotations

import json
import re
from typing import Any

from zrt.cli import arrow

# What a spreadsheet would take for a formula, a number, a date or a truth value. A leading
# apostrophe prevents that. Text that has some already gets one more, so that reading can undo it.
_NOT_TEXT = re.compile(
    r"'*(?:\s*[-=+@.$€£¥(\d]|[\t\r\n]|(?:true|false|#n/a|#\S+[!?])$"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[-./ ]*\d)",
    re.IGNORECASE,
)
# A sign starts a formula, unless it stands alone or is a number's.
_FORMULA = re.compile(r"\s*(?:[=@]|[-+](?!(?:[\d.,]+(?:[eE][-+]?\d+)?%?|inf)?\s*\Z))")


class JsonText(str):
    """A JSON value other than a string or null, as it was written."""

    __slots__ = ()


def escape(text: str) -> str:
    """A result, which must stay text."""
    return f"'{text}" if _NOT_TEXT.match(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _NOT_TEXT.match(text) else text


def escape_formula(text: str) -> str:
    """A cell that is copied, and changes only if it would run."""
    return f"'{text}" if _FORMULA.match(text) else text


def texts_of(column: Any) -> list[str | None]:
    """A list of texts as it is, or Arrow's typed values as texts. A missing one is None."""
    if not arrow.is_array(column):
        return list(column)
    pa = arrow.load()
    if arrow.is_text(column):
        return list(column.to_pylist())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        texts = column.cast(pa.string()).to_pylist()
        return [text and (JsonText if text[-1].isdigit() else str)(text) for text in texts]
    if pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type):
        return list(column.cast(pa.string()).to_pylist())
    return list(map(_text_of, column.to_pylist()))


def _text_of(value: object) -> str | None:
    if isinstance(value, bool | list | dict):
        return JsonText(json.dumps(value, default=_text_of, ensure_ascii=False))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)
