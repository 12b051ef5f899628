"""Loading a stored model into a session."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zrt.analysis.facts.savers import Layouts, find_layouts
from zrt.analysis.graphdef.exporting import export_nodes
from zrt.analysis.graphdef.importing import import_graph
from zrt.calls.deadline import NEVER, Deadline
from zrt.client import checkpoint
from zrt.client.session import Session
from zrt.formats.checkpoints.reader import open_checkpoint
from zrt.formats.confinement import Bounds, allow_fed_paths, confine
from zrt.formats.model import StoredModel
from zrt.framework.dtypes import STRING, Array
from zrt.framework.graph import Node
from zrt.proto.graph_pb2 import GraphDef


def initialize(session: Session, model: StoredModel) -> None:
    """Create the model's graph in a session that has none yet, then restore and initialise it."""
    if model.checkpoint:
        with open_checkpoint(model.checkpoint):
            pass  # A missing or damaged file is reported plainly, before any worker starts.
    has_no_saver = model.checkpoint and not model.saver.restore_op_name
    layouts = find_layouts(import_graph(model.graph_def if has_no_saver else GraphDef()))
    if model.bounds:
        confine(model.graph_def, model.bounds)
        allow_fed_paths(model.graph_def, model.signatures.values())
    session.create(model.graph_def)
    initialize_state(Runner(session, model.bounds), model, lambda: layouts, NEVER)


def initialize_state(
    runner: Runner, model: StoredModel, layouts: Callable[[], Layouts], deadline: Deadline
) -> None:
    """With the model's own restore op, the worker reads each tensor straight into its variable."""
    if model.checkpoint and model.saver.restore_op_name:
        feeds = {**_assets(model), model.saver.filename_tensor_name: _as_tensor(model.checkpoint)}
        runner((), [model.saver.restore_op_name.partition(":")[0]], feeds, deadline)
    elif model.checkpoint:
        checkpoint.restore(model.checkpoint, layouts(), model.hints, runner)
    run_init_ops(runner, model, deadline)


def run_init_ops(runner: Runner, model: StoredModel, deadline: Deadline) -> None:
    runner((), list(model.init_ops), _assets(model), deadline)


class Runner:
    """Runs the steps that fill, save and restore a model's state."""

    def __init__(self, session: Session, bounds: Bounds | None) -> None:
        self._session = session
        self._bounds = bounds
        self._added: set[str] = set()

    def __call__(
        self,
        helpers: Sequence[Node],
        fetches: list[str],
        feeds: dict[str, Array],
        deadline: Deadline = NEVER,
    ) -> list[Any]:
        if new := [node for node in helpers if node.name not in self._added]:
            graph_def = GraphDef()
            export_nodes(new, graph_def)
            if self._bounds:  # some are copies of the model's own nodes
                confine(graph_def, self._bounds)
            self._session.extend(graph_def)
            self._added.update(node.name for node in new)
        if not fetches:
            return []
        results: list[Any] = self._session.run(fetches, feeds, timeout=deadline.remaining())
        return results


def _assets(model: StoredModel) -> dict[str, Array]:
    return {tensor: _as_tensor(path) for tensor, path in model.assets.items()}


def _as_tensor(path: Path) -> Array:
    return np.array(os.fsencode(path), STRING)
