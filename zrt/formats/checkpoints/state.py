"""A folder's `checkpoint` file, which names the newest checkpoint in it."""

from __future__ import annotations

import os
import time
import warnings
from pathlib import Path

from google.protobuf import text_format

from zrt.formats import files
from zrt.formats.checkpoints import reader
from zrt.framework import errors
from zrt.proto.bundle_pb2 import CheckpointState

_STATE_FILE = "checkpoint"
_FIRST_FIELD = b"model_checkpoint_path"
_MAX_STATE_BYTES = 16 << 20


def find_prefix(path: files.PathLike) -> Path:
    """`path` if it is a prefix. For a folder, its newest checkpoint or its SavedModel's."""
    path = files.as_path(path)
    if not os.path.isdir(path) or reader.exists(path):
        return path
    if (state := _read(path)) is not None:
        return _locate(path, state.model_checkpoint_path)
    prefixes = reader.prefixes_in(path) or reader.prefixes_in(path / "variables")
    if len(prefixes) > 1:
        raise errors.InvalidArgumentError(
            f"'{path}' has no readable '{_STATE_FILE}' file to say which checkpoint is the "
            f"newest. Name one: {files.listing(list(map(str, prefixes)))}."
        )
    return prefixes[0] if prefixes else path


def record_newest(prefix: Path) -> None:
    """Name `prefix` as the newest. The older ones that still exist stay listed."""
    folder, name = prefix.parent, os.fsencode(prefix.name)
    file = folder / _STATE_FILE
    with files.typed_errors("write", file), files.locked(folder / f".{_STATE_FILE}.lock"):
        old = _read(folder)
        if old is None and _is_something_else(file):
            warnings.warn(
                f"'{file}' is not TensorFlow's list of checkpoints, so it was left as it is. "
                f"Restore this checkpoint by its prefix, '{prefix}'.",
                stacklevel=2,
            )
            return
        old = old or CheckpointState()
        paths, times = old.all_model_checkpoint_paths, old.all_model_checkpoint_timestamps
        kept = [
            index
            for index, path in enumerate(paths)
            if (found := _locate(folder, path)) != prefix and reader.exists(found)
        ]
        new = CheckpointState(
            model_checkpoint_path=name,
            all_model_checkpoint_paths=[*(paths[index] for index in kept), name],
            last_preserved_timestamp=old.last_preserved_timestamp,
        )
        if times and len(times) == len(paths):
            new.all_model_checkpoint_timestamps.extend([*(times[i] for i in kept), time.time()])
        with files.write_atomically(file) as draft:
            draft.write(text_format.MessageToBytes(new))
        files.sync_folder(folder)


def _read(folder: Path) -> CheckpointState | None:
    file = folder / _STATE_FILE
    if not os.path.isfile(file):
        return None
    try:
        text = _head(file, _MAX_STATE_BYTES).decode("utf-8-sig")
        state = text_format.Parse(text, CheckpointState(), allow_unknown_field=True)
    except (UnicodeDecodeError, RecursionError, text_format.ParseError):
        return None
    return state if state.model_checkpoint_path else None


def _is_something_else(file: Path) -> bool:
    """Whether an unreadable state file is the user's own, rather than one that was cut short."""
    if not os.path.isfile(file):
        return os.path.lexists(file)
    return not _FIRST_FIELD.startswith(_head(file, len(_FIRST_FIELD)))


def _head(file: Path, size: int) -> bytes:
    with files.open_regular(file) as opened, files.typed_errors("read", file):
        return opened.read(size)


def _locate(folder: Path, listed: bytes) -> Path:
    """TensorFlow lists absolute paths, which point to the original once a folder is copied."""
    path = files.as_path(listed)
    here = folder / path.name
    return here if path.is_absolute() and reader.exists(here) else folder / path
