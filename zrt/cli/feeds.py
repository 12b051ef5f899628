"""What the `--feed` options mean: which input gets which literal or file."""

from __future__ import annotations

import ast
import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zrt.analysis.optimize.prune import PLACEHOLDER_OPS
from zrt.analysis.report import endpoints
from zrt.cli import feed_files
from zrt.cli.csv_files import Table
from zrt.cli.model import Model
from zrt.formats import files
from zrt.framework import dtypes, tensor_proto
from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError, NotFoundError
from zrt.framework.graph import Output

_IMAGES = (".jpg", ".jpeg", ".png", ".gif", ".bmp")
_TABLES = (".csv", ".tsv")
_ENDINGS = (".npy", ".npz", ".json", *_TABLES, *_IMAGES)
_LITERAL_STARTS = ("[", '"', "'", "b'", 'b"')

NamedValues = Iterator[tuple[str, Any]]


def read_feeds(model: Model, options: Sequence[str]) -> dict[Output, Any]:
    feeds: dict[Output, Any] = {}
    for option in options:
        for name, value in _named_values(model, option):
            tensor = model.feed(name)
            if tensor in feeds:
                raise InvalidArgumentError(f"'{name}' is fed twice.")
            feeds[tensor] = _reinterpreted(value, model.dtype_of(tensor))
    defaults = model.signature.defaults if model.signature else {}
    for key in defaults.keys() & model.inputs.keys():
        feeds.setdefault(model.feed(key), tensor_proto.to_array(defaults[key]))
    return feeds


def _named_values(model: Model, option: str) -> list[tuple[str, Any]]:
    name, has_name, text = option.partition("=")
    is_raw = option.startswith("@")
    if os.path.isfile(option) or (not (has_name or is_raw) and option.lower().endswith(_ENDINGS)):
        return list(_read_file(model, None, files.as_path(option)))
    if is_raw:
        name, text = _only_input(model, option), option
    elif not has_name or not name:
        raise InvalidArgumentError(
            f"Cannot read --feed {option!r}. Write NAME=file.npy, NAME=[1,2] or file.npz."
        )
    if model.dtype_of(model.feed(name)) == dtypes.STRING:
        _refuse_unclear_text(name, text)
    if text.startswith("@"):
        return list(_read_raw(model, name, files.as_path(text[1:])))
    if text.lower().endswith(_ENDINGS):
        return list(_read_file(model, name, files.as_path(text)))
    return [(name, _literal(model, name, text))]


def _refuse_unclear_text(name: str, text: str) -> None:
    """Plain text for a string input must not look like a file, nor a file's name like text."""
    as_text = f"'{name}={json.dumps(text, ensure_ascii=False)}' for the text itself"
    is_path = text.startswith("@") or text.lower().endswith(_ENDINGS)
    if is_path and not os.path.lexists(path := text.removeprefix("@")):
        raise NotFoundError(f"Cannot read '{path}': No such file. Write {as_text}.")
    if not is_path and not text.startswith(_LITERAL_STARTS) and os.path.isfile(text):
        raise InvalidArgumentError(
            f"--feed {name}={text} is ambiguous, since a file has that name. "
            f"Write {name}=@{text} for its bytes, or {as_text}."
        )


def _read_raw(model: Model, name: str, path: Path) -> NamedValues:
    tensor = model.feed(name)
    dtype, shape = model.dtype_of(tensor), model.shape_of(tensor)
    has_format = path.name.lower().endswith(_ENDINGS)
    if dtype == dtypes.STRING:
        data = np.array(feed_files.read_bytes(path), object)
        yield name, feed_files.with_leading_axes(data, shape)
    elif dtype == np.uint8 and (not has_format or len(shape.dims or ()) == 1):
        data = np.frombuffer(feed_files.read_bytes(path), np.uint8)
        yield name, feed_files.with_leading_axes(data, shape)
    elif has_format:
        yield from _read_file(model, name, path)
    else:
        raise InvalidArgumentError(
            f"'{name}' ({model.describe(tensor)}) cannot take the raw bytes of '{path}'. "
            f"Give it a file that ends in one of {', '.join(_ENDINGS)}."
        )


