"""What a worker is given when a plan is registered."""

from __future__ import annotations

from typing import NamedTuple

from zrt.framework.graph import Graph
from zrt.protocol.messages import Role
from zrt.transport.endpoint import Address


class Assignment(NamedTuple):
    graph: Graph
    role: Role
    peers: dict[str, Address]  # by task
    functions: dict[str, bytes]  # pickled Python functions, by token
    compress: bool = False
