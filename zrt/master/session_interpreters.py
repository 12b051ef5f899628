"""One session's interpreters: which a plan needs, what they are told, and their lost state."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import msgspec

from zrt.analysis.placement.partition import Partition
from zrt.analysis.placement.place import Devices
from zrt.calls.protocol import Setup
from zrt.framework import dtypes
from zrt.framework.cpus import usable_cpus
from zrt.framework.devices import INTERPRETER, task_of
from zrt.framework.errors import FailedPreconditionError
from zrt.framework.graph import Body, Graph, Node, Output, argument, by_name
from zrt.kernels import OPS
from zrt.master.functions import Functions
from zrt.master.interpreter_set import Interpreter, InterpreterSet
from zrt.protocol import messages
from zrt.protocol.assignment import Assignment
from zrt.transport.endpoint import Address


class _Slot(NamedTuple):
    """A worker's one interpreter for the session; or with a token, a replica of that function."""

    task: str
    token: str = ""
    number: int = 0


@dataclasses.dataclass
class Usage:
    """The interpreters of one plan, each with the PyFunc nodes that it runs."""

    nodes: dict[_Slot, list[tuple[Node, Body]]]
    interpreters: dict[_Slot, Interpreter]
    may_wait: bool  # on a queue, which a later step may have to fill