def _read_file(model: Model, name: str | None, path: Path) -> NamedValues:
    """The value for `name`; with no name, all that the file has."""
    ending = path.name.lower()
    if ending.endswith(_IMAGES):
        tensor = model.feed(name := name or _only_input(model, path))
        if (dtype := model.dtype_of(tensor)) == dtypes.STRING:
            yield from _read_raw(model, name, path)
        else:
            yield name, feed_files.read_pixels(path, dtype, model.shape_of(tensor))
    elif ending.endswith(_TABLES):
        yield from _read_table(model, name, path)
    elif ending.endswith(".json"):
        for key, value in _chosen(model, name, path, feed_files.read_json(path)):
            yield key, feed_files.json_array(path, value, model.dtype_of(model.feed(key)))
    else:
        with feed_files.opened_arrays(path) as content:
            yield from _chosen(model, name, path, content)


def _read_table(model: Model, name: str | None, path: Path) -> NamedValues:
    table, inputs = Table(path, feed_files.read_bytes(path)), _inputs(model)
    is_shared = name is None and len(inputs) > 1
    named = [key for key in inputs if is_shared and table.has_columns(key)]
    for key in named or [name or _only_input(model, path)]:
        tensor = model.feed(key)
        label, dtype = key.removesuffix(":0"), model.dtype_of(tensor)
        yield key, table.read(label, dtype, model.shape_of(tensor), by_name=is_shared)


def _chosen(model: Model, name: str | None, path: Path, content: Any) -> NamedValues:
    """What to take from a file that holds one value, or a mapping of them."""
    if not isinstance(content, Mapping):
        yield name or _only_input(model, path), content
        return
    keys = list(content)
    if name is None and len(keys) == 1 and len(_inputs(model)) == 1 and not model.has(keys[0]):
        name = _only_input(model, path)  # such as numpy's "arr_0", or another model's result
    if name is None:
        if "arr_0" in keys and not model.has("arr_0"):
            raise InvalidArgumentError(
                f"The arrays of '{path}' have no names. Save them as np.savez(file, NAME=array). "
                f"Inputs: {files.listing(_inputs(model))}."
            )
        yield from content.items()
        return
    plain = name.removesuffix(":0")
    matches = keys if len(keys) == 1 else [key for key in keys if key.removesuffix(":0") == plain]
    if not matches:
        raise NotFoundError(f"'{path}' has no array '{name}'. It has: {files.listing(keys)}.")
    yield name, content[matches[0]]


def _inputs(model: Model) -> list[str]:
    required = (n.name for n in endpoints.inputs_of(model.graph.main) if n.op in PLACEHOLDER_OPS)
    return list(model.inputs or required)


def _only_input(model: Model, path: object) -> str:
    names = _inputs(model)
    if len(names) != 1:
        raise InvalidArgumentError(
            f"Say what '{path}' is for, with --feed NAME={path}. Inputs: {files.listing(names)}."
        )
    return names[0]


def _reinterpreted(value: Any, dtype: DType) -> Any:
    """numpy saves bfloat16 as two bytes with no type."""
    is_raw = dtype == dtypes.BFLOAT16 and isinstance(value, np.ndarray) and value.dtype == "V2"
    return value.view(dtype) if is_raw else value


def _literal(model: Model, name: str, text: str) -> Any:
    tensor = model.feed(name)
    if model.dtype_of(tensor) == dtypes.STRING and not text.startswith(_LITERAL_STARTS):
        return feed_files.with_leading_axes(np.array(text, object), model.shape_of(tensor))
    for parse in (json.loads, ast.literal_eval, float):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = parse(text)
            if not isinstance(value, str | bytes):
                return value
            return feed_files.with_leading_axes(np.array(value, object), model.shape_of(tensor))
    raise InvalidArgumentError(
        f"Cannot feed '{name}': {text[:80]!r} is neither a literal, such as 2.5 or [[1,2],[3,4]], "
        f"nor the name of a file that ends in one of {', '.join(_ENDINGS)}."
    )
