"""Saving and restoring a session's variables and tables.

The client reads and writes the files, so workers on other hosts need no shared disk.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.analysis.facts.savers import Layout, Layouts, Sink
from zrt.formats.checkpoints.reader import Checkpoint, open_checkpoint
from zrt.formats.checkpoints.slices import Slice
from zrt.formats.checkpoints.state import find_prefix, record_newest
from zrt.formats.checkpoints.writer import Saved, write_checkpoint
from zrt.formats.files import PathLike, as_path
from zrt.formats.saver_hints import SaverHints
from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError
from zrt.framework.graph import Node
from zrt.framework.shapes import Shape

# Adds those of the helper nodes that the graph lacks, then runs fetches with a feed_dict.
Runner = Callable[[Sequence[Node], list[str], dict[str, Array]], list[Any]]


class Update(NamedTuple):
    """A restore that has been read and checked, and has yet to change anything."""

    helpers: Sequence[Node]
    targets: list[str]
    feeds: dict[str, Array]


def save(prefix: PathLike, layouts: Layouts, hints: SaverHints, run: Runner) -> None:
    layout = Layout.joined(choose_layout(layouts, hints))
    write_checkpoint(prefix, fetch_entries(layout, run))
    record_newest(as_path(prefix))


def restore(path: PathLike, layouts: Layouts, hints: SaverHints, run: Runner) -> None:
    """Everything is read and checked before the first variable changes."""
    layout, *extras = choose_layout(layouts, hints)
    with open_checkpoint(find_prefix(path)) as checkpoint:
        stored = set(checkpoint.names())
        layout = Layout.joined([layout, *(each for each in extras if not _missing(each, stored))])
        if (missing := _missing(layout, stored)) and _holds_only_variables(layouts, stored):
            layout = Layout.joined(layouts.variables.values())
            warnings.warn(
                f"Checkpoint '{checkpoint.prefix}' has no '{missing[0]}', but has each variable "
                "under the name of its node, as older releases of zrt wrote it. The variables "
                "were restored by those names, and tables were left as they are.",
                stacklevel=3,
            )
        update = read_entries(checkpoint, layout)
    if update.targets:
        run(*update)


def choose_layout(layouts: Layouts, hints: SaverHints) -> list[Layout]:
    """What a checkpoint must hold, then what was added with zrt to a graph that has a Saver."""
    by_node = {**layouts.variables, **layouts.tables}
    if layouts.savers:
        largest = max(layouts.savers.values(), key=lambda layout: len(layout.sources))
        saver = layouts.savers.get(hints.filename, largest)
        taken = {source.key for source in saver.sources}
        return [saver, *(by_node[name] for name in sorted(layouts.built - taken))]
    names = sorted(by_node.keys() - hints.local_variables)
    if not names:
        raise FailedPreconditionError("The graph has no variables or tables to save or restore.")
    return [Layout.joined(_as_part(by_node[name], hints.parts.get(name)) for name in names)]


def fetch_entries(layout: Layout, run: Runner) -> list[Saved]:
    values = run(layout.helpers, [source.tensor for source in layout.sources], {})
    return [
        Saved(source.key, np.asarray(value), Slice.parse(source.spec))
        for source, value in zip(layout.sources, values, strict=True)
    ]


def read_entries(checkpoint: Checkpoint, layout: Layout) -> Update:
    for sink in layout.sinks:
        _check_fits(checkpoint, sink)
    return update_of(layout, lambda sink: checkpoint.read(sink.key, Slice.parse(sink.spec)))


def update_of(layout: Layout, value_for: Callable[[Sink], Array]) -> Update:
    feeds = {sink.tensor: value_for(sink) for sink in layout.sinks}
    targets = dict.fromkeys(target for sink in layout.sinks for target in sink.targets)
    return Update(layout.helpers, list(targets), feeds)


def _as_part(layout: Layout, part: tuple[str, str] | None) -> Layout:
    if part is None:
        return layout
    key, spec = part
    return layout._replace(
        sources=tuple(source._replace(key=key, spec=spec) for source in layout.sources),
        sinks=tuple(sink._replace(key=key, spec=spec) for sink in layout.sinks),
    )


def _missing(layout: Layout, stored: set[str]) -> list[str]:
    return [sink.key for sink in layout.sinks if sink.key not in stored]


def _holds_only_variables(layouts: Layouts, stored: set[str]) -> bool:
    """Whether release 749ebb6 could have written these names for this graph."""
    has_table = any(name.endswith("-keys") for name in stored)
    return bool(layouts.variables) and layouts.variables.keys() <= stored and not has_table


def _check_fits(checkpoint: Checkpoint, sink: Sink) -> None:
    dtype, shape = checkpoint.describe(sink.key)
    part = Slice.parse(sink.spec)
    needed = Shape(part.full_shape) if part else sink.shape
    if dtype != sink.dtype or not needed.admits(shape):
        raise InvalidArgumentError(
            f"The graph needs '{sink.key}' as {dtypes.name_of(sink.dtype)} with shape {needed}, "
            f"but checkpoint '{checkpoint.prefix}' has it as {dtypes.name_of(dtype)} with shape "
            f"{Shape(shape)}. Nothing was restored.",
            sink.key,
        )
