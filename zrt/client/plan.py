"""A client's handle on a plan that its workers have registered."""

from __future__ import annotations

from zrt.analysis.optimize.prune import Signature
from zrt.client.feeds import Feed
from zrt.client.interpreters import SessionInterpreters
from zrt.connection.connection import Connection
from zrt.framework import dtypes
from zrt.framework.devices import INTERPRETER
from zrt.framework.shapes import Shape
from zrt.protocol import messages
from zrt.transport.endpoint import Address

Starts = list[tuple[list[Address], tuple[int, ...]]]


class Plan:
    def __init__(
        self,
        connection: Connection,
        session: int,
        number: int,
        signature: Signature,
        info: messages.PlanInfo,
        interpreters: SessionInterpreters,
        *,
        compress: bool,
    ) -> None:
        self.connection = connection
        self.session = session
        self.number = number
        self.signature = signature
        self.compress = compress
        self.feeds = [
            Feed(name, dtypes.BY_NAME[feed.dtype], Shape(feed.shape), interpreters)
            for name, feed in zip(signature.feeds, info.feeds, strict=True)
        ]
        self.roles = {role.task: role for role in info.roles}
        self.reporters = {role.task for role in info.roles if role.reports}
        every_fetch = tuple(range(len(signature.fetches)))
        sources = [role.task for role in info.roles if every_fetch and role.fetches == every_fetch]
        self.sole_source = sources[0] if sources else None  # of all the results, in their order
        self.addresses = [role.address for role in info.roles]
        self.starts = _group_starts([role for role in info.roles if role.waits_for_start])
        self.feeds_objects = any(feed.dtype == "object" for feed in info.feeds)
        self.interpreters = interpreters
        self.functions = info.functions
        self.is_used = False
        self.surroundings: object = None  # the last that all its interpreters are known to have
        used = info.functions.interpreters if info.functions else ()
        self.processes = {*self.addresses, *(interpreter.address for interpreter in used)}
        self.ordered_starts = _group_starts(
            [role for role in info.roles if role.waits_for_start or role.task.endswith(INTERPRETER)]
        )

    def is_stale(self) -> bool:
        """Whether one of its processes has been replaced, or its link may be gone."""
        if self.connection.access is not None and self.connection.may_be_cut():
            return True
        if self.functions is not None:
            if self.interpreters.doubts:
                self.interpreters.settle()
            if not self.interpreters.retired.isdisjoint(self.processes):
                return True
        deaths = self.connection.deaths
        return bool(deaths) and any(address in deaths for address in self.processes)


def _group_starts(roles: list[messages.Role]) -> Starts:
    """Workers that share a feed get one message, so that the feed is copied only once."""
    groups: list[tuple[list[Address], set[int]]] = []
    for role in roles:
        addresses, feeds = [role.address], set(role.feeds)
        for group in [group for group in groups if group[1] & feeds]:
            groups.remove(group)
            addresses += group[0]
            feeds |= group[1]
        groups.append((addresses, feeds))
    return [(addresses, tuple(sorted(feeds))) for addresses, feeds in groups]
