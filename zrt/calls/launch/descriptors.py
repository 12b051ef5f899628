"""Descriptors whose closing signals this process's end. A forked child must not keep them open."""

from __future__ import annotations

import os

_STANDARD_DESCRIPTORS = 3
_own: set[int] = set()


def keep_from_forks(*descriptors: int) -> None:
    _own.update(descriptors)


def close(*descriptors: int) -> None:
    """Close those that are still this process's own."""
    for descriptor in descriptors:
        if descriptor in _own:
            _own.discard(descriptor)
            os.close(descriptor)


def fill_standard() -> None:
    """Open whichever of 0, 1 and 2 is closed, or a stray print would land in one of our pipes."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) < _STANDARD_DESCRIPTORS:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


os.register_at_fork(after_in_child=lambda: close(*_own))
