"""Which columns of a table feed which input. CSV, JSON and Parquet follow the same rules."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.cli import arrow, cells
from zrt.cli.inputs import numbers
from zrt.cli.inputs.numbers import Notation
from zrt.cli.inputs.records import Input, Parsed
from zrt.formats.files import listing
from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import UNKNOWN_SIZE, Shape

SAMPLED_ROWS = 200

_COLUMN_NAME = re.compile(r"(.*)\[(\d+(?:,\d+)*)\]")


class Request(NamedTuple):
    """What is wanted of a file."""

    inputs: Sequence[Input]  # it must feed the only one, or those that it names
    optional: Sequence[Input] = ()  # fed if it names them
    keep: Sequence[str] = ()

    def only_input(self, file: str) -> Input:
        if len(self.inputs) != 1:
            raise InvalidArgumentError(
                f"Say what '{file}' is for, with --feed NAME={file}. "
                f"Inputs: {listing([each.name for each in self.inputs])}."
            )
        return self.inputs[0]

    def fed_by_name(self, labels: Sequence[str], lists: Collection[int] = ()) -> list[Input]:
        """If none, the only input takes all the columns."""
        named = [one for one in (*self.inputs, *self.optional) if columns_named(one.name, labels)]
        if len(self.inputs) != 1 or len(named) > 1:
            return named
        only = self.inputs[0]
        found = columns_named(only.name, labels)
        has_one_cell = only.dtype == dtypes.STRING or row_size(only.shape) == 1
        is_enough = has_one_cell or any(found.values()) or not found.keys().isdisjoint(lists)
        return named if found and is_enough else []

    def kept_columns(self, labels: Sequence[str]) -> dict[str, int]:
        """By the name that the file gives them."""
        plain = [label.strip() for label in labels]
        kept: dict[str, int] = {}
        for name in self.keep:
            found = [at for at, label in enumerate(plain) if label == name]
            found = found or [at for at, t in enumerate(plain) if t.casefold() == name.casefold()]
            if name and len(found) > 1:
                raise ValueError(f"{len(found)} columns are named {name!r}.")
            kept |= {plain[at]: at for at in found[:1]}
        return kept


class Feature(NamedTuple):
    """The columns of one input."""

    input: Input
    columns: tuple[int, ...]
    sizes: tuple[int, ...] = ()  # of a row, if the columns' names give indices
    has_lists: bool = False  # in its only column
    notation: Notation = Notation()


class Selection(NamedTuple):
    features: tuple[Feature, ...]
    kept: dict[str, int]
    titles: Sequence[str]  # how an error names each column
    takes_all: bool
    has_escapes: bool = False

    def columns(self) -> list[int]:
        return sorted({*self.kept.values(), *(at for f in self.features for at in f.columns)})

    def with_notation(self, sample: Mapping[int, Any], dots_may_group: bool = False) -> Selection:
        """`sample` has the first cells of each column."""
        features = []
        for feature in self.features:
            texts = [sample[at] for at in feature.columns if not feature.has_lists]
            texts = [c[:SAMPLED_ROWS] for c in texts if not arrow.is_array(c) or arrow.is_text(c)]
            all_cells = (text for column in texts for text in cells.texts_of(column))
            notation = Notation("", dots_may_group).decided_by(all_cells)
            features.append(feature._replace(notation=notation))
        return self._replace(features=tuple(features))

    def convert(self, places: Array, table: Mapping[int, Any], causes: dict[int, str]) -> Parsed:
        """`causes` has the rows that are known to be bad, and gets more."""
        values: dict[str, Any] = {}
        marks: dict[str, dict[str, tuple[int, str]]] = {}
        for feature in self.features:
            (name, dtype, shape), parts = feature.input, []
            for at in feature.columns:
                if feature.has_lists:
                    part, problems = _arrays(table[at], dtype, shape)
                elif dtype == dtypes.STRING:
                    part, problems = _strings(table[at], self.has_escapes), {}
                else:
                    part, problems, seen = numbers.parse_column(table[at], dtype, feature.notation)
                    for kind, (row, cause) in seen.items():
                        marks.setdefault(name, {}).setdefault(kind, (row, self._in(at, cause)))
                for row, cause in problems.items():
                    causes.setdefault(row, self._in(at, cause))
                parts.append(part)
            values[name] = parts[0] if feature.has_lists else _stacked(parts, feature)
        kept = {name: table[at] for name, at in self.kept.items()}
        return Parsed(places, values, kept, causes, marks)

    def _in(self, column: int, cause: str) -> str:
        return f"in column {self.titles[column]}, {cause}"


def select(
    request: Request,
    file: str,
    labels: Sequence[str],
    others: Sequence[int],
    lists: Collection[int] = (),
) -> Selection:
    """`others` are the columns that an input with none of its own takes, unless they are kept.

    A ValueError is about the header.
    """
    kept, features = request.kept_columns(labels), []
    for each in request.fed_by_name(labels, lists):
        named = columns_named(each.name, labels)
        columns = sorted(named, key=named.__getitem__)
        indices = [named[column] for column in columns]
        sizes = tuple(max(axis) + 1 for axis in zip(*indices, strict=False))
        if math.prod(sizes) != len(indices) or indices != list(np.ndindex(*sizes)):
            raise ValueError(f"columns of '{each.name}' are missing or repeated.")
        features.append(Feature(each, tuple(columns), sizes, not sizes and columns[0] in lists))
    if takes_all := not features:
        only = request.only_input(file)
        columns = [at for at in others if at not in kept.values()]
        if not columns:
            raise ValueError(f"no column is left for '{only.name}'.")
        has_lists = any(at in lists for at in columns)
        if len(columns) > 1 and (has_lists or only.dtype == dtypes.STRING):
            raise ValueError(
                f"one of its columns must be named '{only.name}', or all but one be kept with "
                f"--keep. It has {listing(list(labels))}."
            )
        features.append(Feature(only, tuple(columns), (), has_lists))
    return Selection(tuple(features), kept, [repr(label) for label in labels], takes_all)


def columns_named(name: str, labels: Sequence[str]) -> dict[int, tuple[int, ...]]:
    """The columns `name`, `name[0]`, `name[0,1]` and so on, with their indices."""
    wanted, found, exact = name.removesuffix(":0"), {}, {}
    for column, cell in enumerate(labels):
        label = cells.unescape(cell.strip())
        match = _COLUMN_NAME.fullmatch(label)
        stem = (match[1] if match else label).removesuffix(":0")
        if stem.casefold() == wanted.casefold():
            found[column] = tuple(map(int, match[2].split(","))) if match else ()
            if stem == wanted:
                exact[column] = found[column]
    return exact or found


def row_size(shape: Shape) -> int | None:
    if shape.dims is None or UNKNOWN_SIZE in shape.dims[1:]:
        return None
    return math.prod(shape.dims[1:])


def _stacked(parts: list[Array], feature: Feature) -> Array:
    table = np.stack(parts, axis=1)
    if feature.sizes:
        return table.reshape(len(table), *feature.sizes)
    if feature.input.shape.dims is None and len(parts) == 1:
        return table[:, 0]
    return _fitted(table, feature.input.shape)


def _fitted(rows: Array, shape: Shape) -> Array:
    """Flat rows with the input's other axes, if they have as many values."""
    if rows.ndim == 2 and shape.dims is not None and row_size(shape) == rows.shape[1]:
        return rows.reshape(len(rows), *shape.dims[1:])
    return rows


