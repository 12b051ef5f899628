"""A loaded SavedModel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np

from zrt.client import checkpoint
from zrt.formats.checkpoints.object_graph import OBJECT_GRAPH_KEY, match_keys
from zrt.formats.checkpoints.reader import open_checkpoint
from zrt.formats.checkpoints.state import find_prefix
from zrt.formats.checkpoints.writer import Saved
from zrt.formats.files import PathLike, as_path
from zrt.formats.model_writer import write_saved_model
from zrt.framework.errors import FailedPreconditionError
from zrt.graph.graph import current
from zrt.models.deployment import Deployment
from zrt.models.signatures import SignatureFunction, Signatures
from zrt.models.source import Source


class Model:
    """A loaded SavedModel. Its variables and tables are its own, and end with `close`."""

    def __init__(self, source: Source, deployment: Deployment) -> None:
        self._source = source
        self._deployment = deployment
        self.signatures: Mapping[str, SignatureFunction] = Signatures(
            deployment, source.stored.signatures
        )

    def save(self, folder: PathLike) -> None:
        """Write the model, with its variables and tables as they are now, as a SavedModel."""
        folder, source = as_path(folder), self._source
        tensors = self._deployment.replicas()[0].fetch_state()
        if source.object_graph:  # the graph's own copy of it has less detail
            tensors = [tensor for tensor in tensors if tensor.name != OBJECT_GRAPH_KEY]
            tensors.append(Saved(OBJECT_GRAPH_KEY, np.array(source.object_graph, object)))
        tensors += source.other_entries({tensor.name for tensor in tensors})
        write_saved_model(folder, source.contents(), tensors)

    def restore(self, prefix: PathLike) -> None:
        """Set the variables and tables from a checkpoint, or from the newest one in a folder."""
        replicas, layout = self._deployment.replicas(), self._source.layout
        sinks = [sink for sink in layout.sinks if sink.key != OBJECT_GRAPH_KEY]
        if not sinks:
            raise FailedPreconditionError("The model has no variables or tables to restore.")
        with open_checkpoint(find_prefix(prefix)) as stored:
            keys = match_keys({sink.key for sink in sinks}, self._source.object_graph, stored)
            found = tuple(sink._replace(key=keys[sink.key]) for sink in sinks if sink.key in keys)
            update = checkpoint.read_entries(stored, layout._replace(sinks=found))
        for replica in replicas:
            replica.restore(update)

    def close(self) -> None:
        self._deployment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def load_saved_model(
    path: PathLike, target: str = "", tags: str | Iterable[str] | None = None, *, replicas: int = 1
) -> Model:
    """Load the SavedModel in the folder `path` onto the cluster `target`, or a private one.

    `tags` chooses among several graphs; the default is the only one, or else the one for "serve".
    With several `replicas`, each call goes to a copy of the model that is free.
    """
    source = Source(path, tags)
    return Model(source, Deployment(source, target, current.device, replicas))
