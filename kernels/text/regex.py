"""Regular expressions. RE2 gives them TensorFlow's syntax, and time linear in the text."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import BOOL, Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import scalar
from zrt.kernels.registry import kernel
from zrt.kernels.text.string_arrays import each


@functools.lru_cache(maxsize=128)
def _compile(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InvalidArgumentError(f"Invalid pattern {pattern!r}: {error}") from None


def _full_match(value: Array, pattern: bytes) -> Array:
    regex = _compile(pattern)
    return each(lambda item: regex.fullmatch(item) is not None, value, BOOL)


@kernel("StaticRegexFullMatch", inputs=["input: string"], outputs=["output: bool"])
def static_regex_full_match(value: Array, *, pattern: str) -> Array:
    return _full_match(value, bytes_of(pattern))


@kernel("RegexFullMatch", inputs=["input: string", "pattern: string"], outputs=["output: bool"])
def regex_full_match(value: Array, pattern: Array) -> Array:
    return _full_match(value, scalar(pattern, "pattern"))


def _parse_rewrite(rewrite: bytes) -> list[bytes | int]:
    """Literal pieces and group numbers."""
    pieces: list[bytes | int] = []
    for escaped, literal in re.findall(rb"(?s)\\(.?)|([^\\]+)", rewrite):
        if not (literal or escaped.isdigit() or escaped == b"\\"):
            raise InvalidArgumentError(
                f"In rewrite {rewrite!r}, a backslash must come before a digit or a backslash."
            )
        pieces.append(int(escaped) if escaped.isdigit() else literal or escaped)
    return pieces


def _matches(regex: Any, text: bytes) -> Iterator[Any]:
    """The matches that RE2 replaces: unlike Python, never an empty one where the last ended."""
    place, last_end = 0, -1
    while place <= len(text) and (match := regex.search(text, place)):
        if match.end() != last_end:
            yield match
            place = last_end = match.end()
        else:
            place += 1
            while place < len(text) and text[place] & 0xC0 == 0x80:  # inside a UTF-8 character
                place += 1


def _replace(value: Array, pattern: bytes, rewrite: bytes, everywhere: bool) -> Array:
    regex, pieces = _compile(pattern), _parse_rewrite(rewrite)
    if any(isinstance(piece, int) and piece > regex.groups for piece in pieces):
        return value  # as TensorFlow does

    def replace(text: bytes) -> bytes:
        parts, copied = [], 0
        for match in _matches(regex, text):
            parts.append(text[copied : match.start()])
            parts += [match[piece] or b"" if isinstance(piece, int) else piece for piece in pieces]
            copied = match.end()
            if not everywhere:
                break
        return b"".join([*parts, text[copied:]])

    return each(replace, value)


@kernel("StaticRegexReplace", inputs=["input: string"], outputs=["output: string"])
def static_regex_replace(
    value: Array, *, pattern: str, rewrite: str, replace_global: bool = True
) -> Array:
    return _replace(value, bytes_of(pattern), bytes_of(rewrite), replace_global)


@kernel(
    "RegexReplace",
    inputs=["input: string", "pattern: string", "rewrite: string"],
    outputs=["output: string"],
)
def regex_replace(
    value: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True
) -> Array:
    return _replace(value, scalar(pattern, "pattern"), scalar(rewrite, "rewrite"), replace_global)
