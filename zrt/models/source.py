"""What a loaded model keeps of its folder, to save itself and to load again."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from zrt.analysis.facts.resource_safety import Access, access_of
from zrt.analysis.facts.savers import Layout, Layouts, find_layouts
from zrt.analysis.graphdef.importing import import_graph
from zrt.analysis.optimize.prune import Signature, prune
from zrt.client import checkpoint
from zrt.formats import files
from zrt.formats.checkpoints.object_graph import OBJECT_GRAPH_KEY
from zrt.formats.checkpoints.reader import open_checkpoint
from zrt.formats.checkpoints.writer import Saved
from zrt.formats.confinement import Bounds, allow_fed_paths, confine
from zrt.formats.model import SavedModelFile, StoredModel
from zrt.framework.errors import FailedPreconditionError, OpError
from zrt.framework.graph import Graph, Node
from zrt.proto.graph_pb2 import GraphDef

# The model does not use these, but those who load it with TensorFlow may.
_COMPANIONS = ("assets", "assets.extra", "keras_metadata.pb")
# Ops on a handle that only read, or whose resource ends with the step.
_HARMLESS_OPS = (
    "DisableCopyOnRead",
    "LookupTableExport",
    "LookupTableFind",
    "LookupTableSize",
    "Mutex",
    "QueueIsClosed",
    "QueueSize",
    "Stack",
    "TensorArray",
)
_LASTING_ITERATORS = frozenset({"Iterator", "IteratorV2", "OneShotIterator"})


class Source:
    """The assets are held in memory, since the folder may change or go."""

    def __init__(self, stored: StoredModel, read_graph: Callable[[], GraphDef]) -> None:
        self.stored = stored
        self.bounds = stored.bounds
        self.folder = stored.bounds.folder if stored.bounds else Path()
        # Ops and their feeds, which each replica runs in turn once it is loaded.
        self.setup_steps: Sequence[tuple[str, dict[str, Any]]] = ()
        self.checksums, self.object_graph = self._describe_checkpoint()
        self._read_graph = read_graph
        self._assets = self._read(self.stored.assets.values())
        self._changes_state: dict[str, bool] = {}

    def take_graph_def(self) -> GraphDef:
        """The graph to run, confined to its folder. It is not kept, but parsed again if need be."""
        graph_def = self.stored.graph_def if self.stored.graph_def.node else self._read_graph()
        self.stored = dataclasses.replace(self.stored, graph_def=GraphDef())
        if self.bounds:
            confine(graph_def, self.bounds)
            allow_fed_paths(graph_def, self.stored.signatures.values())
        return graph_def

    @functools.cached_property
    def graph(self) -> Graph:
        return import_graph(self._read_graph())

    @functools.cached_property
    def layouts(self) -> Layouts:
        return find_layouts(self.graph)

    @functools.cached_property
    def layout(self) -> Layout:
        layouts = self.layouts
        if not (layouts.savers or layouts.variables or layouts.tables):
            return Layout()
        return Layout.joined(checkpoint.choose_layout(layouts, self.stored.hints))

    @functools.cached_property
    def restorable(self) -> Layout:
        sinks = tuple(sink for sink in self.layout.sinks if sink.key != OBJECT_GRAPH_KEY)
        return self.layout._replace(sinks=sinks)

    def update_from(self, state: Iterable[Saved]) -> checkpoint.Update:
        """What gives another replica this state."""
        layout = self.restorable
        values = {(e.key, e.spec): one.array for e, one in zip(layout.sources, state, strict=True)}
        return checkpoint.update_of(layout, lambda sink: values[sink.key, sink.spec])

    def assets(self) -> dict[str, bytes]:
        """The contents of each asset, by the tensor that takes its path."""
        found = {}
        for tensor, path in self.stored.assets.items():
            own = path.relative_to(self.folder)
            parts = [(n, data) for n, data in self._assets.items() if n.is_relative_to(own)]
            found[tensor] = b"".join(
                b"%s:%d:%s" % (os.fsencode(name.relative_to(own)), len(data), data)
                for name, data in sorted(parts)
            )
        return found

    def changes_state(self, name: str) -> bool:
        if name not in self._changes_state:
            signature = self.stored.signatures[name]
            inputs, outputs = signature.input_tensors(), signature.output_tensors()
            tensors = tuple(output for output in outputs if ":" in output)
            targets = tuple(output for output in outputs if ":" not in output)
            try:
                needed = prune(self.graph, Signature(inputs, tensors, targets))
            except OpError:
                return False  # it cannot run at all
            self._changes_state[name] = may_change_state(needed)
        return self._changes_state[name]

    def has_same_variables(self) -> bool:
        try:
            return self._describe_checkpoint()[0] == self.checksums
        except OpError:
            return False

    def check_assets(self) -> None:
        with contextlib.suppress(OpError):
            if self._read(self.stored.assets.values()) == self._assets:
                return
        raise FailedPreconditionError(
            f"The model's tables were lost with its worker, and the assets in "
            f"'{self.folder}' are no longer those that it was loaded with. Load it again."
        )

    def _describe_checkpoint(self) -> tuple[dict[bytes, tuple[int, int]], bytes]:
        if self.stored.checkpoint is None:
            return {}, b""
        with open_checkpoint(self.stored.checkpoint) as stored:
            has_objects = OBJECT_GRAPH_KEY in stored.names()
            return stored.checksums(), stored.read(OBJECT_GRAPH_KEY).item() if has_objects else b""

    def _read(self, paths: Iterable[Path]) -> dict[Path, bytes]:
        contents = {}
        for path in self._files_under(list(paths)):
            with files.open_regular(path) as file, files.typed_errors("read", path):
                contents[path.relative_to(self.folder)] = file.read()
        return contents

    def _files_under(self, paths: list[Path]) -> Iterator[Path]:
        seen = set()
        for path in paths:
            assert self.bounds is not None  # a plain graph has no assets
            if os.path.isfile(path):
                yield self.bounds.check(path)
            elif os.path.isdir(path) and (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                paths += [path / name for name in files.names_in(self.bounds.check(path))]


class SavedModelSource(Source):
    """The graph file is held in memory too."""

    bounds: Bounds

    def __init__(self, path: files.PathLike, tags: str | Iterable[str] | None) -> None:
        self.tags = tags if tags is None or isinstance(tags, str) else list(tags)
        self._file = SavedModelFile(path, self.tags)
        super().__init__(self._file.open(), self._file.graph_def)

    def contents(self) -> dict[Path, bytes]:
        """Every file of the model but its checkpoint."""
        companions = self._read(self.folder / name for name in _COMPANIONS)
        return {**companions, **self._assets, Path(self._file.path.name): self._file.data}

    def other_entries(self, keys: Collection[str]) -> list[Saved]:
        """What else the checkpoint holds: the variables of graphs with other tags."""
        if self.stored.checkpoint is None or not self.has_same_variables():
            return []
        with open_checkpoint(self.stored.checkpoint) as stored:
            return [Saved(name, stored.read(name)) for name in stored.names() if name not in keys]


def may_change_state(step: Graph) -> bool:
    """Whether a pruned graph may change a variable, table, queue, iterator or seeded stream."""
    bodies = [step.main, *step.functions.values()]
    return any(_may_change_state(node) for body in bodies for node in body.nodes.values())


def _may_change_state(node: Node) -> bool:
    is_seeded = node.attrs.get("seed") or node.attrs.get("seed2")
    if is_seeded or node.op in _LASTING_ITERATORS:
        return True
    if any(node.function_names()) or node.op.startswith(_HARMLESS_OPS) or "Iterator" in node.op:
        return False
    return access_of(node) in (Access.WRITE, Access.MODIFY)
