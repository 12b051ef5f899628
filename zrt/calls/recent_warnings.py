"""This process's latest warnings, which often explain an error that follows."""

from __future__ import annotations

import collections

_KEPT = 5
_LENGTH = 512

_warnings: collections.deque[str] = collections.deque(maxlen=_KEPT)


def remember(text: str) -> None:
    _warnings.append(text[:_LENGTH])


def paragraph() -> str:
    """A paragraph to end an error with, or nothing."""
    lines = "".join(f"\n  {line}" for line in list(_warnings))
    return lines and f"\nRecent warnings on this worker:{lines}"
