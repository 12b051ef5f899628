"""What the `--feed` options mean: which input gets which literal or file."""

from __future__ import annotations

import ast
import contextlib
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zrt.analysis.optimize.prune import PLACEHOLDER_OPS
from zrt.analysis.report import endpoints
from zrt.cli.inputs import columns, file_source, images, json_source, whole_files
from zrt.cli.inputs.columns import Request
from zrt.cli.inputs.csv_source import open_csv
from zrt.cli.inputs.parquet_source import open_parquet
from zrt.cli.inputs.parsing import read_whole
from zrt.cli.inputs.records import Input, Source
from zrt.cli.inputs.text_files import STDIN, TextFile
from zrt.cli.model import Model
from zrt.formats import files
from zrt.framework import dtypes, tensor_proto
from zrt.framework.errors import InvalidArgumentError, NotFoundError, OpError
from zrt.framework.graph import Output

_TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_LINES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
_ENDINGS = (".npy", ".npz", ".json", ".parquet", *_TABLES, *_LINES, *images.ENDINGS)
_LITERAL_STARTS = ("[", '"', "'", "b'", 'b"')


class Value(NamedTuple):
    name: str
    value: Any
    file: str = ""  # if it is an array from a file, whose items could be records


class Settings(NamedTuple):
    keep: Sequence[str] = ()
    resize: images.Resize = None
    has_batches: bool = False
    spared: Collection[Path] = ()  # what this command writes


