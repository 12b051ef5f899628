"""The records of a JSON Lines file, or of a JSON list of objects. Their keys are the columns."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from zrt.cli.cells import JsonText
from zrt.cli.inputs import columns
from zrt.cli.inputs.columns import SAMPLED_ROWS, Request, Selection
from zrt.cli.inputs.records import Parsed, Piece, Source
from zrt.cli.inputs.text_files import TextFile, count_lines
from zrt.framework.dtypes import is_float
from zrt.framework.errors import InvalidArgumentError

_RECORDS_PER_PIECE = 4096
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode

Record = dict[str, Any]  # each value is its JSON text, as a buffer


class _Layout(NamedTuple):
    keys: Sequence[str]
    selection: Selection


def loads(text: bytes) -> Any:
    """With Python's NaN and Infinity. A ValueError says what is wrong."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return entries

    try:
        return json.loads(text, object_pairs_hook=unique)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def open_lines(text: TextFile, request: Request) -> Source:
    start = text.lines()
    while start.isspace() and (more := text.lines()):
        start += more
    text.put_back(start)
    lines = start.splitlines()
    layout = _find_layout(text.name, "line", lines, request)
    return _source(text.name, layout, _pieces(text, layout))


def open_list(file: str, data: bytes, content: list[Any], request: Request) -> Source:
    """`content` is what `data` decodes to."""
    try:
        texts = list(map(bytes, _items(data)))
    except ValueError:  # a byte-order mark, or a NaN
        texts = [json.dumps(record).encode() for record in content]
    layout = _find_layout(file, "record", texts, request)
    starts = range(0, len(texts), _RECORDS_PER_PIECE)
    parts = ((at, texts[at : at + _RECORDS_PER_PIECE]) for at in starts)
    pieces = (
        _Texts(file, "record", layout, part, at + 1, (at + len(part)) / len(texts))
        for at, part in parts
    )
    return _source(file, layout, pieces)


def _source(file: str, layout: _Layout, pieces: Iterator[Piece]) -> Source:
    inputs = [feature.input for feature in layout.selection.features]
    return Source(file, inputs, pieces, list(layout.selection.kept), layout.keys, is_costly=True)


def _pieces(text: TextFile, layout: _Layout) -> Iterator[Piece]:
    line = 1
    with contextlib.closing(text):
        while data := text.lines():
            yield _Texts(text.name, "line", layout, data, line, text.progress())
            line += count_lines(data)


@dataclass
class _Texts(Piece):
    file: str
    unit: str
    layout: _Layout
    data: bytes | list[bytes]  # lines, or a text for each record
    first: int
    progress: float

    def parse(self) -> Parsed:
        return self._parse_at_once() or self._parse_each()

    def _parse_at_once(self) -> Parsed | None:
        """None unless each line has each key once, with a number where a float is needed."""
        (keys, selection), texts = self.layout, self._split()
        floats = _float_columns(selection)
        try:
            rows = list(map(msgspec.structs.astuple, map(_decoder(tuple(keys), floats), texts)))
            whole = b"".join(texts)
            whole.decode()
        except (ValueError, RecursionError):
            return None
        values = list(zip(*rows, strict=True))
        others = [b"".join(column) for at, column in enumerate(values) if at not in floats]
        colons = len(rows) * (len(keys) + "".join(keys).count(":")) + b"".join(others).count(b":")
        if whole.count(b":") != colons:
            return None
        return self._convert(range(self.first, self.first + len(rows)), values, {}, floats)

    def _parse_each(self) -> Parsed:
        keys, selection = self.layout
        known = {keys[at] for at in selection.columns()}
        places: list[int] = []
        records: list[Record] = []
        causes: dict[int, str] = {}
        for place, text in enumerate(self._split(), self.first):
            if not text or text.isspace():
                continue
            try:
                record = _record(text)
                if selection.takes_all and not known.issuperset(record):
                    raise ValueError(f"most records have no {min(record.keys() - known)!r}.")
            except ValueError as error:
                record, causes[len(records)] = {}, str(error)
            places.append(place)
            records.append(record)
        return self._convert(places, _columns_of(records, keys), causes)

    def _convert(
        self,
        places: Sequence[int],
        by_key: Sequence[Sequence[Any]],
        causes: dict[int, str],
        floats: Collection[int] = (),
    ) -> Parsed:
        selection = self.layout.selection
        table = _table(self.layout, by_key, causes, floats)
        parsed = selection.convert(np.array(places, np.int64), table, causes)
        for name, at in selection.kept.items():
            if any(feature.has_lists and at in feature.columns for feature in selection.features):
                parsed.kept[name] = list(map(_cell, by_key[at]))
        return parsed

    def text_at(self, place: int) -> str:
        return self._texts[place - self.first].decode(errors="surrogateescape")

    def _split(self) -> list[bytes]:
        return self.data.splitlines() if isinstance(self.data, bytes) else self.data

    @functools.cached_property
    def _texts(self) -> list[bytes]:
        return self._split()


