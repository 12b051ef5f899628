"""Saying where in a stream an error comes from."""

from __future__ import annotations

import contextlib
import os
import reprlib

from zrt.streams.stages import BATCH, PART, Key, Stage, origins

_shorten = reprlib.Repr()
_shorten.maxstring = _shorten.maxother = 200


def name_item(error: BaseException, stage: Stage, key: Key, value: object = None) -> None:
    """`value` is what the client had sent. It is shown if it could be a name."""
    with contextlib.suppress(Exception):  # its class may be frozen
        where = f"stage {stage.number} of the stream, {stage.name}, at {_describe(key)}"
        is_name = isinstance(value, str | os.PathLike | int | tuple | dict) and value != key
        error.add_note(f"It came from {where}{f': {_shorten.repr(value)}' if is_name else '.'}")
        error.stage = stage.name  # type: ignore[attr-defined]
        error.item_index = next(origins(key))  # type: ignore[attr-defined]


def _describe(key: Key) -> str:
    if type(key) is int:
        return f"item {key} of the source"
    if key[0] == BATCH:
        return f"the batch that starts with {_describe(key[1])}"
    return f"part {key[2]} of {_describe(key[1])}" if key[0] == PART else _describe(key[1])


def as_raised(error: BaseException) -> BaseException:
    """Out of an iterator, a StopIteration would look like the end."""
    if not isinstance(error, StopIteration):
        return error
    wrapped = RuntimeError("A stream's function raised StopIteration.")
    wrapped.__cause__ = error
    return wrapped