def _strings(column: Any, has_escapes: bool) -> Array:
    is_binary = arrow.is_array(column) and "binary" in str(column.type)
    texts = [text or "" for text in (column.to_pylist() if is_binary else cells.texts_of(column))]
    return np.array(list(map(cells.unescape, texts)) if has_escapes else texts, object)


def _arrays(column: Any, dtype: DType, shape: Shape) -> tuple[Any, dict[int, str]]:
    """A column of lists: one array if they are all good and alike, or else an array for each."""
    whole = _flattened(column, dtype) if arrow.is_array(column) else None
    if whole is not None:
        return _fitted(whole, shape), {}
    items = column.to_pylist() if arrow.is_array(column) else column
    try:
        return _fitted(nested_array(items, dtype), shape), {}
    except ValueError:
        rows: list[Array | None] = []
        causes = {}
    for row, item in enumerate(items):
        try:
            rows.append(_fitted(nested_array([item], dtype), shape)[0, ...])
        except ValueError as error:
            rows.append(None)
            causes[row] = "the value is missing." if item is None else str(error)
    return rows, causes


def _flattened(column: Any, dtype: DType) -> Array | None:
    sizes = [len(column)]
    while hasattr(column, "value_lengths"):
        lengths = None if column.null_count else arrow.to_numbers(column.value_lengths())
        if lengths is None or not len(lengths) or lengths.min() != lengths.max():
            return None
        sizes.append(int(lengths[0]))
        column = column.flatten()
    if dtype == dtypes.STRING or arrow.is_text(column):
        return None
    values, causes, _ = numbers.parse_column(column, dtype, Notation("."))
    return None if causes else values.reshape(sizes)


def nested_array(value: Any, dtype: DType) -> Array:
    """Nested lists. Numbers may be strings, as those must be that JSON lacks, such as "NaN"."""
    array = np.array(value, object)
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    problems = {list: "lists of unequal length", dict: "a nested object", type(None): "a null"}
    for kind in kinds & problems.keys():
        raise ValueError(f"no tensor can hold {problems[kind]}.")
    if dtype == dtypes.STRING:
        return array
    column: Any
    if kinds <= {int, float, bool} and dtypes.is_float(dtype):
        try:
            column, mark = array.astype(float).ravel(), "."
        except OverflowError:
            raise ValueError("a number is too large.") from None
    else:
        column = list(map(str, items))
        mark = Notation().decided_by(column[:SAMPLED_ROWS]).mark or "."
    values, causes, _ = numbers.parse_column(column, dtype, Notation(mark))
    for cause in causes.values():
        raise ValueError(cause)
    return values.reshape(array.shape)
