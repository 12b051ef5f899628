"""The header of a JPEG file."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_FRAME = struct.Struct(">5xHHB")
_JFIF_SEGMENT = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
_ADOBE_UNCONVERTED_SEGMENT = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"
_MARKER = re.compile(rb"\xff[\xc0-\xfe]")


class Header(NamedTuple):
    height: int
    width: int
    # For each component, its blocks across and down in one unit of the image.
    sampling: tuple[tuple[int, int], ...]
    is_ycbcr: bool  # its first three components are, and not red, green and blue, or inks
    is_adobe: bool  # then inks are stored inverted


def read_header(data: bytes) -> Header:
    frame, transform, is_jfif = b"", None, False
    for segment in _segments(data):
        if segment[1] in _START_OF_FRAME and not frame:
            frame = segment
        elif _is_adobe(segment):
            transform = segment[15]
        is_jfif |= _is_jfif(segment)
    if len(frame) < _FRAME.size:
        raise ValueError("it has no frame header")
    height, width, count = _FRAME.unpack_from(frame)
    sampling = tuple(divmod(byte, 16) for byte in frame[_FRAME.size + 1 :: 3][:count])
    if len(sampling) < count:
        raise ValueError("its frame header is cut short")
    if count == 3 and (is_jfif or transform is None):
        is_ycbcr = is_jfif or frame[_FRAME.size :: 3] != b"RGB"
    else:
        is_ycbcr = count > 1 and bool(transform)
    return Header(height, width, sampling, is_ycbcr, transform is not None)


def is_cut_short(data: bytes) -> bool:
    *_, rest = b"", *_segments(data)
    return not rest.startswith(_START_OF_SCAN) or _END_OF_IMAGE not in rest


def with_end(data: bytes) -> bytes:
    return data + _END_OF_IMAGE


def marked_as_unconverted(data: bytes) -> bytes:
    """A file whose components a decoder gives as they are stored."""
    kept = (s for s in _segments(data) if not _is_jfif(s) and not _is_adobe(s))
    return data[:2] + _ADOBE_UNCONVERTED_SEGMENT + b"".join(kept)


def with_clean_header(data: bytes) -> bytes:
    """With no stray bytes between its segments, and no JFIF version but 1."""
    return data[:2] + b"".join(_JFIF_SEGMENT if _is_jfif(s) else s for s in _segments(data))


def _segments(data: bytes) -> Iterator[bytes]:
    """The header's segments without any stray bytes between them, and then the rest of the file."""
    place = 2
    while (found := _MARKER.search(data, place)) and found[0] != _START_OF_SCAN:
        place = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        yield data[found.start() : place]
    if found:
        yield data[found.start() :]


def _is_jfif(segment: bytes) -> bool:
    return segment[1] == 0xE0 and segment[4:9] == b"JFIF\0"


def _is_adobe(segment: bytes) -> bool:
    return segment[1] == 0xEE and segment[4:9] == b"Adobe" and len(segment) >= 16