class SessionInterpreters:
    """Used only on the session's own thread."""

    def __init__(self, session: int, everyone: InterpreterSet) -> None:
        self.functions = Functions()
        self._session = session
        self._everyone = everyone
        self._current: dict[_Slot, Interpreter] = {}
        self._called: dict[_Slot, set[str]] = {}  # the functions with state, by token
        self._lost: dict[_Slot, dict[str, str]] = {}  # the same, each with the cause
        self._plans: dict[int, Usage] = {}
        self._retired: set[Interpreter] = set()

    def acquire(
        self, plan: int, partitions: Mapping[str, Partition], devices: Devices, setup: Setup | None
    ) -> Usage | None:
        """Start the interpreters that the plan needs and the session lacks."""
        nodes: dict[_Slot, list[tuple[Node, Body]]] = {}
        may_wait = False
        for task, partition in partitions.items() if setup else ():
            if task.endswith(INTERPRETER):
                nodes[_Slot(task.removesuffix(INTERPRETER))] = []
            for body in (partition.graph.main, *partition.graph.functions.values()):
                for node in body.nodes.values():
                    if node.op == "PyFunc":
                        for slot in self._slots_of(node, devices):
                            nodes.setdefault(slot, []).append((node, body))
                    elif OPS[node.op].blocking:
                        may_wait |= dtypes.RESOURCE in map(body.type_of, node.inputs)
        if not nodes or setup is None:
            return None
        for slot, own in nodes.items():
            self._refuse_if_lost(slot, [node for node, _ in own])
        if missing := [slot for slot in nodes if slot not in self._current]:
            tasks = [slot.task for slot in missing]
            started = self._everyone.start(self._session, tasks, setup, runs_tasks=False)
            self._current.update(zip(missing, started, strict=True))
        usage = Usage(nodes, {slot: self._current[slot] for slot in nodes}, may_wait)
        self._plans[plan] = usage
        return usage

    def _slots_of(self, node: Node, devices: Devices) -> list[_Slot]:
        home, function = task_of(node.device), self.functions.of(node)
        if home.endswith(INTERPRETER):
            return [_Slot(home.removesuffix(INTERPRETER))]
        token = node.attrs["token"]
        if known := [slot for slot in self._called if slot.token == token]:
            return known  # the cluster may have grown since
        allowed = devices.matching(devices.request_of(node._replace(device=function.device)))
        tasks = itertools.cycle(dict.fromkeys([home, *map(task_of, allowed)]))
        slots = [_Slot(next(tasks), token, number) for number in range(function.replicas)]
        self._called.update((slot, set()) for slot in slots)
        return slots

    def _refuse_if_lost(self, slot: _Slot, nodes: list[Node]) -> None:
        if (interpreter := self._current.get(slot)) and interpreter.death:
            cause = interpreter.death.partition("\n")[0].rstrip(".")
            self._lost.setdefault(slot, {}).update(dict.fromkeys(self._called.get(slot, ()), cause))
            self._called.get(slot, set()).clear()
            del self._current[slot]
        group_of = self.functions.group_of
        lost = {group_of(token): cause for token, cause in self._lost.get(slot, {}).items()}
        for node in nodes if lost else ():
            if (group := group_of(node.attrs["token"])) in lost:
                raise FailedPreconditionError(
                    f"The state of function '{self.functions.of(node).name}' was lost with its "
                    f"process: {lost[group]}. Open a new session, or call Session.reset. If it "
                    "keeps nothing from call to call, pass stateful=False to py_func.",
                    node.name,
                )

    def addresses(self, usage: Usage) -> dict[str, Address]:
        """Those that have a partition, by its name."""
        own = usage.interpreters.items()
        return {slot.task + INTERPRETER: one.address for slot, one in own if not slot.token}

    def complete(self, usage: Usage, plan: int, given: Assignment, setup: Setup) -> Assignment:
        """Add what a partition's process needs to know of its functions."""
        task = given.role.task
        if task.endswith(INTERPRETER):
            own = usage.nodes[_Slot(task.removesuffix(INTERPRETER))]
            order: dict[str, Hashable] = {}
            calls: dict[Hashable, float] = collections.defaultdict(float)
            for node, body in own:
                if self.functions.of(node).concurrency == 1:
                    group = self.functions.group_of(token := node.attrs["token"])
                    order[token] = key = (plan, token) if usage.may_wait else group
                    calls[key] += 1 if body is given.graph.main else math.inf
            known = self._knowledge([node for node, _ in own], setup)
            return given._replace(order=order, calls=dict(calls), **known)
        replicas: dict[str, dict[Address, Address]] = {}
        concurrency: dict[str, int] = {}
        for slot, interpreter in usage.interpreters.items():
            if slot.token and task_of(usage.nodes[slot][0][0].device) == task:
                replicas.setdefault(slot.token, {})[interpreter.address] = interpreter.worker
                concurrency[slot.token] = self.functions.by_token[slot.token].concurrency
        return given._replace(replicas=replicas, concurrency=concurrency)

    def for_replicas(self, usage: Usage, setup: Setup, *, compress: bool) -> list[Assignment]:
        """A replica's plan is its one node, with the inputs fed and the outputs fetched."""
        assignments = []
        hosts = collections.Counter((s.token, one.host) for s, one in usage.interpreters.items())
        for slot, interpreter in usage.interpreters.items():
            if not slot.token:
                continue
            node, body = usage.nodes[slot][0]
            task = slot.task + INTERPRETER
            args = [argument(f"^{i}", body.type_of(source)) for i, source in enumerate(node.inputs)]
            names = tuple(arg.name for arg in args)
            call = node._replace(inputs=tuple(map(Output, names)), controls=(), device=task)
            results = tuple(Output(node.name, port) for port in range(len(node.types)))
            graph = Graph(Body(by_name([*args, call]), names, results))
            ports = tuple(range(len(args))), tuple(range(len(results)))
            role = messages.Role(task, interpreter.address, *ports, True, True)
            threads = max(usable_cpus() // hosts[slot.token, interpreter.host], 1)
            own = msgspec.structs.replace(setup, threads=threads, replica=slot.number)
            known = self._knowledge([node], own)
            assignments.append(Assignment(self._session, graph, role, {}, compress, **known))
        return assignments

    def listen_to_replicas(self, usage: Usage, workers: Mapping[str, Address]) -> None:
        """Call it once the workers have been sent the plan."""
        for slot, interpreter in usage.interpreters.items():
            if slot.token:
                home = task_of(usage.nodes[slot][0][0].device)
                self._everyone.add_listener(interpreter, workers[home])

    def _knowledge(self, nodes: list[Node], setup: Setup) -> dict[str, Any]:
        functions = {node.attrs["token"]: self.functions.of(node) for node in nodes}
        stateful = frozenset(filter(self.functions.is_stateful, functions))
        return {"setup": setup, "functions": functions, "stateful": stateful}

    def describe(self, usage: Usage) -> messages.PlanFunctions:
        return messages.PlanFunctions(
            tuple(interpreter.info() for interpreter in usage.interpreters.values()),
            tuple(one.address for s, one in usage.interpreters.items() if self._stateful(usage, s)),
            usage.may_wait,
            sum(
                self.functions.of(n).concurrency - 1 for own in usage.nodes.values() for n, _ in own
            ),
        )

    def _stateful(self, usage: Usage, slot: _Slot) -> list[str]:
        tokens = (node.attrs["token"] for node, _ in usage.nodes[slot])
        return list(filter(self.functions.is_stateful, tokens))

    def mark_used(self, plan: int) -> None:
        if usage := self._plans.get(plan):
            for slot, interpreter in usage.interpreters.items():
                if self._current.get(slot) is interpreter:
                    self._called.setdefault(slot, set()).update(self._stateful(usage, slot))

    def retire(self, address: Address) -> None:
        """Later plans get another. This one is stopped once no plan uses it."""
        for slot, interpreter in list(self._current.items()):
            if interpreter.address == address:
                self._retired.add(self._current.pop(slot))
        self._stop_unused()

    def retire_all(self) -> None:
        """Forget all state."""
        self._retired.update(self._current.values())
        for table in (self._current, self._called, self._lost):
            table.clear()
        self._stop_unused()

    def release(self, plan: int) -> None:
        self._plans.pop(plan, None)
        self._stop_unused()

    def _stop_unused(self) -> None:
        if self._retired:
            used = {one for usage in self._plans.values() for one in usage.interpreters.values()}
            self._everyone.stop([interpreter.address for interpreter in self._retired - used])
            self._retired &= used
