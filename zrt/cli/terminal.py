"""Printing text that came from a file, so that it cannot steer the terminal."""

from __future__ import annotations

from collections.abc import Iterable

import click

from zrt.framework.text import escaped


def printable(text: str) -> str:
    """`text`, with every control character but the newline spelled out."""
    return "\n".join(map(escaped, text.split("\n")))


def print_lines(lines: Iterable[str]) -> None:
    click.echo("\n".join(map(escaped, lines)))
