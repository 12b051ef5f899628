"""Whether two SavedModels differ only in the values that their checkpoints hold.

Two exports of one program differ in the names of their nodes, functions and resources. So each
node gets a digest of what it computes, in which no name takes part.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from zrt.formats.files import listing
from zrt.framework.graph import FunctionRef, Node, topological_order
from zrt.models.source import Source

_NAMING_ATTRS = frozenset(
    {"config_proto", "container", "debug_name", "shared_name", "use_node_name_sharing"}
)


def find_difference(ours: Source, theirs: Source, keys: Mapping[str, str]) -> str | None:
    """What else differs, in words. `keys` has their checkpoint's key for each of ours."""
    names, their_names = list(ours.stored.signatures), list(theirs.stored.signatures)
    if names != their_names:
        return f"its signatures are {listing(their_names)}, not {listing(names)}"
    if sorted(ours.assets().values()) != sorted(theirs.assets().values()):
        return "its assets differ"
    mine, other = _Digests(ours, keys), _Digests(theirs, {})
    for name in names:
        if mine.of_signature(name) != other.of_signature(name):
            return f"the ops or constants of its signature '{name}' differ"
    if mine.of_init_ops() != other.of_init_ops():
        return "its tables, or what else it fills when it is loaded, differ"
    return None


class _Digests:
    def __init__(self, source: Source, keys: Mapping[str, str]) -> None:
        self._source = source
        self._nodes = source.graph.main.nodes
        self._functions: dict[str, bytes] = {}
        self._saved = _saved_resources(source)
        # What stands for a node that is no function of its inputs.
        self._labels: dict[str, object] = {
            _node_name(tensor): _digest(data) for tensor, data in source.assets().items()
        }
        signatures = source.stored.signatures.values()
        outputs = [tensor for each in signatures for tensor in each.output_tensors()]
        numbers: dict[str, int] = {}
        for node in self._ancestors(outputs):
            if _is_resource(node):
                entries = self._saved.get(_resource_name(node), ())
                saved_as = sorted((keys.get(key, key), spec) for key, spec in entries)
                self._labels[node.name] = saved_as or numbers.setdefault(
                    _resource_name(node), len(numbers)
                )

    def of_signature(self, name: str) -> bytes:
        signature = self._source.stored.signatures[name]
        fed = {_node_name(t): ("input", n) for n, t in enumerate(signature.input_tensors())}
        ports = [
            [(key, port.dtype, port.shape) for key, port in side.items()]
            for side in (signature.inputs, signature.outputs)
        ]
        defaults = sorted((k, v.SerializeToString()) for k, v in signature.defaults.items())
        outputs = signature.output_tensors()
        digests, loops = self._walk(self._ancestors(outputs), {**self._labels, **fed})
        results = [(digests.get(_node_name(t)), t.partition(":")[2]) for t in outputs]
        return _digest((ports, defaults, results, loops))

    def of_init_ops(self) -> bytes:
        """A restore does not run them again, so the variables that they read must be equal too."""
        roots = self._source.stored.init_ops
        order = self._ancestors(roots)
        digests, loops = self._walk(order, self._labels)
        variables = (node for node in order if _is_resource(node) and "dtype" in node.attrs)
        keys = {key for node in variables for key, _ in self._saved.get(_resource_name(node), ())}
        values = sorted(self._source.checksums.get(key.encode(), (0, 0)) for key in keys)
        return _digest((sorted(digests.get(root, b"") for root in roots), loops, values))

    def _ancestors(self, tensors: Iterable[str]) -> list[Node]:
        names = (name for name in map(_node_name, tensors) if name in self._nodes)
        return topological_order(self._nodes, names)

    def _walk(
        self, order: list[Node], labels: Mapping[str, object]
    ) -> tuple[dict[str, bytes], list[tuple[bytes, bytes]]]:
        """A digest for each node, and the back edges of loops, which those cannot cover."""
        digests: dict[str, bytes] = {}
        back_edges = []
        for node in order:
            # An assertion's other inputs are its message, which quotes the names of nodes.
            sources = node.inputs[:1] if node.op == "Assert" else node.inputs
            back_edges += [(s.node, node.name) for s in sources if s.node not in digests]
            inputs = [(digests.get(source.node), source.port) for source in sources]
            controls = sorted(digests.get(name, b"") for name in node.controls)
            attrs = [
                (key, self._plain(value))
                for key, value in sorted(node.attrs.items())
                if not key.startswith("_") and key not in _NAMING_ATTRS
                if not (key == "value" and node.name in labels)  # an asset's old path
            ]
            digests[node.name] = _digest((node.op, labels.get(node.name), inputs, controls, attrs))
        return digests, sorted((digests[start], digests[end]) for start, end in back_edges)

    def _plain(self, value: Any) -> object:
        if isinstance(value, FunctionRef):
            return self._of_function(value.name)
        if type(value) is tuple:
            return [self._plain(item) for item in value]
        if isinstance(value, np.ndarray):
            # One repeated value takes no memory, however large its shape.
            stored = value[(*(slice(None if step else 1) for step in value.strides), ...)]
            contents = stored.tolist() if value.dtype == object else stored.tobytes()
            return value.dtype, value.shape, _digest(contents)
        return value

    def _of_function(self, name: str) -> bytes:
        body = self._source.graph.functions.get(name)
        if name not in self._functions and body is not None:
            self._functions[name] = b""  # for a call of itself
            labels = {arg: number for number, arg in enumerate(body.args)}
            digests, _ = self._walk(topological_order(body.nodes, body.roots()), labels)
            results = [(digests[result.node], result.port) for result in body.results]
            targets = sorted(digests[target] for target in body.targets)
            self._functions[name] = _digest((results, targets))
        return self._functions.get(name, b"")


def _saved_resources(source: Source) -> dict[str, set[tuple[str, str]]]:
    """The checkpoint's entries, as keys and slices, that fill each variable and table."""
    layout = source.layout
    nodes = {**source.graph.main.nodes, **{node.name: node for node in layout.helpers}}
    found: dict[str, set[tuple[str, str]]] = {}
    for sink in layout.sinks:
        for node in filter(_is_resource, topological_order(nodes, sink.targets)):
            found.setdefault(_resource_name(node), set()).add((sink.key, sink.spec))
    return found


def _is_resource(node: Node) -> bool:
    return "shared_name" in node.attrs


def _resource_name(node: Node) -> str:
    return node.attrs["shared_name"] or node.name


def _node_name(tensor: str) -> str:
    return tensor.partition(":")[0]


def _digest(value: object) -> bytes:
    return hashlib.sha256(value if isinstance(value, bytes) else repr(value).encode()).digest()
