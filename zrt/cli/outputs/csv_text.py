"""Rows of CSV text. Arrow makes the same bytes as Python, sooner."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zrt.cli import arrow, cells
from zrt.framework.dtypes import Array

# Between these, both write a fraction as its shortest digits with no exponent.
_PLAIN_FRACTIONS = 1.1e-4, 1e6
_TWO_DIGIT_EXPONENTS = 0.9e-9  # below this, both write the same exponent too


def header_of(kept: Sequence[str], results: Mapping[str, Array]) -> bytes:
    labels = [cells.escape_formula(name) for name in kept] + [
        cells.escape(f"{key}[{','.join(map(str, index))}]" if index else key)
        for key, table in results.items()
        for index in np.ndindex(table.shape[1:])
    ]
    return _encoded(",".join(map(_quoted, labels)) + "\r\n")


def rows_of(kept: Mapping[str, Any], results: Mapping[str, Array]) -> bytes:
    """The results' text is `str`. All text is quoted, and numbers are not."""
    tables = [t.reshape(len(t), math.prod(t.shape[1:])) for t in results.values() if t.size]
    if sum(table.size for table in tables) >= arrow.MIN_CELLS and arrow.load():
        return _rows_at_once(list(kept.values()), tables)
    parts = [_kept_cells(column) for column in kept.values()] + list(map(_joined_cells, tables))
    return _encoded("".join(f"{','.join(row)}\r\n" for row in zip(*parts, strict=True)))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")  # a path or a bad record keeps its own bytes


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _kept_cells(column: Any) -> list[str]:
    return [
        text
        if type(text) is cells.JsonText and text[-1].isdigit()
        else _quoted(cells.escape_formula(text or ""))
        for text in cells.texts_of(column)
    ]


def _joined_cells(table: Array) -> list[str]:
    if table.dtype == object:
        return [",".join(_quoted(cells.escape(text)) for text in row) for row in table.tolist()]
    return list(map(",".join, table.astype(str).tolist()))


def _rows_at_once(kept: list[Any], tables: list[Array]) -> bytes:
    pa, comma = arrow.load(), arrow.text_scalar(",")
    parts = list(map(_kept_at_once, kept))
    for table in tables:
        if table.dtype.kind in "iu" or table.dtype in (np.float32, np.float64):
            ends = arrow.from_numbers(np.arange(len(table) + 1, dtype=np.int32) * table.shape[1])
            rows = pa.ListArray.from_arrays(ends, _numbers_at_once(table.ravel()))
            parts.append(pa.compute.binary_join(rows, comma))
        else:
            parts.append(arrow.from_texts(_joined_cells(table)))
    lines = pa.compute.binary_join_element_wise(*parts, comma)
    return arrow.text_bytes(_concatenated(lines, "\r\n"))


def _concatenated(*parts: Any) -> Any:
    arrays = [arrow.text_scalar(part) if isinstance(part, str) else part for part in (*parts, "")]
    return arrow.load().compute.binary_join_element_wise(*arrays)


def _kept_at_once(column: Any) -> Any:
    if arrow.is_array(column) and arrow.is_text(column) and not column.null_count:
        pa = arrow.load()
        may_change = pa.compute.match_substring_regex(column, '^[^0-9A-Za-z]|"')
        if not arrow.to_numbers(may_change).any():
            return _concatenated('"', column.cast(pa.large_string()), '"')
    return arrow.from_texts(_kept_cells(column))


def _numbers_at_once(values: Array) -> Any:
    """Where Arrow's spelling is not numpy's, it is replaced."""
    pa = arrow.load()
    texts = arrow.from_numbers(values).cast(pa.large_string())
    if values.dtype.kind != "f":
        return texts
    size, (low, high) = np.abs(values), _PLAIN_FRACTIONS
    with np.errstate(invalid="ignore"):
        is_whole = (values == np.trunc(values)) & (size < high)
    is_same = ((low <= size) & (size < high)) | (size < _TWO_DIGIT_EXPONENTS)
    if is_whole.any():
        mask = arrow.from_numbers(is_whole)
        texts = pa.compute.if_else(mask, _concatenated(texts, ".0"), texts)
    if not is_same.all():
        others = arrow.from_texts(values[~is_same].astype(str).tolist())
        texts = pa.compute.replace_with_mask(texts, arrow.from_numbers(~is_same), others)
    return texts
