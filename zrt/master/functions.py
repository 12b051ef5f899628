"""A session's Python functions: which of them share state, and so where each must run."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from zrt.analysis.facts.colocation import Groups
from zrt.analysis.placement.place import Devices
from zrt.framework.devices import parse_device, task_of
from zrt.framework.errors import FailedPreconditionError, NotFoundError
from zrt.framework.graph import Node
from zrt.protocol.assignment import Function


class Functions:
    """Functions form a group if they reach something that one of them may change."""

    def __init__(self) -> None:
        self.by_token: dict[str, Function] = {}
        self._groups = Groups()
        self._writers: dict[Hashable, str] = {}
        self._readers: dict[Hashable, list[str]] = {}  # of what has no writer yet
        self._members: dict[Hashable, list[str]] | None = None
        self._chosen: dict[str, str] = {}  # the tasks of those planned so far that named none

    def add(self, new: Mapping[str, Function]) -> None:
        for token, function in new.items():
            if self.by_token.setdefault(token, function) is not function:
                continue
            self._members = None
            if function.writes:
                self._groups.join(token, token)
            if function.replicas > 1:  # each replica has its own copy of everything
                continue
            for key in function.writes - self._writers.keys():
                self._writers[key] = token
                for reader in self._readers.pop(key, ()):
                    self._groups.join(reader, token)
            for key in function.reads | function.writes:
                if key in self._writers:
                    self._groups.join(self._writers[key], token)
                else:
                    self._readers.setdefault(key, []).append(token)

    def of(self, node: Node) -> Function:
        if (function := self.by_token.get(token := node.attrs.get("token", ""))) is None:
            raise NotFoundError(
                f"No Python function has the token '{token}' of node {node.describe()}. A GraphDef "
                "holds no code: give the session the zrt.Graph that zrt.py_func built.",
                node.name,
            )
        return function

    def is_stateful(self, token: str) -> bool:
        return token in self._groups

    def group_of(self, token: str) -> Hashable:
        return self._groups.find(token)

    def home_of(self, node: Node, devices: Devices) -> str | None:
        """The device whose interpreter calls it, or None if it has replicas."""
        function, token = self.of(node), node.attrs["token"]
        if function.replicas > 1:
            return None
        if _named_task(function, devices):
            return node.device
        device = node.device
        if (task := self._task_of_group(node, devices)) and task != task_of(device):
            allowed = devices.matching(devices.request_of(node._replace(device=function.device)))
            device = next((name for name in allowed if task_of(name) == task), device)
        if not function.device or task in (None, task_of(device)):
            self._chosen[token] = task_of(device)
        return device

    def _task_of_group(self, node: Node, devices: Devices) -> str | None:
        if self._members is None:
            self._members = {}
            for token in self.by_token:
                self._members.setdefault(self.group_of(token), []).append(token)
        members = self._members[self.group_of(node.attrs["token"])]
        tasks = {self._chosen[token]: token for token in members if token in self._chosen}
        if len(tasks) > 1:
            names = " and ".join(f"'{self.by_token[token].name}'" for token in tasks.values())
            raise FailedPreconditionError(
                f"Node {node.describe()} shares state with the functions {names}, which this "
                "session has put on different workers. Open a new session.",
                node.name,
            )
        named = (_named_task(self.by_token[token], devices) for token in members)
        return next(iter(tasks), None) or next(filter(None, named), None)


def _named_task(function: Function, devices: Devices) -> str | None:
    spec = parse_device(function.device)._replace(type=None, number=None)
    if spec.job is None and spec.task is None:
        return None
    tasks = list(dict.fromkeys(map(task_of, devices.matching(spec))))
    return tasks[0] if len(tasks) == 1 else None
