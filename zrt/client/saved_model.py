"""Loading a stored model into a session, and calling its signatures."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from zrt.client.session import Session
from zrt.formats.checkpoint_reader import open_checkpoint
from zrt.formats.confinement import confined
from zrt.formats.files import PathLike
from zrt.formats.model import StoredModel, open_saved_model
from zrt.formats.signatures import Signature, find_signature
from zrt.framework.dtypes import STRING, Array
from zrt.framework.errors import InvalidArgumentError, NotFoundError
from zrt.proto.config_pb2 import ConfigProto


class Model:
    """A loaded SavedModel. Its variables and tables are its own, and end with `close`."""

    def __init__(self, session: Session, stored: StoredModel) -> None:
        self._session = session
        self.signatures: Mapping[str, _Function] = _Signatures(session, stored.signatures)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def load_saved_model(
    path: PathLike, target: str = "", tags: str | Iterable[str] | None = None
) -> Model:
    """Load the SavedModel in the folder `path` onto the cluster `target`, or a private one.

    `tags` chooses among several graphs; the default is the only one, or else the one for "serve".
    """
    stored = open_saved_model(path, tags)
    with contextlib.ExitStack() as on_failure:
        session = Session(target, config=ConfigProto(isolate_session_state=True))
        on_failure.callback(session.close)
        initialize(session, stored)
        on_failure.pop_all()
    return Model(session, stored)


def initialize(session: Session, model: StoredModel, timeout: float | None = None) -> None:
    """Create the model's graph in a session that has none yet, then restore and initialise it."""
    if model.checkpoint:
        with open_checkpoint(model.checkpoint):
            pass  # A missing or damaged file is reported plainly, before any worker starts.
    session.create(confined(model.graph_def, model.folder) if model.folder else model.graph_def)
    assets = {tensor: _path_tensor(path) for tensor, path in model.assets.items()}
    if model.checkpoint and model.saver.restore_op_name:
        feeds = {**assets, model.saver.filename_tensor_name: _path_tensor(model.checkpoint)}
        session.run(model.saver.restore_op_name.partition(":")[0], feeds, timeout=timeout)
    elif model.checkpoint:
        session.restore(model.checkpoint)
    if model.init_ops:
        session.run(list(model.init_ops), assets, timeout=timeout)


def _path_tensor(path: Path) -> Array:
    return np.array(os.fsencode(path), STRING)


class _Function:
    """A signature: call it with its inputs by name, to get its outputs by name."""

    def __init__(self, session: Session, signature: Signature) -> None:
        self._session = session
        self._signature = signature

    def __call__(self, /, *unnamed: Any, **inputs: Any) -> dict[str, Any]:
        if unnamed:
            raise InvalidArgumentError(f"A signature takes its inputs by name: {self!r}")
        signature = self._signature
        outputs: dict[str, Any] = self._session.run(signature.fetches(), signature.feeds(inputs))
        return outputs

    def __repr__(self) -> str:
        inputs, outputs = (
            "; ".join(f"{key}: {port}" for key, port in ports.items())
            for ports in (self._signature.inputs, self._signature.outputs)
        )
        return f"<{self._signature.name}({inputs}) -> ({outputs})>"


class _UnknownSignatureError(NotFoundError, KeyError):
    """Also a KeyError, as users of a mapping expect."""

    __str__ = NotFoundError.__str__


class _Signatures(Mapping[str, _Function]):
    def __init__(self, session: Session, signatures: Mapping[str, Signature]) -> None:
        self._session = session
        self._signatures = signatures

    def __getitem__(self, name: str) -> _Function:
        try:
            return _Function(self._session, find_signature(self._signatures, name))
        except NotFoundError as error:
            raise _UnknownSignatureError(error.message) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def __repr__(self) -> str:
        return repr(dict(self))
