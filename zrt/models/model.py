"""A loaded SavedModel."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import numpy as np

from zrt.client import checkpoint
from zrt.formats.checkpoints.object_graph import OBJECT_GRAPH_KEY, match_keys
from zrt.formats.checkpoints.reader import Checkpoint, open_checkpoint
from zrt.formats.checkpoints.state import find_prefix
from zrt.formats.checkpoints.writer import Saved
from zrt.formats.files import PathLike, as_path
from zrt.formats.model import MODEL_FILES, VARIABLES_PREFIX
from zrt.formats.model_writer import write_saved_model
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError
from zrt.graph.graph import current
from zrt.models.comparison import find_difference
from zrt.models.deployment import Deployment
from zrt.models.signatures import SignatureFunction, Signatures
from zrt.models.source import SavedModelSource


class Model:
    """A loaded SavedModel. Its variables and tables are its own, and end with `close`."""

    def __init__(self, source: SavedModelSource, deployment: Deployment) -> None:
        self._source = source
        self._deployment = deployment
        self.signatures: Mapping[str, SignatureFunction] = Signatures(
            deployment, source.stored.signatures
        )

    def save(self, folder: PathLike) -> None:
        """Write the model, with its variables and tables as they are now, as a SavedModel."""
        folder, source = as_path(folder), self._source
        tensors = self._deployment.replicas().fetch_state()
        if source.object_graph:  # the graph's own copy of it has less detail
            tensors = [tensor for tensor in tensors if tensor.name != OBJECT_GRAPH_KEY]
            tensors.append(Saved(OBJECT_GRAPH_KEY, np.array(source.object_graph, object)))
        tensors += source.other_entries({tensor.name for tensor in tensors})
        write_saved_model(folder, source.contents(), tensors)

    def restore(self, prefix: PathLike) -> None:
        """Set the variables and tables from a checkpoint, or from the newest one in a folder.

        Each call sees all of the old values or all of the new. A SavedModel that differs from
        this one in anything else is refused.
        """
        replicas, layout = self._deployment.replicas(), self._source.restorable
        if not (sinks := layout.sinks):
            raise FailedPreconditionError("The model has no variables or tables to restore.")
        with open_checkpoint(prefix := find_prefix(prefix)) as stored:
            keys = match_keys({sink.key for sink in sinks}, self._source.object_graph, stored)
            if (folder := _saved_model_of(prefix)) is not None:
                self._refuse_another_model(folder, stored, keys)
            found = tuple(sink._replace(key=keys[sink.key]) for sink in sinks if sink.key in keys)
            update = checkpoint.read_entries(stored, layout._replace(sinks=found))
        replicas.restore(update)

    def _refuse_another_model(self, folder: Path, stored: Checkpoint, keys: dict[str, str]) -> None:
        other = SavedModelSource(folder, self._source.tags)
        if other.checksums != stored.checksums():
            raise FailedPreconditionError(f"'{folder}' was replaced while it was read. Try again.")
        if difference := find_difference(self._source, other, keys):
            raise InvalidArgumentError(
                f"'{folder}' is another model: {difference}. Nothing was restored. "
                "Load it with zrt.load_saved_model."
            )

    def close(self, *, cancel_calls: bool = False) -> None:
        """Refuse new calls, and wait for those in flight unless they are to be cancelled."""
        self._deployment.close(cancel_calls=cancel_calls)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(cancel_calls=kind is not None and not issubclass(kind, Exception))


def _saved_model_of(prefix: Path) -> Path | None:
    """The SavedModel whose variables a checkpoint is, however its path was written."""
    for path in (Path(os.path.abspath(prefix)), Path(os.path.realpath(prefix.parent), prefix.name)):
        folder = path.parent.parent
        if path == folder / VARIABLES_PREFIX and any((folder / n).exists() for n in MODEL_FILES):
            return folder
    return None


def load_saved_model(
    path: PathLike, target: str = "", tags: str | Iterable[str] | None = None, *, replicas: int = 1
) -> Model:
    """Load the SavedModel in the folder `path` onto the cluster `target`, or a private one.

    `tags` chooses among several graphs; the default is the only one, or else the one for "serve".
    With several `replicas`, each call goes to a copy of the model that is free.
    """
    source = SavedModelSource(path, tags)
    return Model(source, Deployment(source, target, current.device, replicas))
