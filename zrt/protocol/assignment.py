"""What a worker or an interpreter is given when a plan is registered."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from zrt.calls.protocol import Setup
from zrt.framework.graph import Graph
from zrt.protocol.messages import Role
from zrt.transport.endpoint import Address
from zrt.values.program.parts import Manifest


class Function(NamedTuple):
    """What the `token` of one PyFunc node stands for."""

    name: str
    manifest: Manifest  # whose one root is the callable
    device: str  # as the user asked for it
    replicas: int
    concurrency: int
    # The objects and variables that it reaches, and those of them that it may change.
    reads: frozenset[Hashable]
    writes: frozenset[Hashable]


class Assignment(NamedTuple):
    session: int
    graph: Graph
    role: Role
    peers: dict[str, Address]  # by task
    compress: bool = False
    # For a worker, by token: the function's replicas, each with its own worker.
    replicas: Mapping[str, Mapping[Address, Address]] = {}
    concurrency: Mapping[str, int] = {}  # how many calls each of them takes at once
    # For an interpreter:
    setup: Setup | None = None
    functions: Mapping[str, Function] = {}
    stateful: frozenset[str] = frozenset()
    order: Mapping[str, Hashable] = {}  # calls with the same key keep the order of their steps
    calls: Mapping[Hashable, float] = {}  # how many a step makes with each key
