"""Parts: pickles that can refer to the objects inside each other."""

from __future__ import annotations

import dataclasses
import itertools
import os
import secrets
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from zrt.framework.dtypes import Array

ROOT = -1

# A part's id; the object's index in its memo, or ROOT; and a definition's identity, or "".
Ref: TypeAlias = tuple[str, int, str]
# The id of a namespace, and the name of a global in it.
Key: TypeAlias = tuple[str, str]


@dataclasses.dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Part:
    """One object as it was at some moment, with all that it holds and no earlier part has."""

    id: str
    tensors: list[Array]
    refs: tuple[Ref, ...]
    needs: tuple[Key, ...]  # the globals that its functions use
    definitions: dict[int, str]  # the identities of its classes and top-level functions, by index


class Manifest(NamedTuple):
    """What a pickle needs beside itself."""

    origin: str  # the process that packed it, which has the last word on its own globals
    bindings: dict[Key, Ref]
    parts: dict[str, Part]

    def needed_by(self, ref: Ref) -> Manifest:
        """Only what one object needs."""
        needed = Manifest(self.origin, {}, {})
        pending = [ref[0]]
        for name in pending:
            if name not in needed.parts and (part := self.parts.get(name)):
                needed.parts[name] = part
                bound = {key: self.bindings[key] for key in part.needs if key in self.bindings}
                needed.bindings.update(bound)
                pending += [other[0] for other in (*part.refs, *bound.values())]
        return needed


_process = secrets.token_hex(6)
_numbers = itertools.count()
_identities: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_definitions: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
# The definitions that came from other processes, which are passed on as they came.
received: weakref.WeakKeyDictionary[Any, tuple[Ref, Manifest]] = weakref.WeakKeyDictionary()


def this_process() -> str:
    """The start of every id that this process makes."""
    return _process


def new_id() -> str:
    return f"{_process}-{next(_numbers)}"


def namespace_id(namespace: Mapping[str, Any]) -> str:
    return f"{_process}-{id(namespace):x}"


def identity_of(definition: Any) -> str:
    """A name for a class or function that is the same in every process."""
    if definition not in _identities:
        identify(definition, new_id())
    return _identities[definition]


def identify(definition: Any, identity: str) -> None:
    _identities[definition], _definitions[identity] = identity, definition


def definition_of(identity: str) -> Any | None:
    return _definitions.get(identity)


def _renew_in_child() -> None:
    global _process
    _process = secrets.token_hex(6)


os.register_at_fork(after_in_child=_renew_in_child)