class Feeds:
    """What the options feed. The sources stay open until `stack` closes."""

    def __init__(
        self, model: Model, options: Sequence[str], settings: Settings, stack: contextlib.ExitStack
    ) -> None:
        self._model = model
        self._settings = settings
        self._stack = stack
        self._has_images = self._has_stdin = False
        self.has_files = False
        self.values: dict[Output, Value] = {}
        self.sources: list[Source] = []
        self.tensors: set[Output] = set()
        for found in (found for option in options for found in self._open(option)):
            for name in (
                [found.name] if isinstance(found, Value) else [i.name for i in found.inputs]
            ):
                if (tensor := model.feed(name)) in self.tensors:
                    raise InvalidArgumentError(f"'{name}' is fed twice.")
                self.tensors.add(tensor)
            if isinstance(found, Value):
                value = whole_files.reinterpreted(found.value, model.dtype_of(tensor))
                self.values[tensor] = found._replace(value=value)
            else:
                self.sources.append(found)
        defaults = model.signature.defaults if model.signature else {}
        for key in defaults.keys() & model.inputs.keys():
            if (tensor := model.feed(key)) not in self.tensors:
                self.values[tensor] = Value(key, tensor_proto.to_array(defaults[key]))
                self.tensors.add(tensor)
        self._refuse_unused_settings()

    def read_now(self, source: Source) -> None:
        """Add all that it holds to `values`."""
        for name, value in read_whole(source).items():
            self.values[self._model.feed(name)] = Value(name, value)

    def constants(self) -> dict[Output, Any]:
        return {tensor: found.value for tensor, found in self.values.items()}

    def input(self, name: str) -> Input:
        tensor = self._model.feed(name)
        return Input(name, self._model.dtype_of(tensor), self._model.shape_of(tensor))

    def _refuse_unused_settings(self) -> None:
        if self._settings.resize and not self._has_images:
            raise InvalidArgumentError("--resize does not apply: no image is fed.")
        kept = {name.casefold() for source in self.sources for name in source.kept}
        for name in self._settings.keep:
            if name.casefold() not in kept:
                labels = [label.strip() for source in self.sources for label in source.labels]
                raise NotFoundError(
                    f"Cannot keep {name!r}: there is no such column. "
                    f"Columns: {files.listing(labels)}."
                )

    def _open(self, option: str) -> Iterator[Value | Source]:
        name, has_name, text = option.partition("=")
        is_bare = not has_name and not option.startswith("@")
        is_named_so = option == STDIN or option.lower().endswith(_ENDINGS)
        if os.path.isfile(option) or (
            is_bare and is_named_so and not file_source.is_pattern(option)
        ):
            return self._open_file(None, option)
        if os.path.isdir(option) or (is_bare and file_source.is_pattern(option)):
            return self._open_files(self._only_input(option), option)
        if option.startswith("@"):
            name, text = self._only_input(option).name, option
        elif not has_name or not name:
            raise InvalidArgumentError(
                f"Cannot read --feed {option!r}. Write NAME=file.npy, NAME=[1,2], file.npz or "
                "a folder."
            )
        fed, path = self.input(name), text.removeprefix("@")
        if self._means_files(fed, text):
            return self._open_files(fed, path)
        if fed.dtype == dtypes.STRING:
            _refuse_unclear_text(name, text)
        if text.startswith("@"):
            return self._open_raw(fed, path)
        if text == STDIN or text.lower().endswith(_ENDINGS):
            return self._open_file(name, text)
        return iter([Value(name, _literal(self._model, name, text))])

    def _means_files(self, fed: Input, text: str) -> bool:
        """For a string input, a word that happens to name a folder may be meant as text."""
        path = text.removeprefix("@")
        is_sure = text.startswith("@") or text.lower().endswith(_ENDINGS)
        if text.startswith(_LITERAL_STARTS):
            return False
        if os.path.isdir(path):
            is_clear = fed.dtype != dtypes.STRING or self._settings.has_batches or path[-1] == "/"
            return is_sure or (is_clear and not _is_literal(text))
        if not file_source.is_pattern(path):
            return False
        if is_sure or fed.dtype != dtypes.STRING:
            return True
        return self._settings.has_batches and any(file_source.matches(path))

    def _open_files(self, fed: Input, where: str) -> Iterator[Source]:
        self.has_files = self._has_images = True
        yield file_source.open_files(where, fed, self._settings.resize, self._settings.spared)

    def _open_raw(self, fed: Input, file: str) -> Iterator[Value | Source]:
        path, (name, dtype, shape) = files.as_path(file), fed
        has_format = file.lower().endswith(_ENDINGS)
        if dtype == dtypes.STRING:
            data = np.array(whole_files.read_bytes(path), object)
            yield Value(name, whole_files.with_leading_axes(data, shape))
        elif dtype == np.uint8 and (not has_format or len(shape.dims or ()) == 1):
            data = np.frombuffer(whole_files.read_bytes(path), np.uint8)
            yield Value(name, whole_files.with_leading_axes(data, shape))
        elif has_format:
            yield from self._open_file(name, file)
        else:
            raise InvalidArgumentError(
                f"'{name}' ({self._model.describe(self._model.feed(name))}) cannot take the raw "
                f"bytes of '{path}'. Give it a file that ends in one of {', '.join(_ENDINGS)}."
            )

    def _open_file(self, name: str | None, file: str) -> Iterator[Value | Source]:
        """What the file has for `name`; with no name, all that it has."""
        ending, path = file.lower(), files.as_path(file)
        if ending.endswith(images.ENDINGS):
            yield from self._open_image(self.input(name) if name else self._only_input(file), file)
        elif file == STDIN or ending.endswith(_TABLES + _LINES):
            yield self._open_text(file, self._request(name))
        elif ending.endswith(".parquet"):
            yield open_parquet(path, self._request(name), self._stack)
        elif ending.endswith(".json"):
            yield from self._open_json(name, path)
        elif not ending.endswith(_ENDINGS) and not whole_files.has_arrays(path):
            raise InvalidArgumentError(
                f"Cannot read '{file}': its ending must be one of {', '.join(_ENDINGS)}. "
                f"For a file's bytes, write --feed @{file}."
            )
        else:
            with whole_files.opened_arrays(path) as content:
                for key, value in self._chosen(name, path, content):
                    yield Value(key, value, file)

    def _open_image(self, fed: Input, file: str) -> Iterator[Value | Source]:
        self._has_images = True
        size = images.size_for(fed, self._settings.resize)
        if fed.dtype == dtypes.STRING:
            yield from self._open_raw(fed, file)
            return
        data = whole_files.read_bytes(Path(file))
        try:
            pixels = images.pixels_of(data, fed, size)
        except OpError as error:
            raise type(error)(f"Cannot read '{file}': {error.message}") from None
        yield Value(fed.name, whole_files.with_leading_axes(pixels, fed.shape))

    def _open_text(self, file: str, request: Request) -> Source:
        if file == STDIN and self._has_stdin:
            raise InvalidArgumentError("Standard input can be fed only once.")
        text = self._stack.enter_context(contextlib.closing(TextFile(file)))
        is_json = file.lower().endswith(_LINES)
        if file == STDIN:
            self._has_stdin = True
            text.put_back(start := text.lines())
            is_json = start.lstrip().startswith((b"{", b"["))
        return (json_source.open_lines if is_json else open_csv)(text, request)

    def _open_json(self, name: str | None, path: Path) -> Iterator[Value | Source]:
        data = whole_files.read_bytes(path)
        try:
            content = json_source.loads(data)
        except ValueError as error:
            advice = " If it has a record on each line, name it .jsonl." * ("Extra" in str(error))
            raise InvalidArgumentError(f"'{path}' is not valid JSON: {error}.{advice}") from None
        if isinstance(content, list) and content and isinstance(content[0], dict):
            yield json_source.open_list(str(path), data, content, self._request(name))
            return
        for key, value in self._chosen(name, path, content):
            try:
                yield Value(key, columns.nested_array(value, self.input(key).dtype), str(path))
            except ValueError as error:
                raise InvalidArgumentError(f"In '{path}', {error}") from None

    def _chosen(self, name: str | None, path: Path, content: Any) -> Iterator[tuple[str, Any]]:
        """What to take from a file that holds one value, or a mapping of them."""
        if not isinstance(content, Mapping):
            yield name or self._only_input(path).name, content
            return
        keys, model = list(content), self._model
        inputs = [each.name for each in self._request(None).inputs]
        if name is None and len(keys) == 1 and len(inputs) == 1 and not model.has(keys[0]):
            name = inputs[0]  # such as numpy's "arr_0", or another model's result
        if name is None:
            if "arr_0" in keys and not model.has("arr_0"):
                raise InvalidArgumentError(
                    f"The arrays of '{path}' have no names. Save them as "
                    f"np.savez(file, NAME=array). Inputs: {files.listing(inputs)}."
                )
            yield from content.items()
            return
        plain = name.removesuffix(":0")
        matches = keys if len(keys) == 1 else [k for k in keys if k.removesuffix(":0") == plain]
        if not matches:
            raise NotFoundError(f"'{path}' has no array '{name}'. It has: {files.listing(keys)}.")
        yield name, content[matches[0]]

    def _request(self, name: str | None) -> Request:
        model, keep = self._model, self._settings.keep
        if name is not None or model.inputs:
            return Request(list(map(self.input, [name] if name else model.inputs)), (), keep)
        nodes = endpoints.inputs_of(model.graph.main)
        required = [self.input(node.name) for node in nodes if node.op in PLACEHOLDER_OPS]
        optional = [self.input(node.name) for node in nodes if node.op not in PLACEHOLDER_OPS]
        return Request(required, optional, keep)

    def _only_input(self, path: object) -> Input:
        return self._request(None).only_input(str(path))


