"""Loading a stored model into a session, and calling its signatures."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from zrt.client.session import Session
from zrt.formats.files import PathLike
from zrt.formats.model import SavedModelFile, StoredModel
from zrt.formats.signatures import Signature, find_signature
from zrt.framework.errors import InvalidArgumentError, NotFoundError
from zrt.models.loading import initialize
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
    stored = SavedModelFile(path, tags).open()
    with contextlib.ExitStack() as on_failure:
        session = Session(target, config=ConfigProto(isolate_session_state=True))
        on_failure.callback(session.close)
        initialize(session, stored)
        on_failure.pop_all()
    return Model(session, stored)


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
