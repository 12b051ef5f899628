"""Printing text that came from a file, so that it cannot steer the terminal."""

from __future__ import annotations

from collections.abc import Iterable

import click

from zrt.formats.escaping import escaped


def print_lines(lines: Iterable[str]) -> None:
    click.echo("\n".join(map(escaped, lines)))
