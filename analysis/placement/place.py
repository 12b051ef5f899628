"""Placement: every node gets the full name of one device."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Container, Hashable, Mapping, Sequence

from msgspec import structs

from zrt.analysis.facts.colocation import (
    group_by_resource,
    handle_inputs,
    handle_outputs,
    has_resource,
    shared_name_of,
)
from zrt.analysis.graphdef.validate import is_supported
from zrt.analysis.placement.spread import Spreader, nearest_to
from zrt.framework import dtypes
from zrt.framework.devices import GPU_NEEDS, DeviceSpec, gpu_of, gpus_named, parse_device, task_of
from zrt.framework.errors import InvalidArgumentError, OpError, UnimplementedError
from zrt.framework.graph import Body, Graph, Node, Output, topological_order
from zrt.framework.node_table import newest, updated
from zrt.kernels.data.ops import NAMED_ITERATOR_OPS, PIPELINE_OPS

_DEVICES_SHOWN = 8


class Devices:
    """The devices that a session may use. Soft placement may ignore a request's type and number."""

    def __init__(
        self, names: Sequence[str], *, soft: bool = False, filters: Sequence[str] = ()
    ) -> None:
        self.names = tuple(names)
        self.soft = soft
        self._filters = filters
        self._only_gpus = None not in map(gpu_of, self.names)
        self._matches: dict[DeviceSpec, tuple[str, ...]] = {}

    def matching(self, spec: DeviceSpec) -> tuple[str, ...]:
        """GPUs only if they are asked for: by the request, or by filters that leave no other."""
        if spec not in self._matches:
            found = tuple(name for name in self.names if spec.matches(parse_device(name)))
            if spec.type is None and not self._only_gpus:
                found = tuple(name for name in found if gpu_of(name) is None)
            self._matches[spec] = found
        return self._matches[spec]

    def request_of(self, node: Node) -> DeviceSpec:
        """What the node asks for, which at least one device can give."""
        try:
            spec = parse_device(node.device)
        except OpError as error:
            message = f"Cannot place node {node.describe()}: {error.message}"
            raise InvalidArgumentError(message, node.name) from None
        if self.matching(spec):
            return spec
        relaxed = spec._replace(type=None, number=None)
        if self.soft and self.matching(relaxed):
            return relaxed
        shown = ", ".join(self.names[:_DEVICES_SHOWN]) + " ..." * (len(self.names) > _DEVICES_SHOWN)
        way_out = " Set allow_soft_placement=True to use one of them." * bool(
            self.matching(relaxed)
        )
        if spec.type == "GPU" or (not self.names and gpus_named(self._filters)):
            way_out += f" {GPU_NEEDS}"
        asked = f"'{node.device}'" if self.names else f"device_filters={list(self._filters)}"
        raise InvalidArgumentError(
            f"Cannot place node {node.describe()}: no device matches {asked}. "
            f"This session has: {shown or 'none'}.{way_out}",
            node.name,
        )


def place(graph: Graph, devices: Devices) -> Graph:
    """Place the top-level nodes."""
    return Placer().place(graph, devices, ())


class Placer:
    """Places a graph that grows. It looks only at the new nodes, and those they are tied to."""

    def __init__(self) -> None:
        self._spreader = Spreader()
        # The first node on each device that names a resource.
        self._named: dict[tuple[str, str], dict[str, str]] = {}

    def place(
        self, graph: Graph, devices: Devices, settled: Collection[str], *, lenient: bool = False
    ) -> Graph:
        """The nodes in `settled` come first in the graph. They were placed here, and stay.

        If `lenient`, a node keeps a request that no device meets, and planning refuses it.
        """
        body = graph.main
        new = newest(body.nodes, len(body.nodes) - len(settled))
        relevant = [*self._tied_to(new, body, settled), *new]
        requests: dict[str, DeviceSpec] = {}  # by the device name that a node gives
        unmet: set[str] = set()
        for node in relevant:
            if node.device not in requests or (node.device in unmet and not lenient):
                try:
                    requests[node.device] = devices.request_of(node)
                except InvalidArgumentError:
                    if not lenient and node.name not in settled:
                        raise
                    requests[node.device] = DeviceSpec()
                    unmet.add(node.device)
        groups = group_by_resource(relevant, body, graph.functions)
        colocated: set[str] = set()
        for node in new:
            for other in _colocated_with(node, body) if "_class" in node.attrs else ():
                groups.join(other, node.name)
                colocated.update((other, node.name))
        members: dict[Hashable, list[Node]] = {}
        for node in relevant if groups else ():
            if node.name in groups:
                members.setdefault(groups.find(node.name), []).append(node)

        matches = {device: devices.matching(request) for device, request in requests.items()}
        choices = {node.name: matches[node.device] for node in new}
        for group in members.values():
            spec = _joint_request(group, body, requests, devices, settled, colocated)
            # The first match, so that every session finds an unplaced variable on the same worker.
            first = devices.matching(spec)[:1]
            choices.update((node.name, first) for node in group if node.name not in settled)
        chosen = self._spreader.spread(graph, choices)
        placed = {}
        for node in new:
            device = node.device if node.device in unmet else chosen[node.name]
            placed[node.name] = structs.replace(node, device=device)
            if "shared_name" in node.attrs and (shared_name := shared_name_of(node)):
                same_name = self._named.setdefault(shared_name, {})
                if same_name.get(device, "") not in settled:  # or it is from a dropped extension
                    same_name[device] = node.name
        nodes = updated(body.nodes, placed) if settled else placed
        return dataclasses.replace(graph, main=dataclasses.replace(body, nodes=nodes))

    def _tied_to(self, new: list[Node], body: Body, settled: Container[str]) -> list[Node]:
        """The settled nodes that new ones may have to share a device with."""
        found: dict[str, Node] = {}
        pending = list(new) if settled else []
        for node in pending:
            same_name = self._named.get(shared_name_of(node) or ("", ""), {})
            makers = [source.node for source in handle_inputs(node, body)]
            for name in (*makers, *same_name.values(), *_colocated_with(node, body)):
                if name in settled and name not in found:
                    found[name] = body.nodes[name]
                    pending.append(found[name])
        return list(found.values())


