"""Converting between UTF-8 strings and code points."""

from __future__ import annotations

import functools
import itertools
import re

import numpy as np

from zrt.framework.dtypes import INT32, INT64, Array, DType
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels.indexing import check_rank
from zrt.kernels.registry import kernel
from zrt.kernels.sparse.rows import lengths_of, splits_of
from zrt.kernels.text.script_ranges import RANGES
from zrt.kernels.text.string_arrays import flatten_rows, tensor_of

_REPLACEMENT = 0xFFFD
_LAST_CONTROL = 0x1F
_LAST_CODE_POINT = 0x10FFFF

# One character, or as much of one as is well formed: Unicode's unit of replacement.
_SEQUENCE = (
    rb"(?s)[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]?"
    rb"|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{0,2}"
    rb"|."
)


def _check_errors(errors: str, replacement_char: int) -> None:
    if not 0 <= replacement_char <= _LAST_CODE_POINT:
        raise InvalidArgumentError(
            f"Attr 'replacement_char' is {replacement_char}, which is not a Unicode code point."
        )
    if errors not in ("strict", "replace", "ignore"):
        raise InvalidArgumentError(
            f"Attr 'errors' must be strict, replace or ignore, not {errors!r}."
        )


@kernel(
    "UnicodeDecodeWithOffsets",
    inputs=["input: string"],
    outputs=["row_splits: Tsplits", "char_values: int32", "char_to_byte_starts: int64"],
)
def unicode_decode_with_offsets(
    value: Array,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    Tsplits: DType = INT64,
) -> tuple[Array, Array, Array]:
    _check_errors(errors, replacement_char)
    if input_encoding.upper() not in ("UTF-8", "UTF8"):
        raise UnimplementedError(f"Attr 'input_encoding' must be UTF-8, not {input_encoding!r}.")
    points: list[list[int]] = []
    starts: list[int] = []
    for item in value.ravel().tolist():
        points.append([])
        for match in re.finditer(_SEQUENCE, item):
            character = match[0].decode(errors="strict" if errors == "strict" else "ignore")
            usable = character and not (
                replace_control_characters and ord(character) <= _LAST_CONTROL
            )
            if not usable and errors == "strict":
                raise InvalidArgumentError(f"String {item!r:.80} holds a control character.")
            if usable or errors != "ignore":
                points[-1].append(ord(character) if usable else replacement_char)
                starts.append(match.start())
    values, lengths = flatten_rows(points, INT32)
    return splits_of(lengths, Tsplits), values, np.array(starts, INT64)


@kernel(
    "UnicodeDecode", inputs=["input: string"], outputs=["row_splits: Tsplits", "char_values: int32"]
)
def unicode_decode(
    value: Array,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    Tsplits: DType = INT64,
) -> tuple[Array, Array]:
    return unicode_decode_with_offsets(
        value,
        input_encoding=input_encoding,
        errors=errors,
        replacement_char=replacement_char,
        replace_control_characters=replace_control_characters,
        Tsplits=Tsplits,
    )[:2]


@kernel(
    "UnicodeEncode",
    inputs=["input_values: int32", "input_splits: Tsplits"],
    outputs=["output: string"],
)
def unicode_encode(
    points: Array,
    splits: Array,
    *,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
) -> Array:
    _check_errors(errors, replacement_char)
    if output_encoding not in ("UTF-8", "UTF-16-BE", "UTF-32-BE"):
        raise InvalidArgumentError(f"Attr 'output_encoding' cannot be {output_encoding!r}.")
    check_rank(points, 1, "input_values")
    rows = lengths_of(splits, points.size, "input_splits").size
    invalid = (points < 0) | (points > _LAST_CODE_POINT) | ((points >= 0xD800) & (points <= 0xDFFF))
    if errors == "strict" and invalid.any():
        raise InvalidArgumentError(f"{points[invalid][0]} is not a Unicode code point.")
    if errors == "ignore":
        points, splits = points[~invalid], splits_of(~invalid)[splits]
    else:
        points = np.where(invalid, replacement_char, points)
    text = points.astype("<u4").tobytes().decode("utf-32-le")
    edges = itertools.pairwise(splits.tolist())
    return tensor_of((text[start:stop].encode(output_encoding) for start, stop in edges), [rows])


@kernel("UnicodeTranscode", inputs=["input: string"], outputs=["output: string"])
def unicode_transcode(
    value: Array,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
) -> Array:
    splits, points = unicode_decode(
        value,
        input_encoding=input_encoding,
        errors=errors,
        replacement_char=replacement_char,
        replace_control_characters=replace_control_characters,
    )
    return unicode_encode(points, splits, output_encoding=output_encoding).reshape(value.shape)


@functools.cache
def _script_runs() -> tuple[Array, Array]:
    """Where each run starts, and the scripts: -1, then one for each run."""
    pairs = [run.split(":") for run in RANGES.split()]
    starts = [*(int(start, 16) for start, _ in pairs), _LAST_CODE_POINT + 1]
    return np.array(starts), np.array([-1, *(int(script) for _, script in pairs), -1], INT32)


@kernel("UnicodeScript", inputs=["input: int32"], outputs=["output: int32"])
def unicode_script(points: Array) -> Array:
    starts, scripts = _script_runs()
    return scripts[starts.searchsorted(points, "right")]
