"""One session on the master: its placed graph, and the plans made from it."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from google.protobuf.message import DecodeError

from zrt.analysis.facts.savers import Layouts, find_layouts
from zrt.analysis.graphdef.importing import Library, import_graph, merge_library
from zrt.analysis.optimize.prune import Signature
from zrt.analysis.placement.place import Devices, Placer
from zrt.analysis.planner import make_plan
from zrt.framework import dtypes
from zrt.framework.devices import INTERPRETER, filter_devices
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Graph
from zrt.kernels.state.resources import lasting_key
from zrt.master import roles
from zrt.master.interpreter_set import InterpreterSet
from zrt.master.session_interpreters import SessionInterpreters
from zrt.master.worker_set import WorkerSet
from zrt.proto.raw_graph_pb2 import RawGraphDef
from zrt.protocol import messages
from zrt.protocol.assignment import Assignment
from zrt.transport.endpoint import Address, Endpoint, host_of
from zrt.values import serialization


class _Version(NamedTuple):
    number: int
    graph: Graph | None
    library: Library


class MasterSession:
    """Its methods run in order on `queue`, so that planning never holds up the master's loop."""

    def __init__(
        self,
        number: int,
        client: Address,
        settings: messages.Settings,
        worker_set: WorkerSet,
        everyone: InterpreterSet,
        endpoint: Endpoint,
    ) -> None:
        self.number = number
        self.client = client
        self.settings = settings
        self.queue = ThreadPoolExecutor(1, "zrt-session")
        # By task: the variables, queues and tables that its plans name.
        self.resources: dict[str, frozenset[messages.Key]] = {}
        self.orphaned: set[str] = set()  # containers whose process has ended
        self.interpreters = SessionInterpreters(number, everyone)
        self._worker_set = worker_set
        self._endpoint = endpoint
        self._current = self._proposed = _Version(0, None, {})
        self._placer = Placer()
        self._borrows_memory = False
        self._workers_of_plan: dict[int, list[Address]] = {}

    def _at(self, version: int) -> _Version:
        if version == self._proposed.number:
            self._current = self._proposed
        return self._current

    def _devices(self) -> Devices:
        filters = self.settings.device_filters
        names = filter_devices(self._worker_set.devices(), filters)
        return Devices(names, soft=self.settings.soft_placement, filters=filters)

    def extend(self, request: messages.Extend, tensors: Sequence[Array]) -> None:
        base = self._at(request.version)
        try:
            graph_def = RawGraphDef.FromString(tensors[0].tobytes())
        except DecodeError as error:
            raise InvalidArgumentError(f"The GraphDef cannot be read: {error}") from None
        constants = dict(zip(request.constants, tensors[1:], strict=False))
        self._borrows_memory |= len(tensors) > 1
        if functions := tensors[1 + len(constants) :]:
            self.interpreters.functions.add(serialization.unpack(functions))
        graph = import_graph(graph_def, base.graph, base.library, constants)
        settled = base.graph.main.nodes if base.graph else ()
        placed = self._placer.place(graph, self._devices(), settled, lenient=request.lenient)
        library = merge_library(base.library, graph_def)
        self._proposed = _Version(request.call, placed, library)

    def make_plan(self, request: messages.MakePlan) -> messages.PlanInfo:
        version = self._at(request.version)
        signature = Signature(request.feeds, request.fetches, request.targets)
        graph, optimize = version.graph or Graph(), self.settings.optimize
        devices, interpreters, setup = self._devices(), self.interpreters, request.setup
        homes = partial(interpreters.functions.home_of, devices=devices)
        plan = make_plan(graph, signature, devices, optimize=optimize, homes=homes)
        workers = [task for task in plan.partitions if not task.endswith(INTERPRETER)]
        addresses = self._worker_set.addresses(workers)
        if usage := interpreters.acquire(request.call, plan.partitions, devices, setup):
            addresses |= interpreters.addresses(usage)
        compress, assignments = self.settings.compress, []
        for task, partition in plan.partitions.items():
            keys = set(filter(None, map(lasting_key, roles.all_nodes(partition.graph))))
            self.resources = self.resources | {task: self.resources.get(task, frozenset()) | keys}
            role = roles.role_of(task, partition, addresses)
            assignments.append(Assignment(self.number, partition.graph, role, addresses, compress))
        cast = tuple(assignment.role for assignment in assignments)
        if usage and setup:
            assignments = [
                interpreters.complete(usage, request.call, a, setup) for a in assignments
            ]
            assignments += interpreters.for_replicas(usage, setup, compress=compress)
        self._register(request, assignments)
        if usage:
            interpreters.listen_to_replicas(usage, addresses)
        main = plan.graph.main
        feeds = [
            messages.FeedInfo(dtypes.name_of(arg.types[0]), arg.attrs["shape"].dims)
            for arg in map(main.nodes.__getitem__, main.args)
        ]
        used = interpreters.describe(usage) if usage else None
        return messages.PlanInfo(tuple(feeds), cast, used)

    def _register(self, request: messages.MakePlan, assignments: list[Assignment]) -> None:
        self._workers_of_plan[request.call] = [given.role.address for given in assignments]
        settings = self.settings
        register = messages.Register(
            request.call, request.reply_to, self.number, settings.isolated, settings.recovers
        )
        # The workers of another host get one message, so that a constant crosses to it once.
        batches: dict[str, dict[Address, Assignment]] = {}
        for assignment in assignments:
            address = assignment.role.address
            batch = address if self._endpoint.is_local(address) else host_of(address)
            batches.setdefault(batch, {})[address] = assignment
        for batched in batches.values():
            tensors = serialization.pack(batched)
            self._endpoint.send(list(batched), register, tensors, compress=self.settings.compress)

    def release_plan(self, message: messages.ReleasePlan) -> None:
        self._endpoint.send(self._workers_of_plan.pop(message.plan, []), message)
        self.interpreters.release(message.plan)

    def checkpoint_layouts(self, request: messages.FindLayouts) -> Layouts:
        return find_layouts(self._at(request.version).graph or Graph())

    def close(self) -> None:
        self._current = self._proposed = _Version(0, None, {})
        self.interpreters.functions.by_token.clear()
        self._endpoint.send(self._worker_set.ready_addresses(), messages.CloseSession(self.number))
        for container in self.orphaned:  # a step in flight may have filled it again
            drop = messages.DropContainer(0, self.client, container)
            self._endpoint.send(self._worker_set.ready_addresses(), drop)
        if self._borrows_memory:
            gc.collect()  # planning leaves cycles, and an idle master would never get round to them