def _colocated_with(node: Node, body: Body) -> list[str]:
    entries = node.attrs.get("_class", ()) if is_supported(node) else ()
    names = (str(entry).removeprefix("loc:@") for entry in entries)
    return [name for name in names if name in body.nodes and name != node.name]


def _joint_request(
    group: list[Node],
    body: Body,
    requests: Mapping[str, DeviceSpec],
    devices: Devices,
    settled: Container[str],
    colocated: Container[str],
) -> DeviceSpec:
    """Merge the requests of a group. That of a resource overrides its users' and a pipeline's."""

    def priority(node: Node) -> tuple[bool, bool, bool]:
        is_user = bool(handle_inputs(node, body)) or node.op in PIPELINE_OPS
        return not is_fixed(node), is_user, not handle_outputs(node)

    def is_fixed(node: Node) -> bool:
        moves = node.op in PIPELINE_OPS and node.op not in NAMED_ITERATOR_OPS  # in each plan
        return node.name in settled and not moves

    joint, deciding = DeviceSpec(), group[0]
    for node in sorted(group, key=priority):
        request = requests[node.device]
        if not request.conflicts_with(joint) and devices.matching(joint.over(request)):
            deciding = deciding if joint.over(request) == joint else node
            joint = joint.over(request)
            continue
        if node.op in PIPELINE_OPS:
            is_required = is_fixed(node)
        elif node.name in settled:
            is_required = bool(handle_outputs(node))
        else:
            is_required = (
                node.name in colocated and not devices.soft and not handle_inputs(node, body)
            )
        if is_required:
            raise InvalidArgumentError(
                f"Nodes {deciding.describe()} on '{joint}' and {node.describe()} on '{request}' "
                "must share a device: they are colocated, or one op uses both.",
                node.name,
            )
    return joint


def place_bodies(graph: Graph, devices: Devices) -> Graph:
    """Place what inlining and functionalizing brought in. Each function must have one caller.

    A node that uses a resource goes to it. Any other stays as near its caller as it can.
    """
    functions: dict[str, Body] = {}
    nearest: dict[tuple[str, str], str] = {}  # by the device that a node asks for, and its caller's

    def place_body(
        body: Body, caller: str, arg_homes: Sequence[str | None]
    ) -> tuple[Body, list[str | None]]:
        homes = {}
        if any(arg_homes):
            homes = {Output(a): home for a, home in zip(body.args, arg_homes, strict=True) if home}
        placed: dict[str, Node] = {}
        for node in topological_order(body.nodes):
            device = nearest.get((node.device, caller))
            if device is None:
                request = devices.request_of(node)
                stays = request.matches(parse_device(caller))
                device = caller if stays else nearest_to(caller, devices.matching(request))
                nearest[node.device, caller] = device
            names = node.function_names() if graph.functions else []
            if names or homes or has_resource(node.types):
                given = [homes.get(source) for source in node.inputs]
                if names:
                    made = place_functions(node, names, device, given)
                elif node.op in ("IdentityN", "_Arg"):
                    made = given
                else:
                    device = _one_home(node, given) or device
                    made = [device if dtype == dtypes.RESOURCE else None for dtype in node.types]
                if any(made):
                    homes.update((Output(node.name, p), h) for p, h in enumerate(made) if h)
            placed[node.name] = node if device == node.device else node._replace(device=device)
        result_homes = list(map(homes.get, body.results))
        return Body(placed, body.args, body.results, body.targets), result_homes

    def place_functions(
        node: Node, names: list[str], device: str, given: list[str | None]
    ) -> list[str | None]:
        is_loop = node.op == "While"
        outcomes = [given] if is_loop else []
        for name in names:
            args = given if is_loop else given[1:]
            functions[name], made = place_body(graph.functions[name], device, args)
            if not is_loop or name == node.attrs["body"].name:
                outcomes.append(made)
        return [_one_home(node, homes) for homes in zip(*outcomes, strict=True)]

    main, _ = place_body(
        graph.main, devices.matching(DeviceSpec())[0], [None] * len(graph.main.args)
    )
    return dataclasses.replace(graph, main=main, functions=functions)


def _one_home(node: Node, homes: Sequence[str | None]) -> str | None:
    if not any(homes):
        return None
    known = [home for home in homes if home]
    if any(task_of(home) != task_of(known[0]) for home in known):
        raise UnimplementedError(
            f"Node {node.describe()} mixes resources that a function makes on different workers: "
            f"{', '.join(sorted(set(known)))}. Give them one device.",
            node.name,
        )
    return known[0]
