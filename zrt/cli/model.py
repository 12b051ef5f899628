"""A model as the command line sees it: what the names in its options mean."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import click

from zrt.analysis.graphdef.importing import import_graph
from zrt.analysis.graphdef.validate import is_supported
from zrt.analysis.optimize.prune import PLACEHOLDER_OPS, Signature, declared_shape, find_tensor
from zrt.analysis.report import endpoints
from zrt.client.graph_source import Addition
from zrt.client.remote_session import jobs_named
from zrt.formats import signatures
from zrt.formats.model import open_model
from zrt.framework import dtypes, errors
from zrt.framework.devices import DeviceSpec, gpus_named, parse_device
from zrt.framework.dtypes import DType
from zrt.framework.graph import Output
from zrt.framework.shapes import ANY_SHAPE, Shape
from zrt.master.worker_set import MAX_WORKERS
from zrt.proto.graph_pb2 import GraphDef

Command = TypeVar("Command", bound=Callable[..., Any])

_DEFAULT_SIGNATURE = "serving_default"

_OPTIONS = [
    click.argument("path", metavar="MODEL"),
    click.option(
        "--fetch",
        "fetches",
        multiple=True,
        metavar="NAME",
        help="A tensor to compute, or an op to run. Repeat it for more. Default: the outputs.",
    ),
    click.option(
        "--signature", metavar="NAME", help=f"Default: {_DEFAULT_SIGNATURE}, or the only one."
    ),
    click.option(
        "--tag", "tags", multiple=True, help="Choose among a SavedModel's graphs. Repeatable."
    ),
    click.option(
        "--workers",
        type=click.IntRange(1, MAX_WORKERS),
        metavar="N",
        help="The number of worker processes. Default: those that the graph names.",
    ),
    click.option("--device", default="", metavar="NAME", help="Put the model there, as in /gpu:0."),
    click.option(
        "--soft-placement", is_flag=True, help="Use a CPU for a device that does not exist."
    ),
]


def model_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class Model:
    """A name is an input or output of the signature, or else a tensor or node of the graph."""

    def __init__(
        self, path: str, signature: str | None, tags: Sequence[str], device: str = ""
    ) -> None:
        self.stored = open_model(path, tags or None)
        self.device = device
        if device:
            _move(self.stored.graph_def, parse_device(device))
        self._devices = Addition(self.stored.graph_def, {}, {}).device_names()
        self.gpus = gpus_named(self._devices)
        self.graph = import_graph(self.stored.graph_def)
        self.signature = _choose(self.stored.signatures, signature)
        self.inputs = tensors_by_key(self.signature.inputs) if self.signature else {}
        self._outputs = tensors_by_key(self.signature.outputs) if self.signature else {}

    def has(self, name: str) -> bool:
        return name in self.inputs or name.partition(":")[0] in self.graph.main.nodes

    def feed(self, name: str) -> Output:
        return find_tensor(self.graph.main.nodes, self._in_graph(name, self.inputs, "Feed"), "Feed")

    def fetches(self, names: Sequence[str]) -> dict[str, str]:
        """What to ask a session for, by the name under which it is shown."""
        nodes = self.graph.main.nodes
        found = {}
        for key in names or self._default_fetches():
            name = self._in_graph(key, self._outputs, "Fetch")
            is_op = name in nodes and not nodes[name].types and is_supported(nodes[name])
            found[key] = name if is_op else str(find_tensor(nodes, name, "Fetch"))
        return found

    def _default_fetches(self) -> list[str]:
        if self.stored.signatures and self.signature is None:
            raise errors.InvalidArgumentError(
                f"Choose with --signature: {', '.join(self.stored.signatures)}."
            )
        if names := list(self._outputs or map(short_name, endpoints.outputs_of(self.graph.main))):
            return names
        raise errors.InvalidArgumentError("The graph has no outputs. Name a node with --fetch.")

    def _in_graph(self, key: str, ports: Mapping[str, str], role: str) -> str:
        nodes = self.graph.main.nodes
        if key in ports or not ports or key.partition(":")[0] in nodes:
            return ports.get(key, key)
        near = errors.suggest(key, [*ports, *nodes])
        raise errors.NotFoundError(
            f"{role} '{key}' is not in the graph.{near} The signature has: {', '.join(ports)}."
        )

    def name_of_input(self, tensor: Output) -> str:
        keys = (key for key, name in self.inputs.items() if name == str(tensor))
        return next(keys, short_name(tensor))

    def dtype_of(self, tensor: Output) -> DType:
        types = self.graph.main.nodes[tensor.node].types
        return types[tensor.port] if tensor.port < len(types) else dtypes.INVALID

    def shape_of(self, tensor: Output) -> Shape:
        node = self.graph.main.nodes[tensor.node]
        return declared_shape(node) if node.op.startswith("Placeholder") else ANY_SHAPE

    def describe(self, tensor: Output) -> str:
        node, dtype = self.graph.main.nodes[tensor.node], self.dtype_of(tensor)
        kind = "unknown dtype" if dtype == dtypes.INVALID else dtypes.name_of(dtype)
        if node.op == "PlaceholderWithDefault":
            return f"{kind}, shape {declared_shape(node)}, optional"
        return f"{kind}, shape {declared_shape(node)}" if node.op in PLACEHOLDER_OPS else kind

    def jobs(self, workers: int | None) -> dict[str, int]:
        """The tasks that the graph names. The largest job takes the workers that are left."""
        jobs = jobs_named(self._devices, {})
        named = sum(jobs.values())
        if workers is not None and workers < named:
            last = ", ".join(f"/job:{job}/task:{count - 1}" for job, count in jobs.items())
            raise errors.InvalidArgumentError(
                f"The graph names devices on {named} workers (up to {last}), "
                f"but --workers is {workers}."
            )
        jobs[max(jobs, key=jobs.__getitem__)] += (workers or named) - named
        return jobs


def _move(graph_def: GraphDef, wanted: DeviceSpec) -> None:
    """What `wanted` leaves open stays. A function's node with no device follows its caller."""
    inner = (node for f in graph_def.library.function for node in f.node_def if node.device)
    for node in (*graph_def.node, *inner):
        node.device = str(wanted.over(parse_device(node.device)))


def short_name(tensor: Output) -> str:
    return str(tensor) if tensor.port else tensor.node


def step_of(feeds: Iterable[Output | str], fetches: Iterable[str]) -> Signature:
    names = list(fetches)
    return Signature(
        tuple(dict.fromkeys(map(str, feeds))),
        tuple(name for name in names if ":" in name),
        tuple(name for name in names if ":" not in name),
    )


def _choose(
    known: Mapping[str, signatures.Signature], name: str | None
) -> signatures.Signature | None:
    if name is not None:
        return signatures.find_signature(known, name)
    return next(iter(known.values())) if len(known) == 1 else known.get(_DEFAULT_SIGNATURE)


def tensors_by_key(ports: Mapping[str, signatures.Port]) -> dict[str, str]:
    """The parts of a sparse or ragged value are key/0, key/1 and so on."""
    found = {}
    for key, port in ports.items():
        if isinstance(port.tensors, str):
            found[key] = port.tensors
        else:
            found.update((f"{key}/{index}", name) for index, name in enumerate(port.tensors))
    return found
