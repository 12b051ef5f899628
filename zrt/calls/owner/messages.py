"""The messages between a runtime and its guests: the other processes that use its executor.

A guest numbers its own tasks and actors, and *holds* each one that it has a future or a handle for.
The runtime keeps what is held, and tells the holders of a task when it ends. A guest's messages
arrive in order, so a `Hold` comes before the end of whatever brought it that task or actor.
"""

from __future__ import annotations

from typing import TypeAlias

from zrt.calls import protocol
from zrt.calls.protocol import Message, Role
from zrt.calls.scheduling.tasks import Action, Settings
from zrt.transport.endpoint import Address
from zrt.values.payloads import Payload


class FromGuest(Message, frozen=True):
    guest: Address


class Join(FromGuest, frozen=True):
    interpreter: Address  # empty unless it is one of the executor's own


class Submit(FromGuest, frozen=True):
    id: int
    name: str
    parent: int
    function: Payload
    arguments: Payload
    inputs: list[int]
    refs: list[int]
    settings: Settings
    role: Role
    actor: int
    is_generator: bool


class Put(FromGuest, frozen=True):
    id: int
    value: Payload | None
    error: bytes | None
    refs: list[int]


class NewActor(FromGuest, frozen=True):
    id: int
    settings: Settings


class Hold(FromGuest, frozen=True):
    id: int
    is_actor: bool


class Drop(FromGuest, frozen=True):
    ids: list[int]


class Wait(FromGuest, frozen=True):
    """The task of this batch waits, until these tasks end or `Resume` comes."""

    number: int
    batch: int
    tasks: list[int]
    needs_all: bool
    may_host: bool
    is_endless: bool = False


class Resume(FromGuest, frozen=True):
    """It has finished every `InPlace` of that wait that it is going to run."""

    number: int


class Act(FromGuest, frozen=True):
    number: int
    task: int
    action: Action


class CloseActor(FromGuest, frozen=True):
    number: int
    actor: int


class Took(FromGuest, frozen=True):
    task: int
    items: int
    bytes: int
    is_closing: bool


class Fetch(FromGuest, frozen=True):
    """Answered with a `Value`."""

    task: int


class Locate(FromGuest, frozen=True):
    """Answered with a `Stack`."""

    number: int
    task: int


class AwaitRoom(FromGuest, frozen=True):
    """Answered once the values that it has sent are within the limit on memory."""

    number: int


class Ended(Message, frozen=True):
    """A large value is left out, and its payload is the task's id. The error is a pickle."""

    task: int
    value: Payload | None
    error: bytes | None
    is_cancelled: bool


class Reply(Message, frozen=True):
    number: int
    answer: bool


class InPlace(Message, frozen=True):
    wait: int
    batch: protocol.RunTasks


ToRuntime: TypeAlias = (
    protocol.Finished
    | protocol.Item
    | protocol.Output
    | protocol.Value
    | protocol.Stack
    | Join
    | Submit
    | Put
    | NewActor
    | Hold
    | Drop
    | Wait
    | Resume
    | Act
    | CloseActor
    | Took
    | Fetch
    | AwaitRoom
    | Locate
)
ToGuest: TypeAlias = Ended | Reply | InPlace | protocol.Item | protocol.Value | protocol.Stack
