"""The values of `--feed`: array files and literals. Nothing is ever unpickled."""

from __future__ import annotations

import ast
import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zrt.analysis.optimize.prune import PLACEHOLDER_OPS
from zrt.analysis.report import endpoints
from zrt.cli.model import Model
from zrt.formats import files
from zrt.framework import dtypes, tensor_proto
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import DataLossError, InvalidArgumentError, NotFoundError
from zrt.framework.graph import Output

_SUFFIXES = (".npy", ".npz")
_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")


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


def _named_values(model: Model, option: str) -> Iterator[tuple[str, Any]]:
    name, has_name, text = option.partition("=")
    if os.path.isfile(option) or (not has_name and option.lower().endswith(_SUFFIXES)):
        with _opened(option) as content:
            is_lone = isinstance(content, np.ndarray)
            arrays = {_only_input(model, option): content} if is_lone else dict(content)
        yield from arrays.items()
    elif not has_name or not name:
        raise InvalidArgumentError(
            f"Cannot read --feed {option!r}. Write NAME=file.npy, NAME=[1,2] or file.npz."
        )
    elif text.lower().endswith(_SUFFIXES):
        yield name, _array_for(name, text)
    else:
        yield name, _literal(name, text, model.dtype_of(model.feed(name)))


def _only_input(model: Model, path: str) -> str:
    required = (n.name for n in endpoints.inputs_of(model.graph.main) if n.op in PLACEHOLDER_OPS)
    names = list(model.inputs or required)
    if len(names) != 1:
        raise InvalidArgumentError(
            f"Say what '{path}' is for, with --feed NAME={path}. Inputs: {files.listing(names)}."
        )
    return names[0]


def _array_for(name: str, path: str) -> Array:
    with _opened(path) as content:
        if isinstance(content, np.ndarray):
            return content
        keys = list(content)
        plain = name.removesuffix(":0")
        matches = keys if len(keys) == 1 else [k for k in keys if k.removesuffix(":0") == plain]
        if not matches:
            raise NotFoundError(f"'{path}' has no array '{name}'. It has: {files.listing(keys)}.")
        return np.asarray(content[matches[0]])


@contextlib.contextmanager
def _opened(name: str) -> Iterator[Any]:
    """The array of an .npy file, or the mapping of an .npz file, which reads them on demand."""
    path = files.as_path(name)
    with files.open_regular(path) as file, files.typed_errors("read", path):
        start = file.read(len(_MAGIC[0]))
    if not start.startswith(_MAGIC):
        what = "is not an .npy or .npz file" if start else "is empty"
        raise InvalidArgumentError(f"'{path}' {what}. Write it with numpy.save or numpy.savez.")
    with _damage_reported(path):
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            yield np.asarray(content)
        else:
            with content:
                yield content


@contextlib.contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except (InvalidArgumentError, NotFoundError):
        raise
    except Exception as error:  # numpy, zipfile and the decompressors each have their own kinds
        if "object" in str(error).lower() and isinstance(error, ValueError):
            raise InvalidArgumentError(
                f"'{path}' holds pickled Python objects, which zrt never loads. "
                "Save strings with dtype 'S' or 'U'."
            ) from None
        raise DataLossError(f"'{path}' is damaged or truncated: {error}") from None


def _reinterpreted(value: Any, dtype: DType) -> Any:
    """numpy saves bfloat16 as two bytes with no type."""
    is_raw = dtype == dtypes.BFLOAT16 and isinstance(value, np.ndarray) and value.dtype == "V2"
    return value.view(dtype) if is_raw else value


def _literal(name: str, text: str, dtype: DType) -> Any:
    if dtype == dtypes.STRING and not text.startswith(("[", '"', "'", "b'", 'b"')):
        return text
    for parse in (json.loads, ast.literal_eval, float):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(text)
    raise InvalidArgumentError(
        f"Cannot feed '{name}': {text[:80]!r} is neither a literal, such as 2.5 or [[1,2],[3,4]], "
        "nor the name of an .npy or .npz file."
    )