def _float_columns(selection: Selection) -> frozenset[int]:
    """Those of which only the values matter, not the texts."""
    floats, texts = set[int](), set(selection.kept.values())
    for feature in selection.features:
        is_plain = not feature.has_lists and feature.notation.mark != ","
        (floats if is_plain and is_float(feature.input.dtype) else texts).update(feature.columns)
    return frozenset(floats - texts)


@functools.lru_cache(maxsize=8)
def _decoder(keys: tuple[str, ...], floats: frozenset[int]) -> Callable[[bytes], Any]:
    fields = [(f"f{at}", float if at in floats else msgspec.Raw) for at in range(len(keys))]
    names = {f"f{at}": key for at, key in enumerate(keys)}
    row = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(row).decode


def _record(text: bytes) -> Record:
    """Any value but an object is a record of one column, which has no name."""
    try:
        text.decode()
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8.") from None
    record = None
    with contextlib.suppress(ValueError, RecursionError):
        record = _fields(text)
        if text.count(b":") == len(record):  # so that no key comes twice
            return record
    try:
        value = loads(text)
    except ValueError as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else error
        raise ValueError(f"it is not valid JSON: {cause}.") from None
    if not isinstance(value, dict):
        return {"": text.strip()}
    return record or {key: json.dumps(item).encode() for key, item in value.items()}


def _find_layout(file: str, unit: str, texts: Sequence[bytes], request: Request) -> _Layout:
    sample: list[Record] = []
    problems, first = [], 0
    for place, text in enumerate(texts, 1):
        if text.strip() and len(sample) < SAMPLED_ROWS:
            first = first or place
            try:
                sample.append(_record(text))
            except ValueError as error:
                problems.append(str(error))
    if not first:
        raise InvalidArgumentError(f"'{file}' is empty.")
    try:
        if not sample:
            raise ValueError(problems[0])
        keys = list(dict.fromkeys(key for record in sample for key in record))
        values = [[bytes(record[key]) for record in sample if key in record] for key in keys]
        usual = [at for at, found in enumerate(values) if 2 * len(found) >= len(sample)]
        filled = [[value for value in found if value != b"null"] for found in values]
        lists = [
            at
            for at, found in enumerate(filled)
            if 2 * sum(value.startswith(b"[") for value in found) > len(found)
        ]
        selection = columns.select(request, file, keys, usual, lists)
    except ValueError as error:
        raise InvalidArgumentError(f"'{file}', {unit} {first}: {error}") from None
    table = _table(_Layout(keys, selection), _columns_of(sample, keys), {})
    return _Layout(keys, selection.with_notation(table))


def _columns_of(records: list[Record], keys: Sequence[str]) -> list[list[Any]]:
    return [[record.get(key) for record in records] for key in keys]


def _table(
    layout: _Layout,
    by_key: Sequence[Sequence[Any]],
    causes: dict[int, str],
    floats: Collection[int] = (),
) -> dict[int, Any]:
    keys, selection = layout
    table: dict[int, Any] = {}
    for at in selection.columns():
        values = by_key[at]
        if at in floats:
            table[at] = np.array(values, float)
            continue
        features = [feature for feature in selection.features if at in feature.columns]
        if any(feature.has_lists for feature in features):
            table[at] = list(map(_nested, values))
            continue
        table[at] = cells = list(map(_cell, values))
        for row, cell in enumerate(cells if features else ()):
            if type(cell) is JsonText and cell[0] in "[{":
                kind = "a list" if cell[0] == "[" else "a nested object"
                causes.setdefault(row, f"in column {keys[at]!r}, one value is needed, not {kind}.")
    return table


def _cell(value: Any) -> str | None:
    if value is None or (text := str(value, "utf-8")) == "null":
        return None
    if text[0] != '"':
        return JsonText(text)
    return str(json.loads(text)) if "\\" in text else text[1:-1]


def _nested(value: Any) -> Any:
    if value is None:
        return None
    try:
        return msgspec.json.decode(value)
    except ValueError:
        return json.loads(bytes(value))
