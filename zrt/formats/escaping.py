"""Showing text that came from a graph."""

from __future__ import annotations

import re


def escaped(text: str) -> str:
    """`text` on one line, with what is not printable written as Python would write it."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable(text: str) -> str:
    """`escaped`, but newlines and tabs stay."""
    return re.sub(r"[^\n\t]+", lambda run: escaped(run[0]), text)