def _refuse_unclear_text(name: str, text: str) -> None:
    """Plain text for a string input must not look like a file, nor a file's name like text."""
    as_text = f"'{name}={json.dumps(text, ensure_ascii=False)}' for the text itself"
    is_path = text.startswith("@") or text.lower().endswith(_ENDINGS)
    if is_path and not os.path.lexists(path := text.removeprefix("@")):
        raise NotFoundError(f"Cannot read '{path}': No such file. Write {as_text}.")
    if not is_path and not text.startswith(_LITERAL_STARTS) and os.path.exists(text):
        kind, content = ("folder", "files") if os.path.isdir(text) else ("file", "bytes")
        raise InvalidArgumentError(
            f"--feed {name}={text} is ambiguous, since a {kind} has that name. "
            f"Write {name}=@{text} for its {content}, or {as_text}."
        )


def _is_literal(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _literal(model: Model, name: str, text: str) -> Any:
    tensor = model.feed(name)
    if model.dtype_of(tensor) == dtypes.STRING and not text.startswith(_LITERAL_STARTS):
        return whole_files.with_leading_axes(np.array(text, object), model.shape_of(tensor))
    for parse in (json.loads, ast.literal_eval, float):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = parse(text)
            if not isinstance(value, str | bytes):
                return value
            return whole_files.with_leading_axes(np.array(value, object), model.shape_of(tensor))
    raise InvalidArgumentError(
        f"Cannot feed '{name}': {text[:80]!r} is neither a literal, such as 2.5 or [[1,2],[3,4]], "
        f"nor the name of a file that ends in one of {', '.join(_ENDINGS)}."
    )
