"""What travels: parts, which are pickles that refer to the objects in each other, and manifests."""

from __future__ import annotations

import dataclasses
import itertools
import os
import time
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from zrt.framework.dtypes import Array

ROOT = -1
SCRIPT = "__main__"  # the id of the script's namespace

# A part's id; the object's index in it, or ROOT; and a definition's identity, or "".
Ref: TypeAlias = tuple[str, int, str]
# The id of a namespace, and the name of a variable in it.
Key: TypeAlias = tuple[str, str]


class Lineage(NamedTuple):
    """Of an array or a generator that is sent again, so that a process can tell a conflict."""

    first: Ref
    first_checksum: int
    checksum: int


@dataclasses.dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Part:
    """One object as it was at some moment, with all that it holds and no earlier part has."""

    id: str
    stamp: int
    tensors: list[Array]
    refs: tuple[Ref, ...] = ()
    needs: tuple[Key, ...] = ()  # the globals that its functions use
    definitions: tuple[tuple[int, str], ...] = ()  # the index and the identity of each
    lineage: Lineage | None = None


class Unsent(NamedTuple):
    """Why a variable's value could not be sent. A process may do with a value of its own."""

    message: str
    kind: str  # the class of which the one that its import made will do, or ""
    is_assigned: bool  # whether the code that it is sent assigns to the variable
    is_named: bool  # whether that code names the variable, and does not only look names up


class Binding(NamedTuple):
    """A version of a variable. With no `ref`, it is deleted, or at stamp 0 as it first was."""

    stamp: int = 0  # when the name was bound
    ref: Ref | None = None
    unsent: Unsent | None = None


@dataclasses.dataclass(eq=False, slots=True)
class Manifest:
    """What a pickle needs beside itself.

    That of a call decides what the process has. That of any other value only adds what is lacking.
    """

    origin: str
    stamp: int
    is_of_call: bool
    roots: list[Ref] = dataclasses.field(default_factory=list)
    needs: list[Key] = dataclasses.field(default_factory=list)  # of the functions in the pickle
    bindings: dict[Key, Binding] = dataclasses.field(default_factory=dict)
    patches: dict[Ref, Ref] = dataclasses.field(default_factory=dict)  # by the object they change
    # For each, a hash of the versions that it depends on, and the entries that it starts with.
    caches: dict[Ref, tuple[int, Ref | None]] = dataclasses.field(default_factory=dict)
    unreached: set[Key | Ref] = dataclasses.field(default_factory=set)  # bindings and patches
    parts: dict[str, Part] = dataclasses.field(default_factory=dict)

    def add_from(self, other: Manifest, ref: Ref) -> None:
        """Add what one object in another manifest needs."""
        pending = [ref[0]]
        for name in pending:
            if name not in self.parts and (part := other.parts.get(name)):
                self.parts[name] = part
                bound = {key: other.bindings[key] for key in part.needs if key in other.bindings}
                patches = {at: patch for at, patch in other.patches.items() if at[0] == name}
                self.bindings.update(bound)
                self.patches.update(patches)
                refs = *part.refs, *patches.values(), *(each.ref for each in bound.values())
                pending += [each[0] for each in refs if each]


_process = os.urandom(6).hex()
_numbers = itertools.count()
_latest_stamp = 0
_identities: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_definitions: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
# The definitions that came from other processes, which a result passes on as they came.
received: weakref.WeakKeyDictionary[Any, tuple[Ref, Manifest]] = weakref.WeakKeyDictionary()


def this_process() -> str:
    """The start of every id that this process makes."""
    return _process


def new_id() -> str:
    return f"{_process}-{next(_numbers)}"


def new_stamp() -> int:
    """Greater than this process's earlier ones, and comparable with those of others."""
    global _latest_stamp
    _latest_stamp = stamp = max(_latest_stamp + 1, time.time_ns())
    return stamp


def namespace_id(namespace: Mapping[str, Any]) -> str:
    return f"{_process}-{id(namespace):x}"


def identity_of(definition: Any) -> str:
    """A name for a class or function that is the same in every process."""
    if definition not in _identities:
        identify(definition, new_id())
    return _identities[definition]


def foreign_identity_of(definition: Any) -> str:
    """That of one that this process inherited or received, and otherwise ""."""
    identity = _identities.get(definition, "")
    return "" if identity.startswith(_process) else identity


def ref_to_foreign(definition: Any) -> Ref:
    """One that was inherited has no part, since all that may get it have inherited it too."""
    return received[definition][0] if definition in received else ("", 0, _identities[definition])


def identify(definition: Any, identity: str) -> None:
    _identities[definition], _definitions[identity] = identity, definition


def definition_of(identity: str) -> Any | None:
    return _definitions.get(identity)


def _renew_in_child() -> None:
    global _process
    _process = os.urandom(6).hex()


os.register_at_fork(after_in_child=_renew_in_child)
